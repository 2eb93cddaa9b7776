"""How well the views bound a shape along each axis.

Every tangent to an outline touches the true object somewhere, but one view cannot say where along its line of sight.
So the object reaches at least as far in a direction as the least of the shape's points on that tangent. Where the shape
goes well beyond the best such bound, it is guesswork.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.geometry.mesh.triangles import Mesh

# In diameters: how near a tangent a point must be to lie on it. Carving rounds a shape off by about this much.
TOUCHING = 0.02
# Over these reaches beyond its bounds, in diameters, a side goes from measured to guessed. On rendered clips and
# posed views of six solids, the first kind was off by about 0.7 of that reach, and the second too long by 0.75 ± 0.4.
REACHES, EXCESS_SHARES, DEVIATION_SHARES = (0.08, 0.12, 0.18), (0, 0, 0.75), (0.7, 0.6, 0.42)
# In diameters: how far length and width are off where all views are from one side, so that the back is made up.
ONE_SIDED_DEVIATION = 0.1
# Carving forgives the outermost views of an arc, so there the shape's outline is not the object's. Where even the best
# view is this far from seeing an end edge-on, this share of the bounds is doubted.
SLANTS_DEG, DOUBTED_SHARE = (10, 25), 0.3
MAX_VIEWS = 64


class Sides(NamedTuple):
    """Along x, y and z."""

    lengths: np.ndarray
    deviations: np.ndarray


def bounded_sides(shape: Mesh, eyes: np.ndarray) -> Sides:
    """The shape's sides less what is likely guesswork, given the cameras' positions (n, 3). z is up."""
    offsets, diameter = eyes[:: -(-len(eyes) // MAX_VIEWS)] - shape.centre, shape.diameter
    beyond = np.array([sum(_beyond_bound(shape, offsets, end) for end in (axis, -axis)) for axis in np.eye(3)])
    excess, deviations = (beyond * np.interp(beyond / diameter, REACHES, s) for s in (EXCESS_SHARES, DEVIATION_SHARES))
    bearings = offsets[:, :2] / np.maximum(np.linalg.norm(offsets[:, :2], axis=1, keepdims=True), 1e-30)
    deviations[:2] = np.hypot(deviations[:2], ONE_SIDED_DEVIATION * diameter * (bearings.mean(0) ** 2).sum())
    return Sides(np.ptp(shape.bounds, axis=0) - excess, deviations)


def _beyond_bound(shape: Mesh, eyes: np.ndarray, end: np.ndarray) -> float:
    """How much further the shape reaches in this direction than the outlines show it must. Eyes are from its centre."""
    points, distances = shape.vertices - shape.centre, np.linalg.norm(eyes, axis=1, keepdims=True)
    towards, reach = eyes / distances, points @ end
    across = end - (towards @ end)[:, None] * towards
    across /= np.maximum(np.linalg.norm(across, axis=1, keepdims=True), 1e-9)
    # Where each point appears in each view (n_views, n_points), along the picture of the direction.
    seen = across @ points.T / np.maximum(1 - towards @ points.T / distances, 1e-3)
    touching = seen >= seen.max(1, keepdims=True) - TOUCHING * shape.diameter
    doubted = np.interp(np.degrees(np.arcsin(np.abs(towards @ end).min())), SLANTS_DEG, (0, DOUBTED_SHARE))
    return float(reach.max() - max(np.quantile(np.where(touching, reach, np.inf).min(1), 1 - doubted), 0))
