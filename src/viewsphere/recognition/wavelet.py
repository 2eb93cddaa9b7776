"""The wavelet method's search: maximise p(C)^(1/M) over the pose (eqs. 8 and 9), from a scan to a fine fit."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.appearance.wavelet.density import CellGrid, WaveletDensity
from viewsphere.appearance.wavelet.features import Pyramid
from viewsphere.appearance.wavelet.likelihood import Comparison
from viewsphere.appearance.wavelet.placement import Placement
from viewsphere.compute import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.solver import minimise
from viewsphere.model import Model
from viewsphere.recognition.hypothesis import Hypothesis
from viewsphere.recognition.wavelet_scan import Scanner, Windows

# Each round on the coarse grid refines so many candidates for so many steps. Numbers of candidates are for one
# model, and grow with the root of the number of models, because few of those are in any one image.
COARSE_ROUNDS = ((16, 3), (6, 5))
FINALISTS, FINE_STEPS = 3, 6
MIN_CANDIDATES_PER_MODEL = 3
TOLERANCE = 2e-3
# From a logistic fit to right and wrong hypotheses on rendered objects: on cloth, on other greys, and in clutter.
# The even point lies 0.23 above the fit's, for a prior of three wrong hypotheses to each right one.
LOG_ODDS_SLOPE, EVEN_EVIDENCE, TYPICAL_CELLS = 4.7, 1.85, 400
# Cells do not err independently. This matches the covariance to the median error on the same renderings.
COVARIANCE_INFLATION = 50.0


class Candidate(NamedTuple):
    model: int
    placement: Placement
    score: float


class WaveletSearch:
    def __init__(self, models: Sequence[Model[WaveletDensity]]) -> None:
        self._models = models
        self._scanners = parallel_map(Scanner, [model.densities for model in models])

    def __call__(self, image: np.ndarray, camera: Camera) -> list[Hypothesis]:
        pyramid = Pyramid(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
        breadth = np.sqrt(len(self._models))
        candidates = self._scan(Windows(pyramid), camera, COARSE_ROUNDS[0][0])
        for count, steps in COARSE_ROUNDS:
            refined = [self._refined(c, pyramid, camera, steps) for c in candidates[: round(count * breadth)]]
            candidates = sorted(refined, key=lambda candidate: -candidate.score)
        return [self._finished(candidate, pyramid, camera) for candidate in candidates[: round(FINALISTS * breadth)]]

    def _scan(self, windows: Windows, camera: Camera, count: int) -> list[Candidate]:
        """Every model's few best candidates, then the rest by score."""
        found = parallel_map(lambda scanner: scanner.candidates(windows, camera, count), self._scanners)
        ranked = [
            (rank >= MIN_CANDIDATES_PER_MODEL, -score, Candidate(model, placement, score))
            for model, candidates in enumerate(found)
            for rank, (score, placement) in enumerate(candidates)
        ]
        return [candidate for *_, candidate in sorted(ranked, key=lambda entry: entry[:2])]

    def _refined(self, candidate: Candidate, pyramid: Pyramid, camera: Camera, steps: int) -> Candidate:
        density = self._models[candidate.model].densities
        placement, comparison = _maximise(candidate.placement, density, density.coarse, pyramid, camera, steps)
        return Candidate(candidate.model, placement, comparison.lead_over_chance())

    def _finished(self, candidate: Candidate, pyramid: Pyramid, camera: Camera) -> Hypothesis:
        model = self._models[candidate.model]
        density = model.densities
        placement, fine = _maximise(candidate.placement, density, density.fine, pyramid, camera, FINE_STEPS)
        coarse = Comparison.at(placement, density, density.coarse, pyramid, camera)
        pose = placement.pose(model.shape, density.R_sphere_object)
        nudged = [placement.moved(step).pose(model.shape, density.R_sphere_object) for step in 1e-5 * np.eye(6)]
        twists = np.array([pose.twist_to(other) for other in nudged]) / 1e-5
        # The unit prior keeps the covariance finite when the cells say nothing of some direction.
        covariance = twists.T @ np.linalg.solve(fine.fit().hessian / COVARIANCE_INFLATION + np.eye(6), twists)
        return Hypothesis(candidate.model, pose, covariance, _log_odds(coarse, fine))


def _maximise(
    start: Placement, density: WaveletDensity, grid: CellGrid, pyramid: Pyramid, camera: Camera, steps: int
) -> tuple[Placement, Comparison]:
    def compare(placement: Placement) -> tuple[Placement, Comparison]:
        return placement, Comparison.at(placement, density, grid, pyramid, camera)

    return minimise(
        compare(start),
        lambda state: state[1].fit(),
        lambda state, step: compare(state[0].moved(step)),
        steps,
        TOLERANCE,
    )


def _log_odds(coarse: Comparison, fine: Comparison) -> float:
    """Eq. 9 says which pose is best, not whether anything is there: that takes its lead over chance, and M."""
    return LOG_ODDS_SLOPE * (
        (coarse.lead_over_chance() + fine.lead_over_chance()) * (fine.fit().cells / TYPICAL_CELLS) ** 0.25
        - EVEN_EVIDENCE
    )
