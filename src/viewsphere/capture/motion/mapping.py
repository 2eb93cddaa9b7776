"""Growing a reconstruction shot by shot."""

from collections.abc import Callable

import numpy as np

from viewsphere.capture.motion.bundle import Observations
from viewsphere.capture.motion.registration import FIRM, LOOSE, Standard, register_next
from viewsphere.capture.motion.scene import MAX_ERROR_PX, NOISE_PX, Scene
from viewsphere.capture.motion.shots import Shot
from viewsphere.capture.motion.start import promising_groups, start
from viewsphere.progress import Progress

LOCAL_SHOTS = 10
GROWTH_BETWEEN_ADJUSTMENTS = 1.8
MAX_ATTEMPTS = 4
MAX_MIRROR_SHOTS, MAX_MIRROR_RELIEF = 32, 0.15


def largest(shots: list[Shot], seen: Observations, seed: int, complete: Callable[[Scene], None]) -> Scene:
    """The largest scene that `complete` makes of a start. It has no poses if nothing could start one."""
    best, untried = Scene(shots, seen, seed), np.ones(len(shots), bool)
    for _ in range(MAX_ATTEMPTS):
        scene = Scene(shots, seen, seed)
        if not any(start(scene, group) for group in promising_groups(scene, untried)):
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
    # Photos are far apart, so a new pose is rough until the matches that it brings have been adjusted too.
    tolerance_px, steps = (3 * MAX_ERROR_PX, 4) if relink else (MAX_ERROR_PX, 2)
    safety = relink(scene, MAX_ERROR_PX) if relink else np.full(len(scene.shots), np.inf)
    scene.triangulate(np.arange(len(scene.placed)))
    adjusted_at, failures = scene.posed.sum(), {standard: np.zeros(len(scene.shots)) for standard in standards}
    while len(added := register_next(scene, safety, failures)):
        if relink:
            safety = relink(scene, tolerance_px)
        points = scene.points_of_shots(added)
        scene.triangulate(points, tolerance_px)
        scene.adjust(_neighbourhood(scene, added, points), steps, scale_px=NOISE_PX * tolerance_px / MAX_ERROR_PX)
        if scene.posed.sum() >= GROWTH_BETWEEN_ADJUSTMENTS * adjusted_at:
            adjusted_at, points = scene.posed.sum(), np.arange(len(scene.placed))
            scene.adjust_all(20 if adjusted_at <= 2 * LOCAL_SHOTS else 4)
            _check_mirror(scene)
        scene.triangulate(points)
        progress("Posing", int(scene.posed.sum()), len(scene.shots))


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
