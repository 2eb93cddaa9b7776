import html
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import av
import cv2
import numpy as np
import pytest

import viewsphere
from viewsphere.batch.track import TrackedFrame
from viewsphere.capture.frames import ArrayFrame
from viewsphere.cli.main import run
from viewsphere.drawing.live import live_view
from viewsphere.io.media.live import newest
from viewsphere.io.media.video import video_writer

TIMES = [0, 0.04, 0.1, 0.125]


@pytest.fixture(scope="module")
def pictures(shoot):
    """The object leaves in the last."""
    return [shoot((x, 0, 1)) for x in (0, 0.005, 0.01, 0.6)]


@pytest.fixture
def track(model_file, capsys):
    def command(source, *options):
        status = run(["track", str(source), "--models", str(model_file), "--camera", "330", *map(str, options)])
        return status, *capsys.readouterr()

    return command


def test_a_video_is_reported_and_drawn_with_its_own_timing(pictures, track, tmp_path):
    with video_writer(tmp_path / "in.mp4") as write:
        for picture, time in zip(pictures, TIMES, strict=True):
            write(picture.image, time)
    status, out, _ = track(tmp_path / "in.mp4", "--json", "--draw", tmp_path / "out.mp4")
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [[d["id"] for d in line["detections"]] for line in lines] == [[1], [1], [1], []]
    assert lines[-1]["lost"] == [{"id": 1, "object": "<b>toy", "frames": 1}]
    with av.open(tmp_path / "out.mp4") as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        np.testing.assert_allclose([frame.time for frame in video.decode()], TIMES, atol=1e-4)
    _, out, err = track(tmp_path / "in.mp4", "--show")
    assert re.fullmatch(r"frame 0: found <b>toy #1 at .*\nframe 3: lost <b>toy #1\n", out)
    assert "http://127.0.0.1:" in err
    assert track(tmp_path / "in.mp4", "--draw", tmp_path / "in.mp4")[0] == 1


def test_a_slow_reader_gets_only_the_newest_item():
    taken, made = threading.Event(), threading.Event()

    def items():
        yield 0
        taken.wait()
        yield from range(1, 100)
        made.set()

    latest = newest(items())
    assert next(latest) == 0
    taken.set(), made.wait()
    assert list(latest) == [99]


def test_the_recording_survives_an_unplugged_webcam(pictures, track, tmp_path, monkeypatch):
    class Device:
        def __init__(self, number):
            self.left = [pictures[0].image[..., ::-1].copy()] * 3

        def read(self):
            return (True, self.left.pop()) if self.left else (False, None)

        def release(self):
            released.append(True)

    released = []
    monkeypatch.setattr(cv2, "VideoCapture", Device)
    status, out, err = track("0", "--draw", tmp_path / "out.mp4")
    assert (status, released) == (1, [True])
    assert "found <b>toy #1" in out and "No picture comes from webcam 0" in err
    with av.open(tmp_path / "out.mp4") as video:
        assert list(video.decode())


def test_a_stream_is_tracked_and_its_secrets_are_not_printed(pictures, track):
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/video"):
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for picture in pictures[:3]:
                jpeg = cv2.imencode(".jpg", picture.image[..., ::-1])[1].tobytes()
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                )

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        good, bad = (track(f"http://me:secret@{host}/{path}?key=secret", "--json") for path in ("video", "typo"))
        server.shutdown()
    last = json.loads(good[1].splitlines()[-1])
    assert (good[0], last["source"], last["frame"], len(last["detections"])) == (1, f"http://{host}", 2, 1)
    assert f"Cannot read http://{host}" in good[2], "the camera hung up"
    assert bad[0] == 1 and "404" in bad[2]
    assert "secret" not in str([good, bad])


@pytest.fixture
def view(pictures, model_file):
    tracker = viewsphere.Tracker(viewsphere.Recognizer([viewsphere.load(model_file)]))
    with live_view("clip.mp4") as view:
        for n, picture in enumerate(pictures[:2]):
            detections = tracker.update(picture.image, picture.camera)
            view.show(TrackedFrame(ArrayFrame(n, picture.image), picture.image, picture.camera, detections, []))
        yield view


def test_the_page_needs_its_key(view):
    fetch = build_opener(ProxyHandler({})).open
    with fetch(view.address + "0") as reply:
        assert json.load(reply)["objects"][0]["probability"] > 0.9
    with pytest.raises(HTTPError, match="404"):
        fetch(view.address.rsplit("/", 2)[0] + "/guess/0")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(view, tmp_path):
    view.end()
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    command = ["chromium", "--headless", *quiet.split(), "--disable-sync", f"--user-data-dir={tmp_path}"]
    command += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command += ["--virtual-time-budget=5000", "--dump-dom", view.address]
    page = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert re.search(r"Frame 1, [\d.]+ frames a second. Tracking has ended.", page)
    assert f"<td>1</td><td>{html.escape('<b>toy')}</td><td>1.000</td>" in page
    assert re.search(r'<img [^>]*src="data:image/jpeg', page) and not re.search(r"<img [^>]* hidden", page)
