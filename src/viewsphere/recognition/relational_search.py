"""Hornegger's localisation (eq. 13): adaptive random search with a Gaussian mixture, then downhill simplex."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.geometry.pose import Pose, rotation_from_vector, rotation_vector, turn_towards
from viewsphere.recognition import relational_score as compiled
from viewsphere.recognition.relational_scene import Scene
from viewsphere.recognition.relational_score import INVERSE_FOCAL, LOG_SCALE, STEP_SIZE, Problem, U, V
from viewsphere.recognition.relational_starts import RELATED, Templates, make_templates, starting_poses
from viewsphere.structure.density import StructureDensity, check_same_arity, contract, distinct_tuples
from viewsphere.structure.normals import assign, inverse_2x2, project_features

# The random search's rounds: the mixture's components, the blur in starting tolerances, and the samples for each.
ROUNDS = ((1000, 0.9, 0), (60, 0.8, 12), (20, 0.55, 40), (8, 0.33, 60))
SIMPLEX_BLURS = (1.5, 0.3, 0.0)
# Another restart is worth its time after one that gained about a matched point.
MAX_RESTARTS, MIN_RESTART_GAIN = 5, 3.0
# At this share of the points' spacing, a match is still 7 times likelier than chance.
BLUR_PER_SPACING = 0.15
FINALISTS = 3
SIMPLEX_STEPS = 250
# Two poses are one if they put the rim within this many starting tolerances of each other.
SAME_POSE = 3.3
# Real background is no scatter of independent points: other things have corners and edges in rows too. In generated
# clutter without the object, 9 best fits in 10 stayed under this margin. The slope tempers the rest; it is not fitted.
MARGIN_PER_FEATURE, FREE_FEATURES, ODDS_PER_EVIDENCE = 1.0, 3, 0.3


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a structure density fits an observation."""

    projection: np.ndarray
    """(3, 4), to the points without distortion. With no camera it is affine: R is [:2, :3], and t is [:2, 3]."""
    T_camera_object: Pose
    """With no camera, the translation is t, in the points' unit, with z = 0."""
    covariance: np.ndarray
    """(6, 6), over the twist of `Pose.moved`. With no camera, ln of the scale takes the place of z."""
    evidence: float
    """The log-likelihood ratio against background, at this pose."""
    log_odds: float
    """That the object is here, and not background that happens to fit at one of the many poses."""


