"""Choosing the number of features between rounds of EM, which the paper fixes beforehand."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.methods.papers.hornegger.density import ObservedPoints, StructureDensity
from viewsphere.methods.papers.hornegger.learn.em import expect
from viewsphere.methods.papers.hornegger.normals import project_features

# A much wider feature than the others follows a point that slides, where one edge passes another. A true corner that
# such points pass near is wide too, but is seen as often as the others.
MAX_WIDTH_PER_MEDIAN, MAX_WIDTH_IF_OFTEN_SEEN = 2.5, 4.5
# In standard deviations of their difference. The halves of one normal lie about 2 apart.
MAX_TWIN_DISTANCE = 4.0


def pruned(
    density: StructureDensity, observations: Sequence[ObservedPoints], projections: np.ndarray
) -> StructureDensity:
    """Merge the features that share one corner, and keep those that are sharp and pay for their parameters."""
    _, shares, _ = expect(density, observations, projections)
    counts = np.array([share[:, :-1].sum(0) for share in shares])
    features = project_features(density.means, density.covariances, projections, float(density.noise))
    areas = 2 * np.pi * np.sqrt(np.linalg.det(features.covariances))
    backgrounds = np.array([o.background_density(float(density.noise)) * len(o.points) for o in observations])
    # A point gains ln(rate · N / background) from its feature, and ln N averages -ln(area) - 1.
    rates = np.maximum(density.rates[density.nearest_directions(projections), :-1], 1e-12)
    gains = (counts * (np.log(rates / (areas * backgrounds[:, None])) - 1)).sum(0)
    # The Bayesian information criterion, for the 9 parameters of a mean and a covariance.
    pays = gains > 4.5 * np.log(np.maximum(counts.sum(0), 1))
    widths = np.sqrt((counts * np.linalg.eigvalsh(features.covariances)[..., 1]).sum(0) / (counts.sum(0) + 1e-300))
    often_seen = counts.sum(0) > 0.5 * np.median(counts.sum(0))
    sound = pays & (widths < np.where(often_seen, MAX_WIDTH_IF_OFTEN_SEEN, MAX_WIDTH_PER_MEDIAN) * np.median(widths))
    if sound.sum() < 3:
        return density
    noise_in_object = float(density.noise) / np.median(np.linalg.norm(features.jacobians[..., 0, :], axis=-1))
    groups = _twins(density, counts * sound, noise_in_object)
    return _merged(density, groups, counts.sum(0))


def _twins(density: StructureDensity, counts: np.ndarray, noise: float) -> np.ndarray:
    """Which features (n_groups, n_features) are one: they lie close, and seldom have a point each in one view."""
    offsets = (density.means[:, None] - density.means)[..., None]
    spreads = density.covariances[:, None] + density.covariances + 2 * noise**2 * np.eye(3)
    close = (offsets.swapaxes(-1, -2) @ np.linalg.solve(spreads, offsets))[..., 0, 0] < MAX_TWIN_DISTANCE**2
    groups, totals = [], counts.sum(0)
    free = totals > 0
    for n in np.argsort(-totals, kind="stable"):
        if free[n]:
            both_seen = (counts[:, n, None] + counts > 1.7).sum(0)
            groups.append(free & (close[n] & (both_seen < 0.2 * totals) | (np.arange(len(free)) == n)))
            free = free & ~groups[-1]
    return np.array(groups)


def _merged(density: StructureDensity, groups: np.ndarray, totals: np.ndarray) -> StructureDensity:
    """One feature for each group, with the group's mean and covariance."""
    weights = groups * totals / (groups @ totals)[:, None]
    means = weights @ density.means
    offsets = density.means - means[:, None]
    covariances = (
        np.tensordot(weights, density.covariances, 1) + (weights[..., None] * offsets).swapaxes(-1, -2) @ offsets
    )
    components = np.r_[weights.argmax(1), len(density.means)]
    return replace(
        density,
        means=means,
        covariances=covariances,
        rates=np.c_[density.rates[:, :-1] @ groups.T, density.rates[:, -1]],
        relations=density.relation_table[np.ix_(*[components] * density.arity)].ravel(),
    )
