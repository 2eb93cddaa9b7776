from dataclasses import replace

import numpy as np
import pytest

import viewsphere
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.symmetry import CONTINUOUS
from viewsphere.imaging.observation import Observation
from viewsphere.synthetic.objects import plain_object
from viewsphere.synthetic.shots import scattered_views
from viewsphere.synthetic.solids import assemble, cylinder
from viewsphere.tracking.motion import Motion
from viewsphere.tracking.schedule import LONGEST_GAP
from viewsphere.tracking.tiles import OVERLAP_PX, WHOLE_PIXELS, tile_levels, window_around

AWAY = (0.6, 0, 0)


def errors(detection, picture, index=0):
    """In degrees and millimetres."""
    twist = detection.T_camera_object.twist_to(picture.T_camera_world @ picture.scene.T_world_objects[index])
    return np.degrees(np.linalg.norm(twist[3:])), 1000 * np.linalg.norm(twist[:3])


def test_two_copies_keep_their_ids_as_they_pass_each_other(recognizer, shoot):
    tracker, ids = viewsphere.Tracker(recognizer), set()
    for x in np.linspace(-0.12, 0.12, 16):
        picture = shoot((x, -0.08, 4 * x), (-x, 0.1, 1 - 4 * x))
        detections = sorted(
            tracker.update(picture.image, picture.camera), key=lambda d: d.T_camera_object.translation[2]
        )
        ids.add(tuple(detection.id for detection in detections))
        np.testing.assert_array_less([errors(d, picture, n) for n, d in enumerate(detections)], [(4, 8), (4, 22)])
    assert ids in ({(1, 2)}, {(2, 1)})


def test_an_object_is_lost_at_once_and_found_again_elsewhere(recognizer, shoot):
    tracker, here, gone, there = viewsphere.Tracker(recognizer), shoot((-0.1, 0, 0)), shoot(AWAY), shoot((0.1, 0, 2))
    assert [detection.id for detection in tracker.update(here.image, here.camera)] == [1]
    for frames in range(1, 4):
        assert tracker.update(gone.image, gone.camera) == []
        assert tracker.lost == [(1, "toy", frames)]
    *_, (detection,) = (tracker.update(there.image, there.camera) for _ in range(3))
    assert (detection.id, tracker.lost) == (1, [])
    assert np.less(errors(detection, there), (3, 8)).all()


def test_an_object_that_slides_out_of_view_is_not_reported_beyond_the_border(recognizer, shoot):
    tracker, outcomes = viewsphere.Tracker(recognizer), set()
    for x in np.linspace(0.19, 0.32, 14):
        picture = shoot((x, 0, 0))
        outcomes.add((bool((picture.labels == 0).any()), bool(tracker.update(picture.image, picture.camera))))
    assert outcomes == {(True, True), (True, False), (False, False)}


def test_a_still_object_stays_still_and_a_newcomer_is_noticed(recognizer, shoot):
    """The run is long enough for rounding errors to wreck the pose, if they feed back."""
    tracker, pictures = viewsphere.Tracker(recognizer), [shoot((-0.1, 0, 0.5), seed=seed) for seed in range(5)]
    tracked = [tracker.update(p.image, p.camera)[0] for p in pictures * 16][-5:]
    found = [recognizer.find(p.image, p.camera)[0] for p in pictures]
    jitter = [np.std([d.T_camera_object.translation for d in run], axis=0).sum() for run in (tracked, found)]
    assert jitter[0] < jitter[1] / 2
    assert np.less(errors(tracked[-1], pictures[0]), (2, 5)).all()
    both = shoot((-0.1, 0, 0.5), (0.1, 0, 2))
    assert any(len(tracker.update(both.image, both.camera)) == 2 for _ in range(LONGEST_GAP))


def test_every_copy_in_a_crowd_gets_an_id(recognizer, shoot):
    places = [(x, y, 9 * x + 5 * y) for x in np.linspace(-0.3, 0.3, 5) for y in (-0.14, 0.02, 0.2)]
    tracker, picture = viewsphere.Tracker(recognizer), shoot(*places, camera=Camera.centred(720, 340, 400))
    *_, detections = (tracker.update(picture.image, picture.camera) for _ in range(4))
    assert [detection.id for detection in detections] == list(range(1, 16))


def test_a_look_alike_in_other_colours_is_no_second_copy(shoot, duck):
    """The two ducks are of one design: the first crimson, and the second orange."""
    (duck, model), other = duck, plain_object(903)
    recognizer, copies = viewsphere.Recognizer([model]), shoot((-0.11, 0, 0), (0.11, 0, 0), solid=duck)
    camera, left = copies.camera, np.arange(320)[:, None] < 160

    def followed(image):
        tracker = viewsphere.Tracker(recognizer)
        *_, detections = (tracker.update(image, camera) for _ in range(5))
        return sorted(np.sign(detection.T_camera_object.translation[0]) for detection in detections)

    assert followed((copies.image * (0.7, 1.0, 0.5)).astype(np.uint8)) == [-1, 1]
    assert followed(np.where(left, copies.image, shoot((0.11, 0, 0), solid=other).image)) == [-1]


