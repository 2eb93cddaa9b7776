"""HTTP and HTTPS on FFmpeg's behalf.

Its own client checks no certificate of what a playlist names, and takes a body that is cut between chunks for whole.
"""

import base64
import http.client
import io
import re
import ssl
import string
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin, urlsplit

WEB_SCHEMES = ("http", "https")
# Of a playlist or an encrypted segment, which are held whole.
MAX_HELD_BYTES = 100_000_000
# Servers that must state a length for a live stream state the largest 32-bit number.
ENDLESS_LENGTHS = (2**31 - 1, 2**32 - 1)
# FFmpeg reads the start of Motion JPEG twice, which it can only if that came in one piece.
FIRST_BYTES = 2048
_PLAYLIST = b"#EXTM3U"
# A live playlist must gain a segment within this many of its target durations (RFC 8216, 6.2.1).
DUE_SEGMENTS = 1.5
_TARGET_DURATION = re.compile(r"#EXT-X-TARGETDURATION: *([0-9]{1,6})")
# In a playlist, an address is a line of its own or a tag's attribute (RFC 8216).
_ADDRESS = re.compile(r'^[^#\s][^\r\n]*|(?<=URI=")[^"\r\n]*', re.MULTILINE)


class WebReader:
    """Opens one stream's address, and whatever its playlists name.

    An exception cannot pass through FFmpeg. So after a failure every file ends, and `failure` holds the reason.
    """

    def __init__(self, timeout_s: float) -> None:
        self.failure: str | None = None
        self.format: str | None = None
        """FFmpeg's name for the stream's format, where FFmpeg would have told it from the server's headers."""
        self.has_length = False
        self.ended = False
        """Whether the server has marked the stream's end: by a length, a last chunk or a playlist's last tag."""
        self._timeout_s, self._passwords = timeout_s, request.HTTPPasswordMgrWithDefaultRealm()
        self._playlists: dict[str, tuple[str, float]] = {}
        """The text of each, and when that was first seen."""
        self._opener = request.OpenerDirector()
        self._opener.addheaders = [("User-Agent", "viewsphere"), ("Accept", "*/*")]
        # Not `build_opener`, which would follow addresses to local files and FTP.
        for handler in (
            request.ProxyHandler(),
            request.HTTPHandler(),
            request.HTTPSHandler(context=ssl.create_default_context()),
            request.UnknownHandler(),
            request.HTTPRedirectHandler(),
            request.HTTPCookieProcessor(),
            request.HTTPBasicAuthHandler(self._passwords),
            _DigestOnce(self._passwords),
            request.HTTPDefaultErrorHandler(),
            request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    @property
    def is_playlist(self) -> bool:
        return self.format == "hls"

    def open_stream(self, address: str) -> Any:
        with self.noting_failure():
            body = _Body(self, address)
            if body.is_playlist:
                self.format = "hls"
                return self._playlist(address, body)
            self.format = "mpjpeg" if body.content_type == "multipart/x-mixed-replace" else None
            self.has_length = body.size is not None
            body.on_marked_end = lambda: setattr(self, "ended", True)
            return body
        return io.BytesIO()

    def open_part(self, address: str, flags: int, options: dict[str, str]) -> Any:
        """A playlist, key or segment, as PyAV's `io_open`."""
        if not self.failure:
            with self.noting_failure():
                return self._part(address, options)
        return io.BytesIO()

    def _part(self, address: str, options: dict[str, str]) -> Any:
        plain, start = address.removeprefix("crypto+"), int(options.get("offset", 0))
        try:
            body = _Body(self, plain, start, int(options["end_offset"]) if "end_offset" in options else None)
        except HTTPError as error:
            # A live stream's segments expire, and the next key frame mends the picture.
            if self.ended or error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                raise
            error.close()
            return io.BytesIO()
        if plain != address:
            return io.BytesIO(_decrypted(body.whole(), options["key"], options["iv"]))
        return self._playlist(plain, body) if body.is_playlist else body

    def _playlist(self, address: str, body: "_Body") -> io.BytesIO:
        """With whole addresses, because FFmpeg does not learn where a redirection led."""
        text = body.whole().decode(errors="replace")
        self.ended = "#EXT-X-ENDLIST" in text
        self._check_moving(address, text)
        file = io.BytesIO(_ADDRESS.sub(lambda found: urljoin(body.address, found[0]), text).encode())
        # FFmpeg asks for a live playlist again by this name.
        file.name = body.address
        return file

    def _check_moving(self, address: str, playlist: str) -> None:
        earlier, since = self._playlists.get(address, (None, 0))
        if playlist != earlier:
            self._playlists[address] = playlist, time.monotonic()
        elif not self.ended and (target := _TARGET_DURATION.search(playlist)):
            patience_s = DUE_SEGMENTS * int(target[1]) + self._timeout_s
            if time.monotonic() - since > patience_s:
                raise _Refusal(f"no new segment came for {patience_s:g} s")

    def get(self, address: str, start: int, end: int | None) -> http.client.HTTPResponse:
        parts = urlsplit(address)
        if parts.scheme not in WEB_SCHEMES:
            raise _Refusal("its playlist names something that is not on the web")
        bare = quote(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), string.punctuation)
        if parts.username is not None:
            site = urljoin(bare, "/")
            self._passwords.add_password(None, site, unquote(parts.username), unquote(parts.password or ""))
        headers = {"Range": f"bytes={start}-{'' if end is None else end - 1}"}
        response = self._opener.open(request.Request(bare, headers=headers), timeout=self._timeout_s)
        if start and response.status != HTTPStatus.PARTIAL_CONTENT:
            response.close()
            raise _Refusal("the server cannot send a part of a file")
        return response

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException, ValueError, _Refusal) as error:
            self.failure = self.failure or self._reason(error)

    def _reason(self, error: object) -> str:
        """In words that cannot hold the address."""
        match error:
            case _Refusal():
                return str(error)
            case HTTPError():
                error.close()
                return f"the server answered {error.code} {http.client.responses.get(error.code, '')}".strip()
            case URLError():
                return self._reason(error.reason)
            case ssl.SSLCertVerificationError():
                return f"a certificate is not trusted ({error.verify_message.rstrip('.')}; see SSL_CERT_FILE)"
            case TimeoutError():
                return f"nothing came for {self._timeout_s:g} s"
            case http.client.IncompleteRead() | http.client.RemoteDisconnected():
                return "it broke off"
            case OSError() if error.strerror:
                return error.strerror
        return "the server's answer cannot be used"


