"""Growing a reconstruction shot by shot."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from viewsphere.capture.sfm.bundle import Observations
from viewsphere.capture.sfm.registration import FIRM, LOOSE, Standard, register_next
from viewsphere.capture.sfm.scene import MAX_ERROR_PX, NOISE_PX, Scene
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


def largest(shots: list[Shot], seen: Observations, seed: int, complete: Callable[[Scene], None]) -> Scene:
    """The largest scene that `complete` makes of a start. It has no poses if nothing could start one."""
    best, untried = Scene(shots, seen, seed), np.ones(len(shots), bool)
    for _ in range(MAX_ATTEMPTS):
        scene = Scene(shots, seen, seed)
        if not start(scene, untried):
            break
        complete(scene)
        untried &= ~scene.posed
        if scene.posed.sum() > best.posed.sum():
            best = scene
        if best.posed.sum() >= untried.sum():
            break
    return best


def grow(
    scene: Scene,
    progress: Progress,
    relink: Callable[[Scene, float], np.ndarray] | None = None,
    standards: tuple[Standard, ...] = (FIRM, LOOSE),
) -> None:
    """Pose the shots that see the most points, triangulate, and adjust, until no further shot can be posed.

    `relink` renews the observations when poses have been added, and says which shots are the safest to pose next.
    """
    progress("Posing", int(scene.posed.sum()), len(scene.shots))
    safety = relink(scene, MAX_ERROR_PX) if relink else np.full(len(scene.shots), np.inf)
    scene.triangulate(np.arange(len(scene.placed)))
    adjusted_at, failures = scene.posed.sum(), {standard: np.zeros(len(scene.shots)) for standard in standards}
    while len(added := register_next(scene, safety, failures)):
        if relink:
            safety = relink(scene, ROUGH_ERROR_PX)
        points = scene.points_of_shots(added)
        scene.triangulate(points, ROUGH_ERROR_PX)
        scene.adjust(_neighbourhood(scene, added, points), 4 if relink else 2, scale_px=3 * NOISE_PX)
        if not relink:
            _relieve(scene, added, points)
        if scene.posed.sum() >= GROWTH_BETWEEN_ADJUSTMENTS * adjusted_at:
            adjusted_at, points = scene.posed.sum(), np.arange(len(scene.placed))
            _adjust_everything(scene)
        scene.triangulate(points)
        progress("Posing", int(scene.posed.sum()), len(scene.shots))


def _adjust_everything(scene: Scene) -> None:
    if scene.posed.sum() <= 2 * LOCAL_SHOTS:
        # The way to a long lens is a flat valley. While steps are cheap, small gains are followed along it.
        scene.adjust_all(20, tolerance=1e-4)
    else:
        scene.adjust_all(4)
    _check_mirror(scene)


def _relieve(scene: Scene, added: np.ndarray, points: np.ndarray) -> None:
    """If many tracks dispute the new poses, try whether poses near by would suit more of them.

    A small object fixes the rotation only to a degree or so. That makes outliers of the room behind it, which would
    fix the rotation well.
    """
    rows = scene.rows_of_points(points)
    rows = rows[np.bincount(scene.seen.point[rows])[scene.seen.point[rows]] >= 2]
    scene.review(points)
    if scene.inlier[rows[np.isin(scene.seen.shot[rows], added)]].mean() > MIN_AGREEMENT:
        return
    before = deepcopy((scene.state, scene.placed, scene.inlier))
    for max_error_px in (16 * MAX_ERROR_PX, ROUGH_ERROR_PX):
        scene.triangulate(points, max_error_px)
        scene.adjust(_neighbourhood(scene, added, points), 6, scale_px=max_error_px / 4)
    scene.triangulate(points)
    if scene.inlier[rows].sum() < before[2][rows].sum():
        scene.state, scene.placed, scene.inlier = before


def _check_mirror(scene: Scene) -> None:
    """A start that saw little perspective may have taken the wrong mirror image. More shots can tell."""
    # Adjusting has put the origin among the points and the cameras at a distance of about 1.
    relief = np.quantile(np.linalg.norm(scene.state.points[scene.placed], axis=1), 0.8) if scene.placed.any() else 1
    if scene.posed.sum() <= MAX_MIRROR_SHOTS and relief < MAX_MIRROR_RELIEF:
        state, cost = scene.state, scene.cost()
        scene.mirror()
        scene.adjust_all(3, scale_px=4 * NOISE_PX, lenses=False)
        if scene.cost() < 3 * cost:
            scene.adjust_all(6)
        if scene.cost() > cost:
            scene.state = state


def _neighbourhood(scene: Scene, added: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The added shots and those that share the most points with them."""
    rows = scene.rows_of_points(points)
    shared = np.bincount(scene.seen.shot[rows[scene.inlier[rows]]], minlength=len(scene.shots))
    nearest = np.argsort(-shared, kind="stable")[:LOCAL_SHOTS]
    return np.union1d(added, nearest[shared[nearest] > 0])
