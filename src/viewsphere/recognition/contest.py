"""The contest among poses: hundreds of rough ones enter; each heat refines them more closely, and drops most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.appearance.density import COARSE, MEDIUM, AppearanceDensity
from viewsphere.appearance.probes import Resolution
from viewsphere.compute.kernels import brief_kernel
from viewsphere.compute.threads import parallel_parts
from viewsphere.geometry.mesh import Mesh
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.evidence import log_odds
from viewsphere.recognition.keypoint_matches import voted_poses
from viewsphere.recognition.propose import WindowProposer
from viewsphere.recognition.refine import ProbeTable, Schedule, refine
from viewsphere.recognition.scene import Scene
from viewsphere.recognition.windows import Windows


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


# Counts are for one model and a 640×480 image. Each heat passes on about 98% of the true poses that enter it.
SHORTLISTED_WINDOWS, VOTED_POSES = 400, 24
HEATS = (
    Heat(Entry(400, 96, -np.inf), COARSE, Schedule(1, 3, np.array([2.0, 1.4, 1.0]))),
    Heat(Entry(80, 32, -9), COARSE, Schedule(2, 3, np.array([1.5, 1.0, 0.7]))),
    Heat(Entry(16, 8, -8), MEDIUM, Schedule(3, 3, np.array([1.5, 1.0, 0.7]))),
)
# A place that looks like the object but not clearly so is searched again, with many more poses for it alone.
DOUBTFUL_PLACES, CLEAR_LOG_ODDS, SECOND_LOOK = Entry(2, 1, -5), 4.0, Entry(150, 150, -np.inf)
# No later stage makes up a gap of this many log-odds. Outlines are the same up to this Bhattacharyya distance.
HOPELESS_LOG_ODDS, SAME_OUTLINE = 8.0, 0.15
# Fewer rounds of probes than this are not worth another thread.
JOB_PROBES = 6000
# A pose that has drifted nearer than this many radii has the camera all but inside the object.
NEAREST_DISTANCE = 0.7


class Contest:
    def __init__(self, densities: Sequence[AppearanceDensity], meshes: Sequence[Mesh]) -> None:
        self._spreads = np.array([np.cov(mesh.vertices.T) for mesh in meshes])
        anchors = [density.anchors for density in densities]
        self._proposer = WindowProposer(densities)
        self._tables = {
            COARSE: ProbeTable.of(COARSE, [density.coarse for density in densities], anchors),
            MEDIUM: ProbeTable.of(MEDIUM, [density.medium for density in densities], anchors),
        }

    def run(self, scene: Scene, effort: float, distances: np.ndarray | None = None) -> Candidates:
        """The poses that are left, with their log-odds.

        `effort` scales every count. `distances` (n_models, 2), in radii, saves the search far outside those ranges.
        """
        windows = self._proposer.windows(scene.chart, distances)
        first = self._propose(windows, scene.matches, effort)
        candidates = self.heat(scene, HEATS[0].entry.admit(first, effort), 0)
        candidates = self._unbeaten(candidates)
        if again := self._propose_again(windows, candidates, effort):
            candidates = Candidates.joined([candidates, self.heat(scene, Candidates.joined(again), 0)])
        for stage in range(1, len(HEATS)):
            candidates = self.heat(scene, HEATS[stage].entry.admit(candidates, effort), stage)
            candidates = self._unbeaten(candidates)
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

    def _unbeaten(self, candidates: Candidates) -> Candidates:
        """Without those that trail the leader hopelessly and need the same pixels, whatever their model."""
        if candidates.score.max(initial=0) < CLEAR_LOG_ODDS:
            return candidates
        distances = _outline_distances(candidates, self._spreads, int(candidates.score.argmax()))
        return candidates.take(
            (candidates.score > candidates.score.max() - HOPELESS_LOG_ODDS) | (distances > SAME_OUTLINE)
        )

    def _propose(self, windows: Windows, matches: np.ndarray, effort: float) -> Candidates:
        voted = voted_poses(matches, int(VOTED_POSES * effort))
        matched = self._proposer.propose(windows, int(SHORTLISTED_WINDOWS * effort), int(HEATS[0].entry.size * effort))
        # Votes are positive and the others' scores are not, so the voted poses, which are few, go first.
        return Candidates.joined([voted, matched])

    def _propose_again(self, windows: Windows, candidates: Candidates, effort: float) -> list[Candidates]:
        def propose(place: Candidates) -> Candidates:
            near = windows.around(place.translation[0])
            poses = self._proposer.score(windows, near, place.model.repeat(len(near)), SECOND_LOOK.size // 2)
            return SECOND_LOOK.admit(poses, min(effort, 1))

        places = DOUBTFUL_PLACES.admit(candidates, effort) if DOUBTFUL_PLACES.size * effort >= 1 else Candidates.none()
        return [propose(place) for place in places.take(places.score < CLEAR_LOG_ODDS).each()]


def scored(candidates: Candidates, terms: np.ndarray, stage: int) -> Candidates:
    outside = np.einsum("ij,ij->i", candidates.translation, candidates.translation) > NEAREST_DISTANCE**2
    return candidates._replace(score=np.where(outside, log_odds(terms, stage), -np.inf))


@brief_kernel
def _outline_distances(candidates: Candidates, spreads: np.ndarray, leader: int) -> np.ndarray:
    """The Bhattacharyya distance of each one's picture from the leader's, taking each shape for a normal density."""
    pictures, distances = np.zeros((len(candidates.model), 2, 3)), np.empty(len(candidates.model))
    for n in range(len(distances)):
        R, (x, y, z), spread = candidates.rotation[n], candidates.translation[n], spreads[candidates.model[n]]
        pictures[n, 0, 2], pictures[n, 1, 2] = x / z, y / z
        for i in range(2):
            for j in range(2):
                for k in range(9):
                    first, second = (
                        R[i, k // 3] - pictures[n, i, 2] * R[2, k // 3],
                        R[j, k % 3] - pictures[n, j, 2] * R[2, k % 3],
                    )
                    pictures[n, i, j] += first * spread[k // 3, k % 3] * second / z**2
    for n in range(len(distances)):
        a, b = pictures[n], pictures[leader]
        xx, xy, yy, u, v = a[0, 0] + b[0, 0], a[0, 1] + b[0, 1], a[1, 1] + b[1, 1], a[0, 2] - b[0, 2], a[1, 2] - b[1, 2]
        both, each = xx * yy - xy * xy, (a[0, 0] * a[1, 1] - a[0, 1] ** 2) * (b[0, 0] * b[1, 1] - b[0, 1] ** 2)
        distances[n] = (yy * u * u - 2 * xy * u * v + xx * v * v) / both / 4 + np.log(both**2 / 16 / each) / 4
    return distances
