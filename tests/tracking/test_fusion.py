import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.special import logit

import viewsphere
from viewsphere.cli.main import run
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.symmetry import Symmetry
from viewsphere.tracking.sightings import Estimate, Sighting, combined, correlations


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


def test_an_unsure_scale_counts_for_one_camera_and_not_for_two(toy_model, pair):
    unsure = viewsphere.Recognizer([replace(toy_model, scale_deviation=0.1)], fast=True)
    alone, together = fused(unsure, pair[:1])[0], fused(unsure, pair)[0]
    sight = alone.T_rig_object.translation - pair[0].T_camera_world.inverse().translation
    along, across_two = (np.sqrt(sight @ one.covariance[:3, :3] @ sight) / (sight @ sight) for one in (alone, together))
    assert along == pytest.approx(0.1, rel=0.15) and across_two < 0.03


@pytest.fixture(scope="module")
def doubtful(doubting, toy_model, shoot):
    """One toy, and a recognizer that gives it even odds there, so that no probability is rounded to 1."""
    picture = shoot((0, 0, 0.3), azimuth=-1.2)
    return doubting([toy_model], picture, 0.5), picture


def test_a_blocked_camera_lowers_the_odds_and_does_not_move_the_pose(doubtful, shoot):
    recognizer, picture = doubtful
    (alone,) = fused(recognizer, [picture], None, 0.01)
    for azimuth in -1.32, -2.4:
        pictures = [picture, shoot((0, 0, 0.3), azimuth=azimuth)]
        (blocked,) = fused(recognizer, pictures, [picture.image, np.full_like(picture.image, 90)], 0.01)
        assert list(blocked.views) == [0]
        assert logit(alone.probability) - logit(blocked.probability) == pytest.approx(2, abs=0.1)
        np.testing.assert_allclose(blocked.T_rig_object, alone.T_rig_object)


def test_an_image_that_is_given_again_adds_nothing(doubtful, shoot):
    recognizer, first = doubtful
    second = shoot((0, 0, 0.3), azimuth=-1.5)
    for distinct, again in ([first], first), ([first, second], first), ([first, second], second):
        (once,), (twice,) = (fused(recognizer, pictures, None, 0.01) for pictures in (distinct, [*distinct, again]))
        assert -0.1 < logit(twice.probability) - logit(once.probability) < 1e-6
        np.testing.assert_allclose(twice.covariance.diagonal(), once.covariance.diagonal(), rtol=0.05)


def test_a_stereo_pair_fixes_the_depth_but_only_views_far_apart_add_evidence(doubtful, shoot):
    recognizer, picture = doubtful
    (alone,), (stereo,), (apart,) = (
        fused(recognizer, [picture, *(shoot((0, 0, 0.3), azimuth=a, seed=1) for a in others)], None, 0.01)
        for others in ([], [-1.2 - 0.06 / 0.41], [-2.4])
    )
    assert abs(logit(stereo.probability)) < 1.5 and logit(apart.probability) > 5
    sight = picture.T_camera_world.rotation[2]
    depths = [sight @ one.covariance[:3, :3] @ sight for one in (alone, stereo, apart)]
    assert depths[0] > 1.3 * depths[1] > 2 * depths[2]
    assert np.trace(stereo.covariance[3:, 3:]) > np.trace(apart.covariance[3:, 3:])


def test_the_covariance_is_that_of_errors_which_are_partly_shared():
    rng, eyes = np.random.default_rng(0), [np.array([x, 0, -8.0]) for x in (0, 0.4, 5)]
    model, pixels = np.diag([1, 2, 30, 4, 5, 1]) * 1e-5, np.diag([2, 1, 9, 3, 3, 1]) * 1e-5
    mixes = np.linalg.cholesky(correlations(eyes, np.zeros(3)))
    twists = []
    for _ in range(600):
        errors = sum(m @ rng.normal(size=(3, 6)) @ np.sqrt(c) for m, c in zip(mixes, (model, pixels), strict=True))
        estimates = [Estimate(Pose.identity().moved(error), model + pixels) for error in errors]
        pose, covariance = combined([Sighting(one, pixels, eye) for one, eye in zip(estimates, eyes, strict=True)])
        twists.append(Pose.identity().twist_to(pose))
    np.testing.assert_allclose(np.var(twists, axis=0), covariance.diagonal(), rtol=0.2)


def test_each_view_knows_what_hides_an_object_and_its_twin_poses(toy_model, shoot):
    half_turn = Symmetry(np.array([[0.0, 0, 1]]), np.zeros((1, 3)), np.array([2]))
    pictures = [shoot((0, 0.07, 0.3), (0.02, -0.02, 2), azimuth=azimuth) for azimuth in (-np.pi / 2, -2.9)]
    found, place = fused(viewsphere.Recognizer([toy_model]), pictures), pictures[0].scene.T_world_objects[0].translation
    behind = min(found, key=lambda one: np.linalg.norm(one.T_rig_object.translation - place))
    assert pictures[0].hidden_share(0) > 0.15 > pictures[1].hidden_share(0)
    for number, picture in enumerate(pictures):
        assert behind.views[number].visible_fraction == pytest.approx(1 - picture.hidden_share(0), abs=0.08)
    (one,) = fused(viewsphere.Recognizer([replace(toy_model, symmetry=half_turn)]), [shoot((0, 0, 0.3))])
    assert [other.weight for other in one.views[0].alternatives] == [0.5]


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
