"""Closing loops, only between shots that the chain of tracks already puts close together.

Matching by appearance alone would join the two sides of an object that is printed alike on both, and fold the orbit.
"""

import cv2
import numpy as np

from viewsphere.capture.motion import flow, patches
from viewsphere.capture.motion.bundle import Observations
from viewsphere.capture.motion.scene import MAX_ERROR_PX, Scene
from viewsphere.capture.motion.shots import Picture
from viewsphere.compute import parallel_map

MAX_VIEW_CHANGE = np.radians(35)
MAX_SHARED = 0.1
"""Shots that share more than this part of their points are tied well enough."""
MAX_DRIFT = np.radians(15)
MIN_CORRELATION = 0.85
MIN_FOUND = 15
MAX_PAIRS = 32


def close_loops(scene: Scene, pictures: dict[int, Picture]) -> bool:
    """Find the points of one pass again in the pictures of another, and adjust everything to agree."""
    pairs = _revisits(scene, np.array([shot for shot in pictures if scene.posed[shot]], int))
    found = [seen for seen in parallel_map(lambda pair: _find_again(scene, pictures, *pair), pairs) if seen]
    if not found:
        return False
    trusted = np.concatenate([seen.point * len(scene.shots) + seen.shot for seen in found])
    scene.observe(Observations(*map(np.concatenate, zip(scene.seen, *found, strict=True))))
    # The new observations are off by the whole drift, and must pull although they look like outliers.
    scene.inlier |= (
        np.isin(scene.seen.point * len(scene.shots) + scene.seen.shot, trusted) & scene.placed[scene.seen.point]
    )
    scene.adjust_all(4, scale_px=2 * MAX_ERROR_PX)
    scene.triangulate(np.arange(len(scene.placed)))
    return True


def _revisits(scene: Scene, shots: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of shots that look at the same points from nearly the same side, yet share few tracks."""
    sees = np.zeros((len(shots), len(scene.placed)), bool)
    for row, shot in enumerate(shots):
        sees[row, scene.inliers_of_shot(shot).point] = True
    centres, axes, pairs = scene.centres()[shots], scene.state.rotations[shots, 2], []
    for row, source in enumerate(shots):
        points = np.flatnonzero(sees[row])
        if len(points) >= MIN_FOUND:
            rays = np.median(scene.state.points[points], axis=0) - centres
            distances = np.linalg.norm(rays, axis=1)
            cosines = np.minimum(rays @ rays[row] / (distances * distances[row]), axes @ axes[row])
            change = np.arccos(np.clip(cosines, -1, 1)) + 0.3 * np.abs(np.log(distances / distances[row]))
            change[sees[:, points].mean(1) > MAX_SHARED] = np.inf
            if change.min() < MAX_VIEW_CHANGE:
                pairs.append((int(source), int(shots[change.argmin()])))
    return pairs[:: max(1, -(-len(pairs) // MAX_PAIRS))]


def _find_again(scene: Scene, pictures: dict[int, Picture], source: int, target: int) -> Observations | None:
    """The source's points in the target, if enough of them agree on a pose near the target's own."""
    seen, grey, T_target_world = scene.inliers_of_shot(source), pictures[target].grey, scene.pose(target)
    cameras = [scene.camera(shot).resized(*scene.shots[shot].optics.size) for shot in (source, target)]
    pixels, _ = cameras[0].project(scene.rays(source, seen.xy))
    guesses, in_front = cameras[1].project(T_target_world.apply(scene.state.points[seen.point]))
    visible = in_front & patches.inside(guesses, grey)
    if visible.sum() < MIN_FOUND:
        return None
    points, pixels, guesses = seen.point[visible], pixels[visible], guesses[visible]
    homography, _ = cv2.findHomography(pixels, guesses, cv2.USAC_DEFAULT, 0.02 * max(grey.shape))
    if homography is None:
        return None
    size = grey.shape[::-1]
    warped = cv2.warpPerspective(pictures[source].grey, homography, size, borderMode=cv2.BORDER_REPLICATE)
    pixels = cv2.perspectiveTransform(pixels[None], homography)[0]
    filters, before, after = (
        patches.cut(warped, patches.upright(pixels)).filters,
        flow.pyramid(warped),
        flow.pyramid(grey),
    )
    for _ in range(2):
        warps, correlation = patches.align(
            grey, filters, patches.upright(flow.follow(before, after, pixels, guesses)[0])
        )
        good = (correlation > MIN_CORRELATION) & patches.inside(warps[:, :, 2], grey) & patches.inside(pixels, warped)
        xy = scene.shots[target].optics.to_plane(warps[good, :, 2])
        located = scene.locate(target, points[good], xy, MAX_ERROR_PX)
        if not located or located[0].angle_to(T_target_world) > MAX_DRIFT:
            return None
        # The second round starts from the pose that the first one found, free of the drift.
        pose, agree = located
        guesses, _ = cameras[1].project(pose.apply(scene.state.points[points]))
    if agree.sum() < MIN_FOUND or agree.mean() < 0.5:
        return None
    return Observations(np.full(agree.sum(), target), points[good][agree], xy[agree])
