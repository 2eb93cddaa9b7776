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
from viewsphere.methods.papers.explained import explained_pixels
from viewsphere.methods.papers.grzegorzek.density import ASSIGNMENT, OBJECT_THRESHOLD, CellGrid, WaveletDensity
from viewsphere.methods.papers.grzegorzek.features import MeanPyramid
from viewsphere.methods.papers.grzegorzek.grid_pose import GridPose
from viewsphere.methods.papers.grzegorzek.likelihood import Comparison
from viewsphere.methods.papers.grzegorzek.scan import Scanner, WindowLevel, window_level, window_sizes
from viewsphere.model import Model

# How many candidates are refined on each grid. The numbers are for one model, and grow with the root of the number
# of models, because few of those are in any one image.
COARSE_CANDIDATES, MIDDLE_CANDIDATES, FINE_CANDIDATES = 16, 7, 3
COARSE_STEPS, MIDDLE_STEPS, FINE_STEPS = 4, 7, 6
MIN_CANDIDATES_PER_MODEL = 3
TOLERANCE = 2e-3
# Windows wider than this share of the image's shorter side are searched first, with candidates of their own. Small
# windows grow in number with the image, and their false leads would crowd the large ones out.
LARGE_SHARE = 0.37
# No small object is sought on one that has been found with these log-odds.
SURE_LOG_ODDS = 2.0
# An object area with fewer cells than this on the coarse grid is refined on the next finer grids instead.
MIN_COARSE_CELLS = 20
# Nine in ten right poses agree by more than 0.65, or 0.5 with a model from 20 views. Nine in ten of the best wrong
# ones agree by less than 0.5, unless the two objects are much alike. The slope is that of a logistic fit.
LOG_ODDS_SLOPE, EVEN_AGREEMENT = 25.0, 0.48
# A view so plain that even a perfect match leads by less than this proves little.
MIN_PERFECT_LEAD = 1.5
# An image with more windows than this, several times as many as in that fit, shares the same prior among them.
FITTED_WINDOWS = 15_000
# Cells do not err independently. This matches the covariance to the median error on rendered objects.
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

        sizes = window_sizes(pyramid)
        is_large = sizes >= LARGE_SHARE * pyramid.size.min()
        large = [window_level(pyramid, size) for size in sizes[is_large]]
        hypotheses = self._search(large, _log_prior(large), pyramid, camera)
        if not is_large.all():
            explained = explained_pixels(hypotheses, SURE_LOG_ODDS, camera)
            small = [window_level(pyramid, size, explained) for size in sizes[~is_large]]
            hypotheses += self._search(small, _log_prior(large + small), pyramid, camera)
        return hypotheses

    def _search(
        self, levels: list[WindowLevel], log_prior: float, pyramid: MeanPyramid, camera: Camera
    ) -> list[Hypothesis]:
        def best(candidates: list[_Scored], count: int) -> list[_Scored]:
            return candidates[: round(count * np.sqrt(len(self._models)))]

        candidates = self._scan(levels, camera)
        candidates = self._refined(best(candidates, COARSE_CANDIDATES), pyramid, camera, coarse=True)
        candidates = self._refined(best(candidates, MIDDLE_CANDIDATES), pyramid, camera, coarse=False)
        return [self._finished(c, pyramid, camera, log_prior) for c in best(candidates, FINE_CANDIDATES)]

    def _scan(self, levels: list[WindowLevel], camera: Camera) -> list[_Scored]:
        """Every model's few best candidates, then the rest by score."""
        found = parallel_map(lambda scanner: scanner.candidates(levels, camera, COARSE_CANDIDATES), self._scanners)
        ranked = [
            (rank >= MIN_CANDIDATES_PER_MODEL, -score, _Scored(model, grid_pose, score))
            for model, candidates in enumerate(found)
            for rank, (score, grid_pose) in enumerate(candidates)
        ]
        return [candidate for *_, candidate in sorted(ranked, key=lambda entry: entry[:2])]

    def _refined(self, candidates: list[_Scored], pyramid: MeanPyramid, camera: Camera, coarse: bool) -> list[_Scored]:
        """Best first, as judged on the sharper grid: the other has a wide basin, but tells little apart."""
        refined = []
        for model, start, _ in candidates:
            density = self._models[model].densities
            wide, sharp = _grids_for(start, density)
            grid, steps = (wide, COARSE_STEPS) if coarse else (sharp, MIDDLE_STEPS)
            grid_pose = _maximise(start, density, grid, pyramid, camera, steps)[0]
            agreement = _agreement(Comparison.at(grid_pose, density, sharp, pyramid, camera))
            refined.append(_Scored(model, grid_pose, agreement))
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


def _log_prior(levels: list[WindowLevel]) -> float:
    return -np.log(max(sum(len(level.corners) for level in levels) / FITTED_WINDOWS, 1))


def _grids_for(grid_pose: GridPose, density: WaveletDensity) -> tuple[CellGrid, CellGrid]:
    """The grid to refine on first, and the next."""
    assignment = density.coarse.at(density.series.basis(grid_pose.azimuth, grid_pose.elevation))[0, ASSIGNMENT]
    is_thin = np.count_nonzero(assignment >= OBJECT_THRESHOLD) < MIN_COARSE_CELLS
    return (density.middle, density.fine) if is_thin else (density.coarse, density.middle)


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
    return LOG_ODDS_SLOPE * (_agreement(middle, fine) - EVEN_AGREEMENT)


def _agreement(*comparisons: Comparison) -> float:
    """The lead of p(C)^(1/M) over chance, as a share of the lead that a perfect match would have.

    p(C)^(1/M) says which pose is best, not whether anything is there: that takes its lead over chance. Contrast and
    narrow deviations enlarge right and wrong leads alike, and the share lets models that differ in them compete.
    """
    lead = sum(comparison.lead_over_chance() for comparison in comparisons)
    return lead / max(lead + sum(comparison.shortfall() for comparison in comparisons), MIN_PERFECT_LEAD)
