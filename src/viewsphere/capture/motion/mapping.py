"""Growing a reconstruction shot by shot."""

import numpy as np

from viewsphere.capture.motion.bundle import Observations
from viewsphere.capture.motion.scene import Scene
from viewsphere.capture.motion.shots import Shot
from viewsphere.capture.motion.start import promising_groups, start
from viewsphere.progress import Progress

MIN_INLIERS = 12
MIN_INLIER_SHARE = 0.3
SHOTS_A_ROUND = 4
LOCAL_SHOTS = 10
GROWTH_BETWEEN_ADJUSTMENTS = 1.8
MAX_ATTEMPTS = 4


def map_shots(shots: list[Shot], seen: Observations, progress: Progress) -> Scene:
    """The largest reconstruction found. It has no poses if nothing could start one."""
    best, untried = Scene(shots, seen), np.ones(len(shots), bool)
    for _ in range(MAX_ATTEMPTS):
        scene = Scene(shots, seen)
        if not any(start(scene, group) for group in promising_groups(scene, untried)):
            break
        grow(scene, progress)
        untried &= ~scene.posed
        if scene.posed.sum() > best.posed.sum():
            best = scene
        if best.posed.sum() >= untried.sum():
            break
    return best


def grow(scene: Scene, progress: Progress) -> None:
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
        points = scene.points_of_shots(added)
        scene.triangulate(points)
        if scene.posed.sum() >= GROWTH_BETWEEN_ADJUSTMENTS * adjusted_at:
            adjusted_at, points = scene.posed.sum(), np.arange(len(scene.placed))
            scene.adjust_all(6)
        else:
            scene.adjust(_neighbourhood(scene, added, points), 2)
        scene.triangulate(points)
        progress("Posing", int(scene.posed.sum()), len(scene.shots))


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
