import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere.batch.track import TrackedFrame
from viewsphere.capture.frames import ArrayFrame
from viewsphere.cli.main import run
from viewsphere.drawing import live
from viewsphere.drawing.live import live_view
from viewsphere.errors import InputError


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(live, "POLL_S", 0.2)


@pytest.fixture(scope="module")
def frames(toy_model, toy_views):
    """An empty one, and two with the object."""
    tracker, view = viewsphere.Tracker(viewsphere.Recognizer([toy_model.renamed("<b>toy")])), toy_views[4]
    found, black = tracker.update(view.image, view.camera), np.zeros_like(view.image)
    shots = [(black, []), (view.image, found), (view.image, found)]
    return [TrackedFrame(ArrayFrame(n, image), image, view.camera, seen, []) for n, (image, seen) in enumerate(shots)]


def test_the_page_needs_its_key(frames):
    fetch = build_opener(ProxyHandler({})).open
    with live_view("clip.mp4", ["toy"]) as view:
        view.show(frames[1])
        with fetch(view.address + "0") as reply:
            assert json.load(reply)["latest"]["objects"][0]["probability"] > 0.9
        for path in ("/guess/0", "/guess", "/"):
            with pytest.raises(HTTPError, match="404"):
                fetch(view.address.rsplit("/", 2)[0] + path)


def test_the_page_says_what_is_found_and_when_it_no_longer_knows(tab, frames, monkeypatch):
    monkeypatch.setattr(live, "STALE_S", 600)
    with live_view("clip.mp4", ["<b>toy"]) as view:
        tab.open(view.address.removesuffix("/"), width=360)
        tab.text_with("Waiting for the first frame")
        view.show(frames[0])
        tab.text_with("Nothing found in this frame. Searched for: <b>toy.")
        view.show(frames[1])
        assert re.search(r"Frame 1, [\d.]+ frames a second", tab.text_with("1\t<b>toy\t1.000"))
        assert tab.value("picture.naturalWidth") == 320 and not tab.overflows()

        monkeypatch.setattr(live, "STALE_S", 0)
        assert not re.search("frames a second|1.000", tab.text_with("No new frame for"))
        monkeypatch.setattr(live, "STALE_S", 600)
        network = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
        tab.call("Network.emulateNetworkConditions", offline=True, **network)
        try:
            assert "1.000" not in tab.text_with("No connection")
        finally:
            tab.call("Network.emulateNetworkConditions", offline=False, **network)
        view.show(frames[2])
        assert "1.000" in tab.text_with("Frame 2")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (InputError("The <i>camera hung up."), "Tracking failed. The <i>camera hung up."),
        (KeyboardInterrupt(), "Stopped from the terminal. This is frame 1."),
    ],
)
def test_the_page_says_how_tracking_ended(tab, frames, error, words):
    with pytest.raises(type(error)), live_view("webcam 0", ["toy"]) as view:
        view.show(frames[1])
        tab.open(view.address)
        tab.text_with("toy")
        raise error
    assert ("1.000" in tab.text_with(words)) == (not isinstance(error, InputError))


def test_a_file_waits_for_its_page_and_is_served_until_that_is_closed(tab, toy_model, frames, tmp_path, monkeypatch):
    viewsphere.save(toy_model, tmp_path / "toy.vsm")
    (tmp_path / "clip").mkdir()
    for n in range(2):
        Image.fromarray(frames[1].image).save(tmp_path / f"clip/{n}.png")
    notices, said = Queue(), threading.Event()
    monkeypatch.setattr("viewsphere.cli.track.notice", notices.put)
    monkeypatch.setattr("viewsphere.cli.track.say", lambda _: said.set())
    arguments = ["track", tmp_path / "clip", "--models", tmp_path / "toy.vsm", "--show", "--draw", tmp_path / "out.mp4"]
    command = ThreadPoolExecutor(1).submit(run, list(map(str, arguments)))
    address = notices.get(timeout=20).split()[-1]
    started_alone = said.wait(0.5)
    tab.open(address)
    assert "This is frame 1" in tab.text_with("Finished")
    assert not started_alone and said.is_set() and (tmp_path / "out.mp4").is_file()
    tab.open(address)
    assert "\ttoy\t" in tab.text_with("Finished")
    monkeypatch.setattr(live, "ABSENT_S", 0.3)
    tab.open("about:blank")
    assert command.result(20) == 0
