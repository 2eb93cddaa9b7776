"""The structure density at work in the default method: matches that propose poses, pull on them and vouch for them.

A match pairs a keypoint of the image with a model's feature. Matches are kept in blocks of lanes. Each starts with the
candidate that it implies, whose score is the chance that the match is right, from its descriptor alone, were the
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
from viewsphere.imaging.pyramid import chart_rays, project_posed
from viewsphere.methods.default.candidates import POSE_COLUMNS, ROTATION, SCORE, Candidates, is_near, tolerance

# The feature's normal density, the keypoint, and the lens of the level that it is in.
MEAN, COVARIANCE, PIXEL, LENS, _COLUMNS = (POSE_COLUMNS + n for n in (0, 3, 12, 14, 17))
NO_MATCHES = np.zeros((0, _COLUMNS, WIDTH), np.float32)
# Matches agree with a pose if the poses that they imply are this near it.
AGREEING = tolerance(0.35, 0.3, 0.75)
NOISE_PX = 1.0
# How many times likelier a right match is to lie at its feature than a wrong one, in each coordinate.
PEAK_RATIO = 20


def as_matches(
    implied: Candidates, means: np.ndarray, covariances: np.ndarray, pixels: np.ndarray, lenses: np.ndarray
) -> np.ndarray:
    pose = implied.model[:, None], implied.rotation.reshape(-1, 9), implied.translation, implied.score[:, None]
    return in_blocks(np.concatenate([*pose, means, covariances.reshape(-1, 9), pixels, lenses], 1, dtype=np.float32))


def keypoint_rays(matches: np.ndarray) -> np.ndarray:
    """(n_blocks, WIDTH, 3)"""
    rows = matches.swapaxes(1, 2)
    return chart_rays(rows[..., PIXEL:LENS], rows[..., LENS:] + (rows[..., LENS:] == 0))


def voted_poses(matches: np.ndarray, count: int) -> Candidates:
    """The mean pose of each of the largest groups of matches that agree."""
    rows = matches[:, :POSE_COLUMNS].swapaxes(1, 2).reshape(-1, POSE_COLUMNS)
    implied = Candidates.from_rows(rows[rows[:, SCORE] > 0])
    best = Candidates.from_rows(_vote(implied, matches)).best(count, per_place=3, floor=0)
    left, _, right = np.linalg.svd(best.rotation)
    return best._replace(rotation=left @ right)


@kernel
def _vote(implied: Candidates, matches: np.ndarray) -> np.ndarray:
    """For each match, a row: the mean pose of the matches that agree with it, scored by their weight."""
    votes, sums = np.empty((len(implied.model), POSE_COLUMNS), np.float32), np.empty((SCORE, WIDTH), np.float32)
    for n in range(len(votes)):
        weight = full(0.0)
        for k in range(SCORE):
            store(sums, k, 0.0)
        for block in range(len(matches)):
            near = is_near(implied, n, matches[block], AGREEING)
            if greatest(near):
                weights = where(near, load(matches, (block, SCORE)), 0.0)
                weight += weights
                for k in range(ROTATION, SCORE):
                    store(sums, k, load(sums, k) + weights * load(matches, (block, k)))
        votes[n, 0], votes[n, SCORE] = implied.model[n], total(weight)
        for k in range(ROTATION, SCORE):
            votes[n, k] = total(load(sums, k)) / votes[n, SCORE]
    return votes


@inlined
def explain(
    matches: np.ndarray, candidates: Candidates, n: int, slack: float, sigma_px: float, pulls: np.ndarray
) -> tuple[float, int]:
    """How many matches candidate n explains, Σ weight · exp(-χ² / 4), if its pose may be off by `slack` radii.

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
        near &= ex * ex + ey * ey < 25
        support += where(near, load(block, SCORE) * _exp_of_minus((ex * ex + ey * ey) / 4), 0.0)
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
                store(pull, SHARE, where(near, load(block, SCORE), 0.0))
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
