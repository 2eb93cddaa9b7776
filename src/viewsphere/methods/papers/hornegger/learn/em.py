"""Expectation maximisation of the model density over posed views, with the assignments and the depths hidden."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from viewsphere.methods.papers.hornegger.density import (
    LogLikelihood,
    ObservedPoints,
    StructureDensity,
    contract,
    distinct_tuples,
    relation_probabilities,
)
from viewsphere.methods.papers.hornegger.normals import (
    Moments,
    Projected,
    assign,
    moments,
    project_features,
    update_features,
)

# No relation is ever certain, and no view is ever free of background, so that no observation has probability zero.
MIN_RELATION_PROBABILITY = 1e-4
MIN_BACKGROUND_RATE = 1e-12
# Most features have no part in a given view. Leaving out shares below rounding error makes the products small.
NEGLIGIBLE_SHARE = 1e-16


class ViewStatistics(NamedTuple):
    """One view's posteriors p(l₁ … l_q | tuple), summed over its tuples and divided by `likelihood.repeats`."""

    likelihood: LogLikelihood
    shares: np.ndarray
    """Of each component in each point (n_points, n_components), over every place that the point has in a tuple."""
    relation_counts: np.ndarray
    """For v = 0 and v = 1, and each tuple of the `present` components (2, n_present, ..., n_present)."""
    present: np.ndarray


def fit(
    density: StructureDensity,
    observations: Sequence[ObservedPoints],
    projections: np.ndarray,
    max_steps: int = 100,
    tolerance: float = 1e-3,
) -> tuple[StructureDensity, list[float]]:
    """The fitted density, and the objective before each step, which raises the Q of Hornegger's eq. 9.

    It stops at a gain below `tolerance` a point.
    """
    objectives: list[float] = []
    point_count = sum(len(observation.points) for observation in observations)
    for _ in range(max_steps):
        objective, shares, relation_counts = expect(density, observations, projections)
        density = maximise(density, observations, projections, shares, relation_counts)
        objectives.append(objective)
        if len(objectives) > 1 and objective - objectives[-2] < tolerance * point_count:
            break
    return density, objectives


def expect(
    density: StructureDensity, observations: Sequence[ObservedPoints], projections: np.ndarray
) -> tuple[float, list[np.ndarray], np.ndarray]:
    """The objective, each view's shares, and the relation counts of all views together (Hornegger's eq. 10)."""
    features = project_features(density.means, density.covariances, projections, float(density.noise))
    objective, shares, relation_counts = 0.0, [], np.zeros((2, *density.relation_table.shape))
    for observation, direction, *in_view in zip(
        observations, density.nearest_directions(projections), *features, strict=True
    ):
        statistics = view_statistics(density, observation, Projected(*in_view), density.rates[direction])
        objective += statistics.likelihood.per_point
        shares.append(statistics.shares)
        relation_counts[np.ix_(np.arange(2), *[statistics.present] * density.arity)] += statistics.relation_counts
    return objective, shares, relation_counts


def view_statistics(
    density: StructureDensity, observation: ObservedPoints, features: Projected, rates: np.ndarray
) -> ViewStatistics:
    """The sums of Hornegger's eq. 11, factored like the likelihood. Every member of a tuple counts, not just one."""
    background = rates[-1] * observation.background_density(float(density.noise))
    mixture, shares = assign(observation.points, features, rates[:-1], background)
    shares[shares < NEGLIGIBLE_SHARE] = 0
    present = np.flatnonzero(shares.any(0))
    alone, table = shares[:, present], density.relation_table[np.ix_(*[present] * density.arity)]
    relation, repeats = observation.relation, observation.repeats
    observed = relation_probabilities(table, alone, relation)
    likelihood = LogLikelihood(float(np.log(mixture / rates.sum()).sum()), float(np.log(observed).sum()), repeats)
    if not repeats:
        return ViewStatistics(likelihood, shares, np.zeros((2, *table.shape)), present)
    support, counts, axes = np.zeros_like(alone), [], range(table.ndim)
    unrelated = ~relation & distinct_tuples(len(alone), table.ndim)
    for has_value, probabilities in (unrelated, 1 - table), (relation, table):
        weights = has_value / (observed * repeats)
        for place in axes:
            partners = contract(weights, alone.T, (axis for axis in axes if axis != place))
            support += _unfolded(partners, place) @ _unfolded(probabilities, place).T
        counts.append(probabilities * contract(partners, alone.T, axes[-1:]))
    shares[:, present] *= support
    return ViewStatistics(likelihood, shares, np.array(counts), present)


def maximise(
    density: StructureDensity,
    observations: Sequence[ObservedPoints],
    projections: np.ndarray,
    shares: Sequence[np.ndarray],
    relation_counts: np.ndarray,
) -> StructureDensity:
    """New assignment rates (Hornegger's eq. 12), relation probabilities (his section 4.2.3), means and covariances."""
    by_view = [moments(o.points, share[:, :-1]) for o, share in zip(observations, shares, strict=True)]
    seen = Moments(*map(np.array, zip(*by_view, strict=True)))
    means, covariances = update_features(density.means, density.covariances, projections, seen, float(density.noise))

    rates, counts, directions = (
        density.rates.copy(),
        np.array([s.sum(0) for s in shares]),
        density.nearest_directions(projections),
    )
    for direction in np.unique(directions):
        rates[direction] = counts[directions == direction].mean(0)
    rates[:, -1] = np.maximum(rates[:, -1], MIN_BACKGROUND_RATE)

    totals = relation_counts.sum(0)
    relations = np.divide(relation_counts[1], totals, out=density.relation_table.copy(), where=totals > 1e-100)
    relations = relations.clip(MIN_RELATION_PROBABILITY, 1 - MIN_RELATION_PROBABILITY)
    return replace(density, means=means, covariances=covariances, rates=rates, relations=relations.ravel())


def _unfolded(tensor: np.ndarray, axis: int) -> np.ndarray:
    return tensor.swapaxes(0, axis).reshape(tensor.shape[axis], -1)
