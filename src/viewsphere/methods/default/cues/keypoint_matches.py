"""The structure density at work in the default method: matches that propose poses, pull on them and vouch for them.

A match pairs a keypoint of the image with a model's feature. Matches are kept in blocks of lanes. Each starts with the
candidate that it implies, and then has the chance that the match is right, from its descriptor alone, were the
object there.
"""

import math

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import (
    WIDTH,
    Lanes,
    Triple,
    full,
    greatest,
    in_blocks,
    load,
    load_three,
    store,
    total,
    where,
)
from viewsphere.geometry.matches import COLUMNS, JACOBIAN, OFFSETS, RATIOS, SHARE
from viewsphere.geometry.vectors import dot, turned_back
from viewsphere.imaging.pyramid import project_posed, stereographic_rays
from viewsphere.methods.default.candidates import MODEL, POSE_COLUMNS, ROTATION, Candidates, is_near, tolerance

# After the pose: the chance, the feature's normal density, the keypoint, and the lens of the level that it is in.
CHANCE, MEAN, COVARIANCE, PIXEL, LENS, _COLUMNS = (POSE_COLUMNS + n for n in (0, 1, 4, 13, 15, 18))
NO_MATCHES = np.zeros((0, _COLUMNS, WIDTH), np.float32)
# Matches agree with a pose if the poses that they imply are this near it.
AGREEING = tolerance(0.35, 0.3, 0.75)
NOISE_PX = 1.0
# How many times likelier a right match is to lie at its feature than a wrong one, in each coordinate.
PEAK_RATIO = 20
# A match further than five deviations from its feature is not explained at all.
MAX_CHI_SQUARED = 25
# Of the poses that matches vote for, this many may be of one cluster.
VOTED_PER_CLUSTER = 3


def as_matches(
    implied: Candidates,
    chances: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    pixels: np.ndarray,
    lenses: np.ndarray,
) -> np.ndarray:
    pose = implied.model[:, None], implied.rotation.reshape(-1, 9), implied.translation, chances[:, None]
    return in_blocks(np.concatenate([*pose, means, covariances.reshape(-1, 9), pixels, lenses], 1, dtype=np.float32))


def keypoint_rays(matches: np.ndarray) -> np.ndarray:
    """(n_blocks, WIDTH, 3)"""
    rows = matches.swapaxes(1, 2)
    return stereographic_rays(rows[..., PIXEL:LENS], rows[..., LENS:] + (rows[..., LENS:] == 0))


def voted_poses(matches: np.ndarray, count: int) -> Candidates:
    """The mean pose of each of the largest groups of matches that agree, the largest first."""
    rows = matches[:, : CHANCE + 1].swapaxes(1, 2).reshape(-1, CHANCE + 1)
    poses, weights = _vote(Candidates.from_rows(rows[rows[:, CHANCE] > 0]), matches)
    voted = Candidates.from_rows(poses)
    best = voted.take(voted.best(weights, count, VOTED_PER_CLUSTER, floor=0))
    left, _, right = np.linalg.svd(best.rotation)
    return best._replace(rotation=left @ right)


@kernel
def _vote(implied: Candidates, matches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each match: the mean pose of the matches that agree with it, as a row, and the sum of their chances."""
    poses, weights = np.empty((len(implied.model), POSE_COLUMNS), np.float32), np.empty(len(implied.model), np.float32)
    sums = np.empty((POSE_COLUMNS, WIDTH), np.float32)
    for n in range(len(poses)):
        weight = full(0.0)
        for k in range(POSE_COLUMNS):
            store(sums, k, 0.0)
        for block in range(len(matches)):
            near = is_near(implied, n, matches[block], AGREEING)
            if greatest(near):
                chances = where(near, load(matches, (block, CHANCE)), 0.0)
                weight += chances
                for k in range(ROTATION, POSE_COLUMNS):
                    store(sums, k, load(sums, k) + chances * load(matches, (block, k)))
        poses[n, MODEL], weights[n] = implied.model[n], total(weight)
        for k in range(ROTATION, POSE_COLUMNS):
            poses[n, k] = total(load(sums, k)) / weights[n]
    return poses, weights


@inlined
def explain(
    matches: np.ndarray, candidates: Candidates, n: int, slack: float, sigma_px: float, pulls: np.ndarray
) -> tuple[float, int]:
    """How many matches candidate n explains, Σ chance · exp(-χ² / 4), if its pose may be off by `slack` radii.

    As far as `pulls` has room, it receives the matches nearby in the solver's form, scaled so that their deviation is
    `sigma_px`. The second result is the number of those blocks.
    """
    rotation, support, count = candidates.rotation[n], full(0.0), 0
    for number in range(len(matches)):
        block = matches[number]
        near = is_near(candidates, n, block, AGREEING)
        if not greatest(near):
            continue
        lens, mean = load_three(block, LENS), load_three(block, MEAN)
        x, y, dx, dy = project_posed(rotation, candidates.translation[n], lens, mean)
        along_x, along_y = turned_back(rotation, dx[:3]), turned_back(rotation, dy[:3])
        noise, spread_x = NOISE_PX**2 + slack**2 * dot(dx[:3], dx[:3]), _covariance_times(block, along_x)
        xx, xy = noise + dot(along_x, spread_x), dot(along_y, spread_x)
        yy = noise + dot(along_y, _covariance_times(block, along_y))
        # Cholesky's factor makes the two coordinates independent, each with deviation 1.
        shear, first, second = xy / xx, 1 / math.sqrt(xx), 1 / math.sqrt(yy - xy * xy / xx)
        ex, ey = load(block, PIXEL) - x, load(block, PIXEL + 1) - y
        ex, ey = ex * first, (ey - shear * ex) * second
        near &= ex * ex + ey * ey < MAX_CHI_SQUARED
        support += where(near, load(block, CHANCE) * _exp_of_minus((ex * ex + ey * ey) / 4), 0.0)
        if count < len(pulls) and greatest(near):
            for axis in range(2):
                pull = pulls[count + axis]
                for k in range(COLUMNS):
                    store(pull, k, 0.0)
                for k in range(6):
                    slope = second * (dy[k] - shear * dx[k]) if axis else first * dx[k]
                    store(pull, JACOBIAN + k, where(near, sigma_px * slope, 0.0))
                store(pull, OFFSETS, where(near, sigma_px * (ey if axis else ex), 0.0))
                store(pull, RATIOS, PEAK_RATIO * sigma_px)
                store(pull, SHARE, where(near, load(block, CHANCE), 0.0))
            count += 2
    return total(support), count


@inlined
def _covariance_times(block: np.ndarray, vector: Triple) -> Triple:
    a, b, c = load_three(block, COVARIANCE), load_three(block, COVARIANCE + 3), load_three(block, COVARIANCE + 6)
    return dot(a, vector), dot(b, vector), dot(c, vector)


@inlined
def _exp_of_minus(value: Lanes) -> Lanes:
    """(1 - value / 256)²⁵⁶, which is within 0.002 of it for a value from 0 to 256."""
    power = 1 - value * (1 / 256)
    for _ in range(8):
        power *= power
    return power
