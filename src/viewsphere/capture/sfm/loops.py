"""Closing loops, only between shots that the chain of tracks already puts close together.

Matching by appearance alone would join the two sides of an object that is printed alike on both, and fold the orbit.
"""

import cv2
import numpy as np

from viewsphere.capture.frames import evenly
from viewsphere.capture.sfm import flow, patches
from viewsphere.capture.sfm.bundle import Observations
from viewsphere.capture.sfm.consensus import consensus
from viewsphere.capture.sfm.reconstruction import MAX_ERROR_PX, Reconstruction
from viewsphere.capture.sfm.shots import AlbumPicture, clarity
from viewsphere.capture.sfm.texels import texels_of
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera

MAX_VIEW_CHANGE = np.radians(55)
MIN_DETOUR = np.radians(60)
"""How much further the camera must have turned on its way than it would have by going straight."""
MAX_DRIFT = np.radians(15)
SEARCH_RADIUS = 0.08
"""As a share of the diagonal."""
SCOUTS, MIN_SCOUTS = 40, 10
MIN_CORRELATION = 0.8
MIN_FOUND = 15
MAX_PAIRS = 20


def close_loops(reconstruction: Reconstruction, pictures: dict[int, AlbumPicture]) -> None:
    """Find the points of one pass again in the pictures of another, and adjust everything to agree."""
    pairs = _revisits(reconstruction, *clarity(pictures, reconstruction.posed))
    found = [seen for seen in parallel_map(lambda pair: _find_again(reconstruction, pictures, *pair), pairs) if seen]
    if found:
        # The new observations are off by the whole drift, and must pull although they look like outliers.
        reconstruction.add(Observations.joined(found), trusted=True)
        reconstruction.adjust_all(4, scale_px=2 * MAX_ERROR_PX)
        reconstruction.triangulate(np.arange(len(reconstruction.placed)))


def _revisits(reconstruction: Reconstruction, shots: np.ndarray, clear: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of shots that look at the same points from nearly the same side, with a long way between them."""
    centres, axes, pairs = reconstruction.centres()[shots], reconstruction.state.rotations[shots, 2], []
    turned = np.r_[0, np.cumsum(np.linalg.norm(np.diff(axes, axis=0), axis=1))]
    for row, source in enumerate(shots):
        points = reconstruction.inliers_of_shot(source).point
        if len(points) >= MIN_FOUND:
            rays = np.median(reconstruction.state.points[points], axis=0) - centres
            distances = np.linalg.norm(rays, axis=1)
            cosines = np.minimum(rays @ rays[row] / (distances * distances[row]), axes @ axes[row])
            change = np.arccos(np.clip(cosines, -1, 1)) + 0.3 * np.abs(np.log(distances / distances[row]))
            detour = np.abs(turned - turned[row]) - change
            change[(detour < MIN_DETOUR) | (change > MAX_VIEW_CHANGE)] = np.inf
            # A long detour has more drift to remove, which is worth a less similar view.
            best = (change - clear - 0.15 * np.minimum(detour, 2 * np.pi)).argmin()
            if np.isfinite(change[best]):
                pairs.append((int(source), int(shots[best])))
    return evenly(pairs, MAX_PAIRS)


def _find_again(
    reconstruction: Reconstruction, pictures: dict[int, AlbumPicture], source: int, target: int
) -> Observations | None:
    """The source's points in the target, if enough of them agree on a pose near the target's own."""
    seen, grey, camera = (
        reconstruction.inliers_of_shot(source),
        pictures[target].grey,
        _working_camera(reconstruction, target),
    )
    pixels, _ = _working_camera(reconstruction, source).project(reconstruction.rays(source, seen.xy))
    guesses, in_front = camera.project(reconstruction.pose(target).apply(reconstruction.state.points[seen.point]))
    visible = in_front & patches.inside(guesses, grey)
    if visible.sum() < MIN_FOUND:
        return None
    points, pixels, guesses = seen.point[visible], pixels[visible], guesses[visible]
    # The plane that carries most of the points takes out most of the change of view.
    plane = consensus(cv2.findHomography, pixels, guesses, cv2.USAC_DEFAULT, 0.01 * max(grey.shape))
    if not plane:
        return None
    homography = plane[0]
    warped = cv2.warpPerspective(pictures[source].grey, homography, grey.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    pixels, optics = cv2.perspectiveTransform(pixels[None], homography)[0], reconstruction.shots[target].optics
    before, after = flow.pyramid(warped), flow.pyramid(grey)
    # One of the two is usually much sharper, or was magnified. Smoothing both hides the difference.
    warped, grey = cv2.GaussianBlur(warped, (0, 0), 1), cv2.GaussianBlur(grey, (0, 0), 1)

    scouts, found = _search(before[1], after[1], pixels / 2, guesses / 2)
    rough = reconstruction.locate(target, points[scouts], optics.to_plane(2 * found), 2 * MAX_ERROR_PX)
    if not rough or rough.agree.sum() < MIN_SCOUTS or rough.pose.angle_to(reconstruction.pose(target)) > MAX_DRIFT:
        return None
    guesses, _ = camera.project(rough.pose.apply(reconstruction.state.points[points]))
    found, _ = flow.descend([warped, before[1]], [grey, after[1]], pixels, guesses)
    filters = patches.cut(texels_of(warped), pixels).filters
    warps, correlation = patches.align(texels_of(grey), filters, patches.upright(found))
    good = (correlation > MIN_CORRELATION) & patches.inside(warps[:, :, 2], grey) & patches.inside(pixels, warped)
    xy = optics.to_plane(warps[good, :, 2])
    fine = reconstruction.locate(target, points[good], xy, 2 * MAX_ERROR_PX)
    if not fine or fine.agree.sum() < max(MIN_FOUND, 0.5 * good.sum(), 0.1 * len(points)):
        return None
    return Observations(np.full(fine.agree.sum(), target), points[good][fine.agree], xy[fine.agree])


def _working_camera(reconstruction: Reconstruction, shot: int) -> Camera:
    return reconstruction.camera(shot).resized(*reconstruction.shots[shot].optics.size)


def _search(
    before: np.ndarray, after: np.ndarray, pixels: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of a few of the pixels, and where their windows correlate best within reach of their guesses."""
    half, reach = patches.RADIUS, round(SEARCH_RADIUS * np.hypot(*after.shape))
    usable = np.flatnonzero(patches.inside(pixels, before) & patches.inside(guesses, after))
    scouts, found = usable[:: max(1, len(usable) // SCOUTS)], []
    for pixel, guess in zip(pixels[scouts], guesses[scouts].astype(int), strict=True):
        window = cv2.getRectSubPix(before, (patches.SIDE, patches.SIDE), tuple(pixel))
        (left, top), (right, bottom) = np.maximum(guess - reach - half, 0), guess + reach + half + 1
        x, y = cv2.minMaxLoc(cv2.matchTemplate(after[top:bottom, left:right], window, cv2.TM_CCOEFF_NORMED))[3]
        found.append((left + half + x, top + half + y))
    return scouts, np.reshape(found, (-1, 2)).astype(np.float64)
