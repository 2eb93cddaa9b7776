"""Several views at once, from cameras whose relative poses are known: Hornegger's open problem.

Given the object and its pose, the views are independent, so their log-likelihood ratios add. Each view's is fitted
near the common pose and stands for itself by its peak and covariance (Laplace's approximation). The prior is paid once,
and in any view the object may be hidden.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.compute.blas import serial_blas
from viewsphere.compute.threads import parallel_map
from viewsphere.detection.checks import check_probability, checked_input
from viewsphere.detection.clusters import clustered
from viewsphere.detection.decide import decide
from viewsphere.detection.detection import Detection
from viewsphere.detection.recognizer import Recognizer
from viewsphere.detection.searches import Searches
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.pose_errors import pose_gap
from viewsphere.imaging.observation import Observation
from viewsphere.methods.interface import Hypothesis
from viewsphere.model import Model, Unit
from viewsphere.tracking.local import EXPECTED_LOG_ODDS, Seeker, nearest_twin
from viewsphere.tracking.tiles import window_around

log = logging.getLogger(__name__)

# A pose starts a joint fit if one view alone gives it these log-odds, and no joint fit has come this near it.
SEED_LOG_ODDS, SAME_GAP = -4.0, 0.1
# The log chance that an object within a camera's field is hidden from it, or shows a side that was not learned.
HIDDEN_LOG_CHANCE = -2.0
# Views disagree as Student's t with these degrees of freedom. Beyond this χ², or this gap, they see different things.
FREEDOM, MAX_CHI_SQUARED, MAX_GAP = 10, 100.0, 1.0
# Rotations that were typed with three decimals are this far from orthogonal.
ROUNDING = 5e-3


@dataclass(frozen=True, eq=False)
class FusedDetection:
    model: Model = field(repr=False)
    probability: float
    T_rig_object: Pose
    covariance: np.ndarray = field(repr=False)
    """(6, 6): translation, then rotation about the object's origin, both in the rig's axes."""
    views: dict[int, Detection] = field(repr=False)
    """The same pose in each camera that bears it out, by that camera's position in the rig."""

    @property
    def object(self) -> str:
        return self.model.name

    @property
    def unit(self) -> Unit:
        return self.model.unit


class _Estimate(NamedTuple):
    """Of the unit frame."""

    pose: Pose
    covariance: np.ndarray

    @staticmethod
    def of(finished: Hypothesis) -> "_Estimate":
        return _Estimate(finished.T_camera_unit, finished.finished_covariance)

    def seen_from(self, T_new_old: Pose) -> "_Estimate":
        return _Estimate(T_new_old @ self.pose, T_new_old.apply_to_covariance(self.covariance))

    def times(self, other: "_Estimate") -> tuple["_Estimate", float]:
        """The product of two normal densities, and the χ² of their disagreement."""
        twist, spread = self.pose.twist_to(other.pose), self.covariance + other.covariance
        gain = np.linalg.solve(spread, self.covariance).T
        covariance = gain @ other.covariance
        product = _Estimate(self.pose.moved(gain @ twist), (covariance + covariance.T) / 2)
        return product, float(twist @ np.linalg.solve(spread, twist))


class _View(NamedTuple):
    observation: Observation
    T_camera_rig: Pose
    found: list[Hypothesis]

    def in_radii(self, model: Model) -> Pose:
        return Pose(self.T_camera_rig.rotation, self.T_camera_rig.translation / model.S_object_unit.scale)


class _Joint(NamedTuple):
    model: Model
    estimate: _Estimate
    log_odds: float
    found: dict[int, Hypothesis]
    """Of the views that bear it out."""


@serial_blas()
def fuse(
    recognizer: Recognizer,
    images: Sequence[np.ndarray],
    cameras: Sequence[Camera | np.ndarray],
    T_camera_rig: Sequence[Pose | ArrayLike],
    min_probability: float = 0.5,
) -> list[FusedDetection]:
    """The objects in RGB images that were taken at one moment, each once, most probable first.

    Each camera's `T_camera_rig`, in metres, takes points from one common frame, the rig's, into its own.
    """
    check_probability(min_probability)
    views = _searched_views(recognizer, images, cameras, T_camera_rig)
    seeds = [(n, one) for n, view in enumerate(views) for one in view.found if one.log_odds > SEED_LOG_ODDS]
    seekers = {model: Seeker(recognizer.searches, model) for model in {one.model for _, one in seeds}}
    joints: list[_Joint] = []
    for number, one in sorted(seeds, key=lambda seed: -seed[1].log_odds):
        if not any(_explains(joint, views[number], one) for joint in joints):
            joints.append(_fit_jointly(seekers[one.model], views, number, one))
    log.debug(
        "%d hypotheses of %d views are above %.0f, and start %d joint fits",
        len(seeds),
        len(views),
        SEED_LOG_ODDS,
        len(joints),
    )
    decided = sorted(
        zip(_probabilities(joints, len(views), recognizer.searches), joints, strict=True), key=lambda pair: -pair[0]
    )
    return [_detection(joint, p, views) for p, joint in decided if p > 0 and p >= min_probability]


