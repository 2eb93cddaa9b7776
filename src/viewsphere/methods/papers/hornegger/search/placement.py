"""What one pose is worth: its evidence by the whole density, its covariance, and the odds that the object is there."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.geometry.pose import Pose, rotation_from_vector, rotation_vector, turn_towards
from viewsphere.methods.papers.hornegger.density import StructureDensity, contract, distinct_tuples
from viewsphere.methods.papers.hornegger.normals import assign, inverse_2x2, project_features, project_points
from viewsphere.methods.papers.hornegger.search.prepared import PreparedObservation
from viewsphere.methods.papers.hornegger.search.score import LOG_SCALE, RELATION_TRUST, U, V, fill_projection
from viewsphere.methods.papers.hornegger.search.templates import RELATED

# Real background is no scatter of independent points: other things have corners and edges in rows too. In generated
# clutter without the object, 9 best fits in 10 stayed under this margin. The slope tempers the rest; it is not fitted.
MARGIN_PER_FEATURE, FREE_FEATURES, ODDS_PER_EVIDENCE = 1.0, 3, 0.3
# Chance needs points to choose from. In photos of rooms and of other objects, 9 best fits in 10 stayed under a margin
# of a tenth of the image's points, however many features the model had.
MARGIN_PER_POINT, MARGIN_FOR_FEW_POINTS = 0.1, 3.0


@dataclass(frozen=True, eq=False)
class StructurePlacement:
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


class PoseScorer:
    """Weighs poses, given as `score` lays them out, by one density."""

    def __init__(self, density: StructureDensity, points_only: bool = False) -> None:
        self.density, self.points_only = density, points_only
        self.means, self.rates = density.means - density.centre, np.ascontiguousarray(density.rates[:, :-1])
        self.table = density.relation_table[(slice(-1),) * density.arity]
        self.weights = _relation_weights(self.table, np.minimum(self.rates.max(0), 1))

    def nearest_directions(self, poses: np.ndarray) -> np.ndarray:
        """The last row of a pose's rotation is the line of sight."""
        return (poses[..., 6:9] @ self.density.directions.T).argmin(-1)

    def expected_points(self, pose: np.ndarray) -> np.ndarray:
        """The images (n, 2) of the features that show at a pose."""
        return project_points(self.means[self.rates[self.nearest_directions(pose)] > 0], _projection(pose))[0]

    def placement(self, prepared: PreparedObservation, pose: np.ndarray) -> StructurePlacement:
        density, rates, scale = self.density, self.rates[self.nearest_directions(pose)], np.exp(pose[LOG_SCALE])
        projection = _projection(pose)
        features = project_features(self.means, density.covariances, projection, float(density.noise))
        mixture, shares = assign(prepared.points, features, rates, 1 / prepared.areas)
        evidence = np.log(mixture * prepared.areas).sum() - rates.sum()
        evidence += 0 if self.points_only else self._relation_term(prepared, shares[:, :-1])

        T_camera_centred = _rigid_pose(pose, prepared.inverse_focal)
        if prepared.focal_is_free and np.count_nonzero(rates) > 3:
            T_camera_centred = _refitted(T_camera_centred, self.means[rates > 0], features.means[rates > 0], prepared)
        by_twist = _point_jacobians(T_camera_centred, self.means, density.centre, scale, prepared.inverse_focal)
        information = by_twist.swapaxes(-1, -2) @ inverse_2x2(features.covariances)[0] @ by_twist
        prior = self._prior_information(prepared, T_camera_centred, scale)
        covariance = np.linalg.inv(prior + np.tensordot(np.minimum(shares[:, :-1].sum(0), 1), information, 1))

        projection[:, 3] -= projection[:, :3] @ density.centre
        T_camera_object = self._from_origin(prepared, T_camera_centred, scale)
        log_odds = _log_odds(evidence, rates, prior, information, len(prepared.points))
        return StructurePlacement(
            prepared.to_pixels @ projection, T_camera_object, covariance, float(evidence), log_odds
        )

    def _from_origin(self, prepared: PreparedObservation, T_camera_centred: Pose, scale: float) -> Pose:
        """`StructurePlacement.T_camera_object`"""
        T = T_camera_centred @ Pose(np.eye(3), -self.density.centre * (1 if prepared.camera else scale))
        return T if prepared.camera else Pose(T.rotation, T.translation * [1, 1, 0])

    def _prior_information(self, prepared: PreparedObservation, T_camera_centred: Pose, scale: float) -> np.ndarray:
        """Of a normal with the volume of: any place among the points, a tenfold range of scale, any rotation (8π²)."""
        width = max(prepared.distances.max(), 2 * self.density.radius * scale) / (scale if prepared.camera else 1)
        depth = np.log(10) * (T_camera_centred.translation[2] if prepared.camera else 1)
        return np.diag(2 * np.pi / np.array([width, width, depth, *[np.cbrt(8 * np.pi**2)] * 3]) ** 2)

    def _relation_term(self, prepared: PreparedObservation, shares: np.ndarray) -> float:
        """Σ ln p(v | the tuple's points) / p(v | background). A tuple with a background member is like background."""
        kept, arity = np.flatnonzero(shares.sum(1) > 1e-6), self.density.arity
        tuples, shares = np.ix_(*[kept] * arity), shares[kept]
        chance, relation = prepared.chance[tuples], prepared.observation.relation[tuples]
        on_object = contract(np.ones((1,) * arity), shares.sum(1, keepdims=True), range(arity))
        related = chance + RELATION_TRUST * (contract(self.table, shares, range(arity)) - on_object * chance)
        ratios = np.where(relation, related / chance, (1 - related) / (1 - chance))
        weights = np.where(relation, self.weights[np.ix_(*[shares.argmax(1)] * arity)], 1)
        return float((weights * np.log(ratios))[distinct_tuples(len(kept), arity)].sum()) / math.factorial(arity)


