from dataclasses import replace

import cv2
import numpy as np
import pytest

from viewsphere.capture.frames import ArrayFrame
from viewsphere.capture.turntable import capture_turntable
from viewsphere.capture.turntable.steps import check_steps
from viewsphere.errors import CaptureError, InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.synthetic.objects import plain_object, textured_object
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import distance_for, film, looking_from, standing

CAMERA = Camera.centred(256, 192, 400)
TOY = plain_object(0)
ROOM = cv2.resize(np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8), (256, 192))


def turning(count=8, turns=1.0, elevation_deg=30, backdrop=20):
    """The toy stands off the axis, and the camera is aimed and rolled a little askew."""
    T, distance = standing(TOY, 0.008), distance_for(TOY, CAMERA, 0.6)
    angles = 2 * np.pi * turns * np.arange(count) / count
    target = T.translation * (0, 0, 1)
    path = [looking_from(target, distance, a, np.radians(elevation_deg), (0.02, -0.04, 0.02)) for a in angles]
    views = film(Scene([(TOY, T)], "black"), CAMERA, path)
    return [replace(view, image=np.where(view.mask[..., None], view.image, backdrop)) for view in views]


def frames(views):
    return [ArrayFrame(view.frame, view.image) for view in views]


def check(result, truth, max_error_deg, min_overlap):
    cameras = {pose.frame: pose.camera for pose in result.poses}
    ours, first = {pose.frame: pose.T_camera_object for pose in result.poses}, truth[0].T_camera_object
    for view in truth:
        turned, true = ours[view.frame] @ ours[0].inverse(), view.T_camera_object @ first.inverse()
        assert np.degrees(turned.angle_to(true)) < max_error_deg
        mask = rasterise(result.shape, cameras[view.frame], ours[view.frame]).mask
        assert (mask & view.mask).sum() / (mask | view.mask).sum() > min_overlap
    assert result.shape.diameter == pytest.approx(1)


@pytest.mark.parametrize(("turns", "elevation_deg", "backdrop"), [(1, 15, 20), (-1, 45, 235), (1, 30, ROOM)])
def test_a_fixed_camera_is_found_for_either_sense_and_backdrop(turns, elevation_deg, backdrop):
    truth = turning(8, turns, elevation_deg, backdrop)
    check(capture_turntable(frames(truth)), truth, max_error_deg=4, min_overlap=0.9)


@pytest.mark.parametrize("square", [True, False])
def test_views_may_be_cropped_and_resized_one_by_one(square):
    truth = []
    for view in turning(turns=-1):
        left, top, width, height = cv2.boundingRect(view.mask.view(np.uint8))
        wide, tall = (max(width, height),) * 2 if square else (width + 8, height + 8)
        left, top = left - (wide - width) // 2, top - (tall - height) // 2
        window, size = np.s_[top : top + tall, left : left + wide], (128, round(128 * tall / wide))
        mask = cv2.resize(view.mask[window].astype(np.float32), size) > 0.5
        truth.append(replace(view, image=cv2.resize(view.image[window], size), mask=mask))
    check(capture_turntable(frames(truth)), truth, max_error_deg=8, min_overlap=0.88)


def test_every_frame_of_a_long_turn_gets_a_pose_and_a_given_camera_is_kept():
    truth = turning(41, backdrop=ROOM)
    result = capture_turntable(frames(truth), CAMERA)
    check(result, truth, max_error_deg=3, min_overlap=0.88)
    assert result.poses[5].camera == CAMERA


def test_masks_replace_a_backdrop_that_changes():
    truth = turning()
    truth = [replace(v, image=np.where(v.mask[..., None], v.image, np.roll(ROOM, 9 * v.frame, 1))) for v in truth]
    with pytest.raises(CaptureError, match="backdrop"):
        capture_turntable(frames(truth))
    check(capture_turntable(frames(truth), masks=[view.mask for view in truth]), truth, 3, min_overlap=0.93)
    with pytest.raises(InputError, match="7 masks for 8"):
        capture_turntable(frames(truth), masks=[view.mask for view in truth[1:]])


def test_what_is_not_one_turn_in_order_is_refused():
    truth = turning()
    for views in (turning(turns=0.5), [truth[index] for index in (0, 5, 1, 2, 7, 3, 4, 6)]):
        with pytest.raises(CaptureError, match="one turn"):
            capture_turntable(frames(views))
    with pytest.raises(CaptureError, match="too few"):
        capture_turntable(frames(truth[::2]))
    with pytest.raises(CaptureError, match="backdrop"):
        capture_turntable([ArrayFrame(index, np.full((64, 64, 3), 90, np.uint8)) for index in range(8)])


def test_unequal_steps_are_refused_and_equal_ones_pass():
    solid = textured_object(1)
    T, distance = standing(solid, 0.008), distance_for(solid, CAMERA, 0.8)
    path = [looking_from(T.translation * (0, 0, 1), distance, a, 0.4) for a in np.radians(np.arange(0, 360, 10))]
    views = film(Scene([(solid, T)], "black"), CAMERA, path)
    check_steps(views), check_steps(views[::2])
    with pytest.raises(CaptureError, match="turns further"):
        capture_turntable(frames([view for n, view in enumerate(views) if n % 4 != 3]))
