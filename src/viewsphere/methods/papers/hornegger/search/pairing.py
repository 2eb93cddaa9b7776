"""Trying templates on pairs of points, by a rough model density: nearest points only, and relations to the pair."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import WIDTH, in_blocks, ints, load, log, store
from viewsphere.methods.papers.hornegger.search.score import AREA, MIN_RADIUS_PER_NOISE, POINT_X, POINT_Y
from viewsphere.methods.papers.hornegger.search.templates import (
    ACROSS,
    ALONG,
    LOG_RATE,
    TO_FIRST,
    TO_SECOND,
    PairTemplates,
    stereographic_points,
)

# What a feature that finds no point costs.
MISS_COST = 0.7
# An expected relation gains about ln 20 if it holds, and loses a third of that if not.
RELATION_GAIN, EVEN_RELATION = 4.0, 0.25
# A feature counts as no sharper than this many times the noise.
MIN_WIDTH_PER_NOISE = 1.5
# A map has this many cells across for the root of the number of points, up to a limit, and a margin of empty ones.
CELLS_PER_SPACING, MAP_SIZE, MAP_MARGIN = 28, 400, 4
# A template's first few features screen its pairs, and only the best of each batch of pairs gets the whole score.
SCREENED_FEATURES, BATCH = 8, 32
CLOSENESS_PER_GAIN = 32
# Where the padding of a template lies, in lengths of its pair: beyond any map.
FAR_OFF = -1e3


class PointMap(NamedTuple):
    """An observation, prepared for laying templates on it."""

    points: np.ndarray
    """(m, 3): x and y in cells of `nearest`, and ln of the background's area for one point, over 2π."""
    nearest: np.ndarray
    """The index of the point nearest to each cell."""
    closeness: np.ndarray
    """uint8: what a feature of the largest blur gains in each cell."""
    related: np.ndarray
    """(m, m)"""
    pairs: tuple[np.ndarray, np.ndarray]
    """All ordered pairs, and the related ones (n_pairs, 2), in random order."""
    origin: np.ndarray
    cell_size: float
    inverse_focal: float


class _Widths(NamedTuple):
    """Of features, in cells."""

    noise: float
    max_blur: float
    tolerance: float
    """In radii."""


def make_point_map(
    points: np.ndarray,
    areas: np.ndarray,
    related: np.ndarray,
    max_blur: float,
    inverse_focal: float,
    rng: np.random.Generator,
) -> PointMap:
    flat = stereographic_points(points @ [1, 1j], inverse_focal).view(np.float64).reshape(-1, 2)
    cell_size = max(np.ptp(flat, axis=0).max(), 1e-9) / min(MAP_SIZE, CELLS_PER_SPACING * np.sqrt(len(points)))
    origin = flat.min(0) - MAP_MARGIN * cell_size
    cells = (flat - origin) / cell_size
    x, y = cells.astype(int).T
    empty = np.ones((y.max() + MAP_MARGIN + 1, x.max() + MAP_MARGIN + 1), np.uint8)
    empty[y, x] = 0
    distances, labels = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    labels, indices = labels.astype(np.intp), np.zeros(labels.max() + 1, np.int16)
    indices[labels[y, x]] = np.arange(len(points))
    distinct = ~np.eye(len(points), dtype=bool)
    every, joined = (pairs[rng.permutation(len(pairs))] for pairs in (np.argwhere(distinct), np.argwhere(related)))
    log_areas, nearest = np.log(areas / (2 * np.pi * cell_size**2)), indices[labels]
    variance = (max_blur / cell_size) ** 2
    gains = (MISS_COST + log_areas - np.log(variance))[nearest] - distances**2 / (2 * variance)
    # What falls beyond the map reads its border, and must gain nothing there.
    gains[[0, -1]] = gains[:, [0, -1]] = 0
    closeness = (CLOSENESS_PER_GAIN * gains).clip(0, 255).astype(np.uint8)
    return PointMap(
        np.c_[cells, log_areas], nearest, closeness, related, (every, joined), origin, cell_size, inverse_focal
    )


def best_pairs(
    templates: PairTemplates, members: np.ndarray, point_map: PointMap, pairs: np.ndarray, noise: float, max_blur: float
) -> tuple[np.ndarray, np.ndarray]:
    """For the templates with these indices: the best score, or -inf, and the two points (n, 2) that give it."""
    widths = _Widths(noise / point_map.cell_size, max_blur / point_map.cell_size, templates.tolerance)
    screened = np.maximum(templates.others[members, :SCREENED_FEATURES, : ACROSS + 1], np.float32(FAR_OFF))
    spans = np.abs(templates.spans[members])
    # With the longest pairs first, a block stops at those that would make all of its objects too small.
    lengths = np.linalg.norm(np.subtract(*point_map.points[pairs.T, :AREA]), axis=1)
    pairs = pairs[np.argsort(-lengths, kind="stable")]
    shortest = MIN_RADIUS_PER_NOISE * widths.noise * np.minimum.reduceat(spans, np.arange(0, len(spans), WIDTH))
    counts = np.searchsorted(np.sort(-lengths), -shortest)
    blocks = in_blocks(screened.reshape(len(members), -1))
    arrays = point_map.points, point_map.nearest, point_map.closeness, point_map.related
    scores, best = _best_pairs(templates.others, members, spans, blocks, *arrays, pairs, counts, widths)
    return scores, pairs[best]


