"""The default method: both densities propose, one refinement fits, and the evidence of both is weighed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from viewsphere.appearance.density import AppearanceDensity, learn_appearance
from viewsphere.appearance.views import unit_frame, unit_mesh
from viewsphere.arrays import ArrayRecord
from viewsphere.compute.threads import beside, parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View
from viewsphere.model import Model
from viewsphere.recognition.alignment import Corrections, learn_aligned_bank
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.contest import HEATS, Contest, Entry, scored
from viewsphere.recognition.follow import Follower
from viewsphere.recognition.hypothesis import NO_HINTS, Hints, Hypothesis, Search
from viewsphere.recognition.keypoint_index import FeatureIndex, learn_described_features
from viewsphere.recognition.polish import Polisher
from viewsphere.recognition.scene import Scene
from viewsphere.recognition.uncertainty import USUAL_NOISE, PoseNoise
from viewsphere.structure.descriptors import DescribedFeatures

# Counts are for one model and a 640×480 image.
KEYPOINT_MATCHES = 300
FINAL = Entry(4, 3, -6)
MAX_RIVAL_MODELS, LEAST_EFFORT, THUMBNAIL_EFFORT = 25, 0.7, 4.5
# Finalists below this log-odds are dropped.
FLOOR = -6
# The final comparison may change the order, so it sees this many more than a greatest count needs.
SPARE_FINALISTS = 2


@dataclass(frozen=True, eq=False)
class DefaultDensities(ArrayRecord):
    appearance: AppearanceDensity
    structure: DescribedFeatures
    corrections: Corrections
    noise: PoseNoise = USUAL_NOISE


def learn_default(views: Sequence[View], shape: Mesh, rng: np.random.Generator) -> DefaultDensities:
    (bank, corrections, noise), mesh = learn_aligned_bank(views, shape), unit_mesh(shape)
    with beside(lambda: learn_described_features(bank, mesh)) as features:
        return DefaultDensities(learn_appearance(bank, mesh, rng), features(), corrections, noise)


class DefaultSearch:
    def __init__(self, models: Sequence[Model[DefaultDensities]]) -> None:
        self._models = models
        self._meshes = [unit_mesh(model.shape) for model in models]
        self._contest = Contest([model.densities.appearance for model in models], self._meshes)
        self._features = FeatureIndex([model.densities.structure for model in models])

    def __call__(self, image: np.ndarray, camera: Camera, hints: Hints = NO_HINTS) -> list["Finalist"]:
        scene, effort = Scene.of(image, camera).erased(hints.found), hints.effort * self._effort(camera)
        scene = scene._replace(matches=self._features.match(scene.chart, int(KEYPOINT_MATCHES * effort)))
        candidates = FINAL.admit(self._contest.run(scene, effort, hints.distances), effort)
        if hints.max_count is not None:
            candidates = candidates.take(slice(FINAL.per_place * hints.max_count + SPARE_FINALISTS))

        def judged(candidate: Candidates) -> Finalist:
            number = candidate.model[0]
            return Finalist(self._models[number], self._polisher(number), scene, candidate).judged()

        return [finalist for finalist in parallel_map(judged, candidates.each()) if finalist.log_odds > FLOOR]

    def narrowed(self, hints: Hints) -> Search:
        return partial(self, hints=hints)

    def follower(self, number: int) -> Follower:
        finalist = partial(Finalist, self._models[number], self._polisher(number))
        return Follower(number, self._contest, self._features, finalist)

    def _polisher(self, number: int) -> Polisher:
        return Polisher(self._models[number].densities.appearance.bank, self._meshes[number])

    def _effort(self, camera: Camera) -> float:
        """Rivals of the true pose grow with the pixels and the models, but most are easily beaten."""
        pixels = camera.width * camera.height / (640 * 480)
        usual = max(math.sqrt(pixels * min(len(self._models), MAX_RIVAL_MODELS)), LEAST_EFFORT)
        return min(usual, max(THUMBNAIL_EFFORT * pixels, 0.25))


@dataclass(frozen=True, eq=False)
class Finalist:
    """The default method's `Claim`: one candidate, with all that it takes to fit it again."""

    owner: Model[DefaultDensities]
    polisher: Polisher
    scene: Scene
    candidate: Candidates

    @property
    def model(self) -> int:
        return int(self.candidate.model[0])

    @property
    def log_odds(self) -> float:
        return float(self.candidate.score[0])

    @property
    def T_camera_object(self) -> Pose:
        return self._S_object_unit.pose(self.candidate.pose(0))

    def judged(self) -> "Finalist":
        candidate = self.candidate.copy()
        terms = self.polisher.judge(self.scene, candidate)
        return replace(self, candidate=scored(candidate, terms[None], len(HEATS)))

    def behind(self, outlines: Sequence[list[np.ndarray]]) -> "Finalist":
        return replace(self, scene=self.scene.around(self.candidate.translation[0]).erased(outlines)).judged()

    def finished(self) -> Hypothesis:
        densities, S, candidate = self.owner.densities, self._S_object_unit, self.candidate.copy()
        of_pixels, portrait = self.polisher.finish(self.scene, candidate)
        T_camera_unit = densities.corrections.apply(candidate.pose(0))
        covariance = S.covariance(T_camera_unit, densities.noise.covariance(T_camera_unit, of_pixels, self.log_odds))
        return Hypothesis(self.model, S.pose(T_camera_unit), covariance, self.log_odds, portrait)

    @property
    def _S_object_unit(self) -> Similarity:
        return unit_frame(self.owner.shape)
