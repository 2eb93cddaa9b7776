"""Choosing the next shots, and posing them against the points so far. Errors made here spread to later shots."""

from typing import NamedTuple

import numpy as np

from viewsphere.capture.sfm.bundle import Observations
from viewsphere.capture.sfm.matching import cells_of
from viewsphere.capture.sfm.reconstruction import MIN_INLIERS, Fix, Reconstruction
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.pose import Pose

TWIN_ANGLE, TWIN_INLIERS = np.radians(20), 2 * MIN_INLIERS
UNRELATED_ANGLE = np.radians(60)
"""From this far apart, two shots need not have anything in common."""


class Standard(NamedTuple):
    """What a new pose must meet."""

    inliers: int
    inlier_share: float
    deviation: float
    explained: float
    shots_a_round: int


FIRM = Standard(inliers=30, inlier_share=0.5, deviation=np.radians(0.6), explained=0.45, shots_a_round=4)
LOOSE = Standard(inliers=MIN_INLIERS, inlier_share=0.3, deviation=np.radians(2.5), explained=0.25, shots_a_round=1)


class _Offer(NamedTuple):
    """A pose, and the observations that it was sought among."""

    seen: Observations
    fix: Fix


def register_next(
    reconstruction: Reconstruction, safety: np.ndarray, failures: dict[Standard, np.ndarray]
) -> np.ndarray:
    """Pose a few of the safest shots by the first standard that any meets, and return them.

    `failures` holds, for each standard, how many points each shot saw when it last failed it.
    """
    visible = np.bincount(
        reconstruction.seen.shot[reconstruction.placed[reconstruction.seen.point]], minlength=len(reconstruction.shots)
    )
    for standard, failed_with in failures.items():
        while (ready := ~reconstruction.posed & (visible >= standard.inliers) & (visible > 1.2 * failed_with)).any():
            merit = visible * ready * (safety >= 0.85 * safety[ready].max())
            chosen = np.argsort(-merit, kind="stable")[: standard.shots_a_round]
            chosen = chosen[merit[chosen] >= 0.6 * merit.max()]
            failed_with[chosen] = visible[chosen]
            tracked = np.isinf(safety[chosen])
            offers = parallel_map(lambda pair: _offers(reconstruction, *pair), zip(chosen, tracked, strict=True))
            added = [_register(reconstruction, *each, standard) for each in zip(chosen, tracked, offers, strict=True)]
            if any(added):
                return chosen[added]
    return np.empty(0, int)


def _offers(reconstruction: Reconstruction, shot: int, tracked: bool) -> list[_Offer]:
    """The best pose if there is one, and the twin that a repeated print may support beside it."""
    seen = reconstruction.seen.where(reconstruction.rows_of_shot[shot])
    seen = seen.where(reconstruction.placed[seen.point])
    fix = reconstruction.locate(shot, seen.point, seen.xy)
    if not fix or not fix.agree.any():
        return []
    rest = seen.where(~fix.agree)
    if not tracked and len(rest.xy) >= FIRM.inliers:
        twin = reconstruction.locate(shot, rest.point, rest.xy, useful=TWIN_INLIERS)
        if twin and twin.agree.sum() >= TWIN_INLIERS and twin.pose.angle_to(fix.pose) > TWIN_ANGLE:
            return [_Offer(seen, fix), _Offer(rest, twin)]
    return [_Offer(seen, fix)]


def _register(
    reconstruction: Reconstruction, shot: int, tracked: bool, offers: list[_Offer], standard: Standard
) -> bool:
    """Of twins, the one that explains more is right, even if it has fewer matches."""
    if not offers:
        return False
    explained = [
        np.inf if tracked else _explained(reconstruction, shot, fix.pose, seen.where(fix.agree)) for seen, fix in offers
    ]
    seen, fix = offers[np.argmax(explained)]
    # Tracks are seldom wrong, but those of a distant room may have had too little parallax to be placed well.
    share = 0 if tracked and standard is LOOSE else standard.inlier_share
    if fix.agree.sum() < max(standard.inliers, share * len(seen.xy)) or fix.deviation > standard.deviation:
        return False
    # A twin's matches crowd together. A few that are spread widely enough to fix the pose well need not explain much.
    crowding = min(fix.deviation / FIRM.deviation, 1) if standard is LOOSE else 1
    if max(explained) < crowding * standard.explained:
        return False
    reconstruction.set_pose(shot, fix.pose)
    return True


def _explained(reconstruction: Reconstruction, shot: int, pose: Pose, agreeing: Observations) -> float:
    """How much of what the nearest posed shot sees is seen from this pose too, allowing for the angle between them.

    A shot that has matched the twin of a repeated print lands beside shots with which it shares only that print.
    """
    _, points, xy = agreeing
    others = np.flatnonzero(
        reconstruction.posed & np.array([reconstruction.inlier[rows].any() for rows in reconstruction.rows_of_shot])
    )
    rays = np.r_[[pose.inverse().translation], reconstruction.centres()[others]] - np.median(
        reconstruction.state.points[points], axis=0
    )
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    cosines = rays[1:] @ rays[0]
    theirs = pose.apply(reconstruction.state.points[reconstruction.inliers_of_shot(others[cosines.argmax()]).point])
    theirs = theirs[theirs[:, 2] > 0]
    expected = reconstruction.lens(shot)[0] * theirs[:, :2] / theirs[:, 2:]
    cells = np.unique(cells_of(expected[(2 * np.abs(expected) < reconstruction.shots[shot].optics.size).all(1)]))
    to_expect = max(1 - np.arccos(min(cosines.max(), 1)) / UNRELATED_ANGLE, 0.15)
    return np.isin(cells, cells_of(xy)).sum() / max(len(cells), 1) / to_expect
