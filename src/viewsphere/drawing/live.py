"""A page that shows the newest tracked frame, served to this computer alone."""

import base64
import json
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

import cv2

from viewsphere.batch.track import TrackedFrame
from viewsphere.capture.frames import at_most
from viewsphere.drawing.overlay import draw
from viewsphere.io.media.pixels import resample

SHOWN_PIXELS, JPEG_QUALITY = 1280 * 720, 85
# The frame rate is the mean over this many frames.
RATE_FRAMES = 30
# A request waits this long for the next frame, and the last frame waits this long for its request.
POLL_S, FAREWELL_S = 5.0, 0.5
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'"
_FILES = {"": ("live.html", "text/html; charset=utf-8"), "live.js": ("live.js", "text/javascript; charset=utf-8")}


class LiveView:
    """Holds one frame. It is drawn only when a page asks for it, and on that request's thread."""

    def __init__(self, source: str) -> None:
        self.address = ""
        self._source = source
        self._changed = threading.Condition()
        self._latest: TrackedFrame | None = None
        self._times: deque[float] = deque(maxlen=RATE_FRAMES)
        self._count, self._ended, self._watched = 0, False, False

    def show(self, result: TrackedFrame) -> None:
        with self._changed:
            self._latest, self._count = result, self._count + 1
            self._times.append(time.perf_counter())
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()
        if self._watched:
            time.sleep(FAREWELL_S)

    def state_after(self, count: int) -> dict[str, Any]:
        """Waits until more than this many frames have been shown."""
        with self._changed:
            self._watched = True
            self._changed.wait_for(lambda: self._count > count or self._ended, POLL_S)
            result, times = self._latest, list(self._times)
            state = {"source": self._source, "count": self._count, "ended": self._ended}
        if result is None:
            return state
        picture = resample(draw(result.image, result.detections), at_most(result.frame.size, SHOWN_PIXELS))
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        seen: list[dict[str, Any]] = [
            {"id": one.id, "object": one.object, "probability": one.probability, "unit": one.unit}
            | {"position": one.T_camera_object.translation.tolist()}
            for one in result.detections
        ]
        return state | {
            "frame": result.frame.index,
            "rate": (len(times) - 1) / (times[-1] - times[0]) if times[-1] > times[0] else None,
            "picture": base64.b64encode(jpeg[1].tobytes()).decode(),
            "objects": sorted(
                seen + [{"id": one.id, "object": one.object} for one in result.lost], key=lambda o: o["id"]
            ),
        }


@contextmanager
def live_view(source: str) -> Iterator[LiveView]:
    """The address holds a random key, which keeps other users of this computer and other web pages out."""
    view, key = LiveView(source), secrets.token_urlsafe(16)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            given, _, name = self.path[1:].partition("/")
            with suppress(ConnectionError):
                if not secrets.compare_digest(given.encode(), key.encode()):
                    self.send_error(HTTPStatus.NOT_FOUND)
                elif name in _FILES:
                    self._send(files(__package__).joinpath(_FILES[name][0]).read_bytes(), _FILES[name][1])
                elif name.isdecimal() and len(name) < 20:
                    self._send(json.dumps(view.state_after(int(name))).encode(), "application/json")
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
        finally:
            view.end()
            server.shutdown()
