"""The default method's search of a whole image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from viewsphere.compute.threads import beside, parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.methods.default.candidates import Candidates
from viewsphere.methods.default.cascade import Contest, Entry
from viewsphere.methods.default.cues.keypoint_index import FeatureIndex
from viewsphere.methods.default.cues.keypoint_matches import voted_poses
from viewsphere.methods.default.finalist import Finalist, Sought
from viewsphere.methods.default.follow import Follower
from viewsphere.methods.default.learn.densities import DefaultDensities
from viewsphere.methods.default.scene import Scene
from viewsphere.methods.default.suppression import reranked
from viewsphere.methods.interface import NO_HINTS, Hints, Search
from viewsphere.model import Model

# Counts are for one model and a 640×480 image, which is an effort of 1.
KEYPOINT_MATCHES, VOTED_POSES, USUAL_PIXELS = 300, 24, 640 * 480
# Finalists below the floor are dropped, before the final comparison and after it.
FINAL = Entry(5, 5, -6)
# The final comparison may change the order, so it sees this many more than a greatest count needs.
SPARE_FINALISTS = 2
# More models than this add no rivals, because about as many get past the screen.
# A small image still needs the second value.
MAX_RIVAL_MODELS, SMALL_EFFORT = 25, 0.7
# But a thumbnail has few windows. It gets at most one pose for every twenty, and at least the second value.
EFFORT_PER_PIXEL, LEAST_EFFORT = 4.5 / USUAL_PIXELS, 0.25


class DefaultSearch:
    def __init__(self, models: Sequence[Model[DefaultDensities]]) -> None:
        self._sought = [Sought.of(model) for model in models]
        self._spreads = np.array([np.cov(sought.mesh.vertices.T) for sought in self._sought])
        self._contest = Contest([model.densities.appearance for model in models], self._spreads)
        self._features = FeatureIndex([model.densities.structure for model in models])

    def __call__(self, image: np.ndarray, camera: Camera, hints: Hints = NO_HINTS) -> list[Finalist]:
        effort = hints.effort * self._effort(camera.width * camera.height)
        scene = Scene.of(image, camera).erased(hints.found)
        with beside(partial(self._match_and_vote, scene, effort)) as structure:
            windows, proposed = self._contest.propose(scene.chart, effort, hints.distances)
            scene, voted = structure()
        # Votes are positive and the others' scores are not, so the voted poses, which are few, go first.
        survivors = self._contest.run(scene, windows, Candidates.joined([voted, proposed]), effort)
        candidates = FINAL.admit(survivors, effort)
        if hints.max_count is not None:
            candidates = candidates.take(slice(FINAL.per_place * hints.max_count + SPARE_FINALISTS))
        return [finalist for finalist in self._hold_final(scene, candidates) if finalist.log_odds > FINAL.floor]

    def narrowed(self, hints: Hints) -> Search:
        return partial(self, hints=hints)

    def follower(self, number: int) -> Follower:
        return Follower(number, self._sought[number], self._contest, self._features)

    def _match_and_vote(self, scene: Scene, effort: float) -> tuple[Scene, Candidates]:
        matches = self._features.match(scene.chart, int(KEYPOINT_MATCHES * effort))
        return scene._replace(matches=matches), voted_poses(matches, int(VOTED_POSES * effort))

    def _hold_final(self, scene: Scene, candidates: Candidates) -> list[Finalist]:
        def judged(candidate: Candidates) -> Finalist:
            sought = self._sought[candidate.model[0]]
            return Finalist(sought, sought.polisher(), scene, candidate).judged()

        if not (finalists := parallel_map(judged, candidates.each())):
            return []
        fitted = Candidates.joined(finalist.candidate for finalist in finalists)
        fitted = fitted._replace(score=reranked(fitted, candidates.score, self._spreads))
        return [replace(finalist, candidate=own) for finalist, own in zip(finalists, fitted.each(), strict=True)]

    def _effort(self, pixels: int) -> float:
        """Rivals of the true pose grow with the pixels and the models, but most are easily beaten."""
        usual = math.sqrt(pixels / USUAL_PIXELS * min(len(self._sought), MAX_RIVAL_MODELS))
        return min(max(usual, SMALL_EFFORT), max(EFFORT_PER_PIXEL * pixels, LEAST_EFFORT))
