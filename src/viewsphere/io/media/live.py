"""Webcams and network streams, which go on whether or not their frames are taken."""

import ssl
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import cv2

from viewsphere.errors import InputError
from viewsphere.io.limits import check_pixels
from viewsphere.io.media.video import VideoFrame

Item = TypeVar("Item")

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "udp", "tcp")
TIMEOUT_S = 10.0
_MICROSECOND = Fraction(1, 1_000_000)


class Webcam:
    def __init__(self, number: int) -> None:
        self.name, self._number = f"webcam {number}", number

    def __iter__(self) -> Iterator[VideoFrame]:
        return newest(self._frames())

    def _frames(self) -> Generator[VideoFrame]:
        import av

        device, started = cv2.VideoCapture(self._number), None
        try:
            for index in count():
                delivered, pixels = device.read()
                if not delivered:
                    raise InputError(
                        f"No picture comes from {self.name}. Check that it is plugged in, that no other program "
                        "uses it, and that this terminal may use the camera."
                    )
                started = started or time.monotonic()
                frame = av.VideoFrame.from_ndarray(pixels, "bgr24")  # type: ignore[arg-type]
                frame.pts, frame.time_base = round((time.monotonic() - started) / _MICROSECOND), _MICROSECOND
                yield VideoFrame(Path(self.name), index, frame, Fraction(1))
        finally:
            device.release()


class Stream:
    """`name` leaves out the address's user, password, path and query, any of which may be a secret."""

    def __init__(self, address: str) -> None:
        try:
            parts = urlsplit(address)
            named = parts.scheme in SCHEMES and parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
        except ValueError:
            named = False
        if not named:
            raise InputError(
                f"A stream's address starts with one of {', '.join(SCHEMES)}, as in rtsp://user:password@host/path. "
                "In a password or path, write / as %2F, ? as %3F, # as %23 and @ as %40."
            )
        self.name, self._address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", parts.geturl()
        self._endless = True

    def __iter__(self) -> Iterator[VideoFrame]:
        """A recording that is only served from an address can wait, so it loses no frames."""
        with closing(self._frames()) as frames:
            if (first := next(frames, None)) is None:
                raise InputError(f"No frame of {self.name} can be decoded. Set the camera to H.264, HEVC or MJPEG.")
            yield first
            yield from newest(frames) if self._endless else frames

    def _frames(self) -> Generator[VideoFrame]:
        import av

        try:
            with av.open(self._address, container_options=_stream_options(), timeout=TIMEOUT_S) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                    return
                self._endless, index = not container.duration, count()
                # Motion JPEG carries no times, and FFmpeg makes up 25 frames a second.
                untimed, started = container.format.name in ("mpjpeg", "mjpeg", "jpeg_pipe"), time.monotonic()
                for packet in container.demux(stream):
                    try:
                        frames = packet.decode()
                    except av.InvalidDataError:  # Networks lose packets, and the next key frame mends the picture.
                        continue
                    for frame in frames:
                        check_pixels(Path(self.name), frame.width, frame.height)
                        if untimed or frame.pts is None:
                            frame.pts, frame.time_base = (
                                round((time.monotonic() - started) / _MICROSECOND),
                                _MICROSECOND,
                            )
                        yield VideoFrame(Path(self.name), next(index), frame, Fraction(1))
        except av.FFmpegError as error:
            reason = f"nothing came for {TIMEOUT_S:g} s" if isinstance(error, av.ExitError) else error.strerror
            trusted = ", that its certificate is trusted (see SSL_CERT_FILE)" if "s://" in self.name else ""
            # The error's own text holds the whole address.
            raise InputError(
                f"Cannot read {self.name}: {reason}. Check the address{trusted}, and that it is sending."
            ) from None


def _stream_options() -> dict[str, str]:
    """A playlist from the network may not name local files, and FFmpeg trusts any certificate unless told not to."""
    options = {"protocol_whitelist": ",".join([*SCHEMES, "rtp", "tls", "crypto"]), "tls_verify": "1"}
    authorities = ssl.get_default_verify_paths().cafile
    # By default, FFmpeg studies a stream for up to 5 s before it gives the first frame.
    options |= {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000"}
    return options | ({"ca_file": authorities} if authorities else {})


def newest(items: Generator[Item]) -> Iterator[Item]:
    """The items, made on another thread. Any that is not taken before the next one comes is dropped."""
    waiting: deque[Item] = deque(maxlen=1)
    endings: list[Exception | None] = []
    changed, unwanted = threading.Condition(), threading.Event()

    def read() -> None:
        ending = None
        try:
            with closing(items):
                for item in items:
                    with changed:
                        waiting.append(item)
                        changed.notify()
                    if unwanted.is_set():
                        break
        except Exception as error:
            ending = error
        with changed:
            endings.append(ending)
            changed.notify()

    reader = threading.Thread(target=read, name="viewsphere-live", daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or endings)
                if not waiting:
                    break
                item = waiting.pop()
            yield item
    finally:
        unwanted.set()
        reader.join()
    if endings[0]:
        raise endings[0]
