"""The global search: Grzegorzek's eq. 7 on a small grid, at every position, size, roll and direction."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import rotation_from_vector, sphere_directions, turn_towards
from viewsphere.methods.papers.grzegorzek.density import ASSIGNMENT, DETAIL, OBJECT_THRESHOLD, VALUE, WaveletDensity
from viewsphere.methods.papers.grzegorzek.features import DETAIL_FLOOR, UNSEEN, MeanPyramid, grid_features
from viewsphere.methods.papers.grzegorzek.grid_pose import GridPose, polar_angles, upright_rotation
from viewsphere.methods.papers.grzegorzek.likelihood import LOG_BACKGROUND

CELLS = 10
SMALLEST_PX = 48
SIZE_STEP = 2**0.25
# The bounding sphere of an object that fills the frame is wider than the frame.
LARGEST_PER_SIDE = 1.7
# In quadrants: the largest window can still move a little on the image.
OVERHANG = 6
# A long object seen end on spans less than this share of its bounding sphere. Such a view gets a second template,
# whose window is drawn close round it: the first has few cells on it, and may be several times as wide as the image.
MAX_CLOSE_SPAN, MIN_CLOSE_SPAN = 0.8, 0.3
ROLLS = 24
# Directions are at least this far apart, and reach this far from the training views.
SPACING, REACH = np.radians(11), np.radians(12)
# A capture from one side has up to this many. Half the spacing then costs little, and finds fine patterns more surely.
FEW_DIRECTIONS = 24
# The deviations allow for half a step of the search in every parameter. Brightness suffers most beside an edge.
BRIGHTNESS_DEVIATION, EDGE_DEVIATION, DETAIL_DEVIATION = 0.14, 0.5, 0.5
# A window with detail in fewer of its cells holds no outline. Even a pen seen end on has more.
MIN_ROUGH_SHARE = 0.04
# Broad templates, each the mean of a group, choose the windows of each size in which all templates are tried.
GROUPS, KEPT_WINDOWS, KEPT_SHARE = 64, 24, 0.005
# Added to a score for each factor e in size: small windows are far more numerous, so chance favours them.
SIZE_BONUS = 1.0
# Candidates nearer than this in place (radii), size (log) and rotation would refine to the same pose.
SAME_PLACE, SAME_ROTATION = 0.35, np.radians(28)
# Windows scored side by side: their features fit the first-level cache.
BLOCK = 64
# The columns of `CellTemplates.densities`.
PEAK, BRIGHTNESS_FACTOR, DETAIL_FACTOR, BRIGHTNESS_MEAN, DETAIL_MEAN = range(5)


class CellTemplates(NamedTuple):
    """The object cells of all templates in one list."""

    starts: np.ndarray
    """Where each template's cells start, and the last one's end."""
    cells: np.ndarray
    densities: np.ndarray
    """(n_cells, 5): the peak of ln(p / p_b), and for each feature a factor and a mean that give its scaled error."""

    @staticmethod
    def of(means: np.ndarray, variances: np.ndarray, area: np.ndarray) -> "CellTemplates":
        """From means and variances (n, CELLS², 2), and the object area (n, CELLS²)."""
        counts = area.sum(1)
        # Dividing the sum by √M, not the paper's M, keeps views with few cells from winning by chance.
        weights = np.repeat(np.maximum(counts, 1) ** -0.5, counts)[:, None]
        peaks = -np.log(2 * np.pi * np.sqrt(variances[area].prod(1, keepdims=True))) - LOG_BACKGROUND
        factors = np.sqrt(weights / (2 * variances[area]))
        densities = np.c_[weights * peaks, factors, factors * means[area]].astype(np.float32)
        return CellTemplates(np.r_[0, counts.cumsum()], np.nonzero(area)[1].copy(), densities)


class WindowLevel(NamedTuple):
    """An image's features for windows of one size. A window starts at every quadrant, and may overhang the border."""

    features: np.ndarray
    corners: np.ndarray
    centres_px: np.ndarray
    radius_px: float


