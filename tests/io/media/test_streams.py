"""Streams from servers that each test starts on this computer."""

import base64
import hashlib
import io
import re
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler
from urllib.request import parse_http_list, parse_keqv_list

import av
import cv2
import numpy as np
import pytest

from viewsphere.errors import InputError
from viewsphere.io.media import stream
from viewsphere.io.media.stream import Stream

FRAMES = 60


def encode(target, kind, pixel_aspect=None, **options):
    """Two seconds of noise, with a key frame every half second."""
    with av.open(target, "w", kind, container_options=options) as container:
        video = container.add_stream("libx264", 30, {"preset": "ultrafast", "g": "15", "crf": "8"}, width=64, height=48)
        if pixel_aspect:
            video.codec_context.sample_aspect_ratio = pixel_aspect
        for pixels in np.random.default_rng(0).integers(0, 255, (FRAMES, 48, 64, 3), np.uint8):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(video.encode())


def clip(kind, **options):
    file = io.BytesIO()
    encode(file, kind, **options)
    return file.getvalue()


def read(address):
    """The frames' numbers, and the error that ended them or None."""
    indices = []
    try:
        for frame in Stream(address):
            indices.append(frame.index)
    except InputError as error:
        return indices, str(error)
    return indices, None


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def serve():
    """Starts a server that hands each connection to a handler class, and gives its host and port."""
    servers = []

    def start(handler, certificate=None):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
        server.daemon_threads, server.handle_error = True, lambda *_: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"127.0.0.1:{server.server_address[1]}"

    yield start
    for server in servers:
        server.shutdown(), server.server_close()


