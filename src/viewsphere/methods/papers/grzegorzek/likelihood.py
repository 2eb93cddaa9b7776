"""The density of an image's cells at a grid pose, with a step that raises it."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.solver import NormalEquations
from viewsphere.methods.papers.grzegorzek.density import (
    ASSIGNMENT,
    BRIGHTNESS,
    BY_AZIMUTH,
    BY_ELEVATION,
    DETAIL,
    OBJECT_THRESHOLD,
    VALUE,
    CellGrid,
    WaveletDensity,
)
from viewsphere.methods.papers.grzegorzek.features import BRIGHTNESS_FLOOR, DETAIL_FLOOR, MeanPyramid, grid_features
from viewsphere.methods.papers.grzegorzek.grid_pose import AZIMUTH, ELEVATION, GROWTH, ROLL, SHIFT_X, SHIFT_Y, GridPose

LOG_BACKGROUND = -float(np.log(np.log(255 / BRIGHTNESS_FLOOR) * np.log(255 / DETAIL_FLOOR)))
"""ln p_b: uniform over the range of the two features."""
# A cell with this squared error has half weight in a step. Dropping cells below the background narrows the basin.
HALF_WEIGHT_SQUARES = 12.0
# The cost is rough and steps are few, so the first refusal must already shorten the step.
DAMPING_FACTOR = 100
# Holds back a parameter of which the model knows nothing, such as the elevation after a clip at one height.
STEP_PRIOR = 100.0
SHUFFLES = 2


@dataclass(frozen=True)
class CellFit(NormalEquations):
    """`cost` is -ln(p(C)^(1/M) / p_b). The gradient and Hessian are sums over cells, for `GridPose.moved`."""

    cells: int
    """M, the size of the object area."""

    def step(self, damping: float) -> np.ndarray:
        held = NormalEquations(self.cost, self.gradient, self.hessian + STEP_PRIOR * np.eye(6))
        return held.step(DAMPING_FACTOR * damping)


class Comparison(NamedTuple):
    """What an image shows at a grid pose, and what the model expects there."""

    features: np.ndarray
    """(2, cells, cells)."""
    expected: np.ndarray
    """The two means and ξ, then their derivatives by azimuth and by elevation (3, 3, cells, cells)."""
    deviations: np.ndarray

    @staticmethod
    def at(
        grid_pose: GridPose, density: WaveletDensity, grid: CellGrid, pyramid: MeanPyramid, camera: Camera
    ) -> "Comparison":
        expected = grid.at(density.series.basis(grid_pose.azimuth, grid_pose.elevation))
        features = grid_features(grid_pose.quadrants(pyramid, camera, grid.cells), 2)
        return Comparison(features, expected, grid.deviations)

    def fit(self) -> CellFit:
        total, cells, gradient, hessian = _accumulate(*self)
        return CellFit(-total / max(cells, 1), gradient, hessian, cells)

    def shortfall(self) -> float:
        """How much higher ln p(C)^(1/M) would be if every feature lay at its mean."""
        return self.fit().cost - self._replace(features=self.expected[VALUE, :ASSIGNMENT]).fit().cost

    def lead_over_chance(self) -> float:
        """How much ln p(C)^(1/M) falls when the features are dealt to the wrong cells of the object area.

        A patch that merely has the object's brightness and roughness has no lead.
        """
        area = np.flatnonzero(self.expected[VALUE, ASSIGNMENT] >= OBJECT_THRESHOLD)
        shuffled, total = self.features.copy(), 0.0
        for order in _orders(len(area)):
            shuffled.reshape(2, -1)[:, area] = self.features.reshape(2, -1)[:, area[order]]
            total += self._replace(features=shuffled).fit().cost
        return total / SHUFFLES - self.fit().cost


@cache
def _orders(count: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.permutation(count) for _ in range(SHUFFLES)]


@kernel
def _accumulate(
    features: np.ndarray, expected: np.ndarray, deviations: np.ndarray
) -> tuple[float, int, np.ndarray, np.ndarray]:
    """Grzegorzek's eq. 7 over p_b, as a logarithm; M; and the gradient and Hessian.

    Each cell has the normal density of Grzegorzek's eq. 6, or the background's if that is higher.
    Slopes across the grid are the model's, which are smooth: those of the image's Haar details mislead.
    """
    gradient, hessian, jacobian = np.zeros(6), np.zeros((6, 6)), np.empty(6)
    size, total, cells = deviations.shape[1], 0.0, 0
    for y in range(size):
        for x in range(size):
            if expected[VALUE, ASSIGNMENT, y, x] < OBJECT_THRESHOLD:
                continue
            cells += 1
            if features[BRIGHTNESS, y, x] < 0:
                continue
            squares = 0.0
            for k in BRIGHTNESS, DETAIL:
                squares += ((features[k, y, x] - expected[VALUE, k, y, x]) / deviations[k, y, x]) ** 2
            log_density = -0.5 * squares - np.log(2 * np.pi * deviations[BRIGHTNESS, y, x] * deviations[DETAIL, y, x])
            total += max(log_density - LOG_BACKGROUND, 0)
            left, right, up, down = max(x - 1, 0), min(x + 1, size - 1), max(y - 1, 0), min(y + 1, size - 1)
            u, v = (2 * x + 1) / size - 1, (2 * y + 1) / size - 1
            for k in BRIGHTNESS, DETAIL:
                du = (expected[VALUE, k, y, right] - expected[VALUE, k, y, left]) * size / (2 * (right - left))
                dv = (expected[VALUE, k, down, x] - expected[VALUE, k, up, x]) * size / (2 * (down - up))
                jacobian[SHIFT_X], jacobian[SHIFT_Y] = du, dv
                jacobian[GROWTH], jacobian[ROLL] = du * u + dv * v, dv * u - du * v
                jacobian[AZIMUTH], jacobian[ELEVATION] = (
                    -expected[BY_AZIMUTH, k, y, x],
                    -expected[BY_ELEVATION, k, y, x],
                )
                weight = 1 / ((1 + squares / HALF_WEIGHT_SQUARES) * deviations[k, y, x] ** 2)
                for i in range(6):
                    gradient[i] += weight * jacobian[i] * (features[k, y, x] - expected[VALUE, k, y, x])
                    for j in range(6):
                        hessian[i, j] += weight * jacobian[i] * jacobian[j]
    return total, cells, gradient, hessian
