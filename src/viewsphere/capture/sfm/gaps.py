"""Joining the stretches of a video between which the tracks were lost, by matching them like photos."""

import numpy as np

from viewsphere.capture.frames import evenly
from viewsphere.capture.sfm.pairing import Matcher
from viewsphere.capture.sfm.photos import map_regions
from viewsphere.capture.sfm.reconstruction import Reconstruction
from viewsphere.capture.sfm.regions import find_regions
from viewsphere.capture.sfm.shots import AlbumPicture
from viewsphere.compute.threads import parallel_map
from viewsphere.progress import Progress

FIRM_LINK = 20
"""How many tracks must run through three keyframes in a row to carry the scale from one to the next."""
REACH = 5
"""Keyframes this near a gap are matched."""
PICTURES_AT_GAPS, PICTURES_ELSEWHERE = 60, 16


def bridge_gaps(
    reconstruction: Reconstruction, pictures: dict[int, AlbumPicture], progress: Progress
) -> Reconstruction:
    gaps, tracks = _gaps(reconstruction), len(reconstruction.placed)
    if not len(gaps):
        return reconstruction
    near = [shot for shot in pictures if np.abs(gaps - shot).min() < REACH]
    shots = sorted({*evenly(near, PICTURES_AT_GAPS), *evenly(list(pictures), PICTURES_ELSEWHERE)})
    progress("Finding features", 0, None)
    regions = dict(zip(shots, parallel_map(lambda shot: find_regions(pictures[shot].grey), shots), strict=True))
    reconstruction = map_regions(reconstruction, Matcher(reconstruction.shots, regions, progress), progress)
    # Regions are less exact than tracked corners, so only those that cross a gap are kept.
    seen = reconstruction.seen.where(reconstruction.inlier)
    crossing = seen.point[1:][(np.diff(seen.point) == 0) & (np.diff(np.searchsorted(gaps, seen.shot)) > 0)]
    in_gaps = seen.point[np.isin(seen.shot, gaps)]
    reconstruction.observe(
        reconstruction.seen.where(
            (reconstruction.seen.point < tracks) | np.isin(reconstruction.seen.point, np.r_[crossing, in_gaps])
        )
    )
    return reconstruction


def _gaps(reconstruction: Reconstruction) -> np.ndarray:
    """The keyframes through which few tracks run, or at which posing stopped."""
    shot, point, _ = reconstruction.seen
    through = point[2:] == point[:-2]
    firm = np.bincount(shot[1:-1][through], minlength=len(reconstruction.shots)) >= FIRM_LINK
    if reconstruction.posed.any():
        firm[1:] &= reconstruction.posed[1:] == reconstruction.posed[:-1]
    # A poor start or end, such as a hand over the lens, is no gap: it has nothing beyond it.
    steady = np.flatnonzero(firm)
    gaps = np.flatnonzero(~firm)
    return gaps[(steady[0] < gaps) & (gaps < steady[-1])] if len(steady) > 0.7 * len(firm) else gaps
