"""The random search's first poses: two features laid on two points, as seen from one direction.

Uniform poses, as in the paper, almost never come within a few pixels of the truth in six dimensions. Points of the
image plane are complex numbers here, so that laying one pair on another is a multiplication.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.pose import sphere_directions, turn_towards
from viewsphere.recognition.relational_score import MIN_DISTANCE, MIN_RADIUS_PER_NOISE, POSE_SIZE, Problem
from viewsphere.structure.density import StructureDensity
from viewsphere.structure.learning import DIRECTIONS

# From each direction, this many of the likeliest features may form a pair, and this many check each trial.
PAIRED_FEATURES, CHECKED_FEATURES = 60, 20
# Two features count as related from this probability up.
RELATED = 0.3
# Related pairs are few in an image, so a trial on one is likelier to be right. Free pairs are laid on any two points,
# so that the search does not hang on the relation.
RELATED_PAIRS, FREE_PAIRS = 8, 3
# A shorter pair, in tolerances, fixes the scale and the roll too loosely.
MIN_PAIR_LENGTH = 7.5
# In tolerances, summed over both ends: a feature this far from the pair is half as good a check.
NEAR_THE_PAIR = 60
MAX_TRIALS = 3_000_000
# In radii: the error left by the spacing of the directions and by laying only two features.
TOLERANCE = 0.045
# That suits this many features in view. With more, it shrinks like their spacing, up to this many directions.
SPARSE_FEATURES, MAX_DIRECTIONS = 12, 500
# What a feature that finds no point costs.
MISS_COST = 0.7
# An expected relation gains about ln 20 if it holds, and loses a third of that if not.
RELATION_GAIN = 4.0
MAP_SIZE = 400


class Templates(NamedTuple):
    """Pairs of features, each with the other features in the frame in which the pair runs from 0 to 1."""

    tolerance: float
    """In radii."""
    related: np.ndarray
    """Whether the pair is laid on related points only (n_templates,)."""
    others: np.ndarray
    """(n_templates, CHECKED_FEATURES, 5): x, y, ln rate, and p(related) to each of the pair. Padding is -inf."""
    centres: np.ndarray
    """Of the object, complex (n_templates,)."""
    spans: np.ndarray
    """From the first feature to the second as the upright camera sees it, in radii, complex (n_templates,)."""
    rotations: np.ndarray
    """Of the upright camera (n_templates, 3, 3)."""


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


def make_templates(density: StructureDensity, relations: np.ndarray, stereographic: bool) -> Templates:
    """`relations` are those of pairs."""
    directions, tolerance = _directions(density)
    means, nearness = (density.means - density.centre) / density.radius, density.nearness * density.radius
    nearness, columns = min(float(nearness), 1 / MIN_DISTANCE), []
    # A wide feature may collect a point in every view, and still be no place to lay a pair on.
    variances = np.trace(density.covariances, axis1=1, axis2=2) / density.radius**2
    sharpness = 1 / (1 + variances / np.maximum(3 * np.median(variances), (tolerance / 4) ** 2))
    for direction in directions:
        rate = np.minimum(density.rates[(density.directions @ direction).argmax(), :-1], 1) * sharpness
        if np.count_nonzero(rate) < 3:
            continue
        rotation = turn_towards(-direction).T
        seen = np.argsort(-rate, kind="stable")[: min(PAIRED_FEATURES, np.count_nonzero(rate))]
        x, y, z = rotation @ means[seen].T
        flat = _stereographic((x + 1j * y) / (1 + nearness * z), nearness * stereographic)
        columns += [(*c, rotation) for c in _from_one_direction(flat, rate[seen], relations[seen][:, seen], tolerance)]
    arrays = map(np.array, zip(*columns, strict=True)) if columns else [np.empty(0, bool)] * 5
    return Templates(tolerance, *arrays)


def _directions(density: StructureDensity) -> tuple[np.ndarray, float]:
    """Crowded features tell poses apart only at a finer tolerance, which needs more directions."""

    def within_reach(directions: np.ndarray) -> np.ndarray:
        return directions[(directions @ density.directions.T).max(1) >= np.cos(density.reach)]

    crowding = np.median(density.rates[:, :-1].sum(1)) / SPARSE_FEATURES
    factor = np.clip(min(crowding, MAX_DIRECTIONS / max(len(within_reach(DIRECTIONS)), 1)), 1, MAX_DIRECTIONS)
    return within_reach(sphere_directions(round(factor * len(DIRECTIONS)))), float(TOLERANCE / np.sqrt(factor))


def _stereographic(points: np.ndarray, inverse_focal: float) -> np.ndarray:
    """This projection keeps angles, so an object far from the axis is still similar to its template."""
    return points * 2 / (1 + np.sqrt(1 + np.abs(inverse_focal * points) ** 2))


def _from_one_direction(
    flat: np.ndarray, rates: np.ndarray, relations: np.ndarray, tolerance: float
) -> Iterator[tuple[bool, np.ndarray, complex, complex]]:
    lengths = np.abs(flat - flat[:, None])
    merit = np.outer(rates, rates) * np.sqrt(lengths) * (lengths > MIN_PAIR_LENGTH * tolerance)
    related = _best_pairs(merit * relations * (relations > RELATED), RELATED_PAIRS)
    free = _best_pairs(merit, FREE_PAIRS)
    for n, (a, b) in enumerate([*related, *free]):
        # A feature that is related to the pair says most about a trial, and one near it is placed best.
        remoteness = (lengths[a] + lengths[b]) / (NEAR_THE_PAIR * tolerance)
        order = np.argsort(-rates * (2 + np.maximum(relations[a], relations[b])) / (1 + remoteness**2), kind="stable")
        checked = order[(order != a) & (order != b)][:CHECKED_FEATURES]
        span, others = flat[b] - flat[a], np.full((CHECKED_FEATURES, 5), -np.inf)
        placed = (flat[checked] - flat[a]) / span
        others[: len(checked)].T[:] = placed.real, placed.imag, np.log(rates[checked]), *relations[[a, b]][:, checked]
        yield n < len(related), others, -flat[a] / span, span


def make_targets(
    points: np.ndarray, areas: np.ndarray, related: np.ndarray, inverse_focal: float, rng: np.random.Generator
) -> Targets:
    flat = _stereographic(points @ [1, 1j], inverse_focal).view(np.float64).reshape(-1, 2)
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
    chosen = np.argsort(-scores, kind="stable")[: min(count, np.isfinite(scores).sum())]
    first, second = ((targets.points[:, :2] * targets.cell_size + targets.origin) @ [1, 1j])[placings[chosen]].T
    centres = first + templates.centres[chosen] * (second - first)
    similarities = (second - first) / templates.spans[chosen]

    # Back from the stereographic plane: t is the squared tangent of half the angle from the axis.
    t = np.minimum(np.abs(centres * targets.inverse_focal / 2) ** 2, 0.9)
    centres, scales = centres / (1 - t), np.abs(similarities) / (1 - t) / problem.radius
    rows = templates.rotations[chosen].reshape(-1, 3, 3)
    rolled = (rows[:, 0] + 1j * rows[:, 1]) * (similarities / np.abs(similarities))[:, None]
    rest = np.array([centres.real, centres.imag, np.log(scales), np.full(len(t), targets.inverse_focal)]).T
    return np.c_[rolled.real, rolled.imag, rows[:, 2], rest].reshape(-1, POSE_SIZE)


def _best_pairs(merit: np.ndarray, count: int) -> list[tuple[int, int]]:
    """One by one, favouring features not yet used, so that no one lost corner spoils every pair."""
    pairs, merit = [], merit.copy()
    for _ in range(count):
        a, b = divmod(int(merit.argmax()), len(merit))
        if merit[a, b] <= 0:
            break
        pairs.append((a, b))
        merit[a, b] = merit[b, a] = 0
        merit[[a, b]] *= 0.7
        merit[:, [a, b]] *= 0.7
    return pairs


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
    """Each template's best score and pair, by a rough eq. 8: nearest points only, and relations to the pair."""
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
