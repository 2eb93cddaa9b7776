import cv2
import numpy as np
import pytest

import viewsphere
from viewsphere.geometry.camera import Camera
from viewsphere.tracking.schedule import LONGEST_GAP, Schedule

FRAMES, COMES = 130, 100


@pytest.fixture(scope="module")
def rooms():
    """Blotchy, and unlike each other everywhere."""
    blotches = np.random.default_rng(0).integers(60, 200, (4, 27, 48, 3), np.uint8)
    return [cv2.resize(one, (1920, 1080), interpolation=cv2.INTER_CUBIC) for one in blotches]


def windows(frames, followed=lambda _: []):
    schedule = Schedule()
    errands = [schedule.next(image, followed(n), LONGEST_GAP) for n, image in enumerate(frames)]
    return [errand and errand.window for errand in errands]


def with_patch(image, x, y):
    image = image.copy()
    image[y : y + 80, x : x + 50] = 230, 40, 40
    return image


@pytest.mark.parametrize("restless", [False, True])
@pytest.mark.parametrize(("x", "y"), [(0, 0), (545, 410), (1300, 700), (1870, 1000)])
def test_a_newcomer_is_searched_within_a_second_however_much_else_changes(rooms, x, y, restless):
    backgrounds = [np.roll(room, 7 * n, 1) for n in range(3) for room in rooms] if restless else rooms[:1]
    later = [with_patch(room, x, y) for room in backgrounds]
    searched = windows((backgrounds if n < COMES else later)[n % len(later)] for n in range(FRAMES))
    assert any(
        w and w.shrink == 1 and w.left <= x <= w.right - 50 and w.top <= y <= w.bottom - 80
        for w in searched[COMES : FRAMES if restless else COMES + 9]
    )


def test_neither_a_shaking_camera_nor_a_followed_object_causes_searches(rooms):
    usual = windows([rooms[0]] * 60)
    assert sum(map(bool, usual[30:])) <= 4
    wider = cv2.resize(rooms[0], (1950, 1110))
    assert windows(wider[n % 5 * 5 :, n % 7 * 3 :][:1080, :1920] for n in range(60)) == usual
    moving = [with_patch(rooms[0], 20 * n, 500) for n in range(60)]
    assert windows(moving, lambda n: [np.array([[20 * n, 500], [20 * n + 50, 580]])]) == usual != windows(moving)


def test_frames_of_any_size_may_follow_each_other():
    sizes = [(1, 1), (9, 5000), (700, 700), (3, 40)]
    frames = [np.full((*size, 3), 8 * n, np.uint8) for size in sizes for n in range(30)]
    assert [(window.bottom, window.right) for window in windows(frames)[::30]] == sizes


def test_a_small_newcomer_in_a_large_frame_is_found(recognizer, shoot):
    camera = Camera.centred(320, 240, 330)
    background, toy = shoot((0.6, 0, 0), camera=camera).image, shoot((0, 0, 0.5), camera=camera).image
    first = cv2.copyMakeBorder(toy, 420, 420, 800, 800, cv2.BORDER_CONSTANT, value=background.mean((0, 1)))
    second, tracker = first.copy(), viewsphere.Tracker(recognizer)
    second[600:840, 1200:1520] = toy
    camera = Camera.centred(1920, 1080, 2000)
    assert [len(tracker.update(first, camera)) for _ in range(30)] == [1] * 30
    assert any(len(tracker.update(second, camera)) == 2 for _ in range(30))
