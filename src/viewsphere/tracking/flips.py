"""Keeping a track from flipping between two poses that look alike, and remembering the one that it did not take."""

from collections.abc import Sequence

import numpy as np

from viewsphere.geometry.pose import Pose

# Poses further apart than this are two explanations, and not two fits of one.
FLIP_ANGLE = np.radians(60)
# Frames err alike, so their evidence is averaged and not added. This is the newest one's share.
NEWEST_SHARE = 0.4
# The other pose takes over above the first log ratio, and is forgotten below the second. It fades this much a frame.
TAKING_OVER, FORGOTTEN, FADING = 2.0, -3.0, 0.01


class OtherPose:
    """The best explanation of one object besides the pose that is being followed. Poses are of the unit frame."""

    def __init__(self) -> None:
        self.T_followed_other: Pose | None = None
        self.log_ratio = FORGOTTEN
        self._needed = TAKING_OVER

    def choose(self, poses: Sequence[Pose], log_odds: Sequence[float], expected: Pose | None) -> int:
        """Which of a frame's poses to follow. They come best first, each with the log-odds of this frame alone."""
        self.log_ratio -= FADING
        if expected is None:
            self.T_followed_other, self._needed = None, TAKING_OVER
        is_flipped = [(expected or poses[0]).angle_to(pose) > FLIP_ANGLE for pose in poses]
        if expected and all(is_flipped):
            # One frame has turned it unopposed, so the earlier pose needs no clear lead to come back.
            self.T_followed_other, self.log_ratio, self._needed = poses[0].inverse() @ expected, 0.0, 0.0
            return 0
        own = is_flipped.index(False)
        if any(is_flipped):
            other = is_flipped.index(True)
            lead = log_odds[other] - max(
                odds for odds, flipped in zip(log_odds, is_flipped, strict=True) if not flipped
            )
            self._weigh(poses[own].inverse() @ poses[other], lead, is_first=expected is None)
            if self.T_followed_other and self.log_ratio > self._needed:
                self._needed = TAKING_OVER
                self.T_followed_other, self.log_ratio = self.T_followed_other.inverse(), -self.log_ratio
                return other
        if self.log_ratio <= FORGOTTEN:
            self.T_followed_other, self._needed = None, TAKING_OVER
        return own

    def _weigh(self, T_followed_other: Pose, lead: float, is_first: bool) -> None:
        is_known = self.T_followed_other and self.T_followed_other.angle_to(T_followed_other) < FLIP_ANGLE
        before = self.log_ratio if is_known else FORGOTTEN
        ratio = lead if is_first else before + NEWEST_SHARE * (lead - before)
        if is_known or not self.T_followed_other or ratio > self.log_ratio:
            self.T_followed_other, self.log_ratio = T_followed_other, ratio
