import cv2
import numpy as np
import pytest

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera

CAMERAS = [
    Camera(640, 480, 500, 510, 322, 236),
    Camera(640, 480, 500, 510, 322, 236, (-0.2, 0.05, 0.002, -0.001, 0.01, 0.02, 0.003, 0.001)),
    Camera(640, 480, 300, 305, 322, 236, (0.05, -0.01, 0.003, -0.001), fisheye=True),
    Camera(640, 480, 300, 305, 322, 236, fisheye=True),
]
POINTS = np.random.default_rng(0).uniform((-0.5, -0.4, 1), (0.5, 0.4, 2), (50, 3))


@pytest.mark.parametrize("camera", CAMERAS)
def test_projection_matches_opencv_and_rays_undo_it(camera):
    project = cv2.fisheye.projectPoints if camera.fisheye else cv2.projectPoints
    expected = project(POINTS[None], np.zeros(3), np.zeros(3), camera.matrix, camera.coefficients.astype(float))[0]
    pixels, in_front = camera.project(POINTS)
    assert in_front.all() and not camera.project(-POINTS)[1].any()
    np.testing.assert_allclose(pixels, expected.reshape(-1, 2), atol=1e-9)
    np.testing.assert_allclose(camera.rays(pixels), POINTS / POINTS[:, 2:], atol=1e-7)


def test_a_resized_camera_follows_the_resized_picture():
    camera, image = CAMERAS[0], np.zeros((480, 640), np.float32)
    image[100:108, 200:208] = 1
    small = cv2.moments(cv2.resize(image, (160, 120), interpolation=cv2.INTER_AREA))
    pixel, _ = camera.resized(160, 120).project(camera.rays(np.array([203.5, 103.5])))
    np.testing.assert_allclose(pixel, [small["m10"] / small["m00"], small["m01"] / small["m00"]])


def test_a_cropped_camera_shifts_its_pixels():
    np.testing.assert_allclose(
        CAMERAS[1].cropped(30, 20, 99, 99).project(POINTS)[0] + (30, 20), CAMERAS[1].project(POINTS)[0]
    )


@pytest.mark.parametrize("numbers", [(0, 480, 1, 1, 0, 0), (640, 480, -1, 1, 0, 0), (640, 480, 1, 1, np.nan, 0)])
def test_impossible_cameras_are_refused(numbers):
    with pytest.raises(InputError):
        Camera(*numbers)


@pytest.mark.parametrize(
    ("made_for", "used_for"),
    [
        ((640, 480), (2560, 1920)),
        ((640, 480), (320, 240)),
        ((1920, 1080), (1280, 720)),
        ((640, 480), (480, 640)),
        ((640, 480), (1280, 720)),
    ],
)
def test_a_matrix_for_another_size_is_told_by_its_principal_point(made_for, used_for):
    width, height = made_for
    matrix = Camera(width, height, 0.8 * width, 0.8 * width, 0.51 * width, 0.49 * height).matrix
    assert not Camera.from_matrix(matrix, *made_for).is_for_another_size
    assert Camera.from_matrix(matrix, *used_for).is_for_another_size


@pytest.mark.parametrize("window", [(0, 0, 640, 300), (200, 0, 440, 480), (400, 300, 128, 128), (250, 100, 200, 200)])
def test_the_true_matrix_of_a_crop_is_not_taken_for_one_of_another_size(window):
    crop = Camera(640, 480, 572, 573, 325, 242).cropped(*window)
    assert not crop.is_centred and not crop.is_for_another_size
