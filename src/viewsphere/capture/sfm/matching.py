"""Correspondences between pairs of photos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.capture.sfm.regions import REGIONS, Regions
from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import WIDTH, full, load, numbers, total
from viewsphere.compute.products import Matrices, Rows, best_columns, in_steps
from viewsphere.compute.threads import parallel_map

DIMENSIONS = 48
GAIN = 32
"""The length that descriptors are given as rows, so that rounding to their steps loses nothing."""
RATIO = 0.9
"""Lowe's test is lenient here, because every match must also agree with its neighbours."""
NEIGHBOURHOOD_SIGMAS = 40.0
MIN_NEIGHBOURS = 2
CELL_PX, CELLS = 40, 64 * 64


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
    cells = np.floor(xy / CELL_PX).astype(int)
    return (cells[:, 0] & 63) + 64 * (cells[:, 1] & 63)


class Packed(NamedTuple):
    """A photo's regions as matching reads them."""

    warps: np.ndarray
    rows: Rows
    """The descriptors, as the first factor of a product."""
    columns: Matrices
    """And as the second."""


def packed(photos: list[Regions], counts: Sequence[int] = (REGIONS,)) -> list[list[Packed]]:
    """For each count, the first so many regions of every photo.

    Descriptors are cut down to their partly whitened principal components, which match as well and quicker.
    """
    step = 8 if sum(len(regions.warps) for regions in photos) >= 32 * DIMENSIONS else 1
    sample = np.concatenate([regions.descriptors[::step] for regions in photos])
    mean = sample.sum(0) / np.float32(max(len(sample), 1))
    variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean))
    projection = axes[:, -DIMENSIONS:] * np.maximum(variances[-DIMENSIONS:], 1e-3 * variances[-1] + 1e-6) ** -0.2

    def pack(regions: Regions) -> list[Packed]:
        short = (regions.descriptors - mean) @ projection
        short /= (np.sqrt(np.einsum("nk,nk->n", short, short)) + 1e-9)[:, None]
        steps = in_steps(GAIN * short)
        return [Packed(regions.warps[:n], Rows.of(steps[:n], DIMENSIONS), Matrices.of([short[:n]])) for n in counts]

    return [list(of_count) for of_count in zip(*parallel_map(pack, photos), strict=True)]


def match(first: Packed, second: Packed) -> np.ndarray:
    """The indices (n, 2) of regions that look alike and lie alike."""
    matches = _claims(*best_columns(second.rows, first.columns, 2), len(first.warps))
    return matches[_support(first.warps, second.warps, matches) >= MIN_NEIGHBOURS]


def _claims(similarities: np.ndarray, nearest: np.ndarray, count: int) -> np.ndarray:
    """Each region of the second photo claims the nearest of the first if that is distinct. The best claim stands."""
    best, runner_up = similarities.T
    distinct = np.flatnonzero((GAIN - best < RATIO**2 * (GAIN - runner_up)) & (best > 0))
    best, claimed, strongest = best[distinct], nearest[distinct, 0], np.zeros(count, np.float32)
    np.maximum.at(strongest, claimed, best)
    return np.column_stack([claimed, distinct])[best == strongest[claimed]]


@kernel
def _support(first: np.ndarray, second: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """For each match, how many nearby ones lie where its two warps predict, and predict it in turn."""
    count = len(matches)
    # A column a match: its two places, the linear map from the first to the second, and its squared reach.
    table, support = np.zeros((9, count + WIDTH), np.float32), np.zeros(count, np.int32)
    for n in range(count):
        i, j = matches[n, 0], matches[n, 1]
        a, b, c, d = first[i, 0, 0], first[i, 0, 1], first[i, 1, 0], first[i, 1, 1]
        area = a * d - b * c
        for axis in range(2):
            table[axis, n], table[2 + axis, n] = first[i, axis, 2], second[j, axis, 2]
            table[4 + 2 * axis, n] = (second[j, axis, 0] * d - second[j, axis, 1] * c) / area
            table[5 + 2 * axis, n] = (second[j, axis, 1] * a - second[j, axis, 0] * b) / area
        table[8, n] = NEIGHBOURHOOD_SIGMAS**2 * min(max(area, 4.0), 16.0)
    for n in range(count):
        agreeing = full(0)
        for m in range(0, count, WIDTH):
            x, y = load(table, (0, m)) - table[0, n], load(table, (1, m)) - table[1, n]
            u, v = load(table, (2, m)) - table[2, n], load(table, (3, m)) - table[3, n]
            a, b = table[4, n] * x + table[5, n] * y - u, table[6, n] * x + table[7, n] * y - v
            c = load(table, (4, m)) * x + load(table, (5, m)) * y - u
            d = load(table, (6, m)) * x + load(table, (7, m)) * y - v
            # Regions that overlap much would agree even when both are wrong.
            near = (x * x + y * y > 36) & (x * x + y * y < max(table[8, n], load(table, (8, m))))
            fits = max(a * a + b * b, c * c + d * d) < 0.35**2 * (u * u + v * v)
            agreeing += near & fits & (numbers() < count - m)
        support[n] = total(agreeing)
    return support
