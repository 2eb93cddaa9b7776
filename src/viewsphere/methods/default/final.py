"""The cascade's final stage, in which a candidate is drawn and becomes a hypothesis; and what follows it."""

from collections.abc import Sequence
from typing import NamedTuple

from viewsphere.geometry.camera import Camera
from viewsphere.methods.default.candidates import Candidates, Scored
from viewsphere.methods.default.cascade import scored
from viewsphere.methods.default.evidence import Scorer
from viewsphere.methods.default.fine import NARROW, WIDE, FineRefiner
from viewsphere.methods.default.learn.densities import DefaultDensities
from viewsphere.methods.default.prepared import PreparedImage
from viewsphere.methods.interface import Hypothesis, Outline
from viewsphere.model import Model


class FinalFit(NamedTuple):
    """A `Hypothesis.fit` of the default method."""

    image: PreparedImage
    refiner: FineRefiner
    """It holds the last drawing."""
    scorer: Scorer
    scored: Scored
    """One row."""

    @staticmethod
    def of(image: PreparedImage, refiner: FineRefiner, scorer: Scorer, candidate: Candidates) -> "FinalFit":
        fit = refiner.fit(image, candidate, WIDE)
        return FinalFit(image, refiner, scorer, scored(fit.fits.candidates, fit.terms(image)[None], scorer))

    @property
    def log_odds(self) -> float:
        return float(self.scored.log_odds[0])

    def hypothesis(self, model: Model, camera: Camera, evidence: float | None = None) -> Hypothesis["FinalFit"]:
        evidence = self.log_odds if evidence is None else evidence
        return Hypothesis.at(model, camera, self.scored.candidates.pose(0), evidence, fit=self)


def refiner_for(model: Model[DefaultDensities]) -> FineRefiner:
    return FineRefiner(model.densities.appearance.bank, model.unit_shape)


def scored_behind(hypothesis: Hypothesis[FinalFit], fit: FinalFit, outlines: Sequence[Outline]) -> Hypothesis[FinalFit]:
    image = fit.image.around(hypothesis.T_camera_unit.translation).erased(outlines)
    fit = FinalFit.of(image, fit.refiner, fit.scorer, fit.scored.candidates)
    return hypothesis.moved_to(fit.scored.candidates.pose(0), evidence=fit.log_odds, fit=fit)


def finish(hypothesis: Hypothesis[FinalFit], fit: FinalFit) -> Hypothesis[FinalFit]:
    densities: DefaultDensities = hypothesis.model.densities
    last = fit.refiner.fit(fit.image, fit.scored.candidates, NARROW)
    pose = densities.corrections.apply(last.pose)
    covariance = densities.noise.covariance(pose, last.pixel_covariance(fit.image), hypothesis.evidence)
    return hypothesis.moved_to(pose, covariance=covariance, rendering=last.lit_rendering(), fit=None)
