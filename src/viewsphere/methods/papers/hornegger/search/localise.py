"""Hornegger's localisation: adaptive random search with a Gaussian mixture, then downhill simplex."""

from collections.abc import Sequence
from operator import methodcaller

import cv2
import numpy as np

from viewsphere.compute.lanes import WIDTH
from viewsphere.compute.threads import parallel_map
from viewsphere.methods.papers.hornegger.density import StructureDensity, check_same_arity
from viewsphere.methods.papers.hornegger.search.optimisers import STEP_SIZE, downhill_simplex, random_search
from viewsphere.methods.papers.hornegger.search.placement import PoseScorer, StructurePlacement
from viewsphere.methods.papers.hornegger.search.prepared import PreparedObservation
from viewsphere.methods.papers.hornegger.search.score import (
    INVERSE_FOCAL,
    LOG_SCALE,
    PackedSearch,
    U,
    V,
    packed_features,
    packed_points,
)
from viewsphere.methods.papers.hornegger.search.starts import starting_poses
from viewsphere.methods.papers.hornegger.search.templates import PairTemplates, make_templates

# This many starting poses are scored as they are, with this blur. One's own rank counts as this many times worse.
STARTS, START_BLUR, START_ORDER_WEIGHT = 1000, 0.9, 4
# A pose with less than this share of the evidence of another object's in its place, and this far behind, is dropped.
HOPELESS_SHARE, HOPELESS_GAP = 0.4, 15.0
# The random search's rounds: the mixture's components, the blur in starting tolerances, and the samples for each.
ROUNDS = ((60, 0.8, 12), (20, 0.55, 40), (8, 0.33, 60))
SIMPLEX_BLURS = (1.5, 0.3, 0.0)
# Another restart is worth its time after one that gained about a matched point.
MAX_RESTARTS, MIN_RESTART_GAIN = 5, 3.0
REFINED_POSES = 3
SIMPLEX_STEPS = 250
# Two poses are one if they put the rim within this many starting tolerances of each other.
SAME_POSE = 3.3


class Locator:
    """Searches observations for one density. `points_only` drops the relation term, and changes nothing else."""

    def __init__(self, density: StructureDensity, points_only: bool = False) -> None:
        self.density, self.scorer = density, PoseScorer(density, points_only)
        self.pair_table = np.zeros((len(density.means), len(density.means), 2), np.float32)
        if density.arity == 2:
            self.pair_table = np.ascontiguousarray(np.dstack([self.scorer.table, self.scorer.weights]), np.float32)
        self.features = packed_features(self.scorer.means, density.covariances, density.radius)
        self.rates = np.pad(self.scorer.rates, ((0, 0), (0, -len(density.means) % WIDTH))).astype(np.float32)
        self._templates: dict[bool, PairTemplates] = {}

    def templates(self, stereographic: bool) -> PairTemplates:
        """Made on first use. Threads that race here make the same ones."""
        if stereographic not in self._templates:
            self._templates[stereographic] = make_templates(self.density, self.pair_table[..., 0], stereographic)
        return self._templates[stereographic]

    def locate(self, prepared: PreparedObservation) -> list[StructurePlacement]:
        """The few poses with the highest density, best first."""
        return locate_rivals([self], prepared)[0]

    def packed(self, prepared: PreparedObservation) -> PackedSearch:
        """The kernels know relations of pairs only. One among more points ranks the refined poses, in `PoseScorer`."""
        noise = float(self.density.noise)
        points = packed_points(prepared.points, prepared.areas, noise)
        arrays = self.features, self.rates, self.pair_table, points, prepared.pair_scales
        tolerance = self.templates(prepared.point_map.inverse_focal > 0).tolerance
        numbers = (
            self.density.radius,
            noise,
            tolerance,
            prepared.max_blur,
            self.scorer.points_only or self.density.arity > 2,
        )
        return PackedSearch(*arrays, *numbers, prepared.focal_is_free)


