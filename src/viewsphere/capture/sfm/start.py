"""The first few poses: by factorization or from two views, whichever then fits better."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.sfm.bundle import Observations, errors_px
from viewsphere.capture.sfm.consensus import consensus
from viewsphere.capture.sfm.factorization import factorize
from viewsphere.capture.sfm.reconstruction import MAX_ERROR_PX, NOISE_PX, Reconstruction
from viewsphere.geometry.pose import Pose

MIN_SHARED = 20
MIN_PARALLAX = np.radians(3)
GROUP_SIZE = 5
CONVINCING_COST, MAX_ATTEMPTS = 0.75, 4
TINY_ANGLE = np.radians(0.1)
"""Starts are compared on distant points too, or the one that overstated the parallax would win."""
MAX_POINTS = 200
# Starts that reach the same minimum differ by less than this, and then factorization, which comes first, stands.
CLEARLY_BETTER = 0.95
# A few shots of one face of an object fit about as well with any focal length, and would drift to a distant camera,
# for which the mirror image fits too. So a start with a free lens must fit much better than one with the usual lens.
FREE_LENS_PENALTY = 1.15


class _Attempt(NamedTuple):
    cost: float
    shots: np.ndarray
    reconstruction: Reconstruction


def _promising_groups(reconstruction: Reconstruction, allowed: np.ndarray) -> list[np.ndarray]:
    """Groups of shots that share many tracks with much parallax, the best first. Each begins with its widest pair."""
    scored = []
    candidates = np.flatnonzero(allowed)
    for first in candidates[:: max(1, len(candidates) // 24)]:
        shared = _shared_counts(reconstruction, reconstruction.points_of_shots(np.array([first]))) * allowed
        shared[first] = 0
        partners = np.flatnonzero(shared >= max(MIN_SHARED, 0.4 * shared.max()))
        # The partners that share least are the furthest away.
        for second in partners[np.argsort(shared[partners], kind="stable")][:: max(1, len(partners) // 2)]:
            parallax = _unexplained_by_turning(_shared_rays(reconstruction, np.array([first, second]))[1])
            scored.append((-shared[second] * min(parallax, MIN_PARALLAX), first, second))
    return [_group(reconstruction, first, second, allowed) for _, first, second in sorted(scored)[:12]]


def start(reconstruction: Reconstruction, allowed: np.ndarray) -> bool:
    """Pose a few of the allowed shots of an empty reconstruction, if a start explains them with enough parallax."""
    attempts = []
    for group in _promising_groups(reconstruction, allowed):
        if attempt := _attempt(reconstruction, group):
            attempts.append(attempt)
            if attempt.cost < CONVINCING_COST or len(attempts) == MAX_ATTEMPTS:
                break
    if not attempts:
        return False
    _, shots, best = min(attempts, key=lambda attempt: attempt.cost)
    for index in np.flatnonzero(best.posed).tolist():
        reconstruction.set_pose(shots[index], best.pose(index))
        reconstruction.lens(shots[index])[:] = best.lens(index)
    reconstruction.start = best.start
    return True


def _attempt(reconstruction: Reconstruction, group: np.ndarray) -> _Attempt | None:
    """The best start of one group, in a small reconstruction of its own."""
    points = _shared_rays(reconstruction, group[:2])[0]
    points = points[:: -(-len(points) // MAX_POINTS)]
    seen = reconstruction.seen.where(
        np.isin(reconstruction.seen.point, points) & np.isin(reconstruction.seen.shot, group)
    )
    order = np.sort(group)
    seen = Observations(np.searchsorted(order, seen.shot), np.searchsorted(points, seen.point), seen.xy)
    best, lowest = None, np.inf
    for (name, poses), lenses in product(_hypotheses(reconstruction, group), (False, True)):
        trial = Reconstruction([reconstruction.shots[shot] for shot in order], seen, reconstruction.seed)
        trial.start = name
        for shot, pose in zip(np.searchsorted(order, group), poses, strict=False):
            trial.set_pose(shot, pose)
        cost = _settle(trial, lenses)
        if cost < lowest * (CLEARLY_BETTER if best and best.start != name else 1):
            best, lowest = trial, cost
    if best is None or best.inlier.mean() < 0.5 or np.quantile(best.parallax(), 0.7) < MIN_PARALLAX:
        return None
    return _Attempt(lowest, order, best)


def _shared_counts(reconstruction: Reconstruction, points: np.ndarray) -> np.ndarray:
    chosen = np.zeros(len(reconstruction.placed), bool)
    chosen[points] = True
    return np.bincount(reconstruction.seen.shot[chosen[reconstruction.seen.point]], minlength=len(reconstruction.shots))


def _shared_rays(reconstruction: Reconstruction, shots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tracks that all these shots see, and their rays (n_shots, n_tracks, 3)."""
    each = [reconstruction.seen.where(reconstruction.rows_of_shot[shot]) for shot in shots]
    points = reduce(partial(np.intersect1d, assume_unique=True), [seen.point for seen in each])
    xy = [seen.xy[np.searchsorted(seen.point, points)] for seen in each]
    return points, np.array([reconstruction.rays(shot, at) for shot, at in zip(shots, xy, strict=True)])


