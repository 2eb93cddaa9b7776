import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import viewsphere
from viewsphere import Camera, CaptureError, InputError, Pose, Recognizer, View
from viewsphere.capture.calibration.board import calibrate_camera
from viewsphere.capture.calibration.marker import marker_side
from viewsphere.capture.frames import ArrayFrame
from viewsphere.cli.main import run
from viewsphere.drawing import sheet
from viewsphere.geometry.pose import rotation_from_vector
from viewsphere.geometry.similarity import Similarity
from viewsphere.learning.scale import measured_sides
from viewsphere.synthetic.shots import looking_from

PAGE_PX_PER_M = 3000


def reduced(page):
    return cv2.resize(page, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)


def photograph(page, camera, T_camera_page, background=128):
    """A page that lies face up in the plane z = 0, with its middle at the origin."""
    T_page_camera = T_camera_page.inverse()
    coarse = camera.resized(camera.width // 4, camera.height // 4).cropped(
        -1, -1, camera.width // 4 + 2, camera.height // 4 + 2
    )
    rays = (
        coarse.rays(np.dstack(np.meshgrid(np.arange(coarse.width), np.arange(coarse.height))))
        @ T_page_camera.rotation.T
    )
    rays = cv2.resize(rays.astype(np.float32), None, fx=8, fy=8)[8:-8, 8:-8]
    reach = -T_page_camera.translation[2] / np.minimum(rays[..., 2], -1e-6)
    x = (T_page_camera.translation[0] + reach * rays[..., 0]) * PAGE_PX_PER_M + (page.shape[1] - 1) / 2
    y = -(T_page_camera.translation[1] + reach * rays[..., 1]) * PAGE_PX_PER_M + (page.shape[0] - 1) / 2
    both = np.dstack([cv2.convertScaleAbs(page, alpha=0.8, beta=25), np.full_like(page, 255)])
    fine = cv2.remap(both, x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)
    ink, cover = np.dsplit(cv2.GaussianBlur(cv2.resize(fine, (camera.width, camera.height)), (0, 0), 0.7), 2)
    return np.broadcast_to(ink + (1 - cover / 255) * background, (camera.height, camera.width, 3)).astype(np.uint8)


@pytest.fixture(scope="module")
def marker():
    """Cut out of the sheet."""
    page = reduced(sheet.marker_page())
    top, left = np.array(page.shape) // 2 - 120
    return page[top : top + 240, left : left + 240]


def test_the_printed_marker_measures_as_printed_and_a_stretched_one_is_refused(marker):
    camera = Camera(320, 240, 300, 300, 160, 120, (-0.1,))
    poses = [looking_from(np.array([0.03, 0, 0]), 0.35, azimuth, 0.8) for azimuth in range(6)]

    def views(page):
        return [View(photograph(page, camera, pose), camera, pose) for pose in poses]

    assert marker_side(views(marker)) == pytest.approx(0.060, rel=0.005)
    with pytest.raises(CaptureError, match="square"):
        marker_side(views(cv2.resize(marker, None, fx=1.15, fy=1)))
    with pytest.raises(CaptureError, match="No marker"):
        marker_side(views(marker * 0))


def test_a_marker_in_the_scene_gives_metres(marker, toy, toy_views):
    T_object_page = Pose(np.eye(3), (toy.mesh.bounds[1, 0] + 0.045, 0, toy.mesh.bounds[0, 2]))
    views = []
    for view in toy_views[::2]:
        image = photograph(marker, view.camera, view.T_camera_object @ T_object_page, view.image)
        views.append(Similarity.scaling(7).view(replace(view, image=np.where(view.mask[..., None], view.image, image))))
    model = viewsphere.learn(views, marker="60mm")
    assert model.unit == "m"
    assert model.shape.diameter == pytest.approx(toy.mesh.diameter, rel=0.02)


def board_pictures(camera, distance, tilts=0.5):
    rng, page = np.random.default_rng(0), reduced(sheet.board_page())
    for n in range(8):
        turn = rotation_from_vector(tilts * np.array([np.cos(n), np.sin(n), 0])) @ np.diag([1.0, -1, -1])
        yield photograph(page, camera, Pose(turn, np.r_[distance * rng.uniform(-0.25, 0.25, 2), distance]))


