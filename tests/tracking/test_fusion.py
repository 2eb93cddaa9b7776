import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.special import logit

import viewsphere
from viewsphere.cli.main import run


@pytest.fixture(scope="module")
def pair(shoot):
    """Two copies, from two cameras. The rig's frame is the world's."""
    return [shoot((-0.07, -0.04, 0.3), (0.08, 0.06, 2), azimuth=azimuth) for azimuth in (-1.2, -2.0)]


def fused(recognizer, pictures, images=None, least=0.5):
    images = images or [picture.image for picture in pictures]
    found = viewsphere.fuse(
        recognizer, images, [p.camera for p in pictures], [p.T_camera_world for p in pictures], least
    )
    return sorted(found, key=lambda detection: detection.T_rig_object.translation[0])


def test_two_views_give_each_copy_once_and_fix_its_depth(recognizer, pair):
    alone, together = fused(recognizer, pair[:1]), fused(recognizer, pair)
    for one, two, truth in zip(alone, together, pair[0].scene.T_world_objects, strict=True):
        twist = two.T_rig_object.twist_to(truth)
        assert np.linalg.norm(twist[:3]) < 0.0015
        assert twist @ np.linalg.solve(two.covariance, twist) < 22
        assert np.trace(two.covariance[:3, :3]) < np.trace(one.covariance[:3, :3]) / 4
        assert list(two.views) == [0, 1]
        np.testing.assert_allclose(two.views[1].T_camera_object, pair[1].T_camera_world @ two.T_rig_object)


def test_a_blocked_camera_lowers_the_odds_and_does_not_move_the_pose(toy_model, pair):
    """The prior makes the toy so rare that its probability is not rounded to 1."""
    recognizer = viewsphere.Recognizer([toy_model], {toy_model.name: 1e-6})
    blocked = fused(recognizer, pair, [pair[0].image, np.full_like(pair[1].image, 90)], 0.01)
    assert len(blocked) == 2
    for detection, alone in zip(blocked, fused(recognizer, pair[:1], None, 0.01), strict=True):
        assert list(detection.views) == [0]
        assert logit(alone.probability) - logit(detection.probability) == pytest.approx(2, abs=0.1)
        np.testing.assert_allclose(detection.T_rig_object, alone.T_rig_object)


@pytest.mark.parametrize(
    ("poses", "message"),
    [([np.eye(4)] * 2, "for each image"), ([2 * np.eye(4)], "rotation"), ([np.eye(4) + np.eye(4, k=-3)], "row by row")],
)
def test_a_wrong_rig_is_refused(recognizer, pair, poses, message):
    with pytest.raises(viewsphere.InputError, match=message):
        viewsphere.fuse(recognizer, [pair[0].image], [pair[0].camera], poses)


def test_a_model_without_a_size_is_refused(toy_model, pair):
    with pytest.raises(viewsphere.InputError, match="--size"):
        fused(viewsphere.Recognizer([replace(toy_model, unit="diameter")]), pair)


def test_the_command(pair, model_file, tmp_path, capsys):
    photos = [str(tmp_path / f"{n}.png") for n in range(2)]
    for photo, picture in zip(photos, pair, strict=True):
        Image.fromarray(picture.image).save(photo)
    (tmp_path / "left.json").write_text(
        json.dumps({"width": 320, "height": 240, "fx": 330, "fy": 330, "cx": 159.5, "cy": 119.5})
    )
    cameras = [
        {"camera": camera, "T_camera_rig": picture.T_camera_world.matrix.round(4).tolist()}
        for camera, picture in zip(["left.json", "330"], pair, strict=True)
    ]
    (tmp_path / "rig.json").write_text(json.dumps({"cameras": cameras}))
    options = ["--rig", str(tmp_path / "rig.json"), "--models", str(model_file)]
    assert run(["fuse", *photos, *options, "--json"]) == 0
    found = sorted(np.array(d["T_rig_object"])[0, 3] for d in json.loads(capsys.readouterr().out)["detections"])
    np.testing.assert_allclose(found, [-0.07, 0.08], atol=0.002)
    assert run(["fuse", photos[0], *options]) == 1
    assert "lists 2 cameras" in capsys.readouterr().err
