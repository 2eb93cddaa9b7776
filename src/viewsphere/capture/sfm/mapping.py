"""Growing a reconstruction shot by shot."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from viewsphere.capture.sfm.bundle import Observations
from viewsphere.capture.sfm.reconstruction import MAX_ERROR_PX, NOISE_PX, Reconstruction
from viewsphere.capture.sfm.registration import FIRM, LOOSE, Standard, register_next
from viewsphere.capture.sfm.shots import Shot
from viewsphere.capture.sfm.start import start
from viewsphere.progress import Progress

LOCAL_SHOTS = 10
GROWTH_BETWEEN_ADJUSTMENTS = 1.8
ROUGH_ERROR_PX = 3 * MAX_ERROR_PX
"""The tolerance for a new pose, until the points that it brings have been adjusted with it."""
MIN_AGREEMENT = 0.7
MAX_ATTEMPTS = 4
MAX_MIRROR_SHOTS, MAX_MIRROR_RELIEF = 32, 0.15


def largest_reconstruction(
    shots: list[Shot], seen: Observations, seed: int, complete: Callable[[Reconstruction], None]
) -> Reconstruction:
    """The largest reconstruction that `complete` makes of a start. It has no poses if nothing could start one."""
    best, untried = Reconstruction(shots, seen, seed), np.ones(len(shots), bool)
    for _ in range(MAX_ATTEMPTS):
        reconstruction = Reconstruction(shots, seen, seed)
        if not start(reconstruction, untried):
            break
        complete(reconstruction)
        untried &= ~reconstruction.posed
        if reconstruction.posed.sum() > best.posed.sum():
            best = reconstruction
        if best.posed.sum() >= untried.sum():
            break
    return best


def grow(
    reconstruction: Reconstruction,
    progress: Progress,
    relink: Callable[[Reconstruction, float], np.ndarray] | None = None,
    standards: tuple[Standard, ...] = (FIRM, LOOSE),
) -> None:
    """Pose the shots that see the most points, triangulate, and adjust, until no further shot can be posed.

    `relink` renews the observations when poses have been added, and says which shots are the safest to pose next.
    """
    progress("Posing", int(reconstruction.posed.sum()), len(reconstruction.shots))
    safety = relink(reconstruction, MAX_ERROR_PX) if relink else np.full(len(reconstruction.shots), np.inf)
    reconstruction.triangulate(np.arange(len(reconstruction.placed)))
    adjusted_at, failures = (
        reconstruction.posed.sum(),
        {standard: np.zeros(len(reconstruction.shots)) for standard in standards},
    )
    while len(added := register_next(reconstruction, safety, failures)):
        if relink:
            safety = relink(reconstruction, ROUGH_ERROR_PX)
        points = reconstruction.points_of_shots(added)
        reconstruction.triangulate(points, ROUGH_ERROR_PX)
        reconstruction.adjust(_neighbourhood(reconstruction, added, points), 4 if relink else 2, scale_px=3 * NOISE_PX)
        if not relink:
            _relieve(reconstruction, added, points)
        if reconstruction.posed.sum() >= GROWTH_BETWEEN_ADJUSTMENTS * adjusted_at:
            adjusted_at, points = reconstruction.posed.sum(), np.arange(len(reconstruction.placed))
            _adjust_everything(reconstruction)
        reconstruction.triangulate(points)
        progress("Posing", int(reconstruction.posed.sum()), len(reconstruction.shots))


def _adjust_everything(reconstruction: Reconstruction) -> None:
    if reconstruction.posed.sum() <= 2 * LOCAL_SHOTS:
        # The way to a long lens is a flat valley. While steps are cheap, small gains are followed along it.
        reconstruction.adjust_all(20, tolerance=1e-4)
    else:
        reconstruction.adjust_all(4)
    _check_mirror(reconstruction)


def _relieve(reconstruction: Reconstruction, added: np.ndarray, points: np.ndarray) -> None:
    """If many tracks dispute the new poses, try whether poses near by would suit more of them.

    A small object fixes the rotation only to a degree or so. That makes outliers of the room behind it, which would
    fix the rotation well.
    """
    rows = reconstruction.rows_of_points(points)
    rows = rows[np.bincount(reconstruction.seen.point[rows])[reconstruction.seen.point[rows]] >= 2]
    reconstruction.review(points)
    if reconstruction.inlier[rows[np.isin(reconstruction.seen.shot[rows], added)]].mean() > MIN_AGREEMENT:
        return
    before = deepcopy((reconstruction.state, reconstruction.placed, reconstruction.inlier))
    for max_error_px in (16 * MAX_ERROR_PX, ROUGH_ERROR_PX):
        reconstruction.triangulate(points, max_error_px)
        reconstruction.adjust(_neighbourhood(reconstruction, added, points), 6, scale_px=max_error_px / 4)
    reconstruction.triangulate(points)
    if reconstruction.inlier[rows].sum() < before[2][rows].sum():
        reconstruction.state, reconstruction.placed, reconstruction.inlier = before


def _check_mirror(reconstruction: Reconstruction) -> None:
    """A start that saw little perspective may have taken the wrong mirror image. More shots can tell."""
    # Adjusting has put the origin among the points and the cameras at a distance of about 1.
    relief = (
        np.quantile(np.linalg.norm(reconstruction.state.points[reconstruction.placed], axis=1), 0.8)
        if reconstruction.placed.any()
        else 1
    )
    if reconstruction.posed.sum() <= MAX_MIRROR_SHOTS and relief < MAX_MIRROR_RELIEF:
        state, cost = reconstruction.state, reconstruction.cost()
        reconstruction.mirror()
        reconstruction.adjust_all(3, scale_px=4 * NOISE_PX, lenses=False)
        if reconstruction.cost() < 3 * cost:
            reconstruction.adjust_all(6)
        if reconstruction.cost() > cost:
            reconstruction.state = state


def _neighbourhood(reconstruction: Reconstruction, added: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The added shots and those that share the most points with them."""
    rows = reconstruction.rows_of_points(points)
    shared = np.bincount(
        reconstruction.seen.shot[rows[reconstruction.inlier[rows]]], minlength=len(reconstruction.shots)
    )
    nearest = np.argsort(-shared, kind="stable")[:LOCAL_SHOTS]
    return np.union1d(added, nearest[shared[nearest] > 0])
