"""The contest among poses: hundreds of rough ones enter; each heat refines them more closely, and drops most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.compute.threads import parallel_map, parallel_parts
from viewsphere.imaging.pyramid import Chart
from viewsphere.methods.default.appearance import COARSE, MEDIUM, AppearanceDensity
from viewsphere.methods.default.candidates import Candidates
from viewsphere.methods.default.evidence import log_odds
from viewsphere.methods.default.probes import Resolution
from viewsphere.methods.default.propose.proposer import WindowProposer
from viewsphere.methods.default.propose.windows import Windows
from viewsphere.methods.default.refine import ProbeTable, Schedule, refine
from viewsphere.methods.default.scene import Scene
from viewsphere.methods.default.suppression import CLEAR_LOG_ODDS, unbeaten


class Entry(NamedTuple):
    """Who may enter a stage: how many, how many for one place, and above what log-odds."""

    size: int
    per_place: int
    floor: float

    def admit(self, candidates: Candidates, effort: float) -> Candidates:
        """Candidates that are already likely enter however many they are, so that no copy is turned away."""
        likely = np.count_nonzero(candidates.score > 0) if np.isfinite(self.floor) else 0
        return candidates.best(int(self.size * effort + likely), self.per_place, self.floor)


class Heat(NamedTuple):
    entry: Entry
    resolution: Resolution
    schedule: Schedule


# Counts are for one model and a 640×480 image.
SHORTLISTED_WINDOWS = 400
HEATS = (
    Heat(Entry(400, 96, -np.inf), COARSE, Schedule(1, 3, np.array([2.0, 1.4, 1.0]))),
    Heat(Entry(100, 48, -9), COARSE, Schedule(2, 3, np.array([1.5, 1.0, 0.7]))),
    Heat(Entry(24, 14, -8), MEDIUM, Schedule(3, 3, np.array([1.5, 1.0, 0.7]))),
)
# A place that looks like the object but not clearly so is searched again, with many more poses for it alone.
DOUBTFUL_PLACES, SECOND_LOOK = Entry(2, 1, -5), Entry(150, 150, -np.inf)
# Fewer rounds of probes than this are not worth another thread.
JOB_PROBES = 6000
# A pose that has drifted nearer than this many radii has the camera all but inside the object.
NEAREST_DISTANCE = 0.7


class Contest:
    def __init__(self, densities: Sequence[AppearanceDensity], spreads: np.ndarray) -> None:
        self._spreads = spreads
        anchors = [density.anchors for density in densities]
        self._proposer = WindowProposer(densities)
        self._tables = {
            COARSE: ProbeTable.of(COARSE, [density.coarse for density in densities], anchors),
            MEDIUM: ProbeTable.of(MEDIUM, [density.medium for density in densities], anchors),
        }

    def propose(self, chart: Chart, effort: float, distances: np.ndarray | None) -> tuple[Windows, Candidates]:
        """From the appearance density.

        `effort` scales every count. `distances` (n_models, 2), in radii, saves the search far outside those ranges.
        """
        windows, counts = self._proposer.windows(chart, distances), (SHORTLISTED_WINDOWS, HEATS[0].entry.size)
        return windows, self._proposer.propose(windows, *(int(count * effort) for count in counts))

    def run(self, scene: Scene, windows: Windows, proposed: Candidates, effort: float) -> Candidates:
        """The poses that are left, with their log-odds."""
        first = HEATS[0].entry.admit(proposed, effort)
        candidates = unbeaten(self.heat(scene, first, 0), self._spreads)
        if again := self._propose_again(windows, candidates, effort):
            candidates = Candidates.joined([candidates, self.heat(scene, Candidates.joined(again), 0)])
        for stage in range(1, len(HEATS)):
            admitted = HEATS[stage].entry.admit(candidates, effort)
            candidates = unbeaten(self.heat(scene, admitted, stage), self._spreads)
        return candidates

    def heat(self, scene: Scene, candidates: Candidates, stage: int) -> Candidates:
        """Refine the candidates in place, and score them."""
        _, resolution, schedule = HEATS[stage]
        (terms,) = parallel_parts(
            lambda part: refine(scene, self._tables[resolution], candidates.take(part), schedule)[:1],
            len(candidates.model),
            JOB_PROBES // (resolution.rows * schedule.rounds),
        )
        return scored(candidates, terms, stage)

    def _propose_again(self, windows: Windows, candidates: Candidates, effort: float) -> list[Candidates]:
        def propose(place: Candidates) -> Candidates:
            near = windows.around(place.translation[0])
            poses = self._proposer.score(windows, near, place.model.repeat(len(near)), SECOND_LOOK.size // 2)
            return SECOND_LOOK.admit(poses, min(effort, 1))

        if DOUBTFUL_PLACES.size * effort < 1:
            return []
        places = DOUBTFUL_PLACES.admit(candidates, effort)
        return parallel_map(propose, places.take(places.score < CLEAR_LOG_ODDS).each())


def scored(candidates: Candidates, terms: np.ndarray, stage: int) -> Candidates:
    outside = np.einsum("ij,ij->i", candidates.translation, candidates.translation) > NEAREST_DISTANCE**2
    return candidates._replace(score=np.where(outside, log_odds(terms, stage), -np.inf))