def test_the_filter_neither_jitters_nor_lags():
    rng, deviation = np.random.default_rng(0), 0.005
    start, noise = Pose(np.eye(3), np.array([0, 0, 8])), deviation**2 * np.eye(6)
    motion, misses = Motion(start, noise), []
    for frame in range(80):
        truth = start.moved(max(frame - 40, 0) * np.array([0.1, 0, 0, 0, 0.05, 0]))
        motion.predict(1)
        motion.correct(truth.moved(rng.normal(0, deviation, 6)), noise)
        misses.append(truth.twist_to(motion.pose))
    assert np.std(misses[20:40]) < deviation / 2
    assert np.abs(misses[41:]).max() < 4 * deviation
    assert abs(np.mean(misses[41:], axis=0)[0]) < deviation / 2


def test_a_round_object_does_not_spin(shoot):
    can = assemble("can", [cylinder(35, 100, (200, 60, 40))])
    model = viewsphere.learn(scattered_views(can, 16, Camera.centred(160, 120, 170), elevation_deg=(25, 50)))
    assert CONTINUOUS in model.symmetry.orders
    tracker, poses = viewsphere.Tracker(viewsphere.Recognizer([model])), []
    for x in [0, 0.01, 0.02, 0.03, 0.6, -0.1, -0.1, -0.1, -0.1]:
        picture = shoot((x, 0, 30 * x), solid=can)
        poses += [detection.T_camera_object for detection in tracker.update(picture.image, picture.camera)]
    assert len(poses) >= 6
    assert np.degrees(max(map(poses[0].angle_to, poses))) < 6


def test_a_model_in_another_frame_is_tracked_in_that_frame(toy_model, shoot):
    recognizer = viewsphere.Recognizer([viewsphere.edit(toy_model, size="2m")])
    tracker, picture = viewsphere.Tracker(recognizer), shoot((0, 0, 1))
    *_, (tracked,) = (tracker.update(picture.image, picture.camera) for _ in range(2))
    (found,) = recognizer.find(picture.image, picture.camera)
    np.testing.assert_allclose(tracked.T_camera_object.matrix, found.T_camera_object.matrix, atol=0.04)
    np.testing.assert_allclose(tracked.covariance.diagonal(), found.covariance.diagonal(), rtol=0.5)


def test_a_published_method_is_tracked_too(toy):
    views = scattered_views(toy, 40, Camera.centred(128, 128, 200), elevation_deg=(30, 45))
    tracker = viewsphere.Tracker(viewsphere.Recognizer([viewsphere.learn(views, method="wavelet")]))
    for shift in (0, 2, 4):
        view = replace(views[20], image=np.roll(views[20].image, shift, axis=1))
        (detection,) = tracker.update(view.image, view.camera)
        centres = view.camera.project(
            np.array([T.translation for T in (detection.T_camera_object, view.T_camera_object)])
        )
        assert detection.id == 1
        np.testing.assert_allclose(centres[0][0] - centres[0][1], (shift, 0), atol=1.5)


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080), (2160, 3840), (5000, 100)])
def test_tiles_are_small_and_hold_every_object_that_fits_their_overlap(size):
    corners = np.random.default_rng(0).random((200, 2))
    for level in tile_levels(*size):
        shrink, boxes = level[0].shrink, np.array(level)[:, :4]
        assert (boxes[:, 2:] - boxes[:, :2]).prod(1).max() <= WHOLE_PIXELS * shrink**2
        extent = np.minimum(OVERLAP_PX * shrink, size)
        for low in corners * (size - extent):
            assert ((boxes[:, :2] <= low) & (low + extent <= boxes[:, 2:])).all(1).any()


def test_a_shrunken_window_has_the_right_camera():
    camera, centre = Camera(1920, 1080, 1500, 1500, 950, 530, (-0.2,)), np.array([1.0, 0.5, 7])
    image, (x, y) = np.zeros((1080, 1920, 3), np.uint8), camera.project(centre)[0].round().astype(int)
    image[y - 20 : y + 21, x - 20 : x + 21] = 255
    window = window_around(centre, camera).cut(Observation(image, camera))
    part, part_camera = window.image, window.camera
    weights = part[..., 0] / part[..., 0].sum()
    assert len(part) < 300
    found = [(weights * axis).sum() for axis in np.indices(weights.shape)[::-1]]
    np.testing.assert_allclose(found, part_camera.project(camera.rays(np.array([x, y])))[0], atol=0.05)
    assert window_around(np.array([16.0, 0, 7]), camera) is None
