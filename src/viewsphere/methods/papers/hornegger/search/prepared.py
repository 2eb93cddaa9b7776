"""An observation as the search needs it, with what background is like in it.

The paper has no background. Ours is measured in the observation itself: points are likelier to be chance where they
crowd, and a relation says less between near points, which are often joined anyway.
"""

from functools import cached_property

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.methods.papers.hornegger.density import ObservedPoints, distinct_tuples
from viewsphere.methods.papers.hornegger.search.pairing import PointMap, make_point_map

# The background's density at a point comes from the distance to this many others.
BACKGROUND_NEIGHBOURS = 8
DISTANCE_BINS = 8
# A distance bin's share of related pairs starts from this many pairs with the usual share.
PRIOR_PAIRS = 40
# At this share of the points' spacing, a match is still 7 times likelier than chance.
BLUR_PER_SPACING = 0.15


class PreparedObservation:
    """All models share one. `points` are sorted by x, without distortion, and measured from the principal point."""

    def __init__(self, observation: ObservedPoints, camera: Camera | None = None, seed: int = 0) -> None:
        self.camera, self.seed = camera, seed
        self.focal_is_free = camera is not None and camera.origin == "assumed"
        self.to_pixels, self.inverse_focal, points = np.eye(3), 0.0, observation.points
        if camera is not None:
            self.to_pixels, self.inverse_focal = camera.matrix / [camera.fx, camera.fx, 1], 1 / camera.fx
            points = camera.rays(points)[:, :2] * camera.fx
        order = points[:, 0].argsort(kind="stable")
        self.observation, self.points = observation.subset(order), points[order]

    @cached_property
    def is_searchable(self) -> bool:
        """Three points fit any object."""
        return len(np.unique(self.points, axis=0)) > 3

    @cached_property
    def distances(self) -> np.ndarray:
        return np.hypot(*(self.points.T[:, None] - self.points.T[..., None]))

    @cached_property
    def areas(self) -> np.ndarray:
        """One over the background's points per unit area, at each point."""
        neighbours = min(BACKGROUND_NEIGHBOURS, len(self.points) - 1)
        reaches = np.maximum(np.partition(self.distances, neighbours)[:, neighbours], 1e-3 * self.distances.max())
        return np.pi * reaches**2 / neighbours

    @cached_property
    def max_blur(self) -> float:
        """`PackedSearch.max_blur`"""
        return BLUR_PER_SPACING * float(np.sqrt(np.median(self.areas)))

    @cached_property
    def chance(self) -> np.ndarray:
        """p(v = 1) of each tuple, if one of its points is background."""
        relation = self.observation.relation
        distinct = distinct_tuples(len(relation), relation.ndim)
        usual = (relation.sum() + 1) / (distinct.sum() + 2)
        if relation.ndim > 2:
            return np.broadcast_to(usual, relation.shape)
        octaves = -np.log2(np.maximum(self.distances / self.distances.max(), 1e-9))
        bins = (1.5 * octaves).astype(int).clip(0, DISTANCE_BINS - 1)
        related, pairs = (np.bincount(bins[chosen], minlength=DISTANCE_BINS) for chosen in (relation, distinct))
        return ((related + PRIOR_PAIRS * usual) / (pairs + PRIOR_PAIRS))[bins]

    @cached_property
    def pair_scales(self) -> np.ndarray:
        """`PackedSearch.pairs`"""
        if self.observation.arity > 2:
            return np.ones(self.distances.shape, np.float32)
        return np.where(self.observation.relation, 1 / self.chance, 1 / (self.chance - 1)).astype(np.float32)

    @cached_property
    def point_map(self) -> PointMap:
        related = self.observation.relation if self.observation.arity == 2 else np.zeros(self.distances.shape, bool)
        inverse_focal = 0.0 if self.focal_is_free else self.inverse_focal
        return make_point_map(
            self.points, self.areas, related, self.max_blur, inverse_focal, np.random.default_rng(self.seed)
        )
