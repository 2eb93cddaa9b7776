"""Following objects through a video.

Each frame, every known object is sought near its predicted pose, and now and then a part of the frame is searched for
others. All claims meet in the same decision as in `find`. The past only sets their priors and smooths their poses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from viewsphere.compute.blas import serial_blas
from viewsphere.compute.threads import parallel_map
from viewsphere.detection.checks import check_probability, checked_input
from viewsphere.detection.conclude import LIKELY, conclude
from viewsphere.detection.decide import Bid, Verdict, decide
from viewsphere.detection.detection import Detection
from viewsphere.detection.limits import Limits
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose_errors import pose_gap
from viewsphere.methods.interface import Hints, Hypothesis
from viewsphere.model import Model
from viewsphere.tracking.flips import OtherPose
from viewsphere.tracking.motion import Motion
from viewsphere.tracking.target import EXPECTED_LOG_ODDS, Measurement, Target
from viewsphere.tracking.tiles import tile_levels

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
    def __init__(self, id: int, target: Target) -> None:
        self.id, self.target, self.missed = id, target, 0
        self.confirmed = self.whole = self.shaken = False
        # The highest log-odds that it has had, and its colour cast when it was last seen clearly.
        self.best = 0.0
        self.cast: np.ndarray | None = None
        self._trust = 0.0
        self._other = OtherPose()
        self._motion: Motion
        self._last: Measurement | None = None

    def bids(self, image: np.ndarray, camera: Camera, steps: float, doubt: float) -> list[Bid]:
        """Moves on to the next frame. Its bids lose `doubt`, and gain by how near they are to the prediction."""
        # Nobody waits for the return of a look-alike.
        self.confirmed &= not doubt or self.best - doubt > CONFIRMED_LOG_ODDS
        if self._last is None or self.missed >= COASTING_FRAMES:
            return []
        self._motion.predict(steps)
        expected = self._motion.pose @ self._last.T_pose_fitted
        # While it is not seen, the prediction spreads, and says less of any one pose.
        favour = max(min(self._trust - doubt, EXPECTED_LOG_ODDS) - 2 * np.log1p(self.missed), 0)
        spread = EXPECTED_GAP * np.sqrt(1 + self.missed)
        bids = self.target.bids_near(image, camera, expected, np.inf if self.missed else CONFIRMED_LOG_ODDS - favour)
        gaps = [pose_gap(expected, self.target.pose_of(bid, expected)) / spread for bid in bids]
        return [
            replace(bid, log_odds=bid.log_odds - doubt + max(favour - gap**2 / 2, 0))
            for bid, gap in zip(bids, gaps, strict=True)
        ]

    def gap_to(self, bid: Bid) -> float:
        """Infinite if the bid cannot be this object. Of two copies that are equally near, the one seen last wins."""
        poses = [self._motion.pose, *([self._last.pose] if self._last and self.missed else [])]
        gap = min(pose_gap(pose, self.target.pose_of(bid, pose)) for pose in poses)
        jumped = gap > REACH + REACH_PER_FRAME * self.missed
        if jumped and not (self.whole and _is_clear_of_border(bid)):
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

    def see(self, bids: list[Bid]) -> list[Bid]:
        """Of a verdict's bids, the one to follow, smoothed; and the other pose, while one is plausible."""
        expected = self._motion.pose if self._last and self.missed < COASTING_FRAMES else None
        bids = [bids[0], *(bid for bid in bids[1:] if bid.log_odds > 0)]
        first = self.target.pose_of(bids[0], expected)
        poses = [first, *(self.target.pose_of(bid, expected or first) for bid in bids[1:])]
        bid = bids[self._other.choose(poses, [bid.claim.log_odds for bid in bids], expected)]
        measurement = self._smoothed(bid)
        followed = replace(self.target.settled(bid, measurement), log_odds=bids[0].log_odds)
        if self._other.T_followed_other is None:
            return [followed]
        other = self.target.settled(bid, measurement._replace(pose=measurement.pose @ self._other.T_followed_other))
        other = Bid.of(other.claim, bid.model, 0, bid.footprint.camera)
        return [followed, replace(other, log_odds=followed.log_odds + self._other.log_ratio)]

    def _smoothed(self, bid: Bid) -> Measurement:
        """Its covariance stays, because most of that does not average out."""
        measurement = self.target.measured(bid, self._last.pose if self._last else None)
        pose, noise = measurement.pose, NOISE_SHARE * measurement.covariance
        if self._last and self.missed < COASTING_FRAMES and pose_gap(self._motion.pose, pose) < JUMP * EXPECTED_GAP:
            self._motion.correct(pose, noise)
        else:
            self._motion = Motion(pose, noise)
        self._last, self.missed = measurement._replace(pose=self._motion.pose), 0
        least = min(max(self.best - EXPECTED_LOG_ODDS, 0), LASTING_LOG_ODDS)
        self._trust = max(self._trust - FADING_LOG_ODDS, min(bid.claim.log_odds, 2 * EXPECTED_LOG_ODDS), least)
        if bid.claim.log_odds > CONFIRMED_LOG_ODDS:
            self.cast, self.best = _cast_of(measurement.hypothesis), max(self.best, bid.claim.log_odds)
        self.confirmed |= self._trust > CONFIRMED_LOG_ODDS
        self.shaken = bid.claim.log_odds < self._trust - SHAKEN_LOG_ODDS
        return self._last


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
        self._recognizer, self._min_probability = recognizer, max(min_probability, LIKELY)
        self._limits = Limits(region, distances, max_count)
        self._limits.check_units(recognizer.models)
        self._tracks: list[_Track] = []
        self._ids, self._searches, self._unsearched, self._gap = count(1), 0, 0, 0
        self._time: float | None = None

    @property
    def lost(self) -> list[Lost]:
        """The objects that the last frame did not show, and that get their ids back if they return."""
        return [Lost(track.id, track.target.model.name, track.missed) for track in self._tracks if track.missed]

    @serial_blas()
    def update(
        self, image: np.ndarray, camera: Camera | np.ndarray | None = None, time: float | None = None
    ) -> list[TrackedDetection]:
        """The objects that are seen in the next frame, in the order of their ids.

        `image` and `camera` are as for `Recognizer.find`. `time`, in seconds, matters if frames come unevenly.
        """
        image, camera = checked_input(image, camera)
        steps = self._steps_to(time)
        doubts = {track: self._doubt(track.target.model, track.cast, track.best) for track in self._tracks}
        followed = parallel_map(lambda track: track.bids(image, camera, steps, doubts[track]), self._tracks)
        bids = [bid for own in followed for bid in own]
        seen = self._identify(self._decided(bids, [self._doubted(bid) for bid in self._search(image, camera, bids)]))
        for track in self._tracks:
            track.missed += track not in seen
        self._tracks = [track for track in self._tracks if not track.forgotten]
        tracks = [track for track in self._tracks if track in seen]
        verdicts = parallel_map(lambda track: seen[track]._replace(bids=track.see(seen[track].bids)), tracks)
        detections = []
        for track, found in zip(tracks, conclude(verdicts, image, camera), strict=True):
            track.whole = found.visible_fraction > WHOLE_FRACTION
            detections.append(TrackedDetection(**{f.name: getattr(found, f.name) for f in fields(found)}, id=track.id))
        return detections

    def _decided(self, followed: list[Bid], searched: list[Bid]) -> list[Verdict]:
        verdicts = decide([bid for bid in followed + searched if self._limits.admit(bid.footprint)])
        verdicts = [verdict for verdict in verdicts if verdict.probability >= self._min_probability]
        if self._limits.max_count is not None:
            known = set(map(id, followed))
            verdicts.sort(key=lambda verdict: known.isdisjoint(map(id, verdict.bids)))
        return verdicts[: self._limits.max_count]

    def _steps_to(self, time: float | None) -> float:
        last, self._time = self._time, time
        return (time - last) * STEPS_PER_S if time is not None and last is not None and time > last else 1.0

    def _doubt(self, model: Model, cast: np.ndarray | None, log_odds: float) -> float:
        """By the copy that has been seen most surely."""
        surest = max((track for track in self._tracks if track.target.model is model), key=lambda track: track.best)
        return surest.doubt_of(cast, log_odds)

    def _doubted(self, bid: Bid) -> Bid:
        if bid.log_odds < 0 or all(track.target.model is not bid.model for track in self._tracks):
            return bid
        doubt = self._doubt(bid.model, _cast_of(bid.claim.finished()), bid.claim.log_odds)
        return replace(bid, log_odds=bid.log_odds - doubt)

    def _search(self, image: np.ndarray, camera: Camera, followed: list[Bid]) -> list[Bid]:
        """All of the first frame. After it, at most one tile a frame, with the scales taking turns."""
        whole, (image, camera) = camera, self._limits.cropped(image, camera)
        levels = tile_levels(camera.width, camera.height)
        longest = self._longest_gap()
        self._unsearched, self._gap = self._unsearched + len(levels), min(self._gap, longest)
        if self._unsearched < self._gap:
            return []
        lap, level = divmod(self._searches, len(levels))
        part = levels[level][lap % len(levels[level])].cut(image, camera) if self._searches else (image, camera)
        self._searches, self._unsearched, self._gap = self._searches + 1, 0, max(2 * self._gap, SHORTEST_GAP)
        hints = Hints(effort=ROUTINE_EFFORT if longest == LONGEST_GAP else 1.0)
        if len(self._tracks) >= CROWD and lap // len(levels[level]) % 2:
            hints = Hints(found=[bid.footprint.rims() for bid in followed if bid.log_odds > EXPECTED_LOG_ODDS])
        return self._recognizer.bids(*part, whole, hints, self._limits.distances)

    def _longest_gap(self) -> int:
        missed = [track.missed for track in self._tracks if track.confirmed]
        if not self._tracks or any(0 < frames <= 2 * COASTING_FRAMES for frames in missed):
            return SHORTEST_GAP
        return LOST_GAP if any(missed) or any(track.shaken for track in self._tracks) else LONGEST_GAP

    def _identify(self, verdicts: list[Verdict]) -> dict[_Track, Verdict]:
        """Pairs the nearest first. What is left over is a new object."""
        pairs = [
            (track.gap_to(verdict.bids[0]), track, number)
            for number, verdict in enumerate(verdicts)
            for track in self._tracks
            if track.target.model is verdict.bids[0].model
        ]
        seen, left = dict[_Track, Verdict](), dict(enumerate(verdicts))
        for gap, track, number in sorted(pairs, key=lambda pair: pair[0]):
            # A lucky fit in clutter must not carry a lost object's id away.
            doubtful = seen and gap > REACH and verdicts[number].bids[0].log_odds < CONFIRMED_LOG_ODDS
            if gap < np.inf and not doubtful and track not in seen and number in left:
                seen[track] = left.pop(number)
        floor = CONFIRMED_LOG_ODDS if seen else -np.inf
        for verdict in left.values():
            if verdict.bids[0].log_odds > floor:
                self._tracks.append(_Track(next(self._ids), Target(self._recognizer, verdict.bids[0].model)))
                seen[self._tracks[-1]], self._gap = verdict, SHORTEST_GAP
        return seen


def _cast_of(hypothesis: Hypothesis) -> np.ndarray | None:
    """The shift of log chromaticity (2,) from the model to the image, if the method knows it."""
    return hypothesis.portrait.light[1:] if hypothesis.portrait else None


def _is_clear_of_border(bid: Bid) -> bool:
    """So that it cannot just have come in."""
    (low, high), camera = bid.footprint.bounds, bid.footprint.camera
    margin = BORDER_SHARE * (high - low)
    return bool((low > margin).all() and (high + margin < (camera.width, camera.height)).all())