def assert_same_lens(found, true):
    rays = true.rays(np.random.default_rng(1).uniform(0.2, 0.8, (50, 2)) * (true.width, true.height))
    assert found.fx == pytest.approx(true.fx, rel=0.01)
    assert np.linalg.norm(found.project(rays)[0] - true.project(rays)[0], axis=1).max() < 2


def test_photos_of_the_board_give_the_camera_file(tmp_path):
    camera = Camera(480, 360, 420, 422, 245, 176, (-0.15,))
    for n, picture in enumerate(board_pictures(camera, 0.33)):
        Image.fromarray(picture).save(tmp_path / f"{n}.bmp")
    assert run(["calibrate", str(tmp_path), "-o", str(tmp_path / "camera.yml")]) == 0
    assert_same_lens(viewsphere.read_camera(tmp_path / "camera.yml"), camera)


def test_a_camera_held_any_way_up_is_calibrated_as_one(tmp_path):
    camera, exif = Camera(480, 360, 420, 422, 259, 170), Image.Exif()
    for n, picture in enumerate(board_pictures(camera, 0.33)):
        exif[ExifTags.Base.Orientation] = (3, 1, 6, 8)[n % 4]
        Image.fromarray(picture).save(tmp_path / f"{n}.tif", exif=exif)
    assert run(["calibrate", str(tmp_path), "-o", str(tmp_path / "camera.yml")]) == 0
    assert_same_lens(viewsphere.read_camera(tmp_path / "camera.yml", tmp_path / "1.tif"), camera)
    assert viewsphere.read_camera(tmp_path / "camera.yml", tmp_path / "0.tif").cx == pytest.approx(479 - 259, abs=2)


def test_a_fisheye_is_calibrated():
    camera = Camera(480, 360, 240, 240, 243, 178, (0.03,), fisheye=True)
    frames = [ArrayFrame(*pair) for pair in enumerate(board_pictures(camera, 0.18))]
    assert_same_lens(calibrate_camera(frames, (480, 360), fisheye=True).camera, camera)


def test_a_board_that_never_tilts_is_refused():
    frames = [ArrayFrame(*pair) for pair in enumerate(board_pictures(Camera.centred(400, 300, 380), 0.33, tilts=0))]
    with pytest.raises(CaptureError, match=r"Tilt|angles"):
        calibrate_camera(frames, (400, 300))


def test_the_sheet_prints_at_its_stated_size(tmp_path):
    assert run(["calibrate", "--sheet", str(tmp_path / "sheet.pdf")]) == 0
    boxes = re.findall(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", (tmp_path / "sheet.pdf").read_bytes())
    np.testing.assert_allclose(np.array(boxes, float) / 72 * 25.4, [sheet.PAGE_MM] * 2, rtol=1e-4)


def test_an_edited_model_is_found_at_the_same_pixels_in_its_new_frame(tmp_path, toy_model, toy_views):
    edited = viewsphere.edit(toy_model, name="big", size="height=2m", turn_deg="0,0,90", origin="base")
    viewsphere.save(edited, tmp_path / "a.vsm")
    edited, view = viewsphere.load(tmp_path / "a.vsm"), toy_views[5]
    before, after = (Recognizer([model]).find(view.image, view.camera)[0] for model in (toy_model, edited))
    assert (after.object, after.unit) == ("big", "m")
    assert (edited.shape.bounds[0, 2], measured_sides(edited).lengths[2]) == pytest.approx((0, 2), abs=1e-6)
    np.testing.assert_allclose(after.T_camera_object.rotation[:, 0], before.T_camera_object.rotation[:, 1], atol=1e-3)
    pixels = [view.camera.project(d.T_camera_object.apply(d.model.shape.vertices))[0] for d in (before, after)]
    np.testing.assert_allclose(*pixels, atol=0.05)


def test_a_size_is_the_longest_side_as_filmed_whatever_the_axes(toy, toy_model):
    longest = np.ptp(toy.mesh.bounds, axis=0).max()
    sized = viewsphere.edit(viewsphere.edit(toy_model, turn_deg=(30, 0, 0)), size=longest)
    # The outlines leave the shape a cone on top, which makes it a sixth too tall.
    assert np.ptp(toy_model.shape.bounds[:, 2]) > 1.15 * longest
    assert sized.S_object_learned.scale == pytest.approx(toy_model.S_object_learned.scale, rel=0.08)
    with pytest.raises(InputError, match="unit must be m"):
        viewsphere.edit(sized, origin="0,0,47")
