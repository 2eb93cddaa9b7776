"""Following objects through a video.

Each frame, every known object is sought near its predicted pose, and now and then a part of the frame is searched for
others. All hypotheses meet in the same decision as in `find`. The past only sets their priors and smooths their poses.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import count
from typing import NamedTuple

import numpy as np

from viewsphere.compute.blas import serial_blas
from viewsphere.compute.threads import parallel_map
from viewsphere.detection.checks import check_probability, checked_input
from viewsphere.detection.clusters import clustered
from viewsphere.detection.conclude import LIKELY, conclude
from viewsphere.detection.decide import Verdict, decide
from viewsphere.detection.detection import Detection
from viewsphere.detection.limits import Limits
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector, rotation_vector
from viewsphere.geometry.pose_errors import pose_gap
from viewsphere.imaging.observation import Observation
from viewsphere.methods.interface import Hints, Hypothesis
from viewsphere.model import Model
from viewsphere.tracking.flips import OtherPose
from viewsphere.tracking.local import EXPECTED_LOG_ODDS, Seeker, nearest_twin
from viewsphere.tracking.motion import Motion
from viewsphere.tracking.tiles import tile_levels

log = logging.getLogger(__name__)

STEPS_PER_S = 30
# Frames from one search to the next. The gap doubles while all is well, and stays short while an object is lost.
SHORTEST_GAP, LOST_GAP, LONGEST_GAP = 3, 6, 30
# While all is well, a search tries this share of the usual poses: what it misses, the next one can find.
ROUTINE_EFFORT = 0.4
# This many objects could crowd a new one out of a search, so every other search leaves their pixels out.
CROWD = 4
# A lost object is sought along its path for this many frames, and its id is kept for this many.
COASTING_FRAMES, REMEMBERED_FRAMES = 12, 300
# An object is expected only as firmly as it was once found, less this a frame, so a lucky fit in clutter dies out.
# One that was found far more surely than clutter ever is keeps the second value, which carries it through a poor view.
FADING_LOG_ODDS, LASTING_LOG_ODDS = 0.1, 3.0
# A fit this far below that may have slipped into a wrong pose, which only a search can put right.
SHAKEN_LOG_ODDS = 10.0
# How far from its prediction an object is expected, by `pose_gap`. A pose this many times further starts a new path.
EXPECTED_GAP, JUMP = 0.15, 4
# A lost object is still within this gap of where it was, and this much more for each frame.
REACH, REACH_PER_FRAME = 2.0, 0.3
# Unless the video was cut: then it vanishes while this much shows, and appears this share of its size from the border.
WHOLE_FRACTION, BORDER_SHARE = 0.8, 0.5
# An object that was never found with these log-odds may have been clutter, so nobody waits for its return.
# A video is searched so often that clutter will get lucky, so an object that joins others must also reach them.
CONFIRMED_LOG_ODDS = 3.0
# A search forgives a colour cast, but one light falls on all copies. In benchmarks/tracking.py, their casts differ by
# up to the first value, in log colour. A weaker copy loses the second value for each such step beyond that.
SAME_CAST, OFF_COLOUR_LOG_ODDS = 0.3, 10.0
# The share of a pose's covariance that changes from frame to frame. The rest is the model's error, which does not.
NOISE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class TrackedDetection(Detection):
    id: int = field(kw_only=True)
    """Counts from 1, and stays with one copy of one object."""


class Lost(NamedTuple):
    """An object that is not seen in the newest frame. It has no pose."""

    id: int
    object: str
    frames: int
    """For how many frames it has not been seen."""


class _Track:
    def __init__(self, id: int, seeker: Seeker) -> None:
        self.id, self.model, self._seeker, self.missed = id, seeker.model, seeker, 0
        self.confirmed = self.whole = self.shaken = False
        # The highest log-odds that it has had, and its colour cast when it was last seen clearly.
        self.best = 0.0
        self.cast: np.ndarray | None = None
        self._trust = 0.0
        self._other = OtherPose()
        self._motion: Motion
        self._last: Pose | None = None
        # Leads back to where the fit ended, which a correction and a turn to a symmetric twin have left.
        self._T_pose_fitted = Pose.identity()

    def follow(self, observation: Observation, steps: float, doubt: float) -> list[Hypothesis]:
        """Moves on to the next frame. Its hypotheses lose `doubt`, and gain by how near they are to the prediction."""
        # Nobody waits for the return of a look-alike.
        self.confirmed &= not doubt or self.best - doubt > CONFIRMED_LOG_ODDS
        if self._last is None or self.missed >= COASTING_FRAMES:
            return []
        self._motion.predict(steps)
        expected = self._motion.pose @ self._T_pose_fitted
        # While it is not seen, the prediction spreads, and says less of any one pose.
        favour = max(min(self._trust - doubt, EXPECTED_LOG_ODDS) - 2 * np.log1p(self.missed), 0)
        spread = EXPECTED_GAP * np.sqrt(1 + self.missed)
        found = self._seeker.near(observation, expected, np.inf if self.missed else CONFIRMED_LOG_ODDS - favour)
        gaps = [pose_gap(expected, nearest_twin(one, expected)) / spread for one in found]
        return [one.adjusted(max(favour - gap**2 / 2, 0) - doubt) for one, gap in zip(found, gaps, strict=True)]

    def gap_to(self, one: Hypothesis) -> float:
        """Infinite if it cannot be this object. Of two copies that are equally near, the one seen last wins."""
        poses = [self._motion.pose, *([self._last] if self._last and self.missed else [])]
        gap = min(pose_gap(pose, nearest_twin(one, pose)) for pose in poses)
        jumped = gap > REACH + REACH_PER_FRAME * self.missed
        if jumped and not (self.whole and _is_clear_of_border(one)):
            return np.inf
        return gap + EXPECTED_GAP * np.log1p(self.missed)

    def doubt_of(self, cast: np.ndarray | None, log_odds: float) -> float:
        """The log-odds that a supposed copy loses because its colours are not this one's."""
        if cast is None or self.cast is None or log_odds >= self.best:
            return 0.0
        if np.linalg.norm(cast) <= np.linalg.norm(self.cast):
            return 0.0
        excess = max(float(np.linalg.norm(cast - self.cast)) / SAME_CAST - 1, 0)
        # While this one is lost, the light may have changed.
        return OFF_COLOUR_LOG_ODDS * (min(excess, 1) if self.missed else excess)

    @property
    def forgotten(self) -> bool:
        return self.missed > (REMEMBERED_FRAMES if self.confirmed else COASTING_FRAMES)

    def see(self, found: list[Hypothesis]) -> list[Hypothesis]:
        """Of a verdict's hypotheses, the one to follow, smoothed; and the other pose, while one is plausible."""
        expected = self._motion.pose if self._last and self.missed < COASTING_FRAMES else None
        found = [found[0], *(one for one in found[1:] if one.log_odds > 0)]
        first = nearest_twin(found[0], expected)
        poses = [first, *(nearest_twin(one, expected or first) for one in found[1:])]
        one = found[self._other.choose(poses, [one.evidence for one in found], expected)]
        followed = self._smoothed(one).adjusted(found[0].log_odds - one.log_odds)
        if self._other.T_followed_other is None:
            return [followed]
        other = followed.moved_to(followed.T_camera_unit @ self._other.T_followed_other)
        return [followed, other.adjusted(self._other.log_ratio)]

    def _smoothed(self, one: Hypothesis) -> Hypothesis:
        """Finished. Its covariance stays, because most of that does not average out."""
        finished = self._seeker.finished(one, self._last)
        pose, noise = finished.T_camera_unit, NOISE_SHARE * finished.finished_covariance
        if self._last and self.missed < COASTING_FRAMES and pose_gap(self._motion.pose, pose) < JUMP * EXPECTED_GAP:
            self._motion.correct(pose, noise)
        else:
            self._motion = Motion(pose, noise)
        back = pose.inverse() @ one.T_camera_unit
        # This is fed back every frame, and a matrix that is not quite a rotation would double its fault each time.
        self._T_pose_fitted = Pose(rotation_from_vector(rotation_vector(back.rotation)), back.translation)
        self._last, self.missed = self._motion.pose, 0
        least = min(max(self.best - EXPECTED_LOG_ODDS, 0), LASTING_LOG_ODDS)
        self._trust = max(self._trust - FADING_LOG_ODDS, min(one.evidence, 2 * EXPECTED_LOG_ODDS), least)
        if one.evidence > CONFIRMED_LOG_ODDS:
            self.cast, self.best = _cast_of(finished), max(self.best, one.evidence)
        self.confirmed |= self._trust > CONFIRMED_LOG_ODDS
        self.shaken = one.evidence < self._trust - SHAKEN_LOG_ODDS
        return finished.moved_to(self._last)


