"""One model, sought where it is expected: by the last frame of a video, or by another camera."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from viewsphere.detection.decide import Bid
from viewsphere.detection.footprint import Footprint
from viewsphere.detection.recognizer import Recognizer
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector, rotation_vector
from viewsphere.geometry.symmetry import MAX_ORDER
from viewsphere.methods.default.rendering import unit_frame
from viewsphere.methods.interface import FollowingSearch, Hypothesis
from viewsphere.model import Model
from viewsphere.tracking.tiles import Window, window_around

# A search's log-odds pay for trying every pose. An object that is expected at one pose is refunded this much.
EXPECTED_LOG_ODDS = 6.0
# What lies beyond the border is no evidence either way, so with less of its box in view, expectation alone would win.
MIN_SHARE_IN_VIEW = 0.35
# A window, and with it the table that undoes the lens, is kept until the object has moved this many radii.
SAME_WINDOW = 0.25
_TRACE_NEARER_THAN_ANY_TWIN = 1 + 2 * np.cos(np.pi / MAX_ORDER)


class Measurement(NamedTuple):
    """A finished pose in the unit frame."""

    pose: Pose
    covariance: np.ndarray
    T_pose_fitted: Pose
    """Leads back to where the fit ended, which a correction and a turn to a symmetric twin have left."""
    hypothesis: Hypothesis


class Target:
    """Its poses are of the unit frame, whose origin is the shape's centre and whose unit is its radius."""

    def __init__(self, recognizer: Recognizer, model: Model) -> None:
        self.model = model
        self._search, self._number, self._log_prior = recognizer.search_for(model)
        self._follower = self._search.follower(self._number) if isinstance(self._search, FollowingSearch) else None
        learned = model.as_learned()
        self._S_learned_unit = unit_frame(learned.shape)
        self._S_unit_learned = self._S_learned_unit.inverse()
        self.S_object_unit = model.S_object_learned @ self._S_learned_unit
        self.symmetry = learned.symmetry.moved(self._S_unit_learned)
        self._window: tuple[np.ndarray, Camera, Window | None] | None = None

    def bids_near(self, image: np.ndarray, camera: Camera, expected: Pose, enough: float = np.inf) -> list[Bid]:
        """Their log-odds are those of a search that expected nothing. It may stop early at `enough`."""
        if not (window := self._window_around(expected.translation, camera)):
            return []
        part = window.cut(image, camera)
        claims = self._follower(*part, expected, enough - self._log_prior) if self._follower else self._search(*part)
        bids = [Bid.of(claim, self.model, self._log_prior, camera) for claim in claims if claim.model == self._number]
        return [bid for bid in bids if _is_in_view(bid.footprint)]

    def pose_of(self, bid: Bid, near: Pose | None = None) -> Pose:
        """If the object is symmetric, the twin that is nearest the other pose."""
        return self._twin(self._S_unit_learned.pose(bid.claim.T_camera_object), near)

    def measured(self, bid: Bid, near: Pose | None = None) -> Measurement:
        hypothesis, S = bid.claim.finished(), self._S_unit_learned
        pose = self._twin(S.pose(hypothesis.T_camera_object), near)
        covariance = S.covariance(hypothesis.T_camera_object, hypothesis.covariance)
        back = pose.inverse() @ self.pose_of(bid)
        # This is fed back every frame, and a matrix that is not quite a rotation would double its fault each time.
        back = Pose(rotation_from_vector(rotation_vector(back.rotation)), back.translation)
        return Measurement(pose, covariance, back, hypothesis)

    def settled(self, bid: Bid, measurement: Measurement) -> Bid:
        """The bid with this pose and covariance, which finishing it no longer changes."""
        S, pose = self._S_learned_unit, measurement.pose
        claim = replace(
            measurement.hypothesis, T_camera_object=S.pose(pose), covariance=S.covariance(pose, measurement.covariance)
        )
        return replace(bid, claim=claim)

    def _window_around(self, centre: np.ndarray, camera: Camera) -> Window | None:
        last = self._window
        if last is None or last[1] != camera or math.dist(last[0], centre) > SAME_WINDOW:
            self._window = last = centre, camera, window_around(centre, camera)
        return last[2]

    def _twin(self, pose: Pose, near: Pose | None) -> Pose:
        if not (self.symmetry and near):
            return pose
        if not self.symmetry.continuous and np.vdot(pose.rotation, near.rotation) > _TRACE_NEARER_THAN_ANY_TWIN:
            return pose
        return self.symmetry.nearest_twin(pose, near)


def _is_in_view(footprint: Footprint) -> bool:
    inside = footprint.bounds.clip(0, (footprint.camera.width, footprint.camera.height))
    wide, high = inside[1] - inside[0]
    # An object may also be larger than the image.
    room = np.minimum(footprint.bounds[1] - footprint.bounds[0], (footprint.camera.width, footprint.camera.height))
    return bool(wide * high > MIN_SHARE_IN_VIEW * room.prod())
