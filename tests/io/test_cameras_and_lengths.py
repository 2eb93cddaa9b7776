import json
from dataclasses import replace

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

import viewsphere
from viewsphere.detection.checks import checked_input
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io.camera_file import calibration_from, camera_json, read_camera, write_camera
from viewsphere.io.media.photo import ArrayPhoto, Photo
from viewsphere.io.media.pixels import ORIENTATIONS
from viewsphere.io.quantities import length_m
from viewsphere.io.rig import read_rig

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

KALIBR = """cam0:
  camera_model: pinhole
  intrinsics: [300, 301, 322, 236]
  distortion_model: equidistant
  distortion_coeffs: [0.1, 0.02, 0.003, 0.001]
  resolution: [640, 480]
"""
NEXT_IN_CHAIN = """cam{}:
  camera_model: pinhole
  intrinsics: [500.5, 501.25, 322, 236]
  distortion_model: radtan
  distortion_coeffs: [-0.2, 0.05, 1e-05, -0.001]
  resolution: [640, 480]
  T_cn_cnm1: [[0, -1, 0, 0.1], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
"""
REGION = "binning_x: {0}\nbinning_y: {0}\nroi:\n  x_offset: {1}\n  y_offset: {2}\n  width: {3}\n  height: {4}\n"


def plain(camera, **more):
    return json.dumps({"K": camera.matrix.tolist(), "D": camera.distortion, "cameraResolution": [640, 480]} | more)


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
        (KALIBR, FISHEYE),
        (ROS.replace(".", ","), CAMERA),
        (ROS + REGION.format(0, 0, 0, 0, 0), CAMERA),
        (ROS + REGION.format(1, 160, 100, 320, 240), replace(CAMERA, width=320, height=240, cx=162, cy=136)),
        (
            ROS + REGION.format(2, 160, 100, 321, 240),
            Camera(160, 120, 250.25, 250.625, 80.75, 67.75, CAMERA.distortion),
        ),
        (plain(CAMERA, model="C920", roi=[3, 4, 600, 400]), CAMERA),
        (plain(CAMERA, model="OmniVision OV9281"), CAMERA),
        (plain(FISHEYE, model="SIMPLE_RADIAL_FISHEYE"), FISHEYE),
        (plain(FISHEYE, model="fisheye"), FISHEYE),
        (plain(FISHEYE, camera_model="OPENCV_FISHEYE"), FISHEYE),
        (plain(FISHEYE, is_fisheye=True), FISHEYE),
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
        (ROS.replace("0.05", "0,337"), "337 looks like .* decimal comma"),
        (ROS + REGION.format(1, 400, 0, 320, 240), "roi"),
        (ROS + "model: fisheye", "names a fisheye"),
        (plain(FISHEYE, camera_model="THIN_PRISM_FISHEYE"), "THIN_PRISM_FISHEYE"),
        (plain(FISHEYE, model="f-theta"), "f-theta"),
        (KALIBR.replace("pinhole", "omni"), "omni"),
        (KALIBR + NEXT_IN_CHAIN.format(1), "2 cameras.*camera.yml:cam0"),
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
        ("500,5; 501,25; 322; 236; -0,2; 0,05; 1e-05; -0,001; 0,01", CAMERA),
        ("500,5 501,25 322 236", replace(CAMERA, distortion=())),
        ("fisheye:300,301,322,236,0.1,0.02,0.003,0.001", FISHEYE),
    ],
)
def test_typed_numbers_are_a_camera(text, expected):
    assert calibration_from(text).for_frame(frame(640, 480)) == expected


@pytest.mark.parametrize("text", ["500,500,320,240,0,337", "500,500,320,5,240,5", "1,250 1,250 320 240"])
def test_typed_decimal_commas_that_could_be_anything_are_refused(text):
    with pytest.raises(InputError, match="comma"):
        calibration_from(text)


def test_a_kalibr_chain_gives_any_of_its_cameras_or_a_rig(tmp_path):
    (tmp_path / "chain.yaml").write_text(KALIBR + NEXT_IN_CHAIN.format(1) + NEXT_IN_CHAIN.format(2))
    second = replace(CAMERA, distortion=CAMERA.distortion[:4])
    assert read_camera(tmp_path / "chain.yaml:cam1") == second
    rig = read_rig(tmp_path / "chain.yaml")
    assert [one.calibration.camera for one in rig] == [FISHEYE, second, second]
    np.testing.assert_allclose(rig[2].T_camera_rig.apply(np.array([1.0, 0, 0])), [-0.9, 0.1, 0], atol=1e-12)


def test_a_matrix_made_for_another_size_is_refused():
    assert checked_input(np.zeros((480, 640), np.uint8), CAMERA.matrix)[1].cx == 322
    for shape in [(960, 1280), (240, 320)]:
        with pytest.raises(InputError, match="from_matrix"):
            checked_input(np.zeros(shape, np.uint8), CAMERA.matrix)


@pytest.mark.parametrize("suffix", ["jpg", "tif", "heic"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_a_lens_stays_with_the_stored_pixels_however_either_picture_is_tagged(tmp_path, suffix, tag):
    stored, exif, path = np.zeros((48, 64), np.uint8), Image.Exif(), tmp_path / f"a.{suffix}"
    stored[10:13, 40:43], exif[ExifTags.Base.Orientation] = 255, tag
    picture = Image.fromarray(stored)
    (pillow_heif.from_pillow(picture) if suffix == "heic" else picture).save(path, exif=exif.tobytes())
    photo = Photo(0, path)
    spot = np.argwhere(photo.grey(photo.size) > 128).mean(0)[::-1]
    for made_in in ORIENTATIONS.values():
        write_camera(tmp_path / "camera.yml", made_in.camera(Camera(64, 48, 60, 60, 41, 11)), made_in)
        camera = read_camera(tmp_path / "camera.yml", path)
        np.testing.assert_allclose([camera.cx, camera.cy], spot, atol=0.2)
    (tmp_path / "result.json").write_text(json.dumps(camera_json(camera)))
    assert read_camera(tmp_path / "result.json", path) == camera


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


def test_find_takes_a_crops_matrix_and_refuses_one_for_another_size(toy_model, toy_views):
    view, recognizer = toy_views[3], viewsphere.Recognizer([toy_model], fast=True)
    left, top, width, height = cv2.boundingRect(view.mask.view(np.uint8))
    crop = view.camera.cropped(0, top - 10, left + width + 10, height + 20)
    (found,) = recognizer.find(view.image[top - 10 : top + height + 10, : crop.width], crop.matrix)
    assert not crop.is_centred
    np.testing.assert_allclose(found.T_camera_object.translation, view.T_camera_object.translation, atol=0.01)
    with pytest.raises(InputError, match="size it was made for"):
        recognizer.find(view.image, view.camera.resized(80, 60).matrix)
