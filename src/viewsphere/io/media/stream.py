"""A video that comes over the network."""

import ssl
import time
from collections.abc import Generator, Iterator
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from viewsphere.errors import InputError
from viewsphere.io.limits import check_pixels
from viewsphere.io.media.live import newest, stamp
from viewsphere.io.media.video import MISSING_END_S, VideoFrame, checked_pixel_aspect, open_container, packet_span_s
from viewsphere.io.media.web import WEB_SCHEMES, WebReader

_FFMPEG_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "udp", "tcp")
SCHEMES = (*_FFMPEG_SCHEMES, *WEB_SCHEMES)
TIMEOUT_S = 10.0
MAX_PLAYLIST_SILENCE_S = 120.0
# Motion JPEG carries no times, and FFmpeg makes up 25 frames a second.
_UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe")
_UNDECODABLE = "no frame can be decoded (set the camera to H.264, HEVC or MJPEG)"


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
        self._scheme, self._can_wait = parts.scheme, False

    def __iter__(self) -> Iterator[VideoFrame]:
        """A recording can wait, so it loses no frames. Nor does a playlist, whose frames come seconds at a time."""
        return newest(self._frames(), can_wait=lambda: self._can_wait)

    def _frames(self) -> Generator[VideoFrame]:
        import av

        web = WebReader(TIMEOUT_S) if self._scheme in WEB_SCHEMES else None
        try:
            with self._opened(web) as container:
                failure = yield from self._decoded(container, web)
        except av.FFmpegError as error:
            # The error's own text holds the whole address.
            failure = _silence(web) if isinstance(error, av.ExitError) else error.strerror
            if self._scheme in ("rtsps", "rtmps") and not isinstance(error, av.ExitError):
                failure = f"{failure}, perhaps as its certificate is not trusted (see SSL_CERT_FILE)"
        if failure := (web and web.failure) or failure:
            raise InputError(f"Cannot read {self.name}: {failure}. Check the address, and that it is sending.")

    def _opened(self, web: WebReader | None) -> Any:
        if not web:
            return open_container(self._address, container_options=_options(), timeout=TIMEOUT_S)
        file = web.open_stream(self._address)
        return open_container(
            file, format=web.format, io_open=web.open_part, container_options=_options(), timeout=_patience_s(web)
        )

    def _decoded(self, container: Any, web: WebReader | None) -> Generator[VideoFrame, None, str | None]:
        """Returns what went wrong, unless the stream is known to be whole. To FFmpeg, a hang-up is an end too."""
        import av

        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            return _UNDECODABLE
        length_s = _length_s(container, stream, web)
        self._can_wait = bool(length_s or (web and (web.has_length or web.is_playlist)))
        indices, first_s, last_s = count(), float("inf"), -float("inf")
        started = asked = time.monotonic()
        for packet in container.demux():
            # Some formats also pass a timeout off as their end.
            if time.monotonic() - asked >= _patience_s(web):
                return _silence(web)
            if span := packet_span_s(packet):
                first_s, last_s = min(first_s, span[0]), max(last_s, span[1])
            try:
                frames = packet.decode() if packet.stream.index == stream.index else []
            except av.InvalidDataError:  # Networks lose packets, and the next key frame mends the picture.
                frames = []
            for frame in frames:
                check_pixels(Path(self.name), frame.width, frame.height)
                if container.format.name in _UNTIMED_FORMATS or frame.pts is None:
                    stamp(frame, started)
                yield VideoFrame(Path(self.name), next(indices), frame, checked_pixel_aspect(stream, self.name))
            asked = time.monotonic()
        if not next(indices):
            return _UNDECODABLE
        # A playlist's durations are rounded, and each of its segments is seen to arrive.
        if length_s and not (web and web.is_playlist):
            # Matroska counts its length from zero, and other formats from their first frame.
            reached_s = last_s if "matroska" in container.format.name else last_s - first_s
            return f"it broke off before its end at {length_s:.1f} s" if reached_s < length_s - MISSING_END_S else None
        return None if web and web.ended else "it broke off"


def _patience_s(web: WebReader | None) -> float:
    """A live playlist is silent between its segments. `WebReader` knows their length, and notices a stall sooner."""
    return MAX_PLAYLIST_SILENCE_S if web and web.is_playlist else TIMEOUT_S


def _silence(web: WebReader | None) -> str:
    return f"nothing came for {_patience_s(web):g} s"


def _length_s(container: Any, stream: Any, web: WebReader | None) -> float:
    """Zero if it is not known. An MP4 that is still being written has that of the fragments seen so far."""
    is_growing = "mp4" in container.format.name and not stream.frames and not (web and web.has_length)
    return 0 if is_growing else (container.duration or 0) / 1e6


def _options() -> dict[str, str]:
    authorities = ssl.get_default_verify_paths().cafile
    return {
        # Nothing from the network may name a local file, or reach the web past `WebReader`.
        "protocol_whitelist": ",".join([*_FFMPEG_SCHEMES, "rtp", "tls"]),
        # FFmpeg trusts any certificate unless told not to.
        "tls_verify": "1",
        **({"ca_file": authorities} if authorities else {}),
        "rtsp_flags": "prefer_tcp",
        # By default, FFmpeg studies a stream for up to 5 s before it gives the first frame.
        "analyzeduration": "500000",
        # If decoding falls behind a UDP stream, packets are dropped and it goes on.
        "overrun_nonfatal": "1",
        # A playlist's connections can be reused only if they are FFmpeg's own.
        "http_persistent": "0",
        # Some releases end a live playlist at the third look that finds nothing new.
        "max_reload": "1000",
    }
