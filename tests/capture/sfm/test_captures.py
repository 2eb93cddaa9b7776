"""Each kind of capture, rendered with known poses."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from viewsphere.capture.frames import ArrayFrame
from viewsphere.capture.sfm import reconstruct
from viewsphere.errors import CaptureError, InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.synthetic.objects import plain_object, textured_object
from viewsphere.synthetic.scene import Lighting, Scene
from viewsphere.synthetic.shots import distance_for, film, handheld_clip, looking_from, scattered_views, standing

CAMERA = Camera.centred(320, 240, 330)
SOLID = textured_object(1)


@pytest.fixture(scope="module")
def walk():
    """A plain object on a patterned table, through a lens with barrel distortion."""
    return handheld_clip(plain_object(0), 96, replace(CAMERA, distortion=(-0.1,)), turns=1.05, waves=1)


@pytest.fixture(scope="module")
def turning():
    """A patterned object on black, from one height."""
    path = [around(azimuth, 0.5, fill=0.95) for azimuth in np.radians(np.arange(0, 360, 5))]
    return film(Scene([(SOLID, standing(SOLID))], "black", Lighting(), 0), CAMERA, path)


def around(azimuth, elevation, fill, swing=(0, 0, 0)):
    return looking_from(standing(SOLID).translation, distance_for(SOLID, CAMERA, fill), azimuth, elevation, swing)


def run(images, camera=None, video=False):
    frames = [ArrayFrame(n, image, time=n / 30 if video else None) for n, image in enumerate(images)]
    return reconstruct(iter(frames) if video else frames, camera, np.random.default_rng(0))


def errors_deg(world, views):
    offsets = [T.rotation.T @ views[n].T_camera_object.rotation for n, T in world.T_camera_world.items()]
    turns = Rotation.from_matrix(offsets)
    return np.degrees((turns * turns.mean().inv()).magnitude())


def assert_posed(world, views, share=1.0, worst_deg=1.5):
    assert len(world.T_camera_world) >= share * len(views)
    assert errors_deg(world, views).max() < worst_deg


def images_of(views):
    return [view.image for view in views]


def before(room, view):
    return np.where(view.mask[..., None], view.image, room)


def test_a_folder_of_frames_gives_every_pose_the_lens_and_points_that_fit(walk):
    world = run(images_of(walk))
    assert_posed(world, walk, worst_deg=0.7)
    assert world.cameras[0].fx == pytest.approx(330, rel=0.02)
    assert world.cameras[0].distortion[0] == pytest.approx(-0.1, abs=0.03)
    centres = [np.array([T.inverse().translation for T in path]) for path in (
        world.T_camera_world.values(), [view.T_camera_object for view in walk]
    )]  # fmt: skip
    ours, true = (np.linalg.norm(path - path[0], axis=1) for path in centres)
    np.testing.assert_allclose(ours / ours.max(), true / true.max(), atol=0.01)
    projected = [view.camera.project(view.T_camera_object.apply(world.points)) for view in world.views]
    framed = np.array([in_front & (np.abs(pixels - (160, 120)) < (163, 123)).all(1) for pixels, in_front in projected])
    assert framed.any(0).all() and (framed.sum(1) > 50).all()


def test_a_given_camera_is_kept_and_the_result_repeats(walk):
    first, second = (run(images_of(walk[:24:3]), walk[0].camera) for _ in range(2))
    assert set(first.cameras.values()) == {walk[0].camera}
    assert_posed(first, walk[:24:3])
    np.testing.assert_array_equal(first.points, second.points)


@pytest.mark.parametrize("focal_px", [230, 600])
def test_a_focal_length_that_the_capture_contradicts_is_refused(walk, focal_px):
    with pytest.raises(InputError, match=rf"{focal_px} px, but the capture fits about 3[1-4]\d px"):
        run(images_of(walk[:60]), Camera.centred(320, 240, focal_px), video=True)


def test_a_right_focal_length_passes_without_its_distortion_and_with_weak_perspective(walk):
    assert run(images_of(walk[:60]), CAMERA, video=True).cameras[0] == CAMERA
    lens, target = Camera.centred(320, 240, 6000), standing(SOLID).translation
    path = [looking_from(target, distance_for(SOLID, lens, 0.9), a, 0.5) for a in np.radians(np.arange(0, 160, 4))]
    views = film(Scene([(SOLID, standing(SOLID))], "black", Lighting(), 0), lens, path)
    assert set(run(images_of(views), lens, video=True).cameras.values()) == {lens}


def test_a_zoom_in_mid_clip_is_followed_and_contradicts_a_given_camera(walk):
    zooms, views = np.interp(np.arange(60), (25, 35), (1, 1.4)), walk[:60]
    images = [
        cv2.warpAffine(view.image, cv2.getRotationMatrix2D((159.5, 119.5), 0, zoom), (320, 240))
        for view, zoom in zip(views, zooms, strict=True)
    ]
    world = run(images, video=True)
    assert_posed(world, views, worst_deg=0.7)
    assert [camera.fx for camera in world.cameras.values()] == pytest.approx(330 * zooms, rel=0.04)
    with pytest.raises(InputError, match=r"zooms 1\.[345]-fold"):
        run(images, walk[0].camera, video=True)


def test_a_video_survives_a_pause_blur_and_a_covered_lens(walk):
    views = walk[:10] + [walk[10]] * 15 + walk[10:50]
    images = images_of(views)
    images[32:35] = [cv2.blur(image, (9, 2)) for image in images[32:35]]
    images[48:53] = [np.full_like(images[0], 15)] * 5
    world = run(images, video=True)
    assert set(world.T_camera_world) == set(range(len(views))) - set(range(48, 53))
    assert errors_deg(world, views).max() < 1.5


def test_features_on_the_object_alone_are_enough(turning):
    assert_posed(run(images_of(turning), video=True), turning, worst_deg=2)


@pytest.mark.parametrize("step", [1, 3], ids=["video", "photos"])
def test_a_turntable_is_posed_although_the_room_has_more_features(turning, walk, step):
    views = turning[::step]
    assert_posed(run([before(walk[0].image, view) for view in views], video=step == 1), views, worst_deg=2)


def test_an_object_turned_in_the_hand_before_a_fixed_camera_is_posed(walk):
    times = np.linspace(0, 1, 45)
    path = [around(2 * t, 0.6 + 0.3 * np.sin(5 * t), 0.9, (0.05 * np.sin(7 * t), 0.1 * t, 0.5 * t)) for t in times]
    views = film(Scene([(SOLID, standing(SOLID))], "black", Lighting(), 0), CAMERA, path)
    images = [before(walk[0].image, view) for view in views]
    for image, t in zip(images, times, strict=True):
        left = round(110 + 25 * t)
        image[170:, left : left + 80] = walk[30].image[170:, :80]  # A hand that drifts but does not turn.
    assert_posed(run(images, video=True), views, worst_deg=2)


def test_unordered_photos_of_mixed_sizes_are_posed_and_a_stray_one_is_not():
    views = scattered_views(SOLID, 14, CAMERA, backdrop="textured", elevation_deg=(35, 70), roll_deg=30)
    for n, view in enumerate(views):
        if n % 3 == 1:
            quarter_turn = Pose(rotation_from_vector((0, 0, -np.pi / 2)), np.zeros(3))
            views[n] = replace(
                view, image=np.rot90(view.image).copy(), T_camera_object=quarter_turn @ view.T_camera_object
            )
        elif n % 3 == 2:
            views[n] = replace(view, image=cv2.resize(view.image, (400, 300)))
    stray = scattered_views(plain_object(3), 1, CAMERA, seed=5, backdrop="textured")
    world = run(images_of(views + stray))
    assert len(views) not in world.T_camera_world
    assert_posed(world, views)
    assert [world.cameras[n].fx for n in range(3)] == pytest.approx([330, 330, 412.5], rel=0.03)


def test_forty_photos_in_small_steps_keep_those_that_were_taken_on_their_side(walk):
    quarter_turn, views = Pose(rotation_from_vector((0, 0, -np.pi / 2)), np.zeros(3)), walk[:40]
    views[13:27] = [
        replace(view, image=np.rot90(view.image).copy(), T_camera_object=quarter_turn @ view.T_camera_object)
        for view in views[13:27]
    ]
    assert_posed(run(images_of(views)), views)


def test_close_ups_from_one_side_are_posed():
    path = [around(0.2 * n, 0.6 + 0.2 * (n % 2), 0.8 + 0.35 * (n % 3), (0.1, 0.1 - 0.1 * (n % 3), 0)) for n in range(8)]
    views = film(Scene([(SOLID, standing(SOLID))], "textured", Lighting(), 0), CAMERA, path)
    assert_posed(run(images_of(views)), views)


def test_photos_of_an_object_printed_alike_on_both_sides_do_not_fold(turning):
    """The object shows only half of its views, twice over, on a table that does go all the way round."""
    path = [around(azimuth, 0.5, fill=0.95) for azimuth in np.radians(np.arange(0, 360, 15))]
    tables = film(Scene([(SOLID, standing(SOLID))], "textured", Lighting(), 0), CAMERA, path)
    world = run([before(table.image, turning[3 * n % 36]) for n, table in enumerate(tables)])
    assert_posed(world, tables, worst_deg=3)


def panned(image, degrees):
    turn = CAMERA.matrix @ rotation_from_vector((0, np.radians(degrees), 0)) @ np.linalg.inv(CAMERA.matrix)
    return cv2.warpPerspective(image, turn, (320, 240))


def test_an_object_turned_in_the_hand_before_a_swaying_camera_is_refused(turning, walk):
    images = [before(panned(walk[0].image, 2 * np.sin(n / 6)), view) for n, view in enumerate(turning[:40])]
    with pytest.raises(CaptureError, match="fix the camera"):
        run(images, video=True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda walk: [], "too short"),
        (lambda walk: walk[:3], "too short"),
        (lambda walk: [walk[0]] * 50, "no parallax"),
        (lambda walk: [walk[0]] * 6, "no parallax"),
        (lambda walk: [panned(walk[0], 0.4 * n) for n in range(45)], "no parallax"),
        (lambda walk: [cv2.GaussianBlur(image, (0, 0), 6) for image in walk[:40]], "too blurred"),
        (lambda walk: [np.full_like(walk[0], 90)] * 50, "too few features"),
        (lambda walk: [walk[0][:3, :2]] * 50, "too few features"),
        (lambda walk: [np.random.default_rng(n).permutation(walk[0]) for n in range(6)], "could be joined"),
    ],
)
def test_an_unusable_capture_is_refused_with_its_cause(walk, make, cause):
    with pytest.raises(CaptureError, match=re.escape(cause)):
        run(make(images_of(walk)))