def rigid_pose(matrix: Pose | ArrayLike) -> Pose:
    """A 4×4 or 3×4 matrix as a user gave it, with its rounding errors removed."""
    try:
        array = np.asarray(matrix, np.float64)
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.shape in ((4, 4), (3, 4)) and np.isfinite(array).all() and (array[3:] == (0, 0, 0, 1)).all():
        left, stretches, right = np.linalg.svd(array[:3, :3])
        if np.abs(stretches - 1).max() < ROUNDING and np.linalg.det(array[:3, :3]) > 0:
            return Pose(left @ right, array[:3, 3])
    raise InputError("Each T_camera_rig must be a 4×4 matrix, row by row, of a rotation and a translation in metres.")


def check_metres(models: Sequence[Model]) -> None:
    if unscaled := [model.name for model in models if model.unit != "m"]:
        raise InputError(
            f"Several cameras need models in metres, and {unscaled[0]} has no size. Give it one with "
            "`viewsphere edit MODEL --size 95mm`."
        )


def _searched_views(
    recognizer: Recognizer,
    images: Sequence[np.ndarray],
    cameras: Sequence[Camera | np.ndarray],
    T_camera_rig: Sequence[Pose | ArrayLike],
) -> list[_View]:
    if not 0 < len(images) == len(cameras) == len(T_camera_rig) or any(camera is None for camera in cameras):
        raise InputError("Give one camera and one T_camera_rig for each image.")
    check_metres(recognizer.models)
    inputs = [Observation(*checked_input(*pair)) for pair in zip(images, cameras, strict=True)]
    poses = list(map(rigid_pose, T_camera_rig))
    found = parallel_map(lambda observation: recognizer.searches.find(observation, observation.camera), inputs)
    return [_View(*parts) for parts in zip(inputs, poses, found, strict=True)]


def _explains(joint: _Joint, view: _View, one: Hypothesis) -> bool:
    expected = view.in_radii(joint.model) @ joint.estimate.pose
    return one.model is joint.model and pose_gap(expected, nearest_twin(one, expected)) < SAME_GAP


def _fit_jointly(seeker: Seeker, views: Sequence[_View], first: int, seed: Hypothesis) -> _Joint:
    """Each further view is sought where those before it put the object."""
    finished = seeker.finished(seed)
    estimate = _Estimate.of(finished).seen_from(views[first].in_radii(seeker.model).inverse())
    log_odds, found = seed.log_odds, {first: finished}
    for number, view in enumerate(views):
        T_camera_rig = view.in_radii(seeker.model)
        expected = estimate.seen_from(T_camera_rig)
        if number == first or not window_around(expected.pose.translation, view.observation.camera):
            continue
        log_ratio, product, one = max(_sightings(seeker, view, expected), key=lambda sighting: sighting[0])
        log_odds += float(np.logaddexp(log_ratio, HIDDEN_LOG_CHANCE))
        if one and log_ratio > 0:
            estimate, found[number] = product.seen_from(T_camera_rig.inverse()), one
    return _Joint(seeker.model, estimate, log_odds, found)


def _sightings(seeker: Seeker, view: _View, expected: _Estimate) -> list[tuple[float, _Estimate, Hypothesis | None]]:
    """Each fit near the expected pose: its log-likelihood ratio at the joint pose, that pose, and its hypothesis."""
    searched = [one for one in view.found if one.model is seeker.model]
    sightings: list[tuple[float, _Estimate, Hypothesis | None]] = [(-np.inf, expected, None)]
    for one in searched + seeker.near(view.observation, expected.pose):
        log_ratio = one.evidence + EXPECTED_LOG_ODDS
        if log_ratio > HIDDEN_LOG_CHANCE and pose_gap(expected.pose, nearest_twin(one, expected.pose)) < MAX_GAP:
            finished = seeker.finished(one, expected.pose)
            product, chi_squared = expected.times(_Estimate.of(finished))
            if chi_squared < MAX_CHI_SQUARED:
                misfit = (FREEDOM + 6) / 2 * np.log1p(chi_squared / FREEDOM)
                sightings.append((log_ratio - misfit, product, finished))
    return sightings


def _probabilities(joints: Sequence[_Joint], view_count: int, searches: Searches) -> list[float]:
    """The one decision, with the joint log-odds. Objects that any one camera sees apart are not rivals."""
    probabilities = [0.0] * len(joints)
    for number in range(view_count):
        present = {joint.found[number].footprint: n for n, joint in enumerate(joints) if number in joint.found}
        sightings = [(joints[n].found[number], joints[n].log_odds) for n in present.values()]
        for verdict in decide(clustered((one.adjusted(odds - one.log_odds) for one, odds in sightings), searches)):
            n = present[verdict.best.footprint]
            probabilities[n] = max(probabilities[n], verdict.probability)
    return probabilities


def _detection(joint: _Joint, probability: float, views: Sequence[_View]) -> FusedDetection:
    model, S, (pose, covariance) = joint.model, joint.model.S_object_unit, joint.estimate
    in_rig = _Estimate(S.pose(pose), S.covariance(pose, covariance) + model.symmetry.spread(S.pose(pose)))
    in_views = {
        n: Detection(model, probability, *in_rig.seen_from(views[n].T_camera_rig), views[n].observation.camera)
        for n in sorted(joint.found)
    }
    return FusedDetection(model, probability, *in_rig, in_views)
