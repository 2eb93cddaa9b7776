import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io.camera_file import calibration_from, camera_json, read_camera, write_camera
from viewsphere.io.media.photo import ArrayPhoto, Photo
from viewsphere.io.quantities import length_m

CAMERA = Camera(640, 480, 500.5, 501.25, 322, 236, (-0.2, 0.05, 1e-05, -0.001, 0.01))
FISHEYE = Camera(640, 480, 300, 301, 322, 236, (0.1, 0.02, 0.003, 0.001), fisheye=True)
ROS = """image_width: 640
image_height: 480
camera_name: head
camera_matrix:
  rows: 3
  cols: 3
  data: [500.5, 0, 322,
         0, 501.25, 236, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.2, 0.05, 1e-05, -0.001, 0.01]
projection_matrix:
  rows: 3
  cols: 4
  data: [450, 0, 320, 0, 0, 450, 240, 0, 0, 0, 1, 0]
"""
TOPIC = "height: 480\nwidth: 640\ndistortion_model: equidistant\nd:\n- 0.1\n- 0.02\n- 0.003\n- 0.001\n" + (
    "k: [300, 0, 322, 0, 301, 236, 0, 0, 1]\n---\n"
)


def frame(width, height):
    return ArrayPhoto.of(0, np.zeros((height, width), np.uint8))


def opencv_file(path):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("calibration_time", "Mon 4 Jan: 10:00")
    storage.write("image_width", 640), storage.write("image_height", 480)
    storage.writeComment("flags: +fix_k4")
    storage.write("camera_matrix", CAMERA.matrix)
    storage.write("distortion_coefficients", np.array(CAMERA.distortion)[:, None])
    storage.release()
    return path


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_what_opencv_writes_is_read_and_what_we_write_opencv_reads(tmp_path, suffix):
    path = opencv_file(tmp_path / f"camera.{suffix}")
    assert read_camera(path) == CAMERA
    for camera in (CAMERA, FISHEYE):
        write_camera(path, camera)
        storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
        np.testing.assert_allclose(storage.getNode("camera_matrix").mat(), camera.matrix)
        assert read_camera(path) == camera


@pytest.mark.parametrize(
    "text, expected",
    [
        (ROS, CAMERA),
        ("\ufeff" + ROS.replace("\n", "\r\n"), CAMERA),
        ("%YAML:1.0\n" + ROS.replace("camera_matrix:", "camera_matrix: !!opencv-matrix"), CAMERA),
        (TOPIC, FISHEYE),
        (json.dumps(camera_json(FISHEYE)), FISHEYE),
        (json.dumps({"mtx": CAMERA.matrix.tolist(), "dist": [CAMERA.distortion], "image_size": [640, 480]}), CAMERA),
    ],
)
def test_ros_and_plain_files_are_read(tmp_path, text, expected):
    (tmp_path / "camera").write_bytes(text.encode())
    assert read_camera(tmp_path / "camera") == expected


@pytest.mark.parametrize(
    "text, cause",
    [
        (ROS.replace("plumb_bob", "double_sphere"), "distortion_model"),
        (ROS.replace("500.5", "500,5"), "10 numbers"),
        (ROS.replace("camera_matrix", "other"), "no camera_matrix"),
        (ROS.replace("image_height", "other"), "only one"),
        (ROS.replace("distortion_coefficients", "distortion_parameters"), "distortion"),
        (json.dumps({"K": CAMERA.matrix.T.tolist()}), "not .fx, 0, cx"),
        ("a: [", "line 1"),
    ],
)
def test_a_file_that_cannot_be_trusted_names_the_cause(tmp_path, text, cause):
    (tmp_path / "camera.yml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_camera(tmp_path / "camera.yml")


@pytest.mark.parametrize(
    "text, expected",
    [
        ("500", Camera.centred(640, 480, 500)),
        ("500.5, 501.25, 322, 236", replace(CAMERA, distortion=())),
        ("500.5 501.25 322 236 -0.2 0.05 1e-05 -0.001 0.01", CAMERA),
        ("fisheye:300,301,322,236,0.1,0.02,0.003,0.001", FISHEYE),
    ],
)
def test_typed_numbers_are_a_camera(text, expected):
    assert calibration_from(text).for_frame(frame(640, 480)) == expected


def test_a_calibration_follows_a_resized_or_turned_picture_and_refuses_others(tmp_path):
    calibration, exif = calibration_from(CAMERA), Image.Exif()
    assert calibration.for_frame(frame(1280, 960)) == CAMERA.resized(1280, 960)
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (640, 480)).save(tmp_path / "a.jpg", exif=exif)
    turned = calibration.for_frame(Photo(0, tmp_path / "a.jpg"))
    assert (turned.fx, turned.cx, turned.cy) == (CAMERA.fy, 479 - CAMERA.cy, CAMERA.cx)
    for given, size in [(CAMERA, (640, 360)), (CAMERA, (480, 640)), ("500,500,320,240", (1280, 960))]:
        with pytest.raises(InputError, match="calibration"):
            calibration_from(given).for_frame(frame(*size))


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_a_damaged_camera_file_never_crashes(tmp_path, suffix, mutants):
    path, refused = opencv_file(tmp_path / f"camera.{suffix}"), 0
    for content in mutants(path.read_bytes(), 200):
        path.write_bytes(content)
        try:
            read_camera(path)
        except InputError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    "text", ["95mm", " 9.5 CM", "9,5cm", "0,095 m", ".095m", "3.740157in", '3.740157"', "95 millimetres", 0.095]
)
def test_lengths_are_read_as_people_type_them(text):
    assert length_m(text) == pytest.approx(0.095)


@pytest.mark.parametrize("text", ["95", "1,250mm", "-9mm", "0mm", "95 miles", "nan", float("nan")])
def test_unclear_lengths_are_refused(text):
    with pytest.raises(InputError):
        length_m(text)
