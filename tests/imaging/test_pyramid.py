import cv2
import numba
import numpy as np
import pytest

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector, sphere_directions
from viewsphere.imaging.pyramid import (
    project_posed,
    rectified_pyramid,
    spheres_at,
    stereographic_pixels,
    stereographic_rays,
)
from viewsphere.imaging.sampling import peak_shift

LENS = np.array([300.0, 160, 120])


@pytest.mark.parametrize(
    "camera",
    [
        Camera(320, 240, 200, 210, 150, 125),
        Camera(320, 240, 260, 260, 160, 120, (-0.2, 0.05, 0.002, 0.001)),
        Camera(320, 240, 170, 170, 160, 120, (0.03,), fisheye=True),
    ],
)
def test_a_spot_lands_where_its_ray_says_on_every_level(camera):
    spot = np.array([238.3, 61.6])
    grid = np.dstack(np.meshgrid(np.arange(320), np.arange(240)))
    image = np.dstack([250 * np.exp(-((grid - spot) ** 2).sum(2) / 50)] * 3).round().astype(np.uint8)
    pyramid = rectified_pyramid(image, camera)
    for level in range(7):
        moments = cv2.moments(pyramid.level(level)[..., 0])
        seen = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        assert seen == pytest.approx(stereographic_pixels(camera.rays(spot), pyramid.lens[level]), abs=0.15)


def test_a_sphere_is_a_circle_far_from_the_axis():
    centre = spheres_at(np.array([[420.0, -60]]), LENS, 20)[0]
    rim = stereographic_pixels(centre + sphere_directions(20_000), LENS)
    assert np.ptp(rim, axis=0) == pytest.approx([40, 40], rel=0.01)
    assert stereographic_rays(np.array([420.0, -60]), LENS) == pytest.approx(centre / np.linalg.norm(centre))


def test_the_jacobian_matches_finite_differences():
    T, point = Pose(rotation_from_vector([0.3, -1, 2]), [2, -1, 5]), (0.3, -0.5, 0.4)
    x, y, *jacobian = numba.njit(lambda *arguments: project_posed(*arguments))(T.rotation, T.translation, LENS, point)

    def pixel(twist):
        return stereographic_pixels(T.moved(twist).apply(np.array(point)), LENS)

    assert (x, y) == pytest.approx(pixel(np.zeros(6)))
    differences = [(pixel(step) - pixel(-step)) / 2e-6 for step in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(jacobian, np.transpose(differences), atol=1e-5)


@pytest.mark.parametrize("size", [(333, 251), (701, 467), (17, 40)])
def test_a_plain_image_keeps_its_colour_wherever_a_level_has_data(size):
    pyramid = rectified_pyramid(np.full((*size[::-1], 3), (9, 130, 255), np.uint8), Camera.assumed(*size))
    for level in map(pyramid.level, range(len(pyramid.lens))):
        known = level[..., 3] > 0
        assert known.mean() > 0.6 and (level[known] == (9, 130, 255, 255)).all()


def test_a_peak_lies_at_the_parabolas_top_and_within_half_a_step_on_a_plateau():
    shift = kernel(lambda before, here, after: peak_shift(before, here, after))
    assert shift(*(-((np.arange(-1.0, 2) - 0.3) ** 2))) == pytest.approx(0.3)
    assert shift(np.nextafter(64.0, 0), 64.0, 64.0) == pytest.approx(0.5) and shift(1.0, 1.0, 1.0) == 0