def _log_odds(
    evidence: float, rates: np.ndarray, prior: np.ndarray, information: np.ndarray, point_count: int
) -> float:
    """Laplace's rule turns the best pose's evidence into the integral over poses, which "nothing here" needs.

    It takes the features that should have been seen, or a pose would gain by matching fewer.
    """
    expected = prior + np.tensordot(np.minimum(rates, 1), information, 1)
    log_share = (np.linalg.slogdet(prior)[1] - np.linalg.slogdet(expected)[1]) / 2
    margin = min(
        MARGIN_PER_FEATURE * max(rates.sum() - FREE_FEATURES, 1),
        max(MARGIN_PER_POINT * point_count, MARGIN_FOR_FEW_POINTS),
    )
    return float(ODDS_PER_EVIDENCE * (evidence + log_share - margin))


def _relation_weights(table: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """A pair counts for less, the more features are related to both of its members.

    Hornegger's eq. 6 takes relations as independent. But k points on one line are all joined: one fact, and not k².
    """
    if table.ndim > 2:
        return np.ones_like(table)
    likely = table * (table > RELATED) * ~np.eye(len(table), dtype=bool)
    return 1 / (1 + likely * rates @ likely)


def _projection(pose: np.ndarray) -> np.ndarray:
    """(3, 4), of points given from the centre."""
    linear = np.empty(9)
    fill_projection(pose, linear)
    return np.c_[linear.reshape(3, 3), [pose[U], pose[V], 1]]


def _rigid_pose(pose: np.ndarray, inverse_focal: float) -> Pose:
    """Of the object's centre, before a camera of this focal length. It looks the same there, but for perspective."""
    ray = np.array([pose[U] * inverse_focal, pose[V] * inverse_focal, 1])
    centre = ray / inverse_focal / np.exp(pose[LOG_SCALE]) if inverse_focal else np.array([pose[U], pose[V], 0])
    return Pose(turn_towards(ray) @ pose[:9].reshape(3, 3), centre)


def _refitted(T_camera_centred: Pose, means: np.ndarray, images: np.ndarray, prepared: PreparedObservation) -> Pose:
    """The answer is a pose for the assumed camera, so it takes the one that best draws what the search found."""
    start = rotation_vector(T_camera_centred.rotation)[:, None], T_camera_centred.translation[:, None].copy()
    vector, translation = cv2.solvePnPRefineLM(means, images * prepared.inverse_focal, np.eye(3), np.zeros(4), *start)
    return Pose(rotation_from_vector(vector), translation)


def _point_jacobians(
    T_camera_centred: Pose, means: np.ndarray, centre: np.ndarray, scale: float, inverse_focal: float
) -> np.ndarray:
    """Of each feature's image by the twist (n, 2, 6)."""
    arms = (means + centre) @ T_camera_centred.rotation.T
    by_turn = np.cross(np.eye(3), arms[:, None]).swapaxes(-1, -2)
    shifts = np.broadcast_to(np.eye(3), by_turn.shape)
    if not inverse_focal:
        return np.dstack([shifts[:, :2, :2], scale * arms[:, :2, None], scale * by_turn[:, :2]])
    points = T_camera_centred.apply(means)
    by_point = np.dstack([shifts[:, :2, :2], -points[:, :2] / points[:, 2:]]) / (inverse_focal * points[:, 2:, None])
    return by_point @ np.dstack([shifts, by_turn])
