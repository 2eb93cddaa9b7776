"""The random search's first poses: two features laid on two points, as seen from one direction.

Uniform poses, as in the paper, almost never come within a few pixels of the truth in six dimensions.
"""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.methods.papers.hornegger.search.score import (
    AREA,
    MIN_RADIUS_PER_NOISE,
    POINT_X,
    POINT_Y,
    POSE_SIZE,
    PackedSearch,
)
from viewsphere.methods.papers.hornegger.search.templates import (
    ACROSS,
    ALONG,
    LOG_RATE,
    TO_FIRST,
    TO_SECOND,
    PairTemplates,
    stereographic_points,
)

MAX_TRIALS = 3_000_000
# What a feature that finds no point costs.
MISS_COST = 0.7
# An expected relation gains about ln 20 if it holds, and loses a third of that if not.
RELATION_GAIN, EVEN_RELATION = 4.0, 0.25
MAP_SIZE = 400


class PointMap(NamedTuple):
    """An observation, prepared for laying templates on it."""

    points: np.ndarray
    """(m, 3): x and y in cells of `nearest`, and ln of the background's area for one point, over 2π."""
    nearest: np.ndarray
    """The index of the point nearest to each cell."""
    related: np.ndarray
    """(m, m)"""
    pairs: tuple[np.ndarray, np.ndarray]
    """All ordered pairs, and the related ones (n_pairs, 2), in random order."""
    origin: np.ndarray
    cell_size: float
    inverse_focal: float


def make_point_map(
    points: np.ndarray, areas: np.ndarray, related: np.ndarray, inverse_focal: float, rng: np.random.Generator
) -> PointMap:
    flat = stereographic_points(points @ [1, 1j], inverse_focal).view(np.float64).reshape(-1, 2)
    cell_size = 1.1 * max(np.ptp(flat, axis=0).max(), 1e-9) / min(MAP_SIZE, 40 * np.sqrt(len(points)))
    origin = flat.min(0) - 4 * cell_size
    cells = (flat - origin) / cell_size
    x, y = cells.astype(int).T
    empty = np.ones((y.max() + 5, x.max() + 5), np.uint8)
    empty[y, x] = 0
    labels = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1].astype(np.intp)
    indices = np.zeros(labels.max() + 1, np.int16)
    indices[labels[y, x]] = np.arange(len(points))
    distinct = ~np.eye(len(points), dtype=bool)
    every, joined = (pairs[rng.permutation(len(pairs))] for pairs in (np.argwhere(distinct), np.argwhere(related)))
    log_areas = np.log(areas / (2 * np.pi * cell_size**2))
    return PointMap(
        np.c_[cells, log_areas], indices[labels], related, (every, joined), origin, cell_size, inverse_focal
    )


def starting_poses(templates: PairTemplates, point_map: PointMap, packed: PackedSearch, count: int) -> np.ndarray:
    """The best of each template's best pairings (count or fewer, POSE_SIZE)."""
    scores, pairings = _tried_on_pairs(templates, point_map, packed)
    chosen = np.argsort(-scores, kind="stable")[: min(count, np.isfinite(scores).sum())]
    return _poses(templates, chosen, point_map, pairings[chosen], packed.radius)


