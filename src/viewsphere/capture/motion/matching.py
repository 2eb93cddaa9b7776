"""Correspondences between pairs of photos."""

from typing import NamedTuple

import numpy as np

from viewsphere.capture.motion.regions import Regions
from viewsphere.compute.kernels import kernel

DIMENSIONS = 48
RATIO = 0.9
"""Lowe's test is lenient here, because every match must also agree with its neighbours."""
NEIGHBOURHOOD_SIGMAS = 40.0
MIN_NEIGHBOURS = 2
CELL_PX, CELLS = 40, 64 * 64
ROWS_A_BLOCK = 128


class Pair(NamedTuple):
    first: int
    second: int
    matches: np.ndarray
    """The indices (n, 2) of regions in the first and second photo."""
    overlap: float
    """How much of the two pictures the matches cover.

    The two sides of an object that is printed alike give as many matches as true neighbours do, but only on the object.
    """


def cells_of(xy: np.ndarray) -> np.ndarray:
    """The numbers (n,), below `CELLS`, of the grid cells that hold plane coordinates (n, 2)."""
    return (xy // CELL_PX).astype(int) % 64 @ (1, 64)


def compressed(photos: list[Regions]) -> list[Regions]:
    """With descriptors cut down to their partly whitened principal components, which match as well and quicker."""
    sample = np.concatenate([regions.descriptors[::8] for regions in photos])
    if len(sample) < 4 * DIMENSIONS:
        return photos
    mean = sample.mean(0)
    variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean))
    projection = axes[:, -DIMENSIONS:] * np.maximum(variances[-DIMENSIONS:], 1e-6) ** -0.2
    reduced = [(regions.descriptors - mean) @ projection for regions in photos]
    return [
        Regions(regions.warps, short / (np.linalg.norm(short, axis=1, keepdims=True) + 1e-9))
        for regions, short in zip(photos, reduced, strict=True)
    ]


def match(first: Regions, second: Regions, count: int | None = None) -> np.ndarray:
    """The indices (n, 2) of regions that look alike and lie alike, among the first `count` of each photo."""
    ours, theirs = first.descriptors[:count], np.ascontiguousarray(second.descriptors[:count].T)
    best, runner_up = np.full((2, theirs.shape[1]), -1, np.float32)
    nearest = np.zeros(theirs.shape[1], np.int32)
    for row in range(0, len(ours), ROWS_A_BLOCK):
        _keep_best_two(ours[row : row + ROWS_A_BLOCK] @ theirs, row, best, runner_up, nearest)
    distinct = np.flatnonzero(1 - best < RATIO**2 * (1 - runner_up))
    distinct = distinct[np.argsort(-best[distinct], kind="stable")]
    rows, unique = np.unique(nearest[distinct], return_index=True)
    matches = np.c_[rows, distinct[unique]]
    return matches[_support(first.warps[rows], second.warps[matches[:, 1]]) >= MIN_NEIGHBOURS]


@kernel
def _keep_best_two(
    similarities: np.ndarray, first_row: int, best: np.ndarray, runner_up: np.ndarray, nearest: np.ndarray
) -> None:
    for row in range(len(similarities)):
        values, index = similarities[row], np.int32(first_row + row)
        for column in range(len(values)):
            value, leader, second, holder = values[column], best[column], runner_up[column], nearest[column]
            lower = leader if value > leader else value
            runner_up[column] = lower if lower > second else second
            nearest[column] = index if value > leader else holder
            best[column] = value if value > leader else leader


@kernel
def _support(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of warps, how many nearby pairs lie where it predicts, and predict it in turn."""
    count = len(first)
    affine, reach = np.empty((count, 4)), np.empty(count)
    for n in range(count):
        a, b, c, d = first[n, 0, 0], first[n, 0, 1], first[n, 1, 0], first[n, 1, 1]
        area = a * d - b * c
        for axis in range(2):
            affine[n, 2 * axis] = (second[n, axis, 0] * d - second[n, axis, 1] * c) / area
            affine[n, 2 * axis + 1] = (second[n, axis, 1] * a - second[n, axis, 0] * b) / area
        reach[n] = NEIGHBOURHOOD_SIGMAS**2 * min(max(area, 4.0), 16.0)
    support = np.zeros(count, np.int32)
    for n in range(count):
        for m in range(n):
            x, y = first[m, 0, 2] - first[n, 0, 2], first[m, 1, 2] - first[n, 1, 2]
            # Regions that overlap much would agree even when both are wrong.
            if 36 < x * x + y * y < max(reach[n], reach[m]):
                u, v = second[m, 0, 2] - second[n, 0, 2], second[m, 1, 2] - second[n, 1, 2]
                worst = 0.0
                for k in (n, m):
                    miss_x, miss_y = affine[k, 0] * x + affine[k, 1] * y - u, affine[k, 2] * x + affine[k, 3] * y - v
                    worst = max(worst, miss_x * miss_x + miss_y * miss_y)
                if worst < 0.35**2 * (u * u + v * v):
                    support[n] += 1
                    support[m] += 1
    return support
