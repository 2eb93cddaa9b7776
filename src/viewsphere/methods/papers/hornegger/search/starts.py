"""The random search's first poses: two features laid on two points, as seen from one direction.

Uniform poses, as in the paper, almost never come within a few pixels of the truth in six dimensions.
"""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.methods.papers.hornegger.search.score import MIN_RADIUS_PER_NOISE, POSE_SIZE, Problem
from viewsphere.methods.papers.hornegger.search.templates import Templates, stereographic_points

MAX_TRIALS = 3_000_000
# What a feature that finds no point costs.
MISS_COST = 0.7
# An expected relation gains about ln 20 if it holds, and loses a third of that if not.
RELATION_GAIN = 4.0
MAP_SIZE = 400


class Targets(NamedTuple):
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


def make_targets(
    points: np.ndarray, areas: np.ndarray, related: np.ndarray, inverse_focal: float, rng: np.random.Generator
) -> Targets:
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
    return Targets(np.c_[cells, log_areas], indices[labels], related, (every, joined), origin, cell_size, inverse_focal)


def starting_poses(templates: Templates, targets: Targets, problem: Problem, count: int) -> np.ndarray:
    """The best of each template's best placings (count or fewer, POSE_SIZE)."""
    scores, placings = _tried_on_pairs(templates, targets, problem)
    chosen = np.argsort(-scores, kind="stable")[: min(count, np.isfinite(scores).sum())]
    return _poses(templates, chosen, targets, placings[chosen], problem.radius)


def _tried_on_pairs(templates: Templates, targets: Targets, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Each template's best score, and the two points (n_templates, 2) that give it."""
    scores, placings = np.full(len(templates.related), -np.inf), np.zeros((len(templates.related), 2), int)
    widths = problem.noise / targets.cell_size, problem.max_blur / targets.cell_size
    budget = MAX_TRIALS
    for on_related in True, False:
        members, pairs = np.flatnonzero(templates.related == on_related), targets.pairs[on_related]
        trials = len(members) * len(pairs)
        # After a sizeable search of the related pairs, a mere sample of all the others is not worth its time.
        if trials and (budget == MAX_TRIALS or trials < budget):
            pairs, spans = pairs[: budget // len(members)], np.abs(templates.spans[members])
            scores[members], best = _best_placings(
                templates.others[members], spans, templates.tolerance, *targets[:3], pairs, *widths
            )
            placings[members] = pairs[best]
            budget -= trials if trials > MAX_TRIALS // 20 else 0
    return scores, placings


def _poses(templates: Templates, chosen: np.ndarray, targets: Targets, pairs: np.ndarray, radius: float) -> np.ndarray:
    """Those that lay each chosen template on its pair of points."""
    first, second = ((targets.points[:, :2] * targets.cell_size + targets.origin) @ [1, 1j])[pairs].T
    centres = first + templates.centres[chosen] * (second - first)
    similarities = (second - first) / templates.spans[chosen]

    # Back from the stereographic plane: t is the squared tangent of half the angle from the axis.
    t = np.minimum(np.abs(centres * targets.inverse_focal / 2) ** 2, 0.9)
    centres, scales = centres / (1 - t), np.abs(similarities) / (1 - t) / radius
    rows = templates.rotations[chosen].reshape(-1, 3, 3)
    rolled = (rows[:, 0] + 1j * rows[:, 1]) * (similarities / np.abs(similarities))[:, None]
    rest = np.array([centres.real, centres.imag, np.log(scales), np.full(len(t), targets.inverse_focal)]).T
    return np.c_[rolled.real, rolled.imag, rows[:, 2], rest].reshape(-1, POSE_SIZE)


@kernel
def _best_placings(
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
        x, y = points[a, 0], points[a, 1]
        dx, dy = points[b, 0] - x, points[b, 1] - y
        length = np.sqrt(dx * dx + dy * dy)
        log_width = np.log(tolerance * length)
        for t in range(len(others)):
            if length < MIN_RADIUS_PER_NOISE * noise * spans[t]:
                continue
            trial += 1
            claimed[a] = claimed[b] = trial
            sharpness = 0.5 / (noise**2 + min(tolerance * length / spans[t], max_blur) ** 2)
            log_variance = 2 * max(min(log_width - log_spans[t], highest), lowest)
            score = 0.5 * (points[a, 2] + points[b, 2]) - log_variance
            misses = 0
            for n in range(others.shape[1]):
                # Most trials end here, after their first three features have missed.
                if others[t, n, 2] == -np.inf or 2 * misses > n + 2:
                    break
                u, v = x + dx * others[t, n, 0] - dy * others[t, n, 1], y + dy * others[t, n, 0] + dx * others[t, n, 1]
                k = nearest[int(min(max(v, 0.0), nearest.shape[0] - 1)), int(min(max(u, 0.0), nearest.shape[1] - 1))]
                squared = (points[k, 0] - u) ** 2 + (points[k, 1] - v) ** 2
                gain = MISS_COST + others[t, n, 2] + points[k, 2] - log_variance - sharpness * squared
                score -= MISS_COST
                if gain > 0 and claimed[k] != trial:
                    agreement = others[t, n, 3] * (related[a, k] - 0.25) + others[t, n, 4] * (related[b, k] - 0.25)
                    score += max(gain + RELATION_GAIN * agreement, 0.0)
                    claimed[k] = trial
                else:
                    misses += 1
            if score > scores[t] and 2 * misses <= n + 2:
                scores[t], best[t] = score, p
    return scores, best