def _unexplained_by_turning(rays: np.ndarray) -> float:
    """The median angle between two sets of rays (2, n, 3) that the best rotation leaves."""
    first, second = rays / np.linalg.norm(rays, axis=2, keepdims=True)
    left, _, right = np.linalg.svd(first.T @ second)
    return float(np.median(np.linalg.norm(first @ left @ right - second, axis=1)))


def _group(reconstruction: Reconstruction, first: int, second: int, allowed: np.ndarray) -> np.ndarray:
    """The pair, and shots that see most of what it shares: in a video, a spread of those between the two."""
    shared = _shared_counts(reconstruction, _shared_rays(reconstruction, np.array([first, second]))[0]) * allowed
    shared[[first, second]] = 0
    others = np.flatnonzero(shared >= max(MIN_SHARED, 0.8 * shared.max()))
    picks = np.unique(np.linspace(0, len(others), 2 * GROUP_SIZE - 3)[1::2].astype(int)) if len(others) else others
    return np.r_[first, second, others[picks]]


def _hypotheses(reconstruction: Reconstruction, group: np.ndarray) -> Iterator[tuple[str, list[Pose]]]:
    """Poses for the whole group, or for its first two shots."""
    points, rays = _shared_rays(reconstruction, group)
    if len(group) >= 3 and len(points) >= MIN_SHARED:
        for poses in factorize(rays[..., :2]):
            yield "factorization", poses
    first, second = np.ascontiguousarray(_shared_rays(reconstruction, group[:2])[1][..., :2])
    for pose in _relative_poses(first, second, MAX_ERROR_PX / reconstruction.lens(group[0])[0]):
        yield "two views", [Pose.identity(), pose]


def _relative_poses(first: np.ndarray, second: np.ndarray, tolerance: float) -> Iterator[Pose]:
    """Candidates for `T_second_first` from points (n, 2) at depth 1. A plane allows two, and both are given."""
    if fit := consensus(cv2.findEssentialMat, first, second, np.eye(3), cv2.USAC_DEFAULT, 0.999, tolerance):
        yield Pose(*cv2.recoverPose(fit[0][:3], first, second, np.eye(3), distanceThresh=1e3, mask=fit[1])[1:3])
    if (fit := consensus(cv2.findHomography, first, second, cv2.USAC_DEFAULT, tolerance)) and fit[1].mean() > 0.5:
        homography, middle = fit[0], np.r_[first[fit[1].ravel() > 0].mean(0), 1]
        for rotation, shift, normal in zip(*cv2.decomposeHomographyMat(homography, np.eye(3))[1:], strict=True):
            if middle @ normal > 0 and np.isfinite(rotation).all():
                yield Pose(rotation, shift)


def _settle(trial: Reconstruction, lenses: bool) -> float:
    """Complete and adjust a start, and return its robust cost. Starts are rough, so the tolerance begins wide."""
    points = np.arange(len(trial.placed))
    for max_error_px in (12 * MAX_ERROR_PX, 2 * MAX_ERROR_PX):
        trial.triangulate(points, max_error_px, TINY_ANGLE)
        if trial.placed.sum() < MIN_SHARED:
            return np.inf
        for shot in np.flatnonzero(~trial.posed).tolist():
            seen = trial.seen.where((trial.seen.shot == shot) & trial.placed[trial.seen.point])
            if fix := trial.locate(shot, seen.point, seen.xy, max_error_px / 2):
                trial.set_pose(shot, fix.pose)
        trial.review(points, max_error_px)
        trial.adjust_all(15 if lenses else 6, max_error_px / 7, lenses)
    trial.triangulate(points, min_angle=TINY_ANGLE)
    errors = np.where(trial.inlier, errors_px(trial.state, trial.seen), MAX_ERROR_PX)
    return float(np.log1p((errors / NOISE_PX) ** 2).mean()) * (FREE_LENS_PENALTY if lenses else 1)
