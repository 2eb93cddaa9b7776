"""The default method's `Claim`: one candidate, with all that it takes to fit it again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.similarity import Similarity
from viewsphere.methods.default.candidates import Candidates
from viewsphere.methods.default.cascade import HEATS, scored
from viewsphere.methods.default.fine import Polisher
from viewsphere.methods.default.learn.densities import DefaultDensities
from viewsphere.methods.default.rendering import unit_frame, unit_mesh
from viewsphere.methods.default.scene import Scene
from viewsphere.methods.interface import Hypothesis
from viewsphere.model import Model


class Sought(NamedTuple):
    """A model, as the search sees it."""

    densities: DefaultDensities
    mesh: Mesh
    """In the unit frame."""
    S_object_unit: Similarity

    @staticmethod
    def of(model: Model[DefaultDensities]) -> "Sought":
        return Sought(model.densities, unit_mesh(model.shape), unit_frame(model.shape))

    def polisher(self) -> Polisher:
        return Polisher(self.densities.appearance.bank, self.mesh)


@dataclass(frozen=True, eq=False)
class Finalist:
    sought: Sought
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
        return self.sought.S_object_unit.pose(self.candidate.pose(0))

    def judged(self) -> "Finalist":
        candidate = self.candidate.copy()
        terms = self.polisher.judge(self.scene, candidate)
        return replace(self, candidate=scored(candidate, terms[None], len(HEATS)))

    def behind(self, outlines: Sequence[list[np.ndarray]]) -> "Finalist":
        return replace(self, scene=self.scene.around(self.candidate.translation[0]).erased(outlines)).judged()

    def finished(self) -> Hypothesis:
        densities, S, candidate = self.sought.densities, self.sought.S_object_unit, self.candidate.copy()
        of_pixels, portrait = self.polisher.finish(self.scene, candidate)
        T_camera_unit = densities.corrections.apply(candidate.pose(0))
        covariance = S.covariance(T_camera_unit, densities.noise.covariance(T_camera_unit, of_pixels, self.log_odds))
        return Hypothesis(self.model, S.pose(T_camera_unit), covariance, self.log_odds, portrait)
