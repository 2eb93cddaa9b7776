"""From verdicts to detections: finished poses, their alternatives, and what hides them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from viewsphere.compute.threads import parallel_map
from viewsphere.detection.decide import Bid, Verdict, depth_order
from viewsphere.detection.detection import Alternative, Detection
from viewsphere.detection.footprint import Footprint
from viewsphere.detection.visibility import Visibility, pixel_evidence
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, cross_matrix
from viewsphere.methods.interface import Portrait

# Another pose is reported if it is at least this likely beside the best, and turned further than this from it.
MIN_WEIGHT_RATIO, DISTINCT_ANGLE = 0.05, np.radians(20)
# Only detections this probable hide others.
LIKELY = 0.5


class _Finished(NamedTuple):
    probability: float
    bid: Bid
    poses: list[Alternative]
    footprint: Footprint
    evidence: np.ndarray | None


def conclude(verdicts: Sequence[Verdict], image: np.ndarray, camera: Camera) -> list[Detection]:
    finished = parallel_map(lambda verdict: _finish(verdict, image, camera), verdicts)
    detections = []
    for one in finished:
        (T_camera_object, covariance, _), *alternatives = one.poses
        occluders = [other.footprint for other in finished if other is not one and _hides(other, one)]
        visibility = Visibility(one.footprint, one.evidence, occluders)
        detections.append(
            Detection(one.bid.model, one.probability, T_camera_object, covariance, camera, (*alternatives,), visibility)
        )
    return detections


def _finish(verdict: Verdict, image: np.ndarray, camera: Camera) -> _Finished:
    best, *others = verdict.bids
    symmetry = best.model.symmetry
    first, portrait = _finished_pose(best, 1.0, camera)
    poses = [first]

    def is_new(T: Pose) -> bool:
        return all(T.angle_to(symmetry.nearest_twin(pose.T_camera_object, T)) > DISTINCT_ANGLE for pose in poses)

    for bid in others:
        ratio = min(float(np.exp(bid.log_odds - best.log_odds)), 1.0)
        if ratio > MIN_WEIGHT_RATIO and is_new(bid.footprint.T_camera_object):
            pose = _finished_pose(bid, ratio, camera)[0]
            poses += [pose] if is_new(pose.T_camera_object) else []
    total = sum(pose.weight for pose in poses) * len(symmetry.turns)
    twins = [_turned(pose, turn)._replace(weight=pose.weight / total) for pose in poses for turn in symmetry.turns]
    footprint = Footprint(best.model.shape, camera, first.T_camera_object)
    return _Finished(
        verdict.probability, best, twins, footprint, portrait and pixel_evidence(image, footprint, portrait)
    )


def _finished_pose(bid: Bid, weight: float, camera: Camera) -> tuple[Alternative, Portrait | None]:
    """In the object's frame, with all that widens its covariance."""
    hypothesis, S = bid.claim.finished(), bid.model.S_object_learned
    T = S.pose(hypothesis.T_camera_object)
    covariance = S.covariance(hypothesis.T_camera_object, hypothesis.covariance) + bid.model.symmetry.spread(T)
    if deviation := camera.focal_deviation:
        twist = _twist_with_focal_length(T, bid.model.shape.centre)
        covariance += deviation**2 * np.outer(twist, twist)
    return Alternative(T, covariance, weight), hypothesis.portrait


def _twist_with_focal_length(T_camera_object: Pose, centre: np.ndarray) -> np.ndarray:
    """By the log focal length. A longer lens puts the object further along z, and turns it with its line of sight."""
    position = T_camera_object.apply(centre)
    shift = position * (0, 0, 1)
    turn = cross_matrix(position) @ shift / (position @ position)
    return np.concatenate([shift - cross_matrix(turn) @ T_camera_object.rotation @ centre, turn])


def _turned(pose: Alternative, turn: Pose) -> Alternative:
    """A symmetric twin. If its origin is elsewhere, doubt about the rotation becomes doubt about its position."""
    T, jacobian = pose.T_camera_object @ turn, np.eye(6)
    if turn.translation.any():
        jacobian[:3, 3:] = cross_matrix(pose.T_camera_object.translation - T.translation)
    return Alternative(T, jacobian @ pose.covariance @ jacobian.T, pose.weight)


def _hides(first: _Finished, second: _Finished) -> bool:
    """Whether the first is in front where they overlap: by distance if that is clear, else by who looks right there."""
    front, back = first.footprint, second.footprint
    if first.probability < LIKELY or front.apart_from(back) > 1:
        return False
    if order := depth_order(replace(first.bid, footprint=front), replace(second.bid, footprint=back)):
        return order > 0
    if first.evidence is not None and second.evidence is not None:
        support = [
            float(evidence[own.area][own.covered_by(other)].sum()) * own.step**2
            for evidence, own, other in ((first.evidence, front, back), (second.evidence, back, front))
        ]
        if support[0] != support[1]:
            return support[0] > support[1]
    return first.bid.log_odds > second.bid.log_odds
