"""Several views at once, from cameras whose relative poses are known: Hornegger's open problem.

Given the object and its pose, the views are independent, so their log-likelihood ratios add. Each view's is fitted
near the common pose and stands for itself by its peak and covariance (Laplace's approximation). The prior is paid once,
and in any view the object may be hidden.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.compute.blas import serial_blas
from viewsphere.compute.threads import parallel_map
from viewsphere.detection.checks import check_probability, checked_input
from viewsphere.detection.decide import Bid, decide
from viewsphere.detection.detection import Detection
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.pose_errors import pose_gap
from viewsphere.model import Model, Unit
from viewsphere.tracking.target import EXPECTED_LOG_ODDS, Target
from viewsphere.tracking.tiles import window_around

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
    image: np.ndarray
    camera: Camera
    T_camera_rig: Pose
    bids: list[Bid]

    def in_radii(self, target: Target) -> Pose:
        return Pose(self.T_camera_rig.rotation, self.T_camera_rig.translation / target.S_object_unit.scale)


class _Joint(NamedTuple):
    target: Target
    estimate: _Estimate
    log_odds: float
    bids: dict[int, Bid]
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
    seeds = [(n, bid) for n, view in enumerate(views) for bid in view.bids if bid.log_odds > SEED_LOG_ODDS]
    targets = {model: Target(recognizer, model) for model in {bid.model for _, bid in seeds}}
    joints: list[_Joint] = []
    for number, bid in sorted(seeds, key=lambda seed: -seed[1].log_odds):
        if not any(_explains(joint, views[number], bid) for joint in joints):
            joints.append(_fit_jointly(targets[bid.model], views, number, bid))
    decided = sorted(zip(_probabilities(joints, len(views)), joints, strict=True), key=lambda pair: -pair[0])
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
    inputs, poses = list(map(checked_input, images, cameras)), list(map(rigid_pose, T_camera_rig))
    bids = parallel_map(lambda pair: recognizer.bids(*pair, pair[1]), inputs)
    return [_View(*pair, pose, own) for pair, pose, own in zip(inputs, poses, bids, strict=True)]


def _explains(joint: _Joint, view: _View, bid: Bid) -> bool:
    expected = view.in_radii(joint.target) @ joint.estimate.pose
    return bid.model is joint.target.model and pose_gap(expected, joint.target.pose_of(bid, expected)) < SAME_GAP


def _fit_jointly(target: Target, views: Sequence[_View], first: int, seed: Bid) -> _Joint:
    """Each further view is sought where those before it put the object."""
    measurement = target.measured(seed)
    estimate = _Estimate(measurement.pose, measurement.covariance).seen_from(views[first].in_radii(target).inverse())
    log_odds, bids = seed.log_odds, {first: target.settled(seed, measurement)}
    for number, view in enumerate(views):
        T_camera_rig = view.in_radii(target)
        expected = estimate.seen_from(T_camera_rig)
        if number == first or not window_around(expected.pose.translation, view.camera):
            continue
        log_ratio, product, bid = max(_sightings(target, view, expected), key=lambda sighting: sighting[0])
        log_odds += float(np.logaddexp(log_ratio, HIDDEN_LOG_CHANCE))
        if bid and log_ratio > 0:
            estimate, bids[number] = product.seen_from(T_camera_rig.inverse()), bid
    return _Joint(target, estimate, log_odds, bids)


def _sightings(target: Target, view: _View, expected: _Estimate) -> list[tuple[float, _Estimate, Bid | None]]:
    """Each fit near the expected pose: its log-likelihood ratio at the joint pose, that pose, and its bid."""
    found = [bid for bid in view.bids if bid.model is target.model]
    sightings: list[tuple[float, _Estimate, Bid | None]] = [(-np.inf, expected, None)]
    for bid in found + target.bids_near(view.image, view.camera, expected.pose):
        log_ratio = bid.claim.log_odds + EXPECTED_LOG_ODDS
        if log_ratio > HIDDEN_LOG_CHANCE and pose_gap(expected.pose, target.pose_of(bid, expected.pose)) < MAX_GAP:
            measurement = target.measured(bid, expected.pose)
            product, chi_squared = expected.times(_Estimate(measurement.pose, measurement.covariance))
            if chi_squared < MAX_CHI_SQUARED:
                misfit = (FREEDOM + 6) / 2 * np.log1p(chi_squared / FREEDOM)
                sightings.append((log_ratio - misfit, product, target.settled(bid, measurement)))
    return sightings


def _probabilities(joints: Sequence[_Joint], view_count: int) -> list[float]:
    """The one decision, with the joint log-odds. Objects that any one camera sees apart are not rivals."""
    probabilities = [0.0] * len(joints)
    for number in range(view_count):
        present = {joint.bids[number].claim: n for n, joint in enumerate(joints) if number in joint.bids}
        for verdict in decide(replace(joints[n].bids[number], log_odds=joints[n].log_odds) for n in present.values()):
            n = present[verdict.bids[0].claim]
            probabilities[n] = max(probabilities[n], verdict.probability)
    return probabilities


def _detection(joint: _Joint, probability: float, views: Sequence[_View]) -> FusedDetection:
    model, S, (pose, covariance) = joint.target.model, joint.target.S_object_unit, joint.estimate
    in_rig = _Estimate(S.pose(pose), S.covariance(pose, covariance) + model.symmetry.spread(S.pose(pose)))
    in_views = {
        n: Detection(model, probability, *in_rig.seen_from(views[n].T_camera_rig), views[n].camera)
        for n in sorted(joint.bids)
    }
    return FusedDetection(model, probability, *in_rig, in_views)