class Tracker:
    """Follows a Recognizer's objects through the frames of one video. Use each Tracker from one thread.

    An object counts as seen only if the frame at hand makes it at least as probable as `min_probability` and 0.5.
    The three limits are those of `Recognizer.find`. An object that leaves them is lost, and under `max_count` one
    that is being followed keeps its place against newcomers.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        min_probability: float = 0.5,
        *,
        region: Sequence[float] | None = None,
        distances: Sequence[float] | None = None,
        max_count: int | None = None,
    ) -> None:
        if not isinstance(recognizer, Recognizer):
            raise InputError("Pass a Recognizer, as in Tracker(Recognizer([model])).")
        check_probability(min_probability)
        self._searches, self._min_probability = recognizer.searches, max(min_probability, LIKELY)
        self._limits = Limits(region, distances, max_count)
        self._limits.check_units(recognizer.models)
        self._tracks: list[_Track] = []
        self._ids, self._search_count, self._unsearched, self._gap = count(1), 0, 0, 0
        self._time: float | None = None

    @property
    def lost(self) -> list[Lost]:
        """The objects that the last frame did not show, and that get their ids back if they return."""
        return [Lost(track.id, track.model.name, track.missed) for track in self._tracks if track.missed]

    @serial_blas()
    def update(
        self, image: np.ndarray, camera: Camera | np.ndarray | None = None, time: float | None = None
    ) -> list[TrackedDetection]:
        """The objects that are seen in the next frame, in the order of their ids.

        `image` and `camera` are as for `Recognizer.find`. `time`, in seconds, matters if frames come unevenly.
        """
        observation = Observation(*checked_input(image, camera), time)
        steps = self._steps_to(observation.time)
        doubts = {track: self._doubt(track.model, track.cast, track.best) for track in self._tracks}
        followed = parallel_map(lambda track: track.follow(observation, steps, doubts[track]), self._tracks)
        found = [one for own in followed for one in own]
        seen = self._identify(self._decided(found, [self._doubted(one) for one in self._search(observation, found)]))
        log.debug(
            "%d of %d tracks seen, from %d hypotheses near their predictions", len(seen), len(self._tracks), len(found)
        )
        for track in self._tracks:
            track.missed += track not in seen
        self._tracks = [track for track in self._tracks if not track.forgotten]
        tracks = [track for track in self._tracks if track in seen]
        verdicts = parallel_map(
            lambda track: seen[track]._replace(hypotheses=track.see(seen[track].hypotheses)), tracks
        )
        detections = []
        for track, detection in zip(tracks, conclude(verdicts, observation, self._searches), strict=True):
            track.whole = detection.visible_fraction > WHOLE_FRACTION
            detections.append(
                TrackedDetection(**{f.name: getattr(detection, f.name) for f in fields(detection)}, id=track.id)
            )
        return detections

    def _decided(self, followed: list[Hypothesis], searched: list[Hypothesis]) -> list[Verdict]:
        admitted = [one for one in followed + searched if self._limits.admit(one.footprint)]
        verdicts = decide(clustered(admitted, self._searches))
        verdicts = [verdict for verdict in verdicts if verdict.probability >= self._min_probability]
        if self._limits.max_count is not None:
            known = {one.footprint for one in followed}
            verdicts.sort(key=lambda verdict: known.isdisjoint(one.footprint for one in verdict.hypotheses))
        return verdicts[: self._limits.max_count]

    def _steps_to(self, time: float | None) -> float:
        last, self._time = self._time, time
        return (time - last) * STEPS_PER_S if time is not None and last is not None and time > last else 1.0

    def _doubt(self, model: Model, cast: np.ndarray | None, log_odds: float) -> float:
        """By the copy that has been seen most surely."""
        surest = max((track for track in self._tracks if track.model is model), key=lambda track: track.best)
        return surest.doubt_of(cast, log_odds)

    def _doubted(self, one: Hypothesis) -> Hypothesis:
        if one.log_odds < 0 or all(track.model is not one.model for track in self._tracks):
            return one
        doubt = self._doubt(one.model, _cast_of(self._searches.finished(one)), one.evidence)
        return one.adjusted(-doubt)

    def _search(self, observation: Observation, followed: list[Hypothesis]) -> list[Hypothesis]:
        """All of the first frame. After it, at most one tile a frame, with the scales taking turns."""
        region = self._limits.cropped(observation)
        levels = tile_levels(region.camera.width, region.camera.height)
        longest = self._longest_gap()
        self._unsearched, self._gap = self._unsearched + len(levels), min(self._gap, longest)
        if self._unsearched < self._gap:
            return []
        lap, level = divmod(self._search_count, len(levels))
        part = levels[level][lap % len(levels[level])].cut(region) if self._search_count else region
        self._search_count, self._unsearched, self._gap = self._search_count + 1, 0, max(2 * self._gap, SHORTEST_GAP)
        hints = Hints(effort=ROUTINE_EFFORT if longest == LONGEST_GAP else 1.0)
        if len(self._tracks) >= CROWD and lap // len(levels[level]) % 2:
            hints = Hints(found=[one.footprint.rims() for one in followed if one.log_odds > EXPECTED_LOG_ODDS])
        return self._searches.find(part, observation.camera, hints._replace(distances=self._limits.distances))

    def _longest_gap(self) -> int:
        missed = [track.missed for track in self._tracks if track.confirmed]
        if not self._tracks or any(0 < frames <= 2 * COASTING_FRAMES for frames in missed):
            return SHORTEST_GAP
        return LOST_GAP if any(missed) or any(track.shaken for track in self._tracks) else LONGEST_GAP

    def _identify(self, verdicts: list[Verdict]) -> dict[_Track, Verdict]:
        """Pairs the nearest first. What is left over is a new object."""
        pairs = [
            (track.gap_to(verdict.best), track, number)
            for number, verdict in enumerate(verdicts)
            for track in self._tracks
            if track.model is verdict.best.model
        ]
        seen, left = dict[_Track, Verdict](), dict(enumerate(verdicts))
        for gap, track, number in sorted(pairs, key=lambda pair: pair[0]):
            # A lucky fit in clutter must not carry a lost object's id away.
            doubtful = seen and gap > REACH and verdicts[number].best.log_odds < CONFIRMED_LOG_ODDS
            if gap < np.inf and not doubtful and track not in seen and number in left:
                seen[track] = left.pop(number)
        floor = CONFIRMED_LOG_ODDS if seen else -np.inf
        for verdict in left.values():
            if verdict.best.log_odds > floor:
                self._tracks.append(_Track(next(self._ids), Seeker(self._searches, verdict.best.model)))
                seen[self._tracks[-1]], self._gap = verdict, SHORTEST_GAP
        return seen


def _cast_of(hypothesis: Hypothesis) -> np.ndarray | None:
    """The shift of log chromaticity (2,) from the model to the image, if the method knows it."""
    return hypothesis.rendering.cast if hypothesis.rendering else None


def _is_clear_of_border(one: Hypothesis) -> bool:
    """So that it cannot just have come in."""
    (low, high), camera = one.footprint.bounds, one.footprint.camera
    margin = BORDER_SHARE * (high - low)
    return bool((low > margin).all() and (high + margin < (camera.width, camera.height)).all())
