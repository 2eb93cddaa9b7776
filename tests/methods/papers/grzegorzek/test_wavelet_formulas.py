import numpy as np
import pytest
import pywt
from scipy.stats import norm

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, look_at, rotation_from_vector
from viewsphere.methods.papers.grzegorzek.density import OBJECT_THRESHOLD, Series, sphere_frame
from viewsphere.methods.papers.grzegorzek.features import (
    BRIGHTNESS_FLOOR,
    DETAIL_FLOOR,
    UNSEEN,
    MeanPyramid,
    grid_features,
)
from viewsphere.methods.papers.grzegorzek.grid_pose import GridPose
from viewsphere.methods.papers.grzegorzek.likelihood import LOG_BACKGROUND, Comparison
from viewsphere.methods.papers.grzegorzek.scan import CELLS, CellTemplates, score_windows
from viewsphere.synthetic.objects import polyhedra

SHAPE = polyhedra()[0].mesh


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_features_equal_those_of_pywavelets(steps):
    image = (255 * np.random.default_rng(0).random((64, 48)) ** 5).astype(np.float32)
    low, details, *_ = pywt.wavedec2(image, "haar", level=steps)
    brightness, detail = np.abs(low) / 2**steps, np.abs(details).sum(0) / 2**steps
    expected = np.log([np.maximum(brightness, BRIGHTNESS_FLOOR), np.maximum(detail, DETAIL_FLOOR)])
    side = 2 ** (steps - 1)
    quadrants = image.reshape(64 // side, side, -1, side).mean((1, 3))
    np.testing.assert_allclose(grid_features(quadrants, 2), expected, atol=1e-4)


@pytest.mark.parametrize("distance", [3.0, 5.0, 11.0])
def test_quadrants_are_read_where_the_grid_projects(distance):
    camera = Camera.centred(250, 230, 200)
    rows, columns = np.indices((230, 250))
    pyramid = MeanPyramid((columns + 2 * rows).astype(np.float32))
    grid_pose = GridPose(rotation_from_vector((0.05, -0.08, 0.7)), distance, 0, 0)
    across = (np.arange(16) + 0.5) / 8 - 1
    centres = np.dstack([*np.meshgrid(across, across), np.full((16, 16), distance)]) @ grid_pose.R_camera_grid.T
    expected = camera.project(centres)[0] @ (1, 2)
    np.testing.assert_allclose(grid_pose.quadrants(pyramid, camera, 8), expected, atol=0.3)


def test_cells_beyond_the_image_are_unseen():
    grid_pose = GridPose(rotation_from_vector((0, 0.46, 0)), 5, 0, 0)
    quadrants = grid_pose.quadrants(MeanPyramid(np.full((100, 100), 90, np.uint8)), Camera.centred(100, 100, 100), 8)
    brightness = grid_features(quadrants, 2)[0]
    assert (brightness[:, 5:] == UNSEEN).all()
    np.testing.assert_allclose(brightness[:, :3], np.log(90), rtol=1e-5)


def test_external_rotations_are_the_polar_angles_of_the_camera():
    T = Pose(rotation_from_vector((0.1, 0.2, 2)), np.zeros(3)) @ look_at(np.array([0, 0.3, 0.3]), np.zeros(3))
    grid_pose = GridPose.of(T, SHAPE, np.eye(3))
    assert (grid_pose.azimuth, grid_pose.elevation) == pytest.approx((np.pi / 2, np.pi / 4))
    R_sphere_object = rotation_from_vector((1, -2, 0.5))
    again = GridPose.of(T, SHAPE, R_sphere_object).pose(SHAPE, R_sphere_object)
    np.testing.assert_allclose(again.matrix, T.matrix, atol=1e-12)


def test_the_pole_is_the_axis_of_an_orbit():
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    tilt = rotation_from_vector((0.9, 0.4, 0))
    orbit = np.c_[0.9 * np.cos(angles), 0.9 * np.sin(angles), np.full(40, np.sqrt(0.19))] @ tilt.T
    assert abs(sphere_frame(orbit)[2] @ tilt[:, 2]) > np.cos(np.radians(6))


def test_the_series_derivatives_match_finite_differences():
    series, step = Series(0.1, 1.1), 1e-3
    basis = series.basis(0.7, 0.5)
    for row, (a, e) in ((1, (step, 0)), (2, (0, step))):
        difference = series.basis(0.7 + a, 0.5 + e)[0] - series.basis(0.7 - a, 0.5 - e)[0]
        np.testing.assert_allclose(basis[row], difference / (2 * step), atol=2e-3)


def test_the_score_is_equations_5_to_9():
    rng = np.random.default_rng(1)
    expected = rng.uniform(2, 5, (3, 3, 6, 6)).astype(np.float32)
    expected[0, 2] = rng.random((6, 6))
    deviations = rng.uniform(0.1, 0.5, (2, 6, 6)).astype(np.float32)
    features = (expected[0, :2] + rng.normal(0, 0.4, (2, 6, 6))).astype(np.float32)
    area = expected[0, 2] >= OBJECT_THRESHOLD
    densities, background = norm.pdf(features, expected[0, :2], deviations).prod(0)[area], np.exp(LOG_BACKGROUND)
    assert (densities < background).any() and (densities > background).any()
    fit = Comparison(features, expected, deviations).fit()
    assert fit.cells == area.sum()
    assert background * np.exp(-fit.cost) == pytest.approx(np.maximum(densities, background).prod() ** (1 / fit.cells))


def test_the_scan_is_equation_7():
    rng = np.random.default_rng(2)
    means, variances = rng.uniform(3, 4, (5, CELLS**2, 2)), rng.uniform(0.02, 0.3, (5, CELLS**2, 2))
    area, windows = rng.random((5, CELLS**2)) < 0.4, rng.uniform(3, 4, (70, CELLS**2, 2)).astype(np.float32)
    ratios = np.maximum(norm.logpdf(windows[:, None], means, np.sqrt(variances)).sum(-1) - LOG_BACKGROUND, 0)
    expected = (ratios * area).sum(-1) / np.sqrt(area.sum(1))
    np.testing.assert_allclose(score_windows(windows, *CellTemplates.of(means, variances, area)), expected.T, rtol=1e-4)
