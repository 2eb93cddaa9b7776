"""A page that shows the newest tracked frame, served to this computer alone."""

import base64
import json
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

import cv2

from viewsphere.batch.track import TrackedFrame
from viewsphere.capture.frames import at_most
from viewsphere.drawing.overlay import draw
from viewsphere.errors import ViewsphereError
from viewsphere.io.media.pixels import resample

SHOWN_PIXELS, JPEG_QUALITY = 1280 * 720, 85
# The frame rate is the mean over this many frames.
RATE_FRAMES = 30
# A request waits this long for the next frame. A page that asks nothing for ABSENT_S has been closed.
POLL_S, ABSENT_S = 1.0, 3.0
# A frame this old no longer says where anything is.
STALE_S = 2.0
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'"
_FILES = {"": ("live.html", "text/html; charset=utf-8"), "live.js": ("live.js", "text/javascript; charset=utf-8")}


class LiveView:
    """Holds one frame. It is drawn only when a page asks for it, and on that request's thread."""

    def __init__(self, source: str, names: Sequence[str]) -> None:
        self.address = ""
        self._about = {"source": source, "names": list(names)}
        self._changed = threading.Condition()
        self._latest: TrackedFrame | None = None
        self._times: deque[float] = deque(maxlen=RATE_FRAMES)
        self._ending: dict[str, str] | None = None
        self._count, self._asked_at, self._told_ending = 0, -math.inf, False

    def wait_for_viewer(self, patience_s: float) -> bool:
        """Whether one came."""
        deadline = time.perf_counter() + patience_s
        with self._changed:
            # Windows lets no Ctrl-C through during a wait, so each is short.
            while not self._is_watched() and (left_s := deadline - time.perf_counter()) > 0:
                self._changed.wait(min(left_s, POLL_S))
            return self._is_watched()

    def wait_until_closed(self) -> None:
        with self._changed:
            while self._is_watched():
                self._changed.wait(POLL_S)

    def show(self, result: TrackedFrame) -> None:
        with self._changed:
            if self._age_s() > STALE_S:
                self._times.clear()
            self._latest, self._count = result, self._count + 1
            self._times.append(time.perf_counter())
            self._changed.notify_all()

    def end(self, error: BaseException | None = None) -> None:
        """Waits for an open page to be told. The first ending stands."""
        with self._changed:
            self._ending = self._ending or _ending(error)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._told_ending or not self._is_watched(), POLL_S)

    @contextmanager
    def state_after(self, count: int) -> Iterator[dict[str, Any]]:
        """Around its sending. It first waits a while for more than this many frames, or for the end."""
        with self._changed:
            self._asked_at = time.perf_counter()
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._count > count or (self._ending and not self._told_ending), POLL_S)
            result, times, ending = self._latest if self._count > count else None, list(self._times), self._ending
            silent_s = self._age_s() if self._age_s() > STALE_S else None
            state = self._about | {"count": self._count, "ending": ending, "silence": silent_s}
        yield state | {"latest": result and _frame_state(result, times)}
        with self._changed:
            self._told_ending |= ending is not None
            self._changed.notify_all()

    def _age_s(self) -> float:
        return time.perf_counter() - self._times[-1] if self._times else 0

    def _is_watched(self) -> bool:
        return time.perf_counter() - self._asked_at < ABSENT_S


def _ending(error: BaseException | None) -> dict[str, str]:
    if error is None:
        return {"kind": "finished", "text": "Finished: the source has no more frames."}
    if isinstance(error, KeyboardInterrupt | SystemExit | BrokenPipeError):
        return {"kind": "stopped", "text": "Stopped from the terminal."}
    reason = str(error) if isinstance(error, ViewsphereError) else "The terminal says why."
    return {"kind": "failed", "text": f"Tracking failed. {reason}"}


def _frame_state(result: TrackedFrame, times: Sequence[float]) -> dict[str, Any]:
    picture = resample(draw(result.image, result.detections), at_most(result.frame.size, SHOWN_PIXELS))
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    seen: list[dict[str, Any]] = [
        {"id": one.id, "object": one.object, "probability": one.probability, "unit": one.unit}
        | {"position": one.T_camera_object.translation.tolist()}
        for one in result.detections
    ]
    return {
        "frame": result.frame.index,
        "rate": (len(times) - 1) / (times[-1] - times[0]) if times[-1] > times[0] else None,
        "picture": base64.b64encode(jpeg[1].tobytes()).decode(),
        "objects": sorted(seen + [{"id": one.id, "object": one.object} for one in result.lost], key=lambda o: o["id"]),
    }


@contextmanager
def live_view(source: str, names: Sequence[str]) -> Iterator[LiveView]:
    """The address holds a random key, which keeps other users of this computer and other web pages out."""
    view, key = LiveView(source, names), secrets.token_urlsafe(16)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            given, slash, name = self.path[1:].partition("?")[0].partition("/")
            with suppress(ConnectionError):
                if not secrets.compare_digest(given.encode(), key.encode()):
                    self.send_error(HTTPStatus.NOT_FOUND, explain="Copy the whole address from the terminal")
                elif not slash:
                    # The page's own addresses are relative to the slash.
                    self.send_response(HTTPStatus.FOUND)
                    self.send_header("Location", view.address)
                    self.end_headers()
                elif name in _FILES:
                    self._send(files(__package__).joinpath(_FILES[name][0]).read_bytes(), _FILES[name][1])
                elif name.isdecimal() and len(name) < 20:
                    with view.state_after(int(name)) as state:
                        self._send(json.dumps(state).encode(), "application/json")
                else:
                    self.send_error(HTTPStatus.NOT_FOUND)

        def _send(self, body: bytes, kind: str) -> None:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        view.address = f"http://127.0.0.1:{server.server_port}/{key}/"
        threading.Thread(target=server.serve_forever, args=(0.1,), name="viewsphere-page", daemon=True).start()
        try:
            yield view
            view.end()
        except BaseException as error:
            view.end(error)
            raise
        finally:
            server.shutdown()
