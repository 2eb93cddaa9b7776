"""The learned density: each cell's means and object area as trigonometric series in azimuth and elevation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.appearance.wavelet.features import Pyramid, grid_features
from viewsphere.appearance.wavelet.placement import Placement, sphere_frame
from viewsphere.arrays import ArrayRecord, array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.raster import rasterise
from viewsphere.geometry.view import View

COARSE_CELLS, FINE_CELLS = 16, 32
"""Across the bounding sphere. A turn of 4° moves the surface by a fine cell, so finer ones would not interpolate."""
COVER_THRESHOLD = 0.1
"""The paper's S_t, as a share of white in a picture of the mask. As on its black cloth, a little is enough."""
OBJECT_THRESHOLD = 0.4
"""The paper's S₀."""
# Both series resolve about 10°. The limit keeps the model of a whole sphere of views under 5 MB.
HARMONICS = 18
MAX_ELEVATION_TERMS = 12
ELEVATION_MARGIN = np.radians(15)
# The fit shrinks terms above this many waves a turn, so that it bridges gaps between views smoothly.
SMOOTH_HARMONIC = 1.5
RIDGE = 0.015
# A view that shows only part of the object counts where there is no better one.
PARTIAL_VIEW_WEIGHT = 0.1
# Added to what learning measures, for what one clip cannot show: other light, blur and distance.
DEVIATION_FLOOR = (0.1, 0.25)


