"""Joining the stretches of a video between which the tracks were lost, by matching them like photos."""

import numpy as np

from viewsphere.capture.frames import evenly
from viewsphere.capture.sfm.pairing import Matcher
from viewsphere.capture.sfm.photos import map_regions
from viewsphere.capture.sfm.regions import find_regions
from viewsphere.capture.sfm.scene import Scene
from viewsphere.capture.sfm.shots import Picture
from viewsphere.compute.threads import parallel_map
from viewsphere.progress import Progress

FIRM_LINK = 20
"""How many tracks must run through three keyframes in a row to carry the scale from one to the next."""
REACH = 5
"""Keyframes this near a gap are matched."""
PICTURES_AT_GAPS, PICTURES_ELSEWHERE = 60, 16


def bridge_gaps(scene: Scene, pictures: dict[int, Picture], progress: Progress) -> Scene:
    gaps, tracks = _gaps(scene), len(scene.placed)
    if not len(gaps):
        return scene
    near = [shot for shot in pictures if np.abs(gaps - shot).min() < REACH]
    shots = sorted({*evenly(near, PICTURES_AT_GAPS), *evenly(list(pictures), PICTURES_ELSEWHERE)})
    progress("Finding features", 0, None)
    regions = dict(zip(shots, parallel_map(lambda shot: find_regions(pictures[shot].grey), shots), strict=True))
    scene = map_regions(scene, Matcher(scene.shots, regions, progress), progress)
    # Regions are less exact than tracked corners, so only those that cross a gap are kept.
    seen = scene.seen.where(scene.inlier)
    crossing = seen.point[1:][(np.diff(seen.point) == 0) & (np.diff(np.searchsorted(gaps, seen.shot)) > 0)]
    in_gaps = seen.point[np.isin(seen.shot, gaps)]
    scene.observe(scene.seen.where((scene.seen.point < tracks) | np.isin(scene.seen.point, np.r_[crossing, in_gaps])))
    return scene


def _gaps(scene: Scene) -> np.ndarray:
    """The keyframes through which few tracks run, or at which posing stopped."""
    shot, point, _ = scene.seen
    through = point[2:] == point[:-2]
    firm = np.bincount(shot[1:-1][through], minlength=len(scene.shots)) >= FIRM_LINK
    if scene.posed.any():
        firm[1:] &= scene.posed[1:] == scene.posed[:-1]
    # A poor start or end, such as a hand over the lens, is no gap: it has nothing beyond it.
    steady = np.flatnonzero(firm)
    gaps = np.flatnonzero(~firm)
    return gaps[(steady[0] < gaps) & (gaps < steady[-1])] if len(steady) > 0.7 * len(firm) else gaps
