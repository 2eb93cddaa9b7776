"""The default method: both densities propose, one refinement fits, and the evidence of both is weighed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.appearance.density import AppearanceDensity, learn_appearance
from viewsphere.appearance.views import unit_mesh
from viewsphere.arrays import ArrayRecord
from viewsphere.compute import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View
from viewsphere.model import Model
from viewsphere.recognition.alignment import Corrections, learn_aligned_bank
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.contest import HEATS, Contest, Entry, scored
from viewsphere.recognition.hypothesis import Hypothesis
from viewsphere.recognition.keypoint_index import FeatureIndex, learn_described_features
from viewsphere.recognition.keypoint_matches import Matches
from viewsphere.recognition.polish import Polisher
from viewsphere.recognition.refine import Scene
from viewsphere.structure.descriptors import DescribedFeatures

# Counts are for one model and a 640×480 image.
KEYPOINT_MATCHES = 300
FINAL, FINISH = Entry(4, 3, -8), Entry(4, 1, -6)


@dataclass(frozen=True, eq=False)
class DefaultDensities(ArrayRecord):
    appearance: AppearanceDensity
    structure: DescribedFeatures
    corrections: Corrections


def learn_default(views: Sequence[View], shape: Mesh, rng: np.random.Generator) -> DefaultDensities:
    (bank, corrections), mesh = learn_aligned_bank(views, shape), unit_mesh(shape)
    return DefaultDensities(learn_appearance(bank, mesh, rng), learn_described_features(bank, mesh), corrections)


class DefaultSearch:
    def __init__(self, models: Sequence[Model[DefaultDensities]]) -> None:
        self._models = models
        self._contest = Contest([model.densities.appearance for model in models])
        self._features = FeatureIndex([model.densities.structure for model in models])
        self._polishers = [Polisher(model.densities.appearance.bank, unit_mesh(model.shape)) for model in models]

    def __call__(self, image: np.ndarray, camera: Camera) -> list[Hypothesis]:
        scene, effort = Scene.of(image, camera), self._effort(camera)
        matches = self._features.match(scene.chart, int(KEYPOINT_MATCHES * effort))
        candidates = FINAL.admit(self._contest.run(scene, matches, effort), effort)
        terms = parallel_map(lambda one: self._polishers[one.model[0]].judge(scene, matches, one), candidates.each())
        candidates = FINISH.admit(scored(candidates, np.array(terms), len(HEATS)), effort)
        return parallel_map(lambda one: self._finish(scene, matches, one), candidates.each())

    def _effort(self, camera: Camera) -> float:
        """Rivals of the true pose grow with the pixels and the models, but most are easily beaten."""
        return max(float(np.sqrt(camera.width * camera.height / (640 * 480) * min(len(self._models), 25))), 0.7)

    def _finish(self, scene: Scene, matches: Matches, candidate: Candidates) -> Hypothesis:
        number = int(candidate.model[0])
        model, covariance = self._models[number], self._polishers[number].finish(scene, matches, candidate)
        T_camera_unit = model.densities.corrections.apply(candidate.pose(0))
        S_object_unit = Similarity(model.shape.radius, np.eye(3), model.shape.centre)
        covariance = S_object_unit.covariance(T_camera_unit, covariance)
        return Hypothesis(number, S_object_unit.pose(T_camera_unit), covariance, float(candidate.score[0]))
