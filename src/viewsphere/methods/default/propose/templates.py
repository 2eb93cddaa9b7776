"""The density of a window of cell features, for each viewing direction and roll.

The object's density and the background's are normal with one covariance, so their log ratio is linear in the
window: a template. Whitened templates have low rank, and are stored as a basis and coefficients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.clustering import cluster, normalised
from viewsphere.compute.products import STEPS, Rows
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.pose import roll_matrices
from viewsphere.methods.default.propose.background import standard_clutter
from viewsphere.methods.default.propose.cells import CELL_PX, CHANNELS, cell_features, quarter_turned
from viewsphere.methods.default.rendering import MARGIN, Rendering, radius_px

WINDOW_CELLS = 10
WINDOW_RADIUS_PX = 19.0
ROLLS = 24
ROLL_MATRICES = roll_matrices(2 * np.pi * np.arange(ROLLS) / ROLLS)
RANK = 112
# Rank and number of the few templates that screen every window.
SCREEN_RANK, SCREENS = 24, 96
TEMPLATES_PER_CLUSTER, CENTRE_VERSIONS = 14, 5
# A half template is scored a little lower, since there are four times as many for clutter to match.
HALF_WEIGHT = 0.96
# How much more than in generated clutter each channel varies: a little for all, most for strength and colour,
# which change with focus and light.
_EXTRA_VARIANCE = np.array([0.03] * 6 + [1.0, 0.25, 0.25, 0.5])
# The channels that say where edges are, whatever their colours and sign.
_OF_SHAPE = np.array([1, 1, 1, 1, 0, 0, 1, 0, 0, 0], np.float32)
_ROWS, _COLUMNS = np.array(
    np.nonzero(np.hypot(*(np.indices((WINDOW_CELLS,) * 2) - (WINDOW_CELLS - 1) / 2)) < WINDOW_CELLS / 2)
)
DIMENSIONS = len(_ROWS) * CHANNELS
_TILE_CELLS = WINDOW_CELLS + 2
_TILE_PX = _TILE_CELLS * CELL_PX


@dataclass(frozen=True, eq=False)
class Templates(ArrayRecord):
    """Template number anchor · ROLLS + roll scores `window @ filters @ coefficients[number]` standard deviations."""

    filters: np.ndarray = array("float16", DIMENSIONS, RANK)
    """In order of importance."""
    coefficients: np.ndarray = array("float16", "templates", RANK)
    cluster: np.ndarray = array("int32", "templates", indexes="clusters")
    centres: np.ndarray = array("float16", "clusters", CENTRE_VERSIONS, RANK)
    """Each cluster's mean template: whole, and cut to each of four halves for objects that are partly hidden."""
    screens: np.ndarray = array("float16", SCREEN_RANK, SCREENS)


@dataclass(frozen=True, eq=False)
class RoughTemplates(ArrayRecord):
    """What the screen needs of `Templates`."""

    filters: np.ndarray = array("float16", DIMENSIONS, RANK)
    """Only the first SCREEN_RANK columns are kept."""
    screens: np.ndarray = array("float16", SCREEN_RANK, SCREENS)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "filters", self.filters[:, :SCREEN_RANK].copy())