class Locator:
    """Searches scenes for one density. `points_only` drops the relation term, and changes nothing else."""

    def __init__(self, density: StructureDensity, points_only: bool = False) -> None:
        self.density, self.points_only = density, points_only
        self.rates = np.ascontiguousarray(density.rates[:, :-1])
        self.table = density.relation_table[(slice(-1),) * density.arity]
        self.weights = _relation_weights(self.table, np.minimum(self.rates.max(0), 1))
        self.pair_table = np.zeros((len(density.means), len(density.means), 2))
        if density.arity == 2:
            self.pair_table = np.ascontiguousarray(np.dstack([self.table, self.weights]))
        self.means, self.radius = density.means - density.centre, density.radius
        self.features = np.c_[self.means, density.covariances.reshape(-1, 9)]
        self._templates: dict[bool, Templates] = {}

    def templates(self, stereographic: bool) -> Templates:
        """Made on first use. Threads that race here make the same ones."""
        if stereographic not in self._templates:
            self._templates[stereographic] = make_templates(self.density, self.pair_table[..., 0], stereographic)
        return self._templates[stereographic]

    def locate(self, scene: Scene) -> list[Placement]:
        """The best few placements, best first: adaptive random search, then downhill simplex."""
        check_same_arity(self.density, scene.observation)
        if not scene.is_searchable:
            return []
        templates = self.templates(scene.targets.inverse_focal > 0)
        problem = self.problem(scene)
        poses = starting_poses(templates, scene.targets, problem, ROUNDS[0][0])
        if not len(poses):
            return []
        if scene.focal_is_free:
            poses[:, INVERSE_FOCAL] = self.density.nearness / np.exp(poses[:, LOG_SCALE])
        poses = self._searched_at_random(problem, poses, np.random.default_rng(scene.seed))
        placements = [self.placement(scene, pose) for pose in self._finished(problem, poses)]
        return sorted(placements, key=lambda placement: -placement.log_odds)

    def cells(self, poses: np.ndarray) -> np.ndarray:
        """The last row of a pose's rotation is the line of sight."""
        return (poses[..., 6:9] @ self.density.directions.T).argmin(-1)

    def problem(self, scene: Scene) -> Problem:
        """The kernels know relations of pairs only. One among more points ranks the finalists, in `placement`."""
        points, noise = np.array([*scene.points.T, scene.areas]), float(self.density.noise)
        arrays = self.features, self.rates, self.pair_table, points, scene.pair_scales
        tolerance = self.templates(scene.targets.inverse_focal > 0).tolerance
        max_blur = BLUR_PER_SPACING * float(np.sqrt(np.median(scene.areas)))
        numbers = self.radius, noise, tolerance, max_blur, self.points_only or self.density.arity > 2
        return Problem(*arrays, *numbers, scene.focal_is_free)

    def placement(self, scene: Scene, pose: np.ndarray) -> Placement:
        """Weigh one pose by the whole density."""
        linear = np.empty(9)
        compiled.fill_projection(pose, linear)
        projection = np.c_[linear.reshape(3, 3), [pose[U], pose[V], 1]]
        features = project_features(self.means, self.density.covariances, projection, float(self.density.noise))
        rates = self.rates[self.cells(pose)]
        mixture, shares = assign(scene.points, features, rates, 1 / scene.areas)
        evidence = np.log(mixture * scene.areas).sum() - rates.sum()
        if not self.points_only:
            evidence += self._relation_term(scene, shares[:, :-1])

        T_camera_centred, scale = _rigid_pose(pose, scene.inverse_focal), np.exp(pose[LOG_SCALE])
        if scene.focal_is_free and np.count_nonzero(rates) > 3:
            T_camera_centred = _refitted(T_camera_centred, self.means[rates > 0], features.means[rates > 0], scene)
        by_twist = _point_jacobians(T_camera_centred, self.means, self.density.centre, scale, scene.inverse_focal)
        information = by_twist.mT @ inverse_2x2(features.covariances)[0] @ by_twist
        prior = self._prior_information(scene, T_camera_centred, scale)
        covariance = np.linalg.inv(prior + np.tensordot(np.minimum(shares[:, :-1].sum(0), 1), information, 1))
        # Laplace's rule turns eq. 13's maximum into the integral over poses, which "nothing here" needs. It takes the
        # features that should have been seen, or a pose would gain by matching fewer.
        expected = prior + np.tensordot(np.minimum(rates, 1), information, 1)
        log_share = (np.linalg.slogdet(prior)[1] - np.linalg.slogdet(expected)[1]) / 2
        log_odds = ODDS_PER_EVIDENCE * (evidence + log_share - MARGIN_PER_FEATURE * max(rates.sum() - FREE_FEATURES, 1))

        T_camera_object = T_camera_centred @ Pose(np.eye(3), -self.density.centre * (1 if scene.camera else scale))
        if scene.camera is None:
            T_camera_object = Pose(T_camera_object.rotation, T_camera_object.translation * [1, 1, 0])
        projection[:, 3] -= projection[:, :3] @ self.density.centre
        return Placement(scene.to_pixels @ projection, T_camera_object, covariance, float(evidence), float(log_odds))

    def _searched_at_random(self, problem: Problem, poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for count, blur, samples in ROUNDS:
            poses = self._distinct(poses, count, problem.tolerance) if samples else poses
            drawn = _draw_components(len(poses), samples * len(poses), rng)
            normals = rng.standard_normal((len(drawn), STEP_SIZE))
            values = compiled.random_search(problem, poses, self.cells(poses), blur, drawn, normals)
            # Unmoved starts that fit one part closely can score badly as a whole, so their own order counts too.
            ranks = (-values).argsort(kind="stable").argsort()
            poses = poses[np.argsort(ranks if samples else np.minimum(ranks, 4 * np.arange(len(ranks))), kind="stable")]
        return self._distinct(poses, FINALISTS, problem.tolerance)

    def _finished(self, problem: Problem, poses: np.ndarray) -> list[np.ndarray]:
        """A pose that fits only one part of the object often draws in the rest when the features are widened again."""
        finalists = sorted((self._polished(problem, pose, SIMPLEX_BLURS[1:]) for pose in poses), key=lambda f: -f[0])
        for _ in range(MAX_RESTARTS):
            before, again = finalists[0][0], self._polished(problem, finalists[0][1], SIMPLEX_BLURS)
            finalists[0] = again if again[0] > before else finalists[0]
            if again[0] < before + MIN_RESTART_GAIN:
                break
        return [pose for _, pose in finalists]

    def _polished(self, problem: Problem, pose: np.ndarray, blurs: tuple[float, ...]) -> tuple[float, np.ndarray]:
        for blur in blurs:
            value, pose = compiled.downhill_simplex(problem, pose, int(self.cells(pose)), blur, SIMPLEX_STEPS)
        return value, pose

    def _prior_information(self, scene: Scene, T_camera_centred: Pose, scale: float) -> np.ndarray:
        """Of a normal with the volume of: any place among the points, a tenfold range of scale, any rotation (8π²)."""
        width = max(scene.distances.max(), 2 * self.radius * scale) / (scale if scene.camera else 1)
        depth = np.log(10) * (T_camera_centred.translation[2] if scene.camera else 1)
        return np.diag(2 * np.pi / np.array([width, width, depth, *[np.cbrt(8 * np.pi**2)] * 3]) ** 2)

    def _relation_term(self, scene: Scene, shares: np.ndarray) -> float:
        """Σ ln p(v | the tuple's points) / p(v | background). A tuple with a background member is like background."""
        kept, arity = np.flatnonzero(shares.sum(1) > 1e-6), self.density.arity
        tuples, shares = np.ix_(*[kept] * arity), shares[kept]
        chance, relation = scene.chance[tuples], scene.observation.relation[tuples]
        on_object = contract(np.ones((1,) * arity), shares.sum(1, keepdims=True), range(arity))
        related = chance + compiled.RELATION_TRUST * (contract(self.table, shares, range(arity)) - on_object * chance)
        ratios = np.where(relation, related / chance, (1 - related) / (1 - chance))
        weights = np.where(relation, self.weights[np.ix_(*[shares.argmax(1)] * arity)], 1)
        return float((weights * np.log(ratios))[distinct_tuples(len(kept), arity)].sum()) / math.factorial(arity)

    def _distinct(self, poses: np.ndarray, count: int, tolerance: float) -> np.ndarray:
        """The first `count` poses that repeat no earlier one."""
        poses = poses[: 3 * count]
        scales = np.exp(poses[:, LOG_SCALE, None])
        rims = np.c_[poses[:, :6] * scales / 2, poses[:, [U, V]] / self.radius]
        squares = (rims**2).sum(1)
        repeats = np.tril(squares + squares[:, None] - 2 * rims @ rims.T < (SAME_POSE * tolerance * scales) ** 2, -1)
        return poses[~repeats.any(1)][:count]


def _relation_weights(table: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Eq. 6 takes relations as independent. But k points on one line are all joined, which is one fact and not k².

    So a pair counts for less, the more features are related to both of its members.
    """
    if table.ndim > 2:
        return np.ones_like(table)
    likely = table * (table > RELATED) * ~np.eye(len(table), dtype=bool)
    return 1 / (1 + likely * rates @ likely)


def _draw_components(count: int, samples: int, rng: np.random.Generator) -> np.ndarray:
    """The mixture's weights fall with rank, to half from the best component to the worst."""
    return (count * (2 - np.sqrt(4 - 3 * rng.random(samples)))).astype(np.int64).clip(0, count - 1)


def _rigid_pose(pose: np.ndarray, inverse_focal: float) -> Pose:
    """Of the object's centre, before a camera of this focal length. It looks the same there, but for perspective."""
    ray = np.array([pose[U] * inverse_focal, pose[V] * inverse_focal, 1])
    centre = ray / inverse_focal / np.exp(pose[LOG_SCALE]) if inverse_focal else np.array([pose[U], pose[V], 0])
    return Pose(turn_towards(ray) @ pose[:9].reshape(3, 3), centre)


def _refitted(T_camera_centred: Pose, means: np.ndarray, images: np.ndarray, scene: Scene) -> Pose:
    """The answer is a pose for the assumed camera, so it takes the one that best draws what the search found."""
    start = rotation_vector(T_camera_centred.rotation)[:, None], T_camera_centred.translation[:, None].copy()
    vector, translation = cv2.solvePnPRefineLM(means, images * scene.inverse_focal, np.eye(3), np.zeros(4), *start)
    return Pose(rotation_from_vector(vector), translation)


def _point_jacobians(
    T_camera_centred: Pose, means: np.ndarray, centre: np.ndarray, scale: float, inverse_focal: float
) -> np.ndarray:
    """Of each feature's image by the twist (n, 2, 6)."""
    arms = (means + centre) @ T_camera_centred.rotation.T
    by_turn = np.cross(np.eye(3), arms[:, None]).mT
    shifts = np.broadcast_to(np.eye(3), by_turn.shape)
    if not inverse_focal:
        return np.dstack([shifts[:, :2, :2], scale * arms[:, :2, None], scale * by_turn[:, :2]])
    points = T_camera_centred.apply(means)
    by_point = np.dstack([shifts[:, :2, :2], -points[:, :2] / points[:, 2:]]) / (inverse_focal * points[:, 2:, None])
    return by_point @ np.dstack([shifts, by_turn])
