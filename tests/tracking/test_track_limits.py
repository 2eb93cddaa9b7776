import json

import numpy as np
import pytest

import viewsphere
from viewsphere.cli.main import run
from viewsphere.io.media.video import video_writer
from viewsphere.synthetic.crowds import crowded_picture


@pytest.fixture(scope="module")
def pair(toy):
    """Two copies, each as a view."""
    picture = crowded_picture(toy, 2, seed=1, elevation_deg=40)
    return picture.view(0), picture.view(1)


@pytest.fixture
def track(tmp_path, capsys, toy_model, pair):
    """Gives, for each of a few frames of the pair, the id of each detection and which copy it is."""
    viewsphere.save(toy_model, tmp_path / "toy.vsm")
    with video_writer(tmp_path / "pair.mp4") as write:
        for _ in range(8):
            write(pair[0].image)
    places = np.array([view.T_camera_object.translation for view in pair])

    def copy_of(found):
        return np.linalg.norm(places - np.array(found["T_camera_object"])[:3, 3], axis=1).argmin()

    def call(*options):
        line = ["track", tmp_path / "pair.mp4", "--models", tmp_path / "toy.vsm", "--camera", 600, "--json", *options]
        assert run(list(map(str, line))) == 0
        frames = map(json.loads, capsys.readouterr().out.splitlines())
        return [[(found["id"], copy_of(found)) for found in frame["detections"]] for frame in frames]

    return call


def test_a_greatest_count_stays_with_one_copy(track):
    assert [len(frame) for frame in track()] == [2] * 8
    frames = track("--max-count", 1)
    assert len(frames[0]) == 1 and frames == frames[:1] * 8


@pytest.mark.parametrize("copy", [0, 1])
def test_a_region_keeps_to_its_copy(track, pair, copy):
    rows, columns = np.nonzero(pair[copy].mask)
    assert track("--region", f"{columns.min()},{rows.min()},{columns.max()},{rows.max()}") == [[(1, copy)]] * 8


def test_distances_leave_out_what_is_nearer(track, pair):
    farthest = max(np.linalg.norm(view.T_camera_object.translation) for view in pair)
    assert len(track("--distances", f"0,{1.2 * farthest}")[-1]) == 2
    assert not any(track("--distances", f"{2 * farthest},{4 * farthest}"))
