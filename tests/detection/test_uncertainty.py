from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2

import viewsphere
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.methods.default.uncertainty import NEW_SCENE, learn_noise
from viewsphere.synthetic.shots import cluttered_picture

CAMERA = Camera.centred(320, 240, 340)


def test_the_covariance_fits_the_errors_in_new_scenes(toy_model, toy):
    recognizer, squared = viewsphere.Recognizer([toy_model]), []
    for seed in range(24):
        truth = cluttered_picture(toy, seed, CAMERA, distractors=[], fill=(0.3, 0.6), hidden=0.25 * (seed % 2)).view()
        for detection in recognizer.find(truth.image, CAMERA):
            twist = detection.T_camera_object.twist_to(truth.T_camera_object)
            squared.append(twist @ np.linalg.solve(detection.covariance, twist))
    assert len(squared) >= 20 and np.mean(np.less(squared, chi2.ppf(0.95, 6))) >= 0.85
    # Most errors are far smaller than the few that set the region, but not all may be: that would be width for safety.
    assert max(squared) > chi2.median(6) / 2


def test_the_noise_is_learned_along_the_line_of_sight():
    rng = np.random.default_rng(0)
    deviations = np.array([0.01, 0.01, 0.03 * 8, 0.05, 0.05, 0.02])
    turns = [Pose(rotation_from_vector((*rng.normal(0, 0.3, 2), 0)), np.zeros(3)) for _ in range(1500)]
    ahead = Pose(np.eye(3), (0, 0, 8))
    given = [turn @ ahead.moved(rng.normal(0, deviations)) for turn in turns]
    noise = learn_noise([turn @ ahead for turn in turns], given, [1e-9 * np.eye(6)] * len(turns))
    np.testing.assert_allclose(noise.deviations / np.sqrt(NEW_SCENE), (0.01, 0.03, 0.05, 0.02), rtol=0.08)


def test_a_capture_with_rough_poses_gives_a_less_sure_model(toy_model, toy_views):
    rng = np.random.default_rng(0)
    shaken = [
        replace(v, T_camera_object=v.T_camera_object.moved(rng.normal(0, [0.0015] * 3 + [0.02] * 3)))
        for v in toy_views[::2]
    ]
    assert viewsphere.learn(shaken).densities.noise.deviations[0] > 3 * toy_model.densities.noise.deviations[0]


def test_other_poses_at_the_place_are_weighed_by_their_odds(posed_model, concluded):
    best, same, flipped, unlikely = (Pose(rotation_from_vector((0, 0, a)), (0, 0, 0.5)) for a in (0, 0.1, 3, 1.5))
    found = (best, 9.0), (same, 8.9), (flipped, 8.0), (unlikely, 2.0)
    (detection,) = concluded(CAMERA, *((posed_model, *one) for one in found))
    (alternative,) = detection.alternatives
    assert alternative.T_camera_object.angle_to(flipped) < 1e-9
    assert (detection.weight, alternative.weight) == pytest.approx(np.array([np.e, 1]) / (np.e + 1))


@pytest.mark.parametrize("doubt, deviation", [(0, 0.03), (0.1, 0.1)])
def test_doubt_about_a_stated_lens_widens_the_covariance(posed_model, concluded, doubt, deviation):
    camera = replace(CAMERA, origin="exif", focal_doubt=doubt)
    covariance = concluded(camera, (posed_model, Pose(np.eye(3), (0, 0, 1.5)), 9.0))[0].covariance
    assert np.sqrt(covariance[2, 2]) == pytest.approx(deviation * 1.5, rel=0.05)


def test_an_assumed_lens_widens_the_covariance_the_way_that_a_wrong_lens_moves_the_pose(posed_model, concluded):
    T, camera = Pose(np.eye(3), (0.3, -0.2, 1.5)), replace(CAMERA, origin="assumed")
    variances, axes = np.linalg.eigh(concluded(camera, (posed_model, T, 9.0))[0].covariance)
    assert np.sqrt(variances[-1]) == pytest.approx(0.3 * 1.5, rel=0.05) and variances[-2] < 1e-7
    moved, longer = T.moved(axes[:, -1] * 0.15 / axes[2, -1]), Camera.centred(320, 240, 1.1 * camera.fx)
    points = posed_model.shape.vertices
    assert np.abs(longer.project(moved.apply(points))[0] - camera.project(T.apply(points))[0]).max() < 0.15