def window_sizes(pyramid: MeanPyramid) -> np.ndarray:
    """In pixels."""
    steps = np.log(LARGEST_PER_SIDE * pyramid.size.min() / SMALLEST_PX) / np.log(SIZE_STEP)
    return SMALLEST_PX * SIZE_STEP ** np.arange(max(steps, 0) + 0.5)


def window_level(pyramid: MeanPyramid, size_px: float, explained: np.ndarray | None = None) -> WindowLevel:
    """The windows of this size that hold some detail, other than that of the pixels in the uint8 mask `explained`."""
    quadrant_px = size_px / (2 * CELLS)
    counts = np.maximum(np.rint(pyramid.size / quadrant_px), 2).astype(int)
    features = grid_features(cv2.resize(pyramid.means(quadrant_px), counts.tolist()), 1)
    rough = features[DETAIL] > np.log(DETAIL_FLOOR) + 1e-3
    if explained is not None:
        rough &= cv2.resize(explained, rough.shape[::-1], interpolation=cv2.INTER_NEAREST) == 0
    shares = cv2.blur(np.pad(rough, OVERHANG).astype(np.float32), (2 * CELLS - 1, 2 * CELLS - 1), anchor=(0, 0))
    rows, columns = np.nonzero(shares[: 2 - 2 * CELLS, : 2 - 2 * CELLS] >= MIN_ROUGH_SHARE)
    centres = (np.c_[columns, rows] + CELLS - OVERHANG) * (pyramid.size / counts) - 0.5
    padded = np.pad(features, ((0, 0), (OVERHANG, OVERHANG), (OVERHANG, OVERHANG)), constant_values=UNSEEN)
    return WindowLevel(padded, np.c_[rows, columns], centres, size_px / 2)


class Scanner:
    """One model's templates."""

    def __init__(self, density: WaveletDensity) -> None:
        angles = np.transpose(polar_angles(_directions_to_try(density)))
        looks = density.fine.at(np.array([density.series.basis(*pair)[VALUE] for pair in angles]))
        spans = _spans(looks[:, ASSIGNMENT] >= OBJECT_THRESHOLD)
        close = np.flatnonzero(spans < MAX_CLOSE_SPAN)
        views, spans = np.r_[np.arange(len(angles)), close], np.r_[np.ones(len(angles)), spans[close]]
        R_window_grid = np.array([rotation_from_vector((0, 0, 2 * np.pi * n / ROLLS)) for n in range(ROLLS)])
        self._angles, self._spans = np.repeat(angles[views], ROLLS, 0), np.repeat(spans, ROLLS)
        self._R_window_grid = np.tile(R_window_grid, (len(views), 1, 1))
        self._R_window_sphere = np.concatenate([R_window_grid @ upright_rotation(*pair) for pair in angles[views]])
        means, variances, area = _rolled_cells(looks[views], spans, R_window_grid)
        self._templates = CellTemplates.of(means, variances, area)
        self._groups = CellTemplates.of(*_grouped(means, variances, area))

    def candidates(self, levels: Sequence[WindowLevel], camera: Camera, count: int) -> list[tuple[float, GridPose]]:
        """The best distinct poses with their scores, best first."""
        kept, places = [], []
        for level in (level for level in levels if len(level.corners)):
            best = _best_of(level.features, level.corners, self._groups)
            chosen = np.argsort(-best, kind="stable")[: KEPT_WINDOWS + int(KEPT_SHARE * len(best))]
            kept.append(_gather(level.features, level.corners[chosen]))
            places.append(np.c_[level.centres_px[chosen], np.full(len(chosen), level.radius_px)])
        if not kept:
            return []
        scores, all_places = score_windows(np.concatenate(kept), *self._templates), np.vstack(places)
        scores += SIZE_BONUS * np.log(2 * all_places[:, 2] / SMALLEST_PX)
        return self._distinct(scores, all_places, camera, count)

    def _distinct(
        self, scores: np.ndarray, places: np.ndarray, camera: Camera, count: int
    ) -> list[tuple[float, GridPose]]:
        """Choose among each template's best window and each window's best template."""
        templates = np.r_[np.arange(len(scores)), scores.argmax(0)]
        windows = np.r_[scores.argmax(1), np.arange(len(places))]
        left = scores[templates, windows]
        (x, y, radii), rotations = places[windows].T, self._R_window_sphere[templates].reshape(-1, 9)
        radii = radii / self._spans[templates]
        chosen: list[np.intp] = []
        while len(chosen) < count and left[n := left.argmax()] > 0:
            chosen.append(n)
            near = (x - x[n]) ** 2 + (y - y[n]) ** 2 + (radii - radii[n]) ** 2 < (SAME_PLACE * radii[n]) ** 2
            left[near & (rotations @ rotations[n] > 1 + 2 * np.cos(SAME_ROTATION))] = 0
        templates, windows = templates[chosen], windows[chosen]
        grid_poses = self._grid_poses(templates, places[windows], camera)
        return list(zip(scores[templates, windows].tolist(), grid_poses, strict=True))

    def _grid_poses(self, templates: np.ndarray, places: np.ndarray, camera: Camera) -> list[GridPose]:
        rays = camera.rays(places[:, None, :2] + np.array([[0, 0], [1, 0], [0, 1]]))
        rays /= np.linalg.norm(rays, axis=2, keepdims=True)
        pixel_angles = np.sqrt(np.linalg.norm(rays[:, 1:] - rays[:, :1], axis=2).prod(1))
        distances = np.maximum(self._spans[templates] / (places[:, 2] * pixel_angles), 1)
        R_camera_grids = turn_towards(rays[:, 0]) @ self._R_window_grid[templates]
        return list(map(GridPose, R_camera_grids, distances, *self._angles[templates].T))


