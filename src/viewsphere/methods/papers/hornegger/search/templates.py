"""Pairs of a density's features as seen from each direction, ready to be laid on pairs of an image's points.

Points of the image plane are complex numbers here, so that laying one pair on another is a multiplication.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from viewsphere.geometry.pose import sphere_directions, turn_towards
from viewsphere.methods.papers.hornegger.density import StructureDensity
from viewsphere.methods.papers.hornegger.learn.learning import DIRECTIONS
from viewsphere.methods.papers.hornegger.search.score import MIN_DISTANCE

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
# In radii: the error left by the spacing of the directions and by laying only two features.
TOLERANCE = 0.045
# That suits this many features in view. With more, it shrinks like their spacing, up to this many directions.
SPARSE_FEATURES, MAX_DIRECTIONS = 12, 500
# The columns of `PairTemplates.others`.
ALONG, ACROSS, LOG_RATE, TO_FIRST, TO_SECOND = range(5)


class PairTemplates(NamedTuple):
    """Pairs of features, each with the other features in the frame in which the pair runs from 0 to 1.

    The shortest come first.
    """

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


def make_templates(density: StructureDensity, relations: np.ndarray, stereographic: bool) -> PairTemplates:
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
        flat = stereographic_points((x + 1j * y) / (1 + nearness * z), nearness * stereographic)
        columns += [(*c, rotation) for c in _from_one_direction(flat, rate[seen], relations[seen][:, seen], tolerance)]
    columns.sort(key=lambda template: abs(template[3]))
    arrays = map(np.array, zip(*columns, strict=True)) if columns else [np.empty(0, bool)] * 5
    return PairTemplates(tolerance, *arrays)


def _directions(density: StructureDensity) -> tuple[np.ndarray, float]:
    """Crowded features tell poses apart only at a finer tolerance, which needs more directions."""

    def within_reach(directions: np.ndarray) -> np.ndarray:
        return directions[(directions @ density.directions.T).max(1) >= np.cos(density.reach)]

    crowding = np.median(density.rates[:, :-1].sum(1)) / SPARSE_FEATURES
    factor = np.clip(min(crowding, MAX_DIRECTIONS / max(len(within_reach(DIRECTIONS)), 1)), 1, MAX_DIRECTIONS)
    return within_reach(sphere_directions(round(factor * len(DIRECTIONS)))), float(TOLERANCE / np.sqrt(factor))


def stereographic_points(points: np.ndarray, inverse_focal: float) -> np.ndarray:
    """This projection keeps angles, so an object far from the axis is still similar to its template."""
    return points * 2 / (1 + np.sqrt(1 + np.abs(inverse_focal * points) ** 2))


def _from_one_direction(
    flat: np.ndarray, rates: np.ndarray, relations: np.ndarray, tolerance: float
) -> Iterator[tuple[bool, np.ndarray, complex, complex]]:
    lengths = np.abs(flat - flat[:, None])
    merit = np.outer(rates, rates) * np.sqrt(lengths) * (lengths > MIN_PAIR_LENGTH * tolerance)
    related = _chosen_pairs(merit * relations * (relations > RELATED), RELATED_PAIRS)
    free = _chosen_pairs(merit, FREE_PAIRS)
    for n, (a, b) in enumerate([*related, *free]):
        # A feature that is related to the pair says most about a trial, and one near it is placed best.
        remoteness = (lengths[a] + lengths[b]) / (NEAR_THE_PAIR * tolerance)
        order = np.argsort(-rates * (2 + np.maximum(relations[a], relations[b])) / (1 + remoteness**2), kind="stable")
        checked = order[(order != a) & (order != b)][:CHECKED_FEATURES]
        span, others = flat[b] - flat[a], np.full((CHECKED_FEATURES, 5), -np.inf, np.float32)
        placed = (flat[checked] - flat[a]) / span
        others[: len(checked)].T[:] = placed.real, placed.imag, np.log(rates[checked]), *relations[[a, b]][:, checked]
        yield n < len(related), others, -flat[a] / span, span


def _chosen_pairs(merit: np.ndarray, count: int) -> list[tuple[int, int]]:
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
