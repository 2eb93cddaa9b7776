"""The default method: both densities propose, one refinement fits, and the evidence of both is weighed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewsphere.appearance.density import COARSE, MEDIUM, AppearanceDensity, learn_appearance
from viewsphere.appearance.probes import Resolution
from viewsphere.appearance.views import unit_mesh
from viewsphere.arrays import ArrayRecord
from viewsphere.compute import core_count, parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View
from viewsphere.model import Model
from viewsphere.recognition.alignment import Corrections, learn_aligned_bank
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.evidence import log_odds
from viewsphere.recognition.hypothesis import Hypothesis
from viewsphere.recognition.keypoint_index import FeatureIndex, learn_described_features
from viewsphere.recognition.keypoint_matches import Matches
from viewsphere.recognition.polish import Polisher
from viewsphere.recognition.refine import ProbeTable, Scene, Schedule, refine
from viewsphere.recognition.windows import WindowProposer
from viewsphere.structure.descriptors import DescribedFeatures


class Entry(NamedTuple):
    """Who may enter a stage: how many, how many for one place, and above what log-odds."""

    count: int
    per_place: int
    floor: float

    def admit(self, candidates: Candidates, effort: float) -> Candidates:
        """Candidates that are already likely enter however many they are, so that no copy is turned away."""
        likely = np.count_nonzero(candidates.score > 0) if np.isfinite(self.floor) else 0
        return candidates.best(max(int(self.count * effort), likely), self.per_place, self.floor)


class Heat(NamedTuple):
    entry: Entry
    resolution: Resolution
    schedule: Schedule


# Counts are for one model and a 640×480 image. Each stage passes on about 98% of the true poses that enter it.
SHORTLISTED_WINDOWS, KEYPOINT_MATCHES, VOTED_POSES = 400, 300, 24
HEATS = (
    Heat(Entry(400, 80, -np.inf), COARSE, Schedule(1, 3, (2.0, 1.4, 1.0))),
    Heat(Entry(60, 20, -10), COARSE, Schedule(2, 3, (1.5, 1.0, 0.7))),
    Heat(Entry(16, 6, -9), MEDIUM, Schedule(3, 3, (1.5, 1.0, 0.7))),
)
FINAL, FINISH = Entry(4, 3, -8), Entry(4, 1, -6)
# In a heat, a pose may still be off by this many radii.
HEAT_SLACK = 0.03


@dataclass(frozen=True, eq=False)
class DefaultDensities(ArrayRecord):
    appearance: AppearanceDensity
    structure: DescribedFeatures
    corrections: Corrections


def learn_default(views: Sequence[View], shape: Mesh, rng: np.random.Generator) -> DefaultDensities:
    (bank, corrections), mesh = learn_aligned_bank(views, shape), unit_mesh(shape)
    return DefaultDensities(learn_appearance(bank, mesh, rng), learn_described_features(bank, mesh), corrections)


class DefaultSearch:
    """Hundreds of rough poses enter; each stage refines them a little more closely, and drops most."""

    def __init__(self, models: Sequence[Model[DefaultDensities]]) -> None:
        self._models = models
        appearances = [model.densities.appearance for model in models]
        anchors = [appearance.anchors for appearance in appearances]
        self._windows = WindowProposer(appearances)
        self._features = FeatureIndex([model.densities.structure for model in models])
        self._tables = {
            COARSE: ProbeTable.of(COARSE, [appearance.coarse for appearance in appearances], anchors),
            MEDIUM: ProbeTable.of(MEDIUM, [appearance.medium for appearance in appearances], anchors),
        }
        self._polishers = [Polisher(model.densities.appearance.bank, unit_mesh(model.shape)) for model in models]

    def __call__(self, image: np.ndarray, camera: Camera) -> list[Hypothesis]:
        scene, effort = Scene.of(image, camera), self._effort(camera)
        matches = self._features.match(scene.chart, int(KEYPOINT_MATCHES * effort))
        candidates = self._propose(scene, matches, effort)
        for stage, heat in enumerate(HEATS):
            candidates = heat.entry.admit(candidates, effort)
            candidates = _scored(candidates, self._run_heat(scene, matches, candidates, heat), stage)
        candidates = FINAL.admit(candidates, effort)
        terms = parallel_map(lambda one: self._polishers[one.model[0]].judge(scene, matches, one), candidates.each())
        candidates = FINISH.admit(_scored(candidates, np.array(terms), len(HEATS)), effort)
        return parallel_map(lambda one: self._finish(scene, matches, one), candidates.each())

    def _effort(self, camera: Camera) -> float:
        """Rivals of the true pose grow with the pixels and the models, but most are easily beaten."""
        return max(float(np.sqrt(camera.width * camera.height / (640 * 480) * min(len(self._models), 25))), 0.7)

    def _propose(self, scene: Scene, matches: Matches, effort: float) -> Candidates:
        voted = matches.proposals(int(VOTED_POSES * effort))
        windows = self._windows.propose(
            scene.chart, int(SHORTLISTED_WINDOWS * effort), int(HEATS[0].entry.count * effort)
        )
        # Votes and template scores have no common unit, and the voted poses are few, so they go first.
        return Candidates.joined([voted._replace(score=voted.score + windows.score.max(initial=0)), windows])

    def _run_heat(self, scene: Scene, matches: Matches, candidates: Candidates, heat: Heat) -> np.ndarray:
        def run(part: Candidates) -> np.ndarray:
            fits = refine(scene, self._tables[heat.resolution], part, heat.schedule)
            return np.c_[fits.terms, matches.evidence(part, HEAT_SLACK)]

        size = len(candidates.model) // core_count() + 1
        parts = [candidates.take(slice(n * size, (n + 1) * size)) for n in range(core_count())]
        return np.concatenate(parallel_map(run, parts))

    def _finish(self, scene: Scene, matches: Matches, candidate: Candidates) -> Hypothesis:
        number = int(candidate.model[0])
        model, covariance = self._models[number], self._polishers[number].finish(scene, matches, candidate)
        T_camera_unit = model.densities.corrections.apply(candidate.pose(0))
        S_object_unit = Similarity(model.shape.radius, np.eye(3), model.shape.centre)
        covariance = S_object_unit.covariance(T_camera_unit, covariance)
        return Hypothesis(number, S_object_unit.pose(T_camera_unit), covariance, float(candidate.score[0]))


def _scored(candidates: Candidates, terms: np.ndarray, stage: int) -> Candidates:
    """A pose that has drifted so near that the camera is about to enter the object is out."""
    outside = np.linalg.norm(candidates.translation, axis=1) > 0.7
    return candidates._replace(score=np.where(outside, log_odds(terms, stage), -np.inf)) if len(terms) else candidates