def web(answer):
    """A handler that calls `answer` with itself."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        do_GET = answer

        def send(self, body, status=200, **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        def send_file(self, content):
            first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"]).groups()
            part = content[int(first) : int(last) + 1 if last else None]
            span = f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"
            self.send(part, 206, Content_Length=len(part), Content_Range=span)

        def log_message(self, *_):
            pass

    return Handler


def folder(path):
    def answer(request):
        file = path / request.path.lstrip("/")
        if request.path == "/moved/away":
            request.send(b"", 302, Location="/list.m3u8")
        elif file.is_file():
            request.send_file(file.read_bytes())
        else:
            request.send(b"", 404)

    return web(answer)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two, each signed by itself."""
    if not shutil.which("openssl"):
        pytest.skip("OpenSSL's command is not installed.")
    paths = [tmp_path_factory.mktemp("tls") / f"{name}.pem" for name in ("camera", "stranger")]
    for path in paths:
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        names = ["-subj", f"/CN={path.stem}", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", path.with_suffix(".key"), "-out", path]
        subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return paths


@pytest.mark.parametrize("kind", ["mp4", "matroska", "mpegts", "flv", "h264"])
def test_a_served_recording_gives_every_frame_and_a_cut_one_fails(serve, kind):
    content = clip(kind)
    assert read(f"http://{serve(web(lambda r: r.send_file(content)))}/a b") == (list(range(FRAMES)), None)
    cut = web(lambda r: r.send(content[: len(content) // 2], Content_Length=len(content)))
    assert "it broke off" in read(f"http://{serve(cut)}/")[1]


def test_a_recording_without_a_length_is_judged_by_its_duration(serve):
    content = clip("matroska")
    assert read(f"http://{serve(web(lambda r: r.send(content)))}/") == (list(range(FRAMES)), None)
    assert "before its end at 2.0 s" in read(f"http://{serve(web(lambda r: r.send(content[:50000])))}/")[1]


@pytest.mark.parametrize(("kind", "options"), [("mpegts", {}), ("mp4", {"movflags": "frag_keyframe+empty_moov"})])
def test_a_chunked_stream_is_whole_only_with_its_last_chunk(serve, kind, options):
    content = clip(kind, **options)

    def answer(request):
        last = b"0\r\n\r\n" if request.path == "/whole" else b""
        request.send(b"%x\r\n%b\r\n%b" % (len(content), content, last), Transfer_Encoding="chunked")

    host = serve(web(answer))
    (indices, error), (_, cut) = read(f"http://{host}/whole"), read(f"http://{host}/cut")
    assert (indices[-1], error) == (FRAMES - 1, None)
    assert "it broke off" in cut


def test_motion_jpeg_needs_no_lengths_and_may_start_with_an_empty_line(serve):
    jpeg = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 255, (240, 320, 3), np.uint8))[1].tobytes()
    part, kind = b"\r\n--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg, "multipart/x-mixed-replace; boundary=frame"
    indices, error = read(f"http://{serve(web(lambda r: r.send(5 * part, Content_Type=kind)))}/")
    assert indices[-1] == 4 and "it broke off" in error


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_a_password_is_sent_when_asked_for_and_a_wrong_one_only_once(serve, scheme):
    content, tries = clip("mpegts"), []

    def md5(text):
        return hashlib.md5(text.encode()).hexdigest()

    def is_right(given):
        if scheme == "Basic":
            return base64.b64decode(given) == b"me:se/cret"
        digest = parse_keqv_list(parse_http_list(given))
        return digest["response"] == md5(f"{md5('me:cam:se/cret')}:n{len(tries) - 1}:{md5('GET:/video')}")

    def answer(request):
        tries.append(request.headers["Authorization"])
        if tries[-1] and is_right(tries[-1].partition(" ")[2]):
            return request.send(content, Content_Length=len(content))
        request.send(b"", 401, WWW_Authenticate=f'{scheme} realm="cam", nonce="n{len(tries)}"')

    host = serve(web(answer))
    assert read(f"http://me:se%2Fcret@{host}/video")[1] is None
    tries.clear()
    error = read(f"http://me:guess@{host}/video")[1]
    assert "401 Unauthorized" in error and "guess" not in error and len(tries) == 2


@pytest.mark.parametrize("layout", ["segments", "fragments", "one file", "encrypted"])
def test_a_playlist_is_read_whole_also_after_a_redirection(serve, tmp_path, layout):
    (tmp_path / "key").write_bytes(bytes(range(16)))
    (tmp_path / "key.txt").write_text(f"key\n{tmp_path / 'key'}\n")
    options = {
        "fragments": {"hls_segment_type": "fmp4"},
        "one file": {"hls_flags": "single_file"},
        "encrypted": {"hls_key_info_file": str(tmp_path / "key.txt")},
    }
    encode(str(tmp_path / "list.m3u8"), "hls", hls_time="0.5", **options.get(layout, {}))
    assert read(f"http://{serve(folder(tmp_path))}/moved/away") == (list(range(FRAMES)), None)


def test_a_playlist_fails_if_it_lacks_a_segment_stalls_or_names_a_local_file(serve, tmp_path, monkeypatch):
    playlist = tmp_path / "list.m3u8"
    encode(str(playlist), "hls", hls_time="0.5")
    address, text = f"http://{serve(folder(tmp_path))}/list.m3u8", playlist.read_text()
    playlist.write_text(text.replace("list0.ts", (tmp_path / "list0.ts").as_uri()))
    assert read(address)[0] == []
    playlist.write_text(text.replace("list2.ts", "gone.ts"))
    assert "404 Not Found" in read(address)[1]
    monkeypatch.setattr(stream, "TIMEOUT_S", 0.5)
    monkeypatch.setattr("viewsphere.io.media.web.DUE_SEGMENTS", 0)
    live = re.sub("TARGETDURATION:.*", "TARGETDURATION:1", text).replace("#EXT-X-ENDLIST", "")
    playlist.write_text(live.replace("list2.ts", "gone.ts"))
    indices, error = read(address)
    assert indices[-1] > 20, "a live stream goes on past a lost segment"
    assert "no new segment came" in error


@pytest.mark.parametrize("name", ["list.m3u8", "master.m3u8"])
def test_a_live_playlist_is_waited_for_between_segments_and_loses_no_frames(serve, tmp_path, monkeypatch, name):
    monkeypatch.setattr(stream, "TIMEOUT_S", 0.5)
    encode(str(tmp_path / "list.m3u8"), "hls", hls_time="1")
    (tmp_path / "master.m3u8").write_text("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1000\nlist.m3u8\n")
    whole = (tmp_path / "list.m3u8").read_bytes()
    earlier = {"/list.m3u8": whole[: whole.rindex(b"#EXTINF")]}

    def answer(request):
        request.send_file(earlier.pop(request.path, None) or (tmp_path / request.path[1:]).read_bytes())

    assert read(f"http://{serve(web(answer))}/{name}") == (list(range(FRAMES)), None)


def test_the_certificate_of_every_segment_is_checked(serve, tmp_path, certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates[0]))
    playlist = tmp_path / "list.m3u8"
    encode(str(playlist), "hls", hls_time="0.5")
    trusted, stranger = (f"https://{serve(folder(tmp_path), certificate)}" for certificate in certificates)
    assert read(f"{trusted}/list.m3u8") == (list(range(FRAMES)), None)
    assert "certificate is not trusted" in read(f"{stranger}/list.m3u8")[1]
    playlist.write_text(playlist.read_text().replace("list2.ts", f"{stranger}/list2.ts"))
    indices, error = read(f"{trusted}/list.m3u8")
    assert len(indices) <= FRAMES // 2 and "certificate is not trusted" in error


def rtsp(span):
    """A camera that sends all its frames within the RTSP connection (RFC 2326, 10.12), and hangs up."""
    units = re.split(b"\0?\0\0\1", clip("h264"))[1:]
    description = f"v=0\r\ns=Caméra\r\na=range:npt={span}\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"

    class Camera(socketserver.StreamRequestHandler):
        def handle(self):
            method = None
            while method != "PLAY":
                lines = [line.decode() for line in iter(lambda: self.rfile.readline().strip(), b"")]
                method, number = lines[0].split()[0], next(line for line in lines if line.startswith("CSeq"))
                body = description if method == "DESCRIBE" else ""
                headers = "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
                reply = f"RTSP/1.0 200 OK\r\n{number}\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
                self.wfile.write(reply.encode("latin-1"))
            frame = 0
            for number, unit in enumerate(units):
                is_picture = unit[0] & 31 in (1, 5)
                head = bytes([128, 96 + 128 * is_picture]) + number.to_bytes(2) + (3000 * frame + 1).to_bytes(4)
                self.wfile.write(b"$\0" + (12 + len(unit)).to_bytes(2) + head + b"ssrc" + unit)
                frame += is_picture
            self.request.shutdown(socket.SHUT_WR)
            self.rfile.read()

    return Camera


def test_an_rtsp_server_that_hangs_up_is_a_failure_unless_its_recording_is_over(serve):
    indices, error = read(f"rtsp://{serve(rtsp('now-'))}/")
    assert indices and "it broke off" in error
    assert "before its end at 9.0 s" in read(f"rtsp://{serve(rtsp('0-9'))}/")[1]
    assert read(f"rtsp://{serve(rtsp('0-2'))}/") == (list(range(FRAMES)), None)


def test_the_certificate_of_an_rtsp_camera_is_checked(serve, certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates[0]))
    trusted, stranger = (read(f"rtsps://{serve(rtsp('now-'), certificate)}/") for certificate in certificates)
    assert trusted[0]
    assert not stranger[0] and "SSL_CERT_FILE" in stranger[1]


