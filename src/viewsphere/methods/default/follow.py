"""The default method's search near a pose that is roughly known. Poses are those of the unit frame."""

from functools import partial

import numpy as np

from viewsphere.compute.threads import single_threaded
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, turn_towards
from viewsphere.geometry.pose_errors import pose_gap
from viewsphere.methods.default.candidates import Candidates
from viewsphere.methods.default.cascade import HEATS, Contest
from viewsphere.methods.default.cues.keypoint_index import FeatureIndex
from viewsphere.methods.default.cues.keypoint_matches import voted_poses
from viewsphere.methods.default.finalist import Finalist, Sought
from viewsphere.methods.default.scene import Scene
from viewsphere.methods.interface import Claim

# A fit has come to rest when it moves less than this, by `pose_gap`. It gets this many tries.
SMALL_MOVE, GLANCES = 0.05, 2
# It may have slipped if its log-odds drop this far in one frame, or stay below the second for this many frames.
DROP_LOG_ODDS, FIRM_LOG_ODDS, MAX_UNCHECKED = 4.0, 6.0, 12
KEYPOINT_MATCHES, VOTED_POSES = 100, 4
# Further starts lie this many radii to each side, and are turned this far about each axis: one heat's reach.
SHIFT, TURN = 0.25, 0.25
# How many poses enter the second and third heats, and the final comparison.
SURVIVORS = (6, 3, 1)
# A shaking hand puts an object up to 0.25 radii from its prediction, and the last step reaches 3 px. So the rough
# probes, which need no drawing, first aim it from these starts.
_AIMS = np.array([[0, 0, 0], [1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]) * 0.12
_AXES = np.diag([SHIFT, SHIFT, 0, TURN, TURN, TURN])[[0, 1, 3, 4, 5]]
_NUDGES = np.r_[np.zeros((1, 6)), _AXES, -_AXES]


class Follower:
    """Of one object, whose model has the position `number` in the contest and the index."""

    def __init__(self, number: int, sought: Sought, contest: Contest, features: FeatureIndex) -> None:
        self._number, self._sought, self._contest, self._features = number, sought, contest, features
        self._finalist = partial(Finalist, sought, sought.polisher())
        self._usual, self._unchecked = -np.inf, 0

    @single_threaded()
    def __call__(self, image: np.ndarray, camera: Camera, expected: Pose, enough: float) -> list[Claim]:
        """Most frames need only a glance, which must reach `enough` log-odds. Else a small contest is held.

        Its steps are too short to be worth handing to other threads.
        """
        scene = Scene.of(image, camera)
        if enough < np.inf and (glance := self._glance(scene, expected)):
            usual, self._usual = self._usual, glance.log_odds
            self._unchecked += 1
            checked = glance.log_odds > FIRM_LOG_ODDS or self._unchecked < MAX_UNCHECKED
            if checked and glance.log_odds > max(enough, usual - DROP_LOG_ODDS):
                return [glance]
        scene, self._unchecked = scene._replace(matches=self._features.match(scene.chart, KEYPOINT_MATCHES)), 0
        direct = self._finalist(scene, Candidates.at(self._number, [expected])).judged()
        winners = self._contest_around(scene, expected).each()
        others = [winner for winner in winners if pose_gap(direct.candidate.pose(0), winner.pose(0)) > SMALL_MOVE]
        # Each has a polisher of its own, because they may be finished on different threads.
        return [direct, *(Finalist(self._sought, self._sought.polisher(), scene, other).judged() for other in others)]

    def _glance(self, scene: Scene, pose: Pose) -> Claim | None:
        """The last step of the search alone, without keypoints. None if it neither comes to rest nor fits clearly."""
        pose = self._aimed(scene, pose)
        for _ in range(GLANCES):
            glance = self._finalist(scene, Candidates.at(self._number, [pose])).judged()
            start, pose = pose, glance.candidate.pose(0)
            if pose_gap(start, pose) < SMALL_MOVE:
                return glance
        return glance if glance.log_odds > FIRM_LOG_ODDS else None

    def _aimed(self, scene: Scene, expected: Pose) -> Pose:
        """Only shifted sideways: the prediction knows the distance and rotation better than rough probes do."""
        sight = turn_towards(expected.translation)
        starts = Candidates.at(self._number, [expected] * len(_AIMS))._replace(
            translation=expected.translation + _AIMS @ sight.T
        )
        fits = self._contest.heat(scene, starts, len(HEATS) - 1)
        best = fits.translation[fits.score.argmax()]
        aimed = Pose(expected.rotation, best * np.linalg.norm(expected.translation) / np.linalg.norm(best))
        return aimed if pose_gap(expected, aimed) > SMALL_MOVE else expected

    def _contest_around(self, scene: Scene, expected: Pose) -> Candidates:
        nudges = (_NUDGES.reshape(-1, 3) @ turn_towards(expected.translation).T).reshape(-1, 6)
        voted = voted_poses(scene.matches, VOTED_POSES)
        candidates = Candidates.joined(
            [
                Candidates.at(self._number, [expected.moved(nudge) for nudge in nudges]),
                voted.take(voted.model == self._number),
            ]
        )
        for stage in range(len(HEATS)):
            candidates = self._contest.heat(scene, candidates, stage).best(SURVIVORS[stage], SURVIVORS[stage])
        return candidates