@dataclass(frozen=True, eq=False)
class CellGrid(ArrayRecord):
    coefficients: np.ndarray = array("float16", "terms", 3, "cells", "cells")
    """Of the two means and of ξ."""
    deviations: np.ndarray = array("float32", 2, "cells", "cells")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.deviations.size or self.deviations.min() < 1e-3:
            raise InputError("CellGrid.deviations must be positive.")

    @property
    def cells(self) -> int:
        return self.deviations.shape[1]

    def at(self, basis: np.ndarray) -> np.ndarray:
        """The two means and ξ (n, 3, cells, cells) for rows (n, terms) of the basis."""
        return (basis @ self._matrix).reshape(-1, *self.coefficients.shape[1:])

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self.coefficients.reshape(len(self.coefficients), -1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class WaveletDensity(ArrayRecord):
    coarse: CellGrid
    fine: CellGrid
    R_sphere_object: np.ndarray = array("float64", 3, 3)
    directions: np.ndarray = array("float32", "views", 3)
    """Towards the cameras of the training views, in the sphere frame."""
    elevations: np.ndarray = array("float64", 2)
    """The range that the series covers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (len(self.directions) and self.elevations[0] < self.elevations[1]):
            raise InputError("A WaveletDensity needs views and a range of elevations.")
        for grid, cells in ((self.coarse, COARSE_CELLS), (self.fine, FINE_CELLS)):
            if (len(grid.coefficients), grid.cells) != (self.series.terms, cells):
                raise InputError(f"A WaveletDensity needs {self.series.terms} terms on a grid of {cells} cells.")

    @cached_property
    def series(self) -> "Series":
        return Series(*self.elevations)


class Series:
    """The basis: a Fourier series in azimuth times a cosine series over a range of elevations."""

    def __init__(self, low: float, high: float) -> None:
        count = int(min(np.ceil(HARMONICS * (high - low) / np.pi) + 1, MAX_ELEVATION_TERMS))
        harmonics = np.arange(-HARMONICS, HARMONICS + 1)
        self.terms = count * len(harmonics)
        self._low, self._across, self._up = low, np.abs(harmonics), np.arange(count) * np.pi / (high - low)
        self._phases = np.where(harmonics < 0, -np.pi / 2, 0)

    @property
    def frequencies(self) -> np.ndarray:
        return np.hypot(self._across[:, None], self._up).ravel()

    def basis(self, azimuth: float, elevation: float) -> np.ndarray:
        """The terms, and their derivatives by azimuth and by elevation (3, terms)."""
        a, e = self._across * azimuth + self._phases, self._up * (elevation - self._low)
        cos_a, cos_e = np.cos(a), np.cos(e)
        across = np.array([cos_a, -self._across * np.sin(a), cos_a], np.float32)
        up = np.array([cos_e, cos_e, -self._up * np.sin(e)], np.float32)
        return (across[:, :, None] * up[:, None]).reshape(3, -1)


def learn_density(views: Sequence[View], shape: Mesh, rng: np.random.Generator) -> WaveletDensity:
    """Eqs. 3 to 6: read every view's cells on the object's grid, and fit the series to them. Nothing is random."""
    directions = np.array([view.direction(shape.centre) for view in views])
    R_sphere_object = sphere_frame(directions)
    placements = [Placement.of(view.T_camera_object, shape, R_sphere_object) for view in views]
    heights = [placement.elevation for placement in placements]
    elevations = np.array([min(heights) - ELEVATION_MARGIN, max(heights) + ELEVATION_MARGIN])
    series = Series(*elevations)

    masks = [rasterise(shape, v.camera, v.T_camera_object).mask if v.mask is None else v.mask for v in views]
    observed = [_observe(*seen) for seen in zip(views, masks, placements, strict=True)]
    basis = np.array([series.basis(p.azimuth, p.elevation)[0] for p in placements], np.float64)
    partial = [
        v.occluded or mask[[0, -1]].any() or mask[:, [0, -1]].any() for v, mask in zip(views, masks, strict=True)
    ]
    weights = np.where(partial, PARTIAL_VIEW_WEIGHT, 1)
    coarse, fine = (_fit(np.array(cells), basis, series.frequencies, weights) for cells in zip(*observed, strict=True))
    return WaveletDensity(coarse, fine, R_sphere_object, directions @ R_sphere_object.T, elevations)


def _observe(view: View, mask: np.ndarray, placement: Placement) -> list[np.ndarray]:
    """For each grid, the two features and ξ̂ (3, cells, cells).

    One grey takes the place of the background, as the paper's cloth does, so that the model holds nothing of the room.
    """
    grey = cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY)
    white = mask.astype(np.uint8) * np.uint8(255)
    cloth = round(cv2.mean(grey, ~white)[0])
    image, area = Pyramid(np.where(mask, grey, np.uint8(cloth))), Pyramid(white)
    grids = []
    for cells in (COARSE_CELLS, FINE_CELLS):
        quadrants = placement.quadrants(image, view.camera, cells)
        features = grid_features(np.where(quadrants < 0, np.float32(cloth), quadrants), 2)
        cover = grid_features(np.maximum(placement.quadrants(area, view.camera, cells), 0), 2)[:1]
        grids.append(np.concatenate([features, cover >= np.log(255 * COVER_THRESHOLD)]))
    return grids


def _fit(observed: np.ndarray, basis: np.ndarray, frequencies: np.ndarray, weights: np.ndarray) -> CellGrid:
    """Ridge regression of (views, 3, cells, cells). The deviations come from predicting each view without itself."""
    prior = (1 + (frequencies / SMOOTH_HARMONIC) ** 2) ** -1.5
    prior /= prior.sum()
    values = observed.reshape(len(observed), -1)
    mean = np.average(values, 0, weights)
    normal = basis.T @ (weights[:, None] * basis) + np.diag(RIDGE / prior)
    solver = np.linalg.solve(normal, basis.T * weights)
    coefficients = solver @ (values - mean)
    coefficients[frequencies == 0] += mean
    leverage = np.einsum("vt,tv->v", basis, solver)
    errors = ((values - basis @ coefficients) / (1 - leverage[:, None])).reshape(observed.shape)[:, :2]
    # A cell that is seldom object leans on the variance of all cells, as if from two more views.
    counts = observed[:, 2:] * weights[:, None, None, None]
    squares = (counts * errors**2).sum(0)
    overall = squares.sum((1, 2), keepdims=True) / max(counts.sum(), 1)
    variances = (squares + 2 * overall) / (counts.sum(0) + 2) + np.square(DEVIATION_FLOOR)[:, None, None]
    return CellGrid(coefficients.reshape(-1, *observed.shape[1:]), np.sqrt(variances))
