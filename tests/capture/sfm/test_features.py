"""Tracking and matching return the warps that made their inputs."""

import cv2
import numpy as np
import pytest

from viewsphere.capture.frames import ArrayFrame
from viewsphere.capture.sfm import flow, patches, shots
from viewsphere.capture.sfm.checks import edge_blur_px
from viewsphere.capture.sfm.corners import new_corners
from viewsphere.capture.sfm.matching import match, packed
from viewsphere.capture.sfm.regions import find_regions
from viewsphere.capture.sfm.texels import texels_of
from viewsphere.geometry.camera import Camera

NOWHERE = np.empty((0, 2))


def texture(seed=0, size=(320, 240)):
    noise = np.random.default_rng(seed).normal(size=size[::-1])
    field = sum(sigma * cv2.GaussianBlur(noise, (0, 0), sigma) for sigma in (1.5, 3, 8))
    return np.clip(128 + 35 * field / field.std(), 0, 255).astype(np.uint8)


def warped(grey, linear, shift, gain=1.0, offset=0):
    centre = np.array(grey.shape[::-1]) / 2
    matrix = np.c_[linear, centre - np.array(linear) @ centre + shift]
    moved = cv2.warpAffine(grey, matrix, grey.shape[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return cv2.convertScaleAbs(moved, alpha=gain, beta=offset), lambda pixels: pixels @ matrix[:, :2].T + matrix[:, 2]


def central_corners(grey):
    corners = new_corners(grey, NOWHERE, 200)
    return corners[(np.abs(corners - (160, 120)) < (90, 70)).all(1)]


def test_flow_follows_a_jolt_through_a_change_of_exposure():
    before = texture()
    after, truth = warped(before, np.eye(2), (13.3, -8.6), gain=0.7, offset=30)
    corners = central_corners(before)
    found, correlation = flow.follow(flow.pyramid(before), flow.pyramid(after), corners, corners)
    assert np.quantile(np.linalg.norm(found - truth(corners), axis=1), 0.95) < 0.15
    assert np.median(correlation) > 0.98


def test_patches_recover_an_affine_warp_and_reject_another_picture():
    before, linear = texture(), np.array([[1.12, 0.1], [-0.08, 0.9]])
    after, truth = warped(before, linear, (2, 1), gain=0.6, offset=60)
    corners = central_corners(before)
    filters, guesses = patches.cut(texels_of(before), corners).filters, patches.upright(truth(corners) + 0.8)
    warps, correlation = patches.align(texels_of(after), filters, guesses)
    assert np.median(np.linalg.norm(warps[:, :, 2] - truth(corners), axis=1)) < 0.07
    np.testing.assert_allclose(np.median(warps[:, :, :2], axis=0), linear, atol=0.015)
    assert np.median(correlation) > 0.98 > 0.7 > np.median(patches.align(texels_of(texture(1)), filters, guesses)[1])


def test_new_corners_keep_away_from_tracked_ones():
    grey = texture()
    taken = new_corners(grey, NOWHERE, 150)
    fresh = new_corners(grey, taken, 100)
    assert len(fresh) == 100
    assert np.linalg.norm(fresh[:, None] - taken, axis=2).min() >= 4


def test_regions_match_across_a_turn_and_a_tilt_of_55_degrees_but_not_across_pictures():
    before = texture()
    after, truth = warped(before, np.diag([1, np.cos(np.radians(55))]) @ [[0.6, -0.8], [0.8, 0.6]], (0, 0), gain=0.8)
    [(first, second, other)] = packed([find_regions(grey) for grey in (before, after, texture(1))])
    matches = match(first, second)
    errors = np.linalg.norm(truth(first.warps[matches[:, 0], :, 2]) - second.warps[matches[:, 1], :, 2], axis=1)
    assert (errors < 2).sum() > 40
    assert len(match(first, other)) < 5


@pytest.mark.parametrize("sigma", [1.5, 4])
def test_blur_is_measured_in_pixels(sigma):
    board = np.kron(np.indices((4, 4)).sum(0) % 2, np.full((60, 60), 200)).astype(np.uint8)
    assert edge_blur_px(cv2.GaussianBlur(board, (0, 0), sigma)) == pytest.approx(sigma, rel=0.2)


def test_album_stays_bounded_spread_and_sharp():
    album, pixel = shots.Album(), np.zeros((1, 1), np.uint8)
    for shot in range(1000):
        album.add(shot, shots.AlbumPicture(pixel, pixel, sharpness=1 if shot % 3 else 0.2))
    kept = np.array(list(album.pictures))
    assert len(kept) == shots.MAX_PICTURES
    assert np.diff(kept).max() < 3 * 1000 / shots.MAX_PICTURES
    assert (kept % 3 == 0).mean() < 0.1


def test_a_calibration_is_fixed_only_for_pictures_of_its_own_shape():
    given = Camera(640, 480, 500, 500, 300, 250, (0.1,))
    half, upright = (ArrayFrame(0, np.zeros((*shape, 3), np.uint8)) for shape in ((240, 320), (640, 480)))
    assert shots.optics_of(half, given, half.size).camera == given.resized(320, 240)
    optics = shots.optics_of(upright, given, upright.size)
    assert not optics.fixed
    assert optics.focal_px == 500


def test_exif_starts_the_focal_length():
    frame = ArrayFrame(0, np.zeros((240, 320, 3), np.uint8), Camera.centred(320, 240, 900, "exif"))
    optics = shots.optics_of(frame, None, (160, 120))
    assert not optics.fixed
    assert optics.focal_px == 450


def test_a_blank_photo_has_no_regions_and_matches_nothing():
    [(blank, tiny, full)] = packed([find_regions(grey) for grey in (0 * texture(), texture(size=(20, 20)), texture())])
    for first, second in ((blank, full), (full, blank), (blank, tiny)):
        assert match(first, second).shape == (0, 2)
