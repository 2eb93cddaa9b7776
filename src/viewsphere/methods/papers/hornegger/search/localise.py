"""Hornegger's localisation: adaptive random search with a Gaussian mixture, then downhill simplex."""

import numpy as np

from viewsphere.methods.papers.hornegger.density import StructureDensity, check_same_arity
from viewsphere.methods.papers.hornegger.search.optimisers import STEP_SIZE, downhill_simplex, random_search
from viewsphere.methods.papers.hornegger.search.placement import PoseScorer, StructurePlacement
from viewsphere.methods.papers.hornegger.search.prepared import PreparedObservation
from viewsphere.methods.papers.hornegger.search.score import INVERSE_FOCAL, LOG_SCALE, PackedSearch, U, V
from viewsphere.methods.papers.hornegger.search.starts import starting_poses
from viewsphere.methods.papers.hornegger.search.templates import PairTemplates, make_templates

# The random search's rounds: the mixture's components, the blur in starting tolerances, and the samples for each.
ROUNDS = ((1000, 0.9, 0), (60, 0.8, 12), (20, 0.55, 40), (8, 0.33, 60))
SIMPLEX_BLURS = (1.5, 0.3, 0.0)
# Another restart is worth its time after one that gained about a matched point.
MAX_RESTARTS, MIN_RESTART_GAIN = 5, 3.0
# At this share of the points' spacing, a match is still 7 times likelier than chance.
BLUR_PER_SPACING = 0.15
REFINED_POSES = 3
SIMPLEX_STEPS = 250
# Two poses are one if they put the rim within this many starting tolerances of each other.
SAME_POSE = 3.3


class Locator:
    """Searches observations for one density. `points_only` drops the relation term, and changes nothing else."""

    def __init__(self, density: StructureDensity, points_only: bool = False) -> None:
        self.density, self.scorer = density, PoseScorer(density, points_only)
        self.pair_table = np.zeros((len(density.means), len(density.means), 2))
        if density.arity == 2:
            self.pair_table = np.ascontiguousarray(np.dstack([self.scorer.table, self.scorer.weights]))
        self.features = np.c_[self.scorer.means, density.covariances.reshape(-1, 9)]
        self._templates: dict[bool, PairTemplates] = {}

    def templates(self, stereographic: bool) -> PairTemplates:
        """Made on first use. Threads that race here make the same ones."""
        if stereographic not in self._templates:
            self._templates[stereographic] = make_templates(self.density, self.pair_table[..., 0], stereographic)
        return self._templates[stereographic]

    def locate(self, prepared: PreparedObservation) -> list[StructurePlacement]:
        """Hornegger's eq. 13: the few poses with the highest density, best first."""
        check_same_arity(self.density, prepared.observation)
        if not prepared.is_searchable:
            return []
        templates = self.templates(prepared.point_map.inverse_focal > 0)
        packed = self.packed(prepared)
        poses = starting_poses(templates, prepared.point_map, packed, ROUNDS[0][0])
        if not len(poses):
            return []
        if prepared.focal_is_free:
            poses[:, INVERSE_FOCAL] = self.density.nearness / np.exp(poses[:, LOG_SCALE])
        poses = self._searched_at_random(packed, poses, np.random.default_rng(prepared.seed))
        placements = [self.scorer.placement(prepared, pose) for pose in self._refined_best(packed, poses)]
        return sorted(placements, key=lambda placement: -placement.log_odds)

    def packed(self, prepared: PreparedObservation) -> PackedSearch:
        """The kernels know relations of pairs only. One among more points ranks the refined poses, in `PoseScorer`."""
        points, noise = np.array([*prepared.points.T, prepared.areas]), float(self.density.noise)
        arrays = self.features, self.scorer.rates, self.pair_table, points, prepared.pair_scales
        tolerance = self.templates(prepared.point_map.inverse_focal > 0).tolerance
        max_blur = BLUR_PER_SPACING * float(np.sqrt(np.median(prepared.areas)))
        numbers = self.density.radius, noise, tolerance, max_blur, self.scorer.points_only or self.density.arity > 2
        return PackedSearch(*arrays, *numbers, prepared.focal_is_free)

    def _searched_at_random(self, packed: PackedSearch, poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for count, blur, samples in ROUNDS:
            poses = self._distinct(poses, count, packed.tolerance) if samples else poses
            drawn = _draw_components(len(poses), samples * len(poses), rng)
            normals = rng.standard_normal((len(drawn), STEP_SIZE))
            values = random_search(packed, poses, self.scorer.nearest_directions(poses), blur, drawn, normals)
            # Unmoved starts that fit one part closely can score badly as a whole, so their own order counts too.
            ranks = (-values).argsort(kind="stable").argsort()
            poses = poses[np.argsort(ranks if samples else np.minimum(ranks, 4 * np.arange(len(ranks))), kind="stable")]
        return self._distinct(poses, REFINED_POSES, packed.tolerance)

    def _refined_best(self, packed: PackedSearch, poses: np.ndarray) -> list[np.ndarray]:
        """A pose that fits only one part of the object often draws in the rest when the features are widened again."""
        refined = sorted((self._refined(packed, pose, SIMPLEX_BLURS[1:]) for pose in poses), key=lambda f: -f[0])
        for _ in range(MAX_RESTARTS):
            before, again = refined[0][0], self._refined(packed, refined[0][1], SIMPLEX_BLURS)
            refined[0] = again if again[0] > before else refined[0]
            if again[0] < before + MIN_RESTART_GAIN:
                break
        return [pose for _, pose in refined]

    def _refined(self, packed: PackedSearch, pose: np.ndarray, blurs: tuple[float, ...]) -> tuple[float, np.ndarray]:
        for blur in blurs:
            value, pose = downhill_simplex(packed, pose, int(self.scorer.nearest_directions(pose)), blur, SIMPLEX_STEPS)
        return value, pose

    def _distinct(self, poses: np.ndarray, count: int, tolerance: float) -> np.ndarray:
        """The first `count` poses that repeat no earlier one."""
        poses = poses[: 3 * count]
        scales = np.exp(poses[:, LOG_SCALE, None])
        rims = np.c_[poses[:, :6] * scales / 2, poses[:, [U, V]] / self.density.radius]
        squares = (rims**2).sum(1)
        repeats = np.tril(squares + squares[:, None] - 2 * rims @ rims.T < (SAME_POSE * tolerance * scales) ** 2, -1)
        return poses[~repeats.any(1)][:count]


def _draw_components(count: int, samples: int, rng: np.random.Generator) -> np.ndarray:
    """The mixture's weights fall with rank, to half from the best component to the worst."""
    return (count * (2 - np.sqrt(4 - 3 * rng.random(samples)))).astype(np.int64).clip(0, count - 1)