def _directions_to_try(density: WaveletDensity) -> np.ndarray:
    """The training views come first, because the model is sharpest there. Other directions fill the gaps."""
    learned, others = density.directions, sphere_directions(800)
    others = others[np.digitize(polar_angles(others)[1], density.reach) == 1]
    directions = np.vstack([learned, others[(others @ learned.T).max(1) >= np.cos(REACH)]])
    chosen = _thinned(directions, SPACING)
    return chosen if len(chosen) > FEW_DIRECTIONS else _thinned(directions, SPACING / 2)


def _thinned(directions: np.ndarray, spacing: float) -> np.ndarray:
    left, chosen = directions, []
    while len(left):
        chosen.append(left[0])
        left = left[1:][left[1:] @ left[0] < np.cos(spacing)]
    return np.array(chosen)


def _spans(areas: np.ndarray) -> np.ndarray:
    """How far each object area (n, cells, cells) reaches from the grid's centre, in radii."""
    across = (2 * np.arange(areas.shape[1]) + 1) / areas.shape[1] - 1
    return np.maximum((areas * np.hypot(across, across[:, None])).max((1, 2)), MIN_CLOSE_SPAN)


def _rolled_cells(
    looks: np.ndarray, spans: np.ndarray, R_window_grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means, variances and area for each roll of the fine grids (n, 3, cells, cells), in windows of these radii.

    Haar details do not turn with the image, so they are taken afresh from the rolled brightness.
    """
    across = (np.arange(2 * CELLS) + 0.5) / CELLS - 1
    in_grid = (np.dstack(np.meshgrid(across, across)) @ R_window_grid[:, None, :2, :2]).reshape(-1, 2 * CELLS, 2)
    means, area = [], []
    for (brightness, _, assignment), span in zip(looks, spans, strict=True):
        x, y = np.ascontiguousarray(np.moveaxis((span * in_grid + 1) * len(brightness) / 2 - 0.5, -1, 0), np.float32)
        grey = cv2.GaussianBlur(np.exp(np.minimum(brightness, 6)), (3, 3), 0.5 * span)
        means.append(grid_features(cv2.remap(grey, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), 2))
        cover = cv2.resize(cv2.remap(assignment, x, y, cv2.INTER_LINEAR), None, fx=0.5, fy=0.5)
        # Cells that the outline crosses carry most of what a small grid knows, so more of them count here.
        area.append(cover >= OBJECT_THRESHOLD)
    features = np.moveaxis(np.array(means), 1, -1).reshape(-1, CELLS**2, 2)
    contrast = np.exp(features[..., 1] - features[..., 0])
    variances = np.dstack(
        [BRIGHTNESS_DEVIATION**2 + (EDGE_DEVIATION * contrast) ** 2, np.full_like(contrast, DETAIL_DEVIATION**2)]
    )
    return features, variances, np.reshape(area, (-1, CELLS**2))


def _grouped(means: np.ndarray, variances: np.ndarray, area: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group like templates by k-means, and give each group one normal density a cell."""
    looks = np.c_[means[..., 0], area].astype(np.float32)
    centres = looks[(np.arange(GROUPS) * 0.618034 % 1 * len(looks)).astype(int)]
    for _ in range(6):
        nearest = ((centres**2).sum(1) - 2 * looks @ centres.T).argmin(1)
        members = (np.unique(nearest)[:, None] == nearest).astype(np.float32)
        members /= members.sum(1, keepdims=True)
        centres = members @ looks
    mean = np.tensordot(members, means, 1)
    return mean, np.tensordot(members, variances + means**2, 1) - mean**2, members @ area >= 0.5


def _best_of(features: np.ndarray, corners: np.ndarray, templates: CellTemplates) -> np.ndarray:
    """Each window's best score, in batches that bound the memory on large images."""
    batches = (corners[start : start + 2048] for start in range(0, len(corners), 2048))
    return np.concatenate([score_windows(_gather(features, batch), *templates).max(0) for batch in batches])


@kernel
def _gather(features: np.ndarray, corners: np.ndarray) -> np.ndarray:
    windows = np.empty((len(corners), CELLS**2, 2), np.float32)
    for n in range(len(corners)):
        for row in range(CELLS):
            for column in range(CELLS):
                y, x = corners[n, 0] + 2 * row, corners[n, 1] + 2 * column
                windows[n, row * CELLS + column, 0] = features[0, y, x]
                windows[n, row * CELLS + column, 1] = features[1, y, x]
    return windows


@kernel
def score_windows(windows: np.ndarray, starts: np.ndarray, cells: np.ndarray, densities: np.ndarray) -> np.ndarray:
    """Σ ln(max(p, p_b) / p_b) / √M for each template and window (n, CELLS², 2)."""
    scores = np.empty((len(starts) - 1, len(windows)), np.float32)
    block, totals = np.zeros((CELLS**2, 2, BLOCK), np.float32), np.empty(BLOCK, np.float32)
    for first in range(0, len(windows), BLOCK):
        count = min(BLOCK, len(windows) - first)
        for n in range(count):
            for cell in range(CELLS**2):
                block[cell, 0, n], block[cell, 1, n] = windows[first + n, cell, 0], windows[first + n, cell, 1]
        for template in range(len(starts) - 1):
            for n in range(BLOCK):
                totals[n] = 0
            for entry in range(starts[template], starts[template + 1]):
                cell, peak = cells[entry], densities[entry, PEAK]
                factor_0, factor_1 = densities[entry, BRIGHTNESS_FACTOR], densities[entry, DETAIL_FACTOR]
                mean_0, mean_1 = densities[entry, BRIGHTNESS_MEAN], densities[entry, DETAIL_MEAN]
                for n in range(BLOCK):
                    error_0, error_1 = block[cell, 0, n] * factor_0 - mean_0, block[cell, 1, n] * factor_1 - mean_1
                    log_ratio = peak - error_0 * error_0 - error_1 * error_1
                    totals[n] += log_ratio if log_ratio > 0 else np.float32(0)
            for n in range(count):
                scores[template, first + n] = totals[n]
    return scores
