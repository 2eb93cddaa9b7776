"""The default method's search of a whole image."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from viewsphere.compute.threads import beside, parallel_map
from viewsphere.imaging.network import PatchNetwork
from viewsphere.imaging.observation import Observation
from viewsphere.methods.default.candidates import Candidates, Scored
from viewsphere.methods.default.cascade import Budget, Cascade
from viewsphere.methods.default.cues.keypoint_index import FeatureIndex
from viewsphere.methods.default.cues.keypoint_matches import voted_poses
from viewsphere.methods.default.evidence import Scorer, fitted_scorers
from viewsphere.methods.default.final import FinalFit, finish, refiner_for, scored_behind
from viewsphere.methods.default.follow import LocalSearch
from viewsphere.methods.default.learn.densities import DefaultDensities
from viewsphere.methods.default.prepared import PreparedImage
from viewsphere.methods.default.suppression import reranked
from viewsphere.methods.interface import NO_HINTS, Follower, Hints, Hypothesis, Outline, Search
from viewsphere.model import Model

log = logging.getLogger(__name__)

# Counts are for one model and a 640×480 image, which is an effort of 1.
KEYPOINT_MATCHES, VOTED_POSES, USUAL_PIXELS = 300, 24, 640 * 480
FINAL = Budget(5, 5)
# The final stage may change the order, so it sees this many more than a greatest count needs.
SPARE_CANDIDATES = 2
# More models than this add no rivals, because about as many get past the screen.
# A small image still needs the second value.
MAX_RIVAL_MODELS, SMALL_EFFORT = 25, 0.7
# But a thumbnail has few windows. It gets at most one pose for every twenty, and at least the second value.
EFFORT_PER_PIXEL, LEAST_EFFORT = 4.5 / USUAL_PIXELS, 0.25


class Trace(NamedTuple):
    """All that one search scored."""

    stages: list[Scored]
    """What came out of each stage before the final one."""
    admitted: Scored
    """Those of the last that entered the final stage."""
    fits: list[FinalFit]


class DefaultSearch(Search):
    leaves_out_found = True

    def __init__(
        self,
        models: Sequence[Model[DefaultDensities]],
        network: PatchNetwork | None = None,
        scorers: Sequence[Scorer] | None = None,
    ) -> None:
        self._network = network
        self._models, self._scorers = list(models), scorers or fitted_scorers()
        self._spreads = np.array([np.cov(model.unit_shape.vertices.T) for model in models])
        self._radii = np.array([[model.S_object_unit.scale] for model in models])
        self._cascade = Cascade([model.densities.appearance for model in models], self._spreads)
        self._features = FeatureIndex([model.densities.structure for model in models])

    def find(self, observation: Observation, hints: Hints = NO_HINTS) -> list[Hypothesis]:
        _, admitted, fits = self.trace(observation, hints)
        if not fits:
            return []
        final, floor = Scored.joined([fit.scored for fit in fits]), self._scorers[-1].floor
        evidence = reranked(final, admitted.log_odds, self._spreads)
        kept = np.flatnonzero(evidence > floor)
        log.debug(
            "Final stage: %d drawn, %d above %.1f; the best has %.1f", len(fits), len(kept), floor, evidence.max()
        )
        models = [self._models[number] for number in final.candidates.model]
        return [fits[n].hypothesis(models[n], observation.camera, float(evidence[n])) for n in kept]

    def trace(self, observation: Observation, hints: Hints = NO_HINTS) -> Trace:
        effort = hints.effort * self._effort(observation.camera.width * observation.camera.height)
        distances = None if hints.distances is None else np.asarray(hints.distances, float) / self._radii
        image = PreparedImage.of(observation).erased(hints.found)
        with beside(partial(self._match_and_vote, image, effort)) as structure:
            windows, proposed = self._cascade.propose(image.pyramid, effort, distances)
            image, voted = structure()
        log.debug(
            "Effort %.2f: %d poses from templates, %d from keypoints", effort, len(proposed.model), len(voted.model)
        )
        # The voted poses are few, and go first.
        stages = self._cascade.run(image, windows, Candidates.joined([voted, proposed]), effort, self._scorers)
        admitted = FINAL.best(stages[-1], effort, self._scorers[-2].floor)
        if hints.max_count is not None:
            admitted = admitted.take(slice(FINAL.per_cluster * hints.max_count + SPARE_CANDIDATES))

        def final(row: int) -> FinalFit:
            refiner = refiner_for(self._models[admitted.candidates.model[row]])
            return FinalFit.of(image, refiner, self._scorers[-1], admitted.candidates.take([row]))

        return Trace(stages, admitted, parallel_map(final, range(len(admitted.log_odds))))

    def follower(self, model: Model) -> Follower:
        return LocalSearch(self._models.index(model), model, self._cascade, self._features, self._scorers)

    def behind(self, hypothesis: Hypothesis, outlines: Sequence[Outline]) -> Hypothesis | None:
        return hypothesis.fit and scored_behind(hypothesis, hypothesis.fit, outlines)

    def finished(self, hypothesis: Hypothesis) -> Hypothesis:
        return finish(hypothesis, hypothesis.fit) if hypothesis.fit else hypothesis

    def _match_and_vote(self, image: PreparedImage, effort: float) -> tuple[PreparedImage, Candidates]:
        matches = self._features.match(image.pyramid, int(KEYPOINT_MATCHES * effort))
        return image._replace(matches=matches), voted_poses(matches, int(VOTED_POSES * effort))

    def _effort(self, pixels: int) -> float:
        """Rivals of the true pose grow with the pixels and the models, but most are easily beaten."""
        usual = math.sqrt(pixels / USUAL_PIXELS * min(len(self._models), MAX_RIVAL_MODELS))
        return min(max(usual, SMALL_EFFORT), max(EFFORT_PER_PIXEL * pixels, LEAST_EFFORT))