def _tried_on_pairs(
    templates: PairTemplates, point_map: PointMap, packed: PackedSearch
) -> tuple[np.ndarray, np.ndarray]:
    """Each template's best score, and the two points (n_templates, 2) that give it."""
    scores, pairings = np.full(len(templates.related), -np.inf), np.zeros((len(templates.related), 2), int)
    widths = packed.noise / point_map.cell_size, packed.max_blur / point_map.cell_size
    budget = MAX_TRIALS
    for on_related in True, False:
        members, pairs = np.flatnonzero(templates.related == on_related), point_map.pairs[on_related]
        trials = len(members) * len(pairs)
        # After a sizeable search of the related pairs, a mere sample of all the others is not worth its time.
        if trials and (budget == MAX_TRIALS or trials < budget):
            pairs, spans = pairs[: budget // len(members)], np.abs(templates.spans[members])
            scores[members], best = _best_pairings(
                templates.others[members], spans, templates.tolerance, *point_map[:3], pairs, *widths
            )
            pairings[members] = pairs[best]
            budget -= trials if trials > MAX_TRIALS // 20 else 0
    return scores, pairings


def _poses(
    templates: PairTemplates, chosen: np.ndarray, point_map: PointMap, pairs: np.ndarray, radius: float
) -> np.ndarray:
    """Those that lay each chosen template on its pair of points."""
    first, second = ((point_map.points[:, :2] * point_map.cell_size + point_map.origin) @ [1, 1j])[pairs].T
    centres = first + templates.centres[chosen] * (second - first)
    similarities = (second - first) / templates.spans[chosen]

    # Back from the stereographic plane: t is the squared tangent of half the angle from the axis.
    t = np.minimum(np.abs(centres * point_map.inverse_focal / 2) ** 2, 0.9)
    centres, scales = centres / (1 - t), np.abs(similarities) / (1 - t) / radius
    rows = templates.rotations[chosen].reshape(-1, 3, 3)
    rolled = (rows[:, 0] + 1j * rows[:, 1]) * (similarities / np.abs(similarities))[:, None]
    rest = np.array([centres.real, centres.imag, np.log(scales), np.full(len(t), point_map.inverse_focal)]).T
    return np.c_[rolled.real, rolled.imag, rows[:, 2], rest].reshape(-1, POSE_SIZE)


@kernel
def _best_pairings(
    others: np.ndarray,
    spans: np.ndarray,
    tolerance: float,
    points: np.ndarray,
    nearest: np.ndarray,
    related: np.ndarray,
    pairs: np.ndarray,
    noise: float,
    max_blur: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each template's best score and pair, by a rough model density: nearest points only, and relations to the pair."""
    scores, best = np.full(len(others), -np.inf), np.zeros(len(others), np.int64)
    claimed, trial = np.zeros(len(points), np.int64), 0
    log_spans, lowest, highest = np.log(spans), np.log(1.5 * noise), np.log(max_blur)
    for p in range(len(pairs)):
        a, b = pairs[p, 0], pairs[p, 1]
        x, y = points[a, POINT_X], points[a, POINT_Y]
        dx, dy = points[b, POINT_X] - x, points[b, POINT_Y] - y
        length = np.sqrt(dx * dx + dy * dy)
        log_width = np.log(tolerance * length)
        for t in range(len(others)):
            if length < MIN_RADIUS_PER_NOISE * noise * spans[t]:
                continue
            trial += 1
            claimed[a] = claimed[b] = trial
            sharpness = 0.5 / (noise**2 + min(tolerance * length / spans[t], max_blur) ** 2)
            log_variance = 2 * max(min(log_width - log_spans[t], highest), lowest)
            score = 0.5 * (points[a, AREA] + points[b, AREA]) - log_variance
            misses = 0
            for n in range(others.shape[1]):
                # Most trials end here, after their first three features have missed.
                if others[t, n, LOG_RATE] == -np.inf or 2 * misses > n + 2:
                    break
                u, v = (
                    x + dx * others[t, n, ALONG] - dy * others[t, n, ACROSS],
                    y + dy * others[t, n, ALONG] + dx * others[t, n, ACROSS],
                )
                k = nearest[int(min(max(v, 0.0), nearest.shape[0] - 1)), int(min(max(u, 0.0), nearest.shape[1] - 1))]
                squared = (points[k, POINT_X] - u) ** 2 + (points[k, POINT_Y] - v) ** 2
                gain = MISS_COST + others[t, n, LOG_RATE] + points[k, AREA] - log_variance - sharpness * squared
                score -= MISS_COST
                if gain > 0 and claimed[k] != trial:
                    agreement = others[t, n, TO_FIRST] * (related[a, k] - EVEN_RELATION) + others[t, n, TO_SECOND] * (
                        related[b, k] - EVEN_RELATION
                    )
                    score += max(gain + RELATION_GAIN * agreement, 0.0)
                    claimed[k] = trial
                else:
                    misses += 1
            if score > scores[t] and 2 * misses <= n + 2:
                scores[t], best[t] = score, p
    return scores, best