def cluster_count(templates: int) -> int:
    return max(templates // TEMPLATES_PER_CLUSTER, ROLLS)


def learn_templates(renderings: Sequence[Rendering], colour_known: bool, rng: np.random.Generator) -> Templates:
    jobs: list[Callable[[], np.ndarray]] = [_whitening, *(partial(_mean_windows, each) for each in renderings)]
    whitening, *means = parallel_map(lambda job: job(), jobs)
    if not colour_known:
        kept = np.tile(_OF_SHAPE, len(_ROWS))
        whitening = kept[:, None] * whitening * kept
    parts = parallel_map(lambda part: normalised(part @ whitening), np.array_split(np.concatenate(means), 4))
    basis = _principal_axes(np.sum(parallel_map(lambda part: part.T @ part, parts), axis=0), rng)
    coefficients = normalised(np.concatenate(parallel_map(lambda part: part @ basis, parts)))
    centres, nearest = cluster(coefficients, cluster_count(len(coefficients)), rng)
    halves = [HALF_WEIGHT * normalised(centres @ (basis.T * mask) @ basis) for mask in _half_masks()]
    screens, _ = cluster(normalised(coefficients[:, :SCREEN_RANK]), SCREENS, rng)
    return Templates(whitening @ basis, coefficients, nearest, np.stack([centres, *halves], axis=1), screens.T)


def window_rows(cells: np.ndarray, corners: np.ndarray, matrices: np.ndarray | None = None) -> Rows:
    """The round windows, DIMENSIONS long, whose top left cells are at these positions in the flattened cells."""
    offsets = ((_ROWS * cells.shape[1] + _COLUMNS)[:, None] * (CHANNELS // 2) + np.arange(CHANNELS // 2)).ravel()
    return Rows.of(cells.reshape(-1, CHANNELS), 0, corners, matrices)._replace(offsets=offsets)


def clutter_windows(step: int) -> Rows:
    cells = cell_features(standard_clutter())
    rows, columns = np.mgrid[: cells.shape[0] - WINDOW_CELLS : step, : cells.shape[1] - WINDOW_CELLS : step]
    return window_rows(cells, (rows * cells.shape[1] + columns).ravel())


@cache
def _whitening() -> np.ndarray:
    """The symmetric inverse root of the background's covariance, which keeps each feature in its place."""
    covariance = _window_covariance(cell_features(standard_clutter()) / np.float32(STEPS))
    covariance[np.diag_indices(DIMENSIONS)] *= 1 + np.tile(_EXTRA_VARIANCE, len(_ROWS))
    variances, axes = np.linalg.eigh(covariance)
    return axes / np.sqrt(variances) @ axes.T


def _window_covariance(cells: np.ndarray) -> np.ndarray:
    """Clutter is alike everywhere, so two cells' covariance depends only on their offset: an autocorrelation."""
    rows, columns = cells.shape[:2]
    padded = [cv2.getOptimalDFTSize(length + WINDOW_CELLS) for length in (rows, columns)]
    spectra = np.fft.rfft2(cells.transpose(2, 0, 1), padded)
    down, across = _ROWS[:, None] - _ROWS, _COLUMNS[:, None] - _COLUMNS
    sums = np.array([np.fft.irfft2(spectrum * spectra.conj(), padded)[:, down, across] for spectrum in spectra])
    covariance = sums / ((rows - np.abs(down)) * (columns - np.abs(across))).astype(np.float32)
    return covariance.transpose(2, 0, 3, 1).reshape(DIMENSIONS, DIMENSIONS)


def _principal_axes(gram: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The RANK strongest (DIMENSIONS, RANK), by subspace iteration."""
    axes = rng.standard_normal((DIMENSIONS, RANK + 16), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(gram @ axes)[0]
    return axes @ np.linalg.eigh(axes.T @ gram @ axes)[1][:, ::-1][:, :RANK]


def _half_masks() -> np.ndarray:
    """Soft-edged weights (4, DIMENSIONS) for the lower, right, upper and left half of a window."""
    offsets = np.array([_ROWS, _COLUMNS]) - (WINDOW_CELLS - 1) / 2
    return np.clip(0.6 + np.r_[offsets, -offsets] / 2, 0, 1).repeat(CHANNELS, axis=1).astype(np.float32)


@cache
def _roll_lookup(size: int) -> np.ndarray:
    """Where a column of tiles, for the rolls of the first quarter turn, lies in a rendering of this size."""
    grid = np.dstack(np.meshgrid(np.arange(_TILE_PX), np.arange(_TILE_PX))) - (_TILE_PX - 1) / 2
    turned = grid.reshape(-1, 2) @ ROLL_MATRICES[: ROLLS // 4, :2, :2]
    lookup = turned * (radius_px(size) / WINDOW_RADIUS_PX) + (size - 1) / 2
    return lookup.reshape(-1, _TILE_PX, 2).astype(np.float32)


@cache
def _quarter_turns() -> tuple[np.ndarray, np.ndarray]:
    """Where each roll's window (ROLLS, DIMENSIONS) lies in the flattened tiles of `_roll_lookup`, and its signs."""
    shape = ROLLS // 4, _TILE_CELLS, _TILE_CELLS, CHANNELS
    quarters = [1 + np.arange(np.prod(shape)).reshape(shape)]
    for _ in range(3):
        quarters.append(quarter_turned(quarters[-1]))
    numbers = np.concatenate(quarters)[:, _ROWS + 1, _COLUMNS + 1].reshape(ROLLS, DIMENSIONS)
    return np.abs(numbers) - 1, np.sign(numbers).astype(np.float32)


def _mean_windows(rendering: Rendering) -> np.ndarray:
    """The expected window (ROLLS, DIMENSIONS) at each roll: the mean over a dark and a bright background."""
    known, size = rendering.mean[..., 3:] > 0, round(2 * MARGIN * WINDOW_RADIUS_PX * 1.15)

    def rolled(image: np.ndarray) -> np.ndarray:
        small = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
        return cv2.remap(small, _roll_lookup(size), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    # Only pixels on the object or touching it have data; the rest of the window is background, whose mean is 0.
    reach = cv2.dilate(known.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))) * np.uint8(255)
    tiles = np.zeros((ROLLS // 4, _TILE_CELLS, _TILE_CELLS, CHANNELS), np.float32)
    for grey in (30, 200):
        image = np.where(known, rendering.mean, np.uint8(grey))
        image[..., 3] = reach
        tiles += cell_features(rolled(image)).reshape(tiles.shape)
    places, signs = _quarter_turns()
    return (tiles / (2 * STEPS)).take(places) * signs
