"""The default method's search near a pose that is roughly known. Poses are those of the unit frame."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, turn_towards
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.contest import HEATS, Contest
from viewsphere.recognition.hypothesis import Claim
from viewsphere.recognition.keypoint_index import FeatureIndex
from viewsphere.recognition.keypoint_matches import Matches
from viewsphere.recognition.refine import Scene

# A fit above this log-odds that moved less than this, by `pose_gap`, needs no second opinion.
CLEAR_LOG_ODDS, SMALL_MOVE = 6.0, 0.06
KEYPOINT_MATCHES, VOTED_POSES = 100, 4
# Further starts lie this many radii to each side, and are turned this far about each axis: one heat's reach.
SHIFT, TURN = 0.25, 0.25
# How many poses enter the second and third heats, and the final comparison.
SURVIVORS = (6, 3, 1)
# Depth is seen only as size, so a step along the line of sight counts as its share of the distance, times this.
DEPTH_WEIGHT = 2.0
_AXES = np.diag([SHIFT, SHIFT, 0, TURN, TURN, TURN])[[0, 1, 3, 4, 5]]
_NUDGES = np.r_[np.zeros((1, 6)), _AXES, -_AXES]


class Judgeable(Claim, Protocol):
    @property
    def candidate(self) -> Candidates: ...

    def judged(self) -> "Judgeable": ...


def pose_gap(first: Pose, second: Pose, turn_weight: float = 0.5) -> float:
    """About how far the object's points move in the image between two poses, in radii."""
    twist, distance = first.twist_to(second), np.linalg.norm(first.translation)
    along = twist[:3] @ first.translation / distance
    squared = twist[:3] @ twist[:3] - along**2 + (DEPTH_WEIGHT * along / distance) ** 2
    return float(np.sqrt(max(squared, 0) + turn_weight**2 * twist[3:] @ twist[3:]))


@runtime_checkable
class FollowingSearch(Protocol):
    """A search that can start from a pose. Any other is run on the window around that pose."""

    def follower(self, number: int) -> "Follower": ...


class Follower:
    """Of one model, whose position in the contest and the index is `number`."""

    def __init__(
        self,
        number: int,
        contest: Contest,
        features: FeatureIndex,
        finalist: Callable[[Scene, Matches, Candidates], Judgeable],
    ) -> None:
        self._number, self._contest, self._features, self._finalist = number, contest, features, finalist
        self._no_matches: Matches | None = None

    def __call__(self, image: np.ndarray, camera: Camera, expected: Pose, thorough: bool) -> list[Claim]:
        """Most frames need only the last step of the search. Otherwise a small contest is held around the pose."""
        scene = Scene.of(image, camera)
        if not thorough:
            self._no_matches = self._no_matches or self._features.match(scene.chart, 0)
            glance = self._finalist(scene, self._no_matches, self._candidates([expected])).judged()
            if glance.log_odds > CLEAR_LOG_ODDS and pose_gap(expected, glance.candidate.pose(0)) < SMALL_MOVE:
                return [glance]
        matches = self._features.match(scene.chart, KEYPOINT_MATCHES)
        finalists = [self._candidates([expected]), *self._contest_around(scene, matches, expected).each()]
        return [self._finalist(scene, matches, finalist).judged() for finalist in finalists]

    def _contest_around(self, scene: Scene, matches: Matches, expected: Pose) -> Candidates:
        nudges = (_NUDGES.reshape(-1, 3) @ turn_towards(expected.translation).T).reshape(-1, 6)
        voted = matches.proposals(VOTED_POSES)
        candidates = Candidates.joined(
            [self._candidates([expected.moved(nudge) for nudge in nudges]), voted.take(voted.model == self._number)]
        )
        for stage in range(len(HEATS)):
            candidates = self._contest.heat(scene, matches, candidates, stage).best(SURVIVORS[stage], SURVIVORS[stage])
        return candidates

    def _candidates(self, poses: Sequence[Pose]) -> Candidates:
        rotations, translations = np.array([T.rotation for T in poses]), np.array([T.translation for T in poses])
        return Candidates(np.full(len(poses), self._number), rotations, translations, np.zeros(len(poses)))