@kernel
def _best_pairs(
    others: np.ndarray,
    members: np.ndarray,
    spans: np.ndarray,
    blocks: np.ndarray,
    points: np.ndarray,
    nearest: np.ndarray,
    closeness: np.ndarray,
    related: np.ndarray,
    pairs: np.ndarray,
    counts: np.ndarray,
    widths: _Widths,
) -> tuple[np.ndarray, np.ndarray]:
    """A lane a template. Each block is tried on the first `counts` pairs."""
    scores, best = np.full(len(members), -np.inf), np.zeros(len(members), np.int64)
    cells, claimed, trial = np.empty((BATCH, SCREENED_FEATURES, WIDTH), np.uint32), np.zeros(len(points), np.int64), 0
    by_cell = closeness.reshape(-1)
    for block in range(len(blocks)):
        for first in range(0, counts[block], BATCH):
            count = min(BATCH, counts[block] - first)
            _lay(blocks[block], points, pairs[first : first + count], closeness.shape, cells)
            for t in range(block * WIDTH, min((block + 1) * WIDTH, len(members))):
                p, trial = first + _closest(by_cell, cells, count, t % WIDTH), trial + 1
                a, b = pairs[p, 0], pairs[p, 1]
                score = _score(others[members[t]], spans[t], points, nearest, related, a, b, widths, claimed, trial)
                if score > scores[t]:
                    scores[t], best[t] = score, p
    return scores, best


@inlined
def _lay(block: np.ndarray, points: np.ndarray, pairs: np.ndarray, shape: tuple, cells: np.ndarray) -> None:
    """For each pair of points, fill in the cells of the map on which a block's first features fall."""
    rows, columns = shape
    for p in range(len(pairs)):
        x, y = points[pairs[p, 0], POINT_X], points[pairs[p, 0], POINT_Y]
        dx, dy = points[pairs[p, 1], POINT_X] - x, points[pairs[p, 1], POINT_Y] - y
        for n in range(SCREENED_FEATURES):
            along, across = load(block, 2 * n + ALONG), load(block, 2 * n + ACROSS)
            u = min(max(x + dx * along - dy * across, 0), columns - 1)
            v = min(max(y + dy * along + dx * across, 0), rows - 1)
            store(cells, (p, n), ints(v) * columns + ints(u))


@inlined
def _closest(closeness: np.ndarray, cells: np.ndarray, count: int, lane: int) -> int:
    """The pair of a batch on which a template's first features gain most. Bytes come faster singly than gathered."""
    highest = 0
    for p in range(count):
        gain = 0
        for n in range(SCREENED_FEATURES):
            gain += closeness[cells[p, n, lane]]
        # With the pair in the low bits, the greatest needs no branch.
        highest = max(highest, gain * BATCH + p)
    return highest % BATCH


@inlined
def _score(
    others: np.ndarray,
    span: float,
    points: np.ndarray,
    nearest: np.ndarray,
    related: np.ndarray,
    a: int,
    b: int,
    widths: _Widths,
    claimed: np.ndarray,
    trial: int,
) -> float:
    """Of one template on the points a and b, or -inf once most features miss. A point serves a `trial` only once."""
    x, y = points[a, POINT_X], points[a, POINT_Y]
    dx, dy = points[b, POINT_X] - x, points[b, POINT_Y] - y
    radius = math.sqrt(dx * dx + dy * dy) / span
    if radius < MIN_RADIUS_PER_NOISE * widths.noise:
        return -np.inf
    blur = min(widths.tolerance * radius, widths.max_blur)
    sharpness, log_variance = 0.5 / (blur**2 + widths.noise**2), 2 * log(max(blur, MIN_WIDTH_PER_NOISE * widths.noise))
    score, misses = 0.5 * (points[a, AREA] + points[b, AREA]) - log_variance, 0
    claimed[a] = claimed[b] = trial
    for n in range(len(others)):
        if others[n, LOG_RATE] == -np.inf:
            break
        u = x + dx * others[n, ALONG] - dy * others[n, ACROSS]
        v = y + dy * others[n, ALONG] + dx * others[n, ACROSS]
        k = nearest[int(min(max(v, 0.0), nearest.shape[0] - 1)), int(min(max(u, 0.0), nearest.shape[1] - 1))]
        squared = (points[k, POINT_X] - u) ** 2 + (points[k, POINT_Y] - v) ** 2
        gain = MISS_COST + others[n, LOG_RATE] + points[k, AREA] - log_variance - sharpness * squared
        score -= MISS_COST
        if gain > 0 and claimed[k] != trial:
            agreement = others[n, TO_FIRST] * (related[a, k] - EVEN_RELATION)
            agreement += others[n, TO_SECOND] * (related[b, k] - EVEN_RELATION)
            score += max(gain + RELATION_GAIN * agreement, 0.0)
            claimed[k] = trial
        else:
            misses += 1
            if 2 * misses > n + 3:
                return -np.inf
    return score
