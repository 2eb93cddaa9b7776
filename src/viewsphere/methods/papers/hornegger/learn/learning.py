"""Learn a structure density from posed observations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.errors import CaptureError, InputError
from viewsphere.geometry.pose import sphere_directions
from viewsphere.methods.papers.hornegger.density import ObservedPoints, StructureDensity
from viewsphere.methods.papers.hornegger.learn.em import expect, fit
from viewsphere.methods.papers.hornegger.learn.pruning import pruned
from viewsphere.methods.papers.hornegger.learn.start import paper_start, triangulated_start
from viewsphere.methods.papers.hornegger.normals import viewing_directions

# 400 directions lie 10° apart. Which corners show changes over about that angle.
DIRECTIONS = sphere_directions(400)
DIRECTION_SPACING = np.radians(10)
REACH = np.radians(20)
# A feature seen less often than this from a direction counts as hidden from there.
MIN_RATE = 0.05
# The triangulated start is close, and later steps only let the covariances creep.
STEPS_BETWEEN_PRUNINGS, MAX_PRUNINGS = 5, 4


def learn_structure(
    observations: Sequence[ObservedPoints],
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
        count, density = len(density.means), pruned(density, observations, projections)
        if len(density.means) > 0.97 * count:
            break
    density, _ = fit(density, observations, projections, STEPS_BETWEEN_PRUNINGS)
    return _smoothed(density, observations, projections)


def _checked(observations: Sequence[ObservedPoints], projections: ArrayLike, noise: float) -> np.ndarray:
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


def _smoothed(
    density: StructureDensity, observations: Sequence[ObservedPoints], projections: np.ndarray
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
