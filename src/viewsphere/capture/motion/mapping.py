"""Growing a reconstruction shot by shot."""

from collections.abc import Callable

import numpy as np

from viewsphere.capture.motion.bundle import Observations
from viewsphere.capture.motion.scene import MIN_INLIERS, NOISE_PX, Scene
from viewsphere.capture.motion.shots import Shot
from viewsphere.capture.motion.start import promising_groups, start
from viewsphere.progress import Progress

MIN_INLIER_SHARE = 0.3
SHOTS_A_ROUND = 4
LOCAL_SHOTS = 10
GROWTH_BETWEEN_ADJUSTMENTS = 1.8
MAX_ATTEMPTS = 4
MAX_MIRROR_SHOTS, MAX_MIRROR_RELIEF = 32, 0.15


def largest(shots: list[Shot], seen: Observations, seed: int, complete: Callable[[Scene], None]) -> Scene:
    """The largest of the reconstructions that `complete` makes of a start. It has no poses if nothing could start one."""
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


def grow(scene: Scene, progress: Progress, relink: Callable[[Scene], None] | None = None) -> None:
    """Pose the shots that see the most points, triangulate, and adjust, until no further shot can be posed."""
    adjusted_at, failed_with = scene.posed.sum(), np.zeros(len(scene.shots))
    while True:
        visible = np.bincount(scene.seen.shot[scene.placed[scene.seen.point]], minlength=len(scene.shots))
        visible[scene.posed | (visible < MIN_INLIERS) | (visible <= 1.2 * failed_with)] = 0
        if not visible.any():
            return
        chosen = np.argsort(-visible, kind="stable")[:SHOTS_A_ROUND]
        chosen = chosen[visible[chosen] >= 0.6 * visible.max()]
        failed_with[chosen] = visible[chosen]
        added = np.array([shot for shot in chosen if _register(scene, shot)], int)
        if not len(added):
            continue
        if relink:
            relink(scene)
        points = scene.points_of_shots(added)
        scene.triangulate(points)
        if scene.posed.sum() >= GROWTH_BETWEEN_ADJUSTMENTS * adjusted_at:
            adjusted_at, points = scene.posed.sum(), np.arange(len(scene.placed))
            scene.adjust_all(6)
            _check_mirror(scene)
        else:
            scene.adjust(_neighbourhood(scene, added, points), 2)
        scene.triangulate(points)
        progress("Posing", int(scene.posed.sum()), len(scene.shots))


def _check_mirror(scene: Scene) -> None:
    """A start that saw little perspective may have taken the wrong mirror image. More shots can tell."""
    # Adjusting has put the origin among the points and the cameras at a distance of about 1.
    relief = np.quantile(np.linalg.norm(scene.state.points[scene.placed], axis=1), 0.8) if scene.placed.any() else 1
    if scene.posed.sum() <= MAX_MIRROR_SHOTS and relief < MAX_MIRROR_RELIEF:
        state, cost = scene.state, scene.cost()
        scene.mirror()
        scene.adjust_all(8, scale_px=2 * NOISE_PX)
        if scene.cost() > cost:
            scene.state = state


def _register(scene: Scene, shot: int) -> bool:
    seen = scene.seen.where(scene.rows_of_shot[shot])
    seen = seen.where(scene.placed[seen.point])
    located = scene.locate(shot, seen.point, seen.xy)
    if located and located[1].sum() >= max(MIN_INLIERS, MIN_INLIER_SHARE * len(seen.point)):
        scene.set_pose(shot, located[0])
    return bool(scene.posed[shot])


def _neighbourhood(scene: Scene, added: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The added shots and those that share the most points with them."""
    rows = scene.rows_of_points(points)
    shared = np.bincount(scene.seen.shot[rows[scene.inlier[rows]]], minlength=len(scene.shots))
    nearest = np.argsort(-shared, kind="stable")[:LOCAL_SHOTS]
    return np.union1d(added, nearest[shared[nearest] > 0])