class _Refusal(Exception):
    """Its text is the reason to give."""


class _DigestOnce(request.HTTPDigestAuthHandler):
    """urllib tries a wrong password six times, which makes some cameras lock the account."""

    def http_error_401(self, req: request.Request, *answer: Any) -> Any:
        if req.has_header("Authorization"):
            return request.HTTPDefaultErrorHandler().http_error_default(req, *answer)
        return super().http_error_401(req, *answer)


class _Body(io.RawIOBase):
    """What is at an address. It gives bytes as soon as they come, and can seek if the server sends parts."""

    def __init__(self, reader: WebReader, address: str, start: int = 0, end: int | None = None) -> None:
        self._response: http.client.HTTPResponse | None = None
        self._response = response = reader.get(address, start, end)
        self._reader, self._start, self._end = reader, start, end
        self.address, self.content_type = response.url, response.headers.get_content_type()
        self.size = None if response.length in ENDLESS_LENGTHS else response.length
        self.on_marked_end: Callable[[], None] = lambda: None
        self._sends_parts = response.status == HTTPStatus.PARTIAL_CONTENT or (
            response.headers.get("Accept-Ranges") == "bytes"
        )
        self._unread = response.read(FIRST_BYTES)
        self.is_playlist = self._unread.startswith(_PLAYLIST)
        self._position = self._wanted = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._sends_parts and self.size is not None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """No request is made until the next read, since FFmpeg also seeks to the end and back to learn the size."""
        self._wanted = offset + (0, self._wanted, self.size or 0)[whence]
        return self._wanted

    def read(self, size: int = -1) -> bytes:
        if not self._reader.failure:
            with self._reader.noting_failure():
                return self._next(size)
        return b""

    def whole(self) -> bytes:
        content = bytearray()
        with self:
            while piece := self._next(1 << 16):
                content += piece
                if len(content) > MAX_HELD_BYTES:
                    raise _Refusal(f"a playlist or a segment is larger than {MAX_HELD_BYTES // 10**6} MB")
        return bytes(content)

    def _next(self, size: int) -> bytes:
        assert self._response
        if self.size is not None and self._wanted >= self.size:
            return b""
        if self._wanted != self._position:
            self._response.close()
            self._response = self._reader.get(self.address, self._start + self._wanted, self._end)
            self._position, self._unread = self._wanted, b""
        piece, self._unread = self._unread[:size] or self._response.read1(size), self._unread[size:]
        self._position = self._wanted = self._position + len(piece)
        if not piece and self.size is not None:
            raise http.client.IncompleteRead(b"")
        if self._position == self.size or (not piece and self._response.chunked):
            self.on_marked_end()
        return piece

    def close(self) -> None:
        if self._response:
            self._response.close()
        super().close()


def _decrypted(content: bytes, key: str, iv: str) -> bytes:
    """AES-128, as playlists use it. Python has no cipher, so FFmpeg is handed the bytes as an address."""
    import av

    address = f"crypto+data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    try:
        with av.open(address, format="data", container_options={"key": key, "iv": iv}) as container:
            return b"".join(map(bytes, container.demux()))
    except av.FFmpegError:
        raise _Refusal("a segment cannot be decrypted") from None