class _Localisation:
    """One density's search of one observation, round by round. `poses` and their `values` are best first."""

    def __init__(self, locator: Locator, prepared: PreparedObservation) -> None:
        self._density, self._scorer, self._prepared = locator.density, locator.scorer, prepared
        self._packed, self._rng = locator.packed(prepared), np.random.default_rng(prepared.seed)
        templates = locator.templates(prepared.point_map.inverse_focal > 0)
        poses = starting_poses(templates, prepared.point_map, self._packed, STARTS)
        if prepared.focal_is_free:
            poses[:, INVERSE_FOCAL] = self._density.nearness / np.exp(poses[:, LOG_SCALE])
        values = self._sampled(poses, START_BLUR, 0)
        # Unmoved starts that fit one part closely can score badly as a whole, so their own order counts too.
        ranks = (-values).argsort(kind="stable").argsort()
        order = np.argsort(np.minimum(ranks, START_ORDER_WEIGHT * np.arange(len(ranks))), kind="stable")
        self.poses, self.values = poses[order], values[order]

    def search_at_random(self, count: int, blur: float, samples: int) -> None:
        poses = self._distinct(count)
        values = self._sampled(poses, blur, samples)
        order = np.argsort(-values, kind="stable")
        self.poses, self.values = poses[order], values[order]

    def outline(self) -> np.ndarray:
        """The convex hull of the features that the best pose shows."""
        return cv2.convexHull(self._scorer.expected_points(self.poses[0]).astype(np.float32))

    def give_up(self, outline: np.ndarray, value: float) -> None:
        """Drop the poses below this value whose centres lie within an outline."""
        outside = [cv2.pointPolygonTest(outline, centre, False) < 0 for centre in self.poses[:, [U, V]].tolist()]
        kept = np.array(outside, bool) | (self.values >= value)
        self.poses, self.values = self.poses[kept], self.values[kept]

    def placements(self) -> list[StructurePlacement]:
        """A pose that fits only one part of the object often draws in the rest when the features are widened again."""
        refined = [self._refined(pose, SIMPLEX_BLURS[1:]) for pose in self._distinct(REFINED_POSES)]
        refined.sort(key=lambda one: -one[0])
        for _ in range(MAX_RESTARTS if refined else 0):
            before, again = refined[0][0], self._refined(refined[0][1], SIMPLEX_BLURS)
            refined[0] = again if again[0] > before else refined[0]
            if again[0] < before + MIN_RESTART_GAIN:
                break
        placements = [self._scorer.placement(self._prepared, pose) for _, pose in refined]
        return sorted(placements, key=lambda placement: -placement.log_odds)

    def _sampled(self, poses: np.ndarray, blur: float, samples: int) -> np.ndarray:
        """Move the poses to the best of this many samples each, and return their evidence."""
        drawn = _draw_components(len(poses), samples * len(poses), self._rng)
        normals = self._rng.standard_normal((len(drawn), STEP_SIZE))
        return random_search(self._packed, poses, self._scorer.nearest_directions(poses), blur, drawn, normals)

    def _refined(self, pose: np.ndarray, blurs: tuple[float, ...]) -> tuple[float, np.ndarray]:
        for blur in blurs:
            direction = int(self._scorer.nearest_directions(pose))
            value, pose = downhill_simplex(self._packed, pose, direction, blur, SIMPLEX_STEPS)
        return value, pose

    def _distinct(self, count: int) -> np.ndarray:
        """The first `count` poses that repeat no earlier one."""
        poses = self.poses[: 3 * count]
        scales = np.exp(poses[:, LOG_SCALE, None])
        rims = np.c_[poses[:, :6] * scales / 2, poses[:, [U, V]] / self._density.radius]
        squares, limits = (rims**2).sum(1), SAME_POSE * self._packed.tolerance * scales
        repeats = np.tril(squares + squares[:, None] - 2 * rims @ rims.T < limits**2, -1)
        return poses[~repeats.any(1)][:count]


def locate_rivals(locators: Sequence[Locator], prepared: PreparedObservation) -> list[list[StructurePlacement]]:
    """Hornegger's eq. 13 for each density, without the poses that fall far behind another's in the same place."""
    for locator in locators:
        check_same_arity(locator.density, prepared.observation)
    if not prepared.is_searchable:
        return [[] for _ in locators]
    searches = parallel_map(lambda locator: _Localisation(locator, prepared), locators)
    for count, blur, samples in ROUNDS:
        going = [search for search in searches if len(search.poses)]
        parallel_map(methodcaller("search_at_random", count, blur, samples), going)
        leader = max(going, key=lambda search: search.values[0], default=None)
        if leader and len(going) > 1 and leader.values[0] > HOPELESS_GAP:
            outline, least = leader.outline(), min(HOPELESS_SHARE * leader.values[0], leader.values[0] - HOPELESS_GAP)
            for search in (search for search in going if search is not leader):
                search.give_up(outline, least)
    return parallel_map(_Localisation.placements, searches)


def _draw_components(count: int, samples: int, rng: np.random.Generator) -> np.ndarray:
    """The mixture's weights fall with rank, to half from the best component to the worst."""
    return (count * (2 - np.sqrt(4 - 3 * rng.random(samples)))).astype(np.int64).clip(0, count - 1)
