"""The default method: both densities propose, one refinement fits, and the evidence of both is weighed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewsphere.appearance.density import COARSE, MEDIUM, AppearanceDensity, learn_appearance
from viewsphere.appearance.views import learn_view_bank, unit_mesh
from viewsphere.arrays import ArrayRecord
from viewsphere.compute import core_count, parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View
from viewsphere.model import Model
from viewsphere.recognition import evidence
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.hypothesis import Hypothesis
from viewsphere.recognition.polish import Polisher, measure_inset
from viewsphere.recognition.refine import ProbeTable, Scene, Schedule, refine
from viewsphere.recognition.windows import WindowProposer

VGA_PIXELS = 640 * 480
SHORTLIST = 400


class Heat(NamedTuple):
    """One round of the contest among candidates. Counts are for one model and a 640×480 image."""

    table: int
    schedule: Schedule
    entrants: int
    per_place: int
    floor: float


HEATS = [
    Heat(0, Schedule(1, 3, (2.0, 1.4, 1.0)), entrants=400, per_place=120, floor=-np.inf),
    Heat(0, Schedule(2, 3, (1.5, 1.0, 0.7)), entrants=70, per_place=25, floor=-np.inf),
    Heat(1, Schedule(3, 3, (1.5, 1.0, 0.7)), entrants=16, per_place=6, floor=-np.inf),
]
FINALISTS, FINALISTS_PER_PLACE, FINAL_FLOOR = 5, 3, -np.inf
LOG = None


@dataclass(frozen=True, eq=False)
class DefaultDensities(ArrayRecord):
    appearance: AppearanceDensity


def learn_default(views: Sequence[View], shape: Mesh, rng: np.random.Generator) -> DefaultDensities:
    bank, mesh = learn_view_bank(views, shape), unit_mesh(shape)
    return DefaultDensities(learn_appearance(bank, mesh, measure_inset(views, shape, bank), rng))


class DefaultSearch:
    def __init__(self, models: Sequence[Model[DefaultDensities]]) -> None:
        densities = [model.densities.appearance for model in models]
        anchors = [density.anchors for density in densities]
        self._windows = WindowProposer(densities)
        self._tables = (
            ProbeTable.of(COARSE, [density.coarse for density in densities], anchors),
            ProbeTable.of(MEDIUM, [density.medium for density in densities], anchors),
        )
        self._polishers = [
            Polisher(density.bank, unit_mesh(model.shape), float(density.inset))
            for model, density in zip(models, densities, strict=True)
        ]
        self._S_object_unit = [Similarity(model.shape.radius, np.eye(3), model.shape.centre) for model in models]

    def __call__(self, image: np.ndarray, camera: Camera) -> list[Hypothesis]:
        scene = Scene.of(image, camera)
        # Rivals for the true pose grow with the pixels and the models, but most are easy to beat.
        effort = np.sqrt(image.shape[0] * image.shape[1] / VGA_PIXELS * min(len(self._polishers), 16))
        effort = max(effort, 0.5)
        candidates = self._windows.propose(scene.chart, int(SHORTLIST * effort), int(HEATS[0].entrants * effort))
        for number, heat in enumerate(HEATS):
            candidates = candidates.best(int(heat.entrants * effort), heat.per_place, heat.floor)
            if LOG is not None and not number:
                LOG.append((Candidates.joined([candidates]), None))
            candidates = self._run_heat(scene, candidates, number)
        return self._final(scene, candidates.best(int(FINALISTS * effort), FINALISTS_PER_PLACE, FINAL_FLOOR))

    def _run_heat(self, scene: Scene, candidates: Candidates, number: int) -> Candidates:
        heat, size = HEATS[number], len(candidates.model) // core_count() + 1
        parts = [candidates.take(slice(n * size, (n + 1) * size)) for n in range(core_count())]
        fits = parallel_map(lambda part: refine(scene, self._tables[heat.table], part, heat.schedule), parts)
        terms = np.c_[np.concatenate([fit.terms for fit in fits]), candidates.score * (number == 0)]
        if LOG is not None:
            LOG.append((Candidates.joined([candidates]), terms))
        return candidates._replace(score=terms @ evidence.WEIGHTS[number])

    def _final(self, scene: Scene, candidates: Candidates) -> list[Hypothesis]:
        def polish(row: int, last: bool) -> tuple[np.ndarray, np.ndarray]:
            one = candidates.take(slice(row, row + 1))
            return self._polishers[one.model[0]].polish(scene, one, last)

        fits = parallel_map(lambda row: polish(row, False), range(len(candidates.model)))
        terms = np.array([terms for terms, _ in fits]).reshape(-1, len(evidence.DENSE_WEIGHTS))
        if LOG is not None:
            LOG.append((Candidates.joined([candidates]), terms))
        candidates = candidates._replace(score=terms @ evidence.DENSE_WEIGHTS).best(len(terms), 1, -6)
        fits = parallel_map(lambda row: polish(row, True), range(len(candidates.model)))
        hypotheses = []
        for model, rotation, translation, log_odds, (_, covariance) in zip(*candidates, fits, strict=True):
            S, T = self._S_object_unit[model], Pose(rotation, translation)
            hypotheses.append(Hypothesis(int(model), S.pose(T), S.covariance(T, covariance), float(log_odds)))
        return hypotheses
