"""The learned density: each cell's means and object area as trigonometric series in azimuth and elevation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View
from viewsphere.methods.papers.grzegorzek.features import OUTSIDE, MeanPyramid, grid_features
from viewsphere.methods.papers.grzegorzek.grid_pose import GridPose, sphere_frame

CELL_COUNTS = (8, 16, 32)
"""Across the bounding sphere. A turn of 4° moves the surface by a fine cell, so finer ones would not interpolate."""
COVER_THRESHOLD = 0.1
"""The paper's S_t, as a share of white in a picture of the mask. As on its black cloth, a little is enough."""
MAX_EMPTY_COVER = 0.5
"""A quadrant beyond the picture is background if the shape covers less of it than this."""
OBJECT_THRESHOLD = 0.4
"""The paper's S₀."""
# Both series resolve about 10°. The limit keeps the model of a whole sphere of views under 5 MB.
HARMONICS = 18
MAX_ELEVATION_TERMS = 12
ELEVATION_MARGIN = np.radians(15)
# The fit shrinks terms above this many waves a turn, so that it bridges gaps between views smoothly.
SMOOTH_HARMONIC = 1.5
RIDGE = 0.015
# Added to what learning measures, for what one clip cannot show: other light, blur and distance.
DEVIATION_FLOOR = (0.1, 0.25)
# The planes of a grid: the means of the two features, and ξ.
BRIGHTNESS, DETAIL, ASSIGNMENT = range(3)
# The rows of `Series.basis`.
VALUE, BY_AZIMUTH, BY_ELEVATION = range(3)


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
        """The two means and ξ (n, 3, cells, cells) for rows (n, terms) of the basis: Grzegorzek's eq. 5."""
        return (basis @ self._matrix).reshape(-1, *self.coefficients.shape[1:])

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self.coefficients.reshape(len(self.coefficients), -1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class WaveletDensity(ArrayRecord):
    coarse: CellGrid
    middle: CellGrid
    fine: CellGrid
    R_sphere_object: np.ndarray = array("float64", 3, 3)
    directions: np.ndarray = array("float32", "views", 3)
    """Towards the cameras of the training views, in the sphere frame."""
    elevations: np.ndarray = array("float64", 2)
    """The lowest and highest of those views."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (len(self.directions) and self.elevations[0] <= self.elevations[1]):
            raise InputError("A WaveletDensity needs views and a range of elevations.")
        for grid, cells in zip((self.coarse, self.middle, self.fine), CELL_COUNTS, strict=True):
            if (len(grid.coefficients), grid.cells) != (self.series.terms, cells):
                raise InputError(f"A WaveletDensity needs {self.series.terms} terms on a grid of {cells} cells.")

    @cached_property
    def series(self) -> "Series":
        return Series(*self.elevations)

    @cached_property
    def reach(self) -> tuple[float, float]:
        """The elevations to search. A clip at one height says nothing of how the look changes with height."""
        low, high = self.elevations
        margin = min(ELEVATION_MARGIN, (high - low) / 2)
        return low - margin, high + margin


class Series:
    """The basis: a Fourier series in azimuth times a cosine series over a range of elevations."""

    def __init__(self, low: float, high: float) -> None:
        low, high = low - ELEVATION_MARGIN, high + ELEVATION_MARGIN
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
    """Read every view's cells on the object's grid, and fit the series to them. Nothing is random."""
    directions = np.array([view.direction(shape.centre) for view in views])
    R_sphere_object = sphere_frame(directions)
    grid_poses = [GridPose.of(view.T_camera_object, shape, R_sphere_object) for view in views]
    heights = [grid_pose.elevation for grid_pose in grid_poses]
    elevations = np.array([min(heights), max(heights)])
    series = Series(*elevations)
    basis = np.array([series.basis(p.azimuth, p.elevation)[VALUE] for p in grid_poses], np.float64)
    observed = [_observe(view, shape, grid_pose) for view, grid_pose in zip(views, grid_poses, strict=True)]
    coarse, middle, fine = (
        _fit(np.array(grid), basis, series.frequencies, directions) for grid in zip(*observed, strict=True)
    )
    return WaveletDensity(coarse, middle, fine, R_sphere_object, directions @ R_sphere_object.T, elevations)


def _observe(view: View, shape: Mesh, grid_pose: GridPose) -> list[np.ndarray]:
    """For each grid, the two features and ξ̂ (3, cells, cells). The features are negative where they are hidden.

    ξ̂ is Grzegorzek's eq. 4, read from the mask.
    The background becomes its median grey, like the paper's cloth, so that the model holds nothing of the room.
    Beyond the picture's border, the shape says what is object.
    """
    mask = view.mask
    if mask is None or view.occluded:
        mask = rasterise(shape, view.camera, view.T_camera_object).mask
    white = mask.astype(np.uint8) * np.uint8(255)
    grey = cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY)
    darker = cv2.calcHist([grey], [0], ~white, [256], (0, 256)).cumsum()
    background = np.uint8(darker.searchsorted(darker[-1] / 2))
    grey = np.where(mask, grey, background)
    if view.mask is not None and view.occluded:
        grey = np.where(mask & ~view.mask, np.float32(OUTSIDE), grey)
    pyramids, grids = (MeanPyramid(grey), MeanPyramid(white)), []
    drawn = _drawn_on_grid(shape, view.T_camera_object, grid_pose)
    for cells in CELL_COUNTS:
        greys, covers = (grid_pose.quadrants(pyramid, view.camera, cells) for pyramid in pyramids)
        beyond, by_shape = covers < 0, cv2.resize(drawn, covers.shape, interpolation=cv2.INTER_AREA)
        greys[beyond & (by_shape < MAX_EMPTY_COVER)] = background
        cover = grid_features(np.where(beyond, 255 * by_shape, covers), 2)[BRIGHTNESS]
        grids.append(np.array([*grid_features(greys, 2), cover >= np.log(255 * COVER_THRESHOLD)]))
    return grids


def _drawn_on_grid(shape: Mesh, T_camera_object: Pose, grid_pose: GridPose) -> np.ndarray:
    """The shape's mask as float32, with a pixel for each quadrant of the fine grid."""
    cells = CELL_COUNTS[-1]
    camera = Camera.centred(2 * cells, 2 * cells, cells * grid_pose.distance)
    T_grid_object = Pose(grid_pose.R_camera_grid.T, np.zeros(3)) @ T_camera_object
    return rasterise(shape, camera, T_grid_object).mask.astype(np.float32)


def _fit(observed: np.ndarray, basis: np.ndarray, frequencies: np.ndarray, directions: np.ndarray) -> CellGrid:
    """Ridge regression of (views, 3, cells, cells). The deviations come from predicting each view without itself."""
    prior = (1 + (frequencies / SMOOTH_HARMONIC) ** 2) ** -1.5
    values = _filled(observed.reshape(len(observed), -1), directions)
    mean = values.mean(0)
    solver = np.linalg.solve(basis.T @ basis + np.diag(RIDGE * prior.sum() / prior), basis.T)
    coefficients = solver @ (values - mean)
    coefficients[frequencies == 0] += mean
    leverage = np.einsum("vt,tv->v", basis, solver)
    errors = ((values - basis @ coefficients) / (1 - leverage[:, None])).reshape(observed.shape)[:, :2]
    counted = (observed[:, 2:] > 0) & (observed[:, :1] >= 0)
    squares = (counted * errors**2).sum(0)
    # A cell that is seldom object leans on the variance of all cells, as if from two more views.
    overall = squares.sum((1, 2), keepdims=True) / max(counted.sum(), 1)
    variances = (squares + 2 * overall) / (counted.sum(0) + 2) + np.square(DEVIATION_FLOOR)[:, None, None]
    return CellGrid(coefficients.reshape(-1, *observed.shape[1:]), np.sqrt(variances))


def _filled(values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Take what a view does not show (views, n) from the nearest views that do, or as zero if none does."""
    seen = values >= 0
    nearness = (1.001 - directions @ directions.T) ** -2
    return np.where(seen, values, nearness @ (values * seen) / np.maximum(nearness @ seen, 1e-9))
