"""BOP scenes with several sensors."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import viewsphere
from viewsphere.cli.main import run
from viewsphere.io.media.sources import open_media
from viewsphere.learning.options import LearnOptions
from viewsphere.learning.sources import open_captures

SENSORS = {"cam1": "rgb", "cam2": "rgb", "xyz": "gray"}


@pytest.fixture
def scene(tmp_path, monkeypatch, toy_model, toy_views, write_bop):
    """Each sensor has its own camera, and images 0 and 1 from its own places."""
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "obj_000006.vsm")
    (scene := Path("000048")).mkdir()
    for n, (sensor, kind) in enumerate(SENSORS.items()):
        size = 320 + 40 * n, 240 + 30 * n
        views = [
            replace(view, image=cv2.resize(view.image, size), camera=view.camera.resized(*size))
            for view in toy_views[9 + 2 * n : 11 + 2 * n]
        ]
        for entry in list(write_bop(Path(sensor), views, object_id=6).iterdir()):
            entry.rename(scene / f"{entry.stem.replace('rgb', kind)}_{sensor}{entry.suffix}")
    return scene


def test_learning_takes_the_colour_sensors_or_the_one_that_is_named(scene, toy_views):
    for path, first, sensors in ((scene, 9, ["cam1", "cam2"]), (scene / "gray_xyz", 13, ["xyz"])):
        (source,) = open_captures(path, LearnOptions())
        assert len(source.content.photos) == 2 * len(sensors)
        for n, posed in enumerate(source.content.photos):
            assert (posed.capture, posed.mask.path.parent.name) == (n // 2, f"mask_visib_{sensors[n // 2]}")
            assert posed.camera.fx == pytest.approx(340 * posed.photo.size[0] / 320)
            np.testing.assert_allclose(posed.T_camera_world, toy_views[first + n].T_camera_object, atol=1e-12)


def test_find_searches_every_sensor_with_its_own_camera(scene, capsys):
    assert run(["find", "000048", "--models", "obj_000006.vsm", "--json"]) == 0
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    cameras = {Path(line["source"]).parent.name: line["camera"]["fx"] for line in lines}
    assert cameras == {"rgb_cam1": 340, "rgb_cam2": 382.5, "gray_xyz": 425}


def test_results_and_a_sequence_are_of_one_sensor(scene, capsys):
    options = ["--models", "obj_000006.vsm", "--bop", "viewsphere_ipd-val.csv"]
    assert run(["find", "000048", *options]) == 1 and "both be BOP scene 48" in capsys.readouterr().err
    assert run(["find", "000048/rgb_cam2", *options]) == 0
    assert [row[:6] for row in Path(options[-1]).read_text().splitlines()[1:]] == ["48,0,6", "48,1,6"]
    with pytest.raises(viewsphere.InputError, match=r"several sensors.*rgb_cam1"):
        open_media(scene)


def test_each_sensor_is_scored_against_its_own_truth(scene, toy_model):
    for path, count in ((scene, 6), (scene / "rgb_cam2", 2)):
        scores = viewsphere.evaluate(path, [toy_model]).scores()
        assert (scores.objects, scores.found, scores.add) == (count, count, 1)


def test_a_camera_model_that_is_no_pinhole_is_refused(scene):
    (scene / "scene_camera_cam1.json").write_text(json.dumps({"0": {"cam_model": {"image_width": 320}}}))
    with pytest.raises(viewsphere.InputError, match="cam_model, undistort"):
        open_media(scene / "rgb_cam1")
