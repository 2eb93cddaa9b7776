"""The search, from a scan to a fine fit.

Grzegorzek's eq. 8 and Grzegorzek's eq. 9 maximise p(C)^(1/M) over the pose, and then over the class.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.solver import minimise
from viewsphere.imaging.observation import Observation
from viewsphere.methods.interface import NO_HINTS, Hints, Hypothesis, Search
from viewsphere.methods.papers.grzegorzek.density import CellGrid, WaveletDensity
from viewsphere.methods.papers.grzegorzek.features import MeanPyramid
from viewsphere.methods.papers.grzegorzek.grid_pose import GridPose
from viewsphere.methods.papers.grzegorzek.likelihood import Comparison
from viewsphere.methods.papers.grzegorzek.scan import Scanner, ScanWindows
from viewsphere.model import Model

# How many candidates are refined on each grid. The numbers are for one model, and grow with the root of the number
# of models, because few of those are in any one image.
COARSE_CANDIDATES, MIDDLE_CANDIDATES, FINE_CANDIDATES = 16, 7, 3
COARSE_STEPS, MIDDLE_STEPS, FINE_STEPS = 4, 7, 6
MIN_CANDIDATES_PER_MODEL = 3
TOLERANCE = 2e-3
# From a logistic fit to right and wrong hypotheses on rendered objects: on cloth, on other greys, and in clutter.
# The even point lies 0.1 above the fit's, for a prior of three wrong hypotheses to each right one.
LOG_ODDS_SLOPE, EVEN_EVIDENCE, TYPICAL_CELLS = 10.8, 0.8, 400
# An image with more windows than this, the middle of the range in that fit, shares the same prior among them.
FITTED_WINDOWS = 15_000
# Cells do not err independently. This matches the covariance to the median error on the same renderings.
COVARIANCE_INFLATION = 50.0


class _Scored(NamedTuple):
    model: int
    grid_pose: GridPose
    score: float


class WaveletSearch(Search):
    def __init__(self, models: Sequence[Model[WaveletDensity]]) -> None:
        self._models = models
        self._scanners = parallel_map(Scanner, [model.densities for model in models])

    def find(self, observation: Observation, hints: Hints = NO_HINTS) -> list[Hypothesis]:
        image, camera = observation.image, observation.camera
        pyramid = MeanPyramid(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))

        def best(candidates: list[_Scored], count: int) -> list[_Scored]:
            return candidates[: round(count * np.sqrt(len(self._models)))]

        windows = ScanWindows(pyramid)
        log_prior = -np.log(max(windows.count / FITTED_WINDOWS, 1))
        candidates = self._scan(windows, camera)
        candidates = self._refined(best(candidates, COARSE_CANDIDATES), pyramid, camera, coarse=True)
        candidates = self._refined(best(candidates, MIDDLE_CANDIDATES), pyramid, camera, coarse=False)
        return [self._finished(c, pyramid, camera, log_prior) for c in best(candidates, FINE_CANDIDATES)]

    def _scan(self, windows: ScanWindows, camera: Camera) -> list[_Scored]:
        """Every model's few best candidates, then the rest by score."""
        found = parallel_map(lambda scanner: scanner.candidates(windows, camera, COARSE_CANDIDATES), self._scanners)
        ranked = [
            (rank >= MIN_CANDIDATES_PER_MODEL, -score, _Scored(model, grid_pose, score))
            for model, candidates in enumerate(found)
            for rank, (score, grid_pose) in enumerate(candidates)
        ]
        return [candidate for *_, candidate in sorted(ranked, key=lambda entry: entry[:2])]

    def _refined(self, candidates: list[_Scored], pyramid: MeanPyramid, camera: Camera, coarse: bool) -> list[_Scored]:
        """Best first, as judged on the middle grid: the coarse one has a wide basin, but tells little apart."""
        refined = []
        for model, start, _ in candidates:
            density = self._models[model].densities
            grid, steps = (density.coarse, COARSE_STEPS) if coarse else (density.middle, MIDDLE_STEPS)
            grid_pose = _maximise(start, density, grid, pyramid, camera, steps)[0]
            lead = Comparison.at(grid_pose, density, density.middle, pyramid, camera).lead_over_chance()
            refined.append(_Scored(model, grid_pose, lead))
        return sorted(refined, key=lambda candidate: -candidate.score)

    def _finished(self, candidate: _Scored, pyramid: MeanPyramid, camera: Camera, log_prior: float) -> Hypothesis:
        model = self._models[candidate.model]
        density = model.densities
        grid_pose, fine = _maximise(candidate.grid_pose, density, density.fine, pyramid, camera, FINE_STEPS)
        middle = Comparison.at(grid_pose, density, density.middle, pyramid, camera)
        pose = grid_pose.pose(model.learned_shape, density.R_sphere_object)
        nudged = [grid_pose.moved(step).pose(model.learned_shape, density.R_sphere_object) for step in 1e-5 * np.eye(6)]
        twists = np.array([pose.twist_to(other) for other in nudged]) / 1e-5
        # The unit prior keeps the covariance finite when the cells say nothing of some direction.
        covariance = twists.T @ np.linalg.solve(fine.fit().hessian / COVARIANCE_INFLATION + np.eye(6), twists)
        return Hypothesis.in_learned_frame(model, camera, pose, covariance, log_prior + _log_odds(middle, fine))


def _maximise(
    start: GridPose, density: WaveletDensity, grid: CellGrid, pyramid: MeanPyramid, camera: Camera, steps: int
) -> tuple[GridPose, Comparison]:
    lowest, highest = density.reach

    def compare(grid_pose: GridPose) -> tuple[GridPose, Comparison]:
        grid_pose = grid_pose._replace(elevation=min(max(grid_pose.elevation, lowest), highest))
        return grid_pose, Comparison.at(grid_pose, density, grid, pyramid, camera)

    return minimise(
        compare(start),
        lambda state: state[1].fit(),
        lambda state, step: compare(state[0].moved(step)),
        steps,
        TOLERANCE,
    )


def _log_odds(middle: Comparison, fine: Comparison) -> float:
    """p(C)^(1/M) says which pose is best, not whether anything is there: that takes its lead over chance, and M.

    A model from few views has wide deviations, which shrink right and wrong leads alike. Dividing by the root of
    the lead that a perfect match would have gives such models and dense ones the same even point.
    """
    lead = middle.lead_over_chance() + fine.lead_over_chance()
    perfect_lead = lead + middle.shortfall() + fine.shortfall()
    evidence = lead / np.sqrt(max(perfect_lead, 1e-6)) * (fine.fit().cells / TYPICAL_CELLS) ** 0.25
    return float(LOG_ODDS_SLOPE * (evidence - EVEN_EVIDENCE))