def test_wide_pixels_give_a_wide_frame(serve):
    content = clip("mpegts", pixel_aspect=Fraction(3, 2))
    sizes = {frame.size for frame in Stream(f"http://{serve(web(lambda r: r.send_file(content)))}/")}
    assert sizes == {(96, 48)}


def test_a_udp_stream_is_read_while_its_first_frame_is_in_use(monkeypatch):
    content, stop, well_on = clip("mpegts"), threading.Event(), threading.Event()
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        place = free.getsockname()

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            while not stop.is_set():
                for start in range(0, len(content), 1316):
                    with suppress(OSError):
                        sender.sendto(content[start : start + 1316], place)
                    stop.wait(0.001)

    def counted(path, index, *rest, make=stream.VideoFrame):
        if index > 2 * FRAMES:
            well_on.set()
        return make(path, index, *rest)

    monkeypatch.setattr(stream, "VideoFrame", counted)
    threading.Thread(target=send, daemon=True).start()
    # The queue, in packets of 188 bytes, holds fewer frames than are waited for.
    frames = iter(Stream(f"udp://127.0.0.1:{place[1]}?localaddr=127.0.0.1&fifo_size=500"))
    try:
        next(frames)
        assert well_on.wait(20)
        assert next(frames).index >= 2 * FRAMES
    finally:
        frames.close()
        stop.set()
