"""Learn a structure density from posed observations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.errors import CaptureError, InputError
from viewsphere.geometry.pose import sphere_directions
from viewsphere.structure.density import Observation, StructureDensity
from viewsphere.structure.em import expect, fit
from viewsphere.structure.normals import project_features, viewing_directions
from viewsphere.structure.start import paper_start, triangulated_start

# 400 directions lie 10° apart. Which corners show changes over about that angle.
DIRECTIONS = sphere_directions(400)
DIRECTION_SPACING = np.radians(10)
REACH = np.radians(20)
# A feature seen less often than this from a direction counts as hidden from there.
MIN_RATE = 0.05
# A much wider feature than the others follows a point that slides, where one edge passes another. A true corner that
# such points pass near is wide too, but is seen as often as the others.
MAX_WIDTH_PER_MEDIAN, MAX_WIDTH_IF_OFTEN_SEEN = 2.5, 4.5
# The triangulated start is close, and later steps only let the covariances creep.
STEPS_BETWEEN_PRUNINGS, MAX_PRUNINGS = 5, 4
# In standard deviations of their difference. The halves of one normal lie about 2 apart.
MAX_TWIN_DISTANCE = 4.0


def learn_structure(
    observations: Sequence[Observation],
    projections: ArrayLike,
    noise: float = 0.8,
    start: Literal["triangulated", "paper"] = "triangulated",
    surface_points: Sequence[np.ndarray] | None = None,
) -> StructureDensity:
    """Learn from views whose points are in any order, with one 3×4 projection each.

    `noise` is the usual error of a point, in the points' own unit. The triangulated start chooses the number of
    features and learns from where each is seen; `surface_points` may guess each point's place in 3-D. The paper's
    start takes its features from the first view, and expects them from every direction.
    """
    projections = _checked(observations, projections, noise)
    if start == "paper":
        return fit(paper_start(observations, projections, noise), observations, projections, 200, 1e-4)[0]
    if start != "triangulated":
        raise InputError(f"There is no start {start!r}. Choose 'triangulated' or 'paper'.")
    used = [n for n, observation in enumerate(observations) if len(observation.points)]
    if not used:
        raise CaptureError("No view shows a corner. Learn this object with the default method.")
    observations, projections = [observations[n] for n in used], projections[used]
    surface_points = None if surface_points is None else [surface_points[n] for n in used]

    density = triangulated_start(observations, projections, noise, surface_points)
    for _ in range(MAX_PRUNINGS):
        density, _ = fit(density, observations, projections, STEPS_BETWEEN_PRUNINGS)
        count, density = len(density.means), _pruned(density, observations, projections)
        if len(density.means) > 0.97 * count:
            break
    density, _ = fit(density, observations, projections, STEPS_BETWEEN_PRUNINGS)
    return _smoothed(density, observations, projections)


def _checked(observations: Sequence[Observation], projections: ArrayLike, noise: float) -> np.ndarray:
    projections = np.asarray(projections, np.float64)
    if not len(observations) or projections.shape != (len(observations), 3, 4) or not np.isfinite(projections).all():
        raise InputError(
            f"Pass one or more observations, with a finite 3×4 projection for each, not {len(observations)} "
            f"observations and an array of shape {projections.shape}."
        )
    if (np.linalg.matrix_rank(projections) < 3).any():
        raise InputError("Every projection must have rank 3. The last row of an affine one is (0, 0, 0, 1).")
    if len({observation.arity for observation in observations}) > 1:
        raise InputError("Every observation needs the same relation, but these differ in their number of axes.")
    if not 0 < noise < np.inf:
        raise InputError(f"The noise must be a positive number, not {noise}.")
    return projections


def _pruned(
    density: StructureDensity, observations: Sequence[Observation], projections: np.ndarray
) -> StructureDensity:
    """Merge the features that share one corner, and keep those that are sharp and pay for their parameters."""
    _, shares, _ = expect(density, observations, projections)
    counts = np.array([share[:, :-1].sum(0) for share in shares])
    features = project_features(density.means, density.covariances, projections, float(density.noise))
    areas = 2 * np.pi * np.sqrt(np.linalg.det(features.covariances))
    backgrounds = np.array([o.background_density(float(density.noise)) * len(o.points) for o in observations])
    # A point gains ln(rate · N / background) from its feature, and ln N averages -ln(area) - 1.
    rates = np.maximum(density.rates[density.cells(projections), :-1], 1e-12)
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
    close = (offsets.mT @ np.linalg.solve(spreads, offsets))[..., 0, 0] < MAX_TWIN_DISTANCE**2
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
    covariances = np.tensordot(weights, density.covariances, 1) + (weights[..., None] * offsets).mT @ offsets
    components = np.r_[weights.argmax(1), len(density.means)]
    return replace(
        density,
        means=means,
        covariances=covariances,
        rates=np.c_[density.rates[:, :-1] @ groups.T, density.rates[:, -1]],
        relations=density.relation_table[np.ix_(*[components] * density.arity)].ravel(),
    )


def _smoothed(
    density: StructureDensity, observations: Sequence[Observation], projections: np.ndarray
) -> StructureDensity:
    """Carry the rates over to directions between the views, and pull seldom seen relations towards the usual."""
    _, shares, relation_counts = expect(density, observations, projections)
    angles = np.arccos((DIRECTIONS @ viewing_directions(projections, density.centre).T).clip(-1, 1))
    near = angles.min(1) < REACH
    # Where views are sparse, the window widens until it holds about four.
    widths = np.maximum(np.sort(angles[near])[:, min(3, len(shares) - 1)] / 1.5, 0.7 * DIRECTION_SPACING)
    weights = np.exp(-0.5 * (angles[near] / widths[:, None]) ** 2)
    rates = weights @ np.array([share.sum(0) for share in shares]) / weights.sum(1, keepdims=True)
    rates[rates < MIN_RATE] = 0
    rates[:, -1] = np.maximum(rates[:, -1], MIN_RATE)

    unrelated, related = relation_counts * np.mean([observation.repeats for observation in observations])
    usual = (related.sum() + 1) / (related.sum() + unrelated.sum() + 2)
    relations = (related + usual) / (related + unrelated + 1)
    return replace(
        density,
        directions=DIRECTIONS[near],
        rates=rates,
        relations=relations.ravel(),
        reach=np.array(DIRECTION_SPACING),
    )
