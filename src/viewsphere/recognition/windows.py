"""The windows of one image: every place and scale at which an object is sought."""

import numpy as np

from viewsphere.appearance.cells import CELL_PX, CHANNELS, write_cell_features
from viewsphere.appearance.palette import colour_bins, log_ratios
from viewsphere.appearance.templates import (
    WINDOW_CELLS,
    WINDOW_RADIUS_PX,
    gather_windows,
)
from viewsphere.compute.kernels import kernel
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.chart import Chart, chart_pixels, spheres_at

# Empty cells around each level, so that an object may hang over the image's border.
PAD_CELLS = 4
# Each level has 1.6 times fewer windows than the one before but is as likely to hold the object, so its windows
# get this much, in standard deviations, for each level up to the last.
LEVEL_PRIOR, LAST_PRIOR_LEVEL = 0.3, 7
# Standard deviations of template score for each unit of mean log colour ratio.
COLOUR_WEIGHT = 0.8
# Windows that are gathered at once stay in the processor's cache.
CHUNK = 192
# The windows around a pose: this many cells away, and of which it fills this share.
AROUND_CELLS, AROUND_SIZES = 2, (0.55, 1.35)


class Windows:
    """The cell features of all levels but the first, one below the other. A window is named by its top left cell."""

    def __init__(self, chart: Chart, palettes: np.ndarray, distances: np.ndarray | None) -> None:
        """`distances` (n_models, 2), in radii, leaves out the levels at which no model can appear."""
        self._lens = chart.lens
        self._sizes = -(-chart.layout[1:, :0:-1] // CELL_PX) + 2 * PAD_CELLS
        self._tops = np.r_[0, self._sizes[:, 0].cumsum()]
        self.cells = np.zeros((self._tops[-1], self._sizes[:, 1].max(initial=0), CHANNELS), np.float32)

        def write(levels: np.ndarray) -> None:
            for level in levels:
                write_cell_features(chart.level(level), self.cells, self._tops[level - 1] + PAD_CELLS, PAD_CELLS)

        wanted = np.arange(1, len(chart.lens))
        if distances is not None:
            # At the chart's rim a sphere is up to twice as large as in its middle.
            filling = chart.lens[1:, 0] / WINDOW_RADIUS_PX
            wanted = wanted[(filling < 1.2 * distances.max()) & (2.4 * filling > distances.min())]
        parallel_map(write, [wanted[0::3], wanted[1::3], wanted[2::3]])
        self._bins = colour_bins(self.cells)
        self._log_ratios = log_ratios(palettes, self._bins)
        self._exists = np.zeros(self.cells.shape[:2], bool)
        for level in wanted:
            rows, columns = np.maximum(self._sizes[level - 1] - WINDOW_CELLS + 1, 0)
            self._exists[self._tops[level - 1] :][:rows, :columns] = True

    def alternate(self) -> np.ndarray:
        """Every other window, as on a chessboard."""
        chosen = self._exists.copy()
        chosen[::2, ::2] = chosen[1::2, 1::2] = False
        return np.flatnonzero(chosen)

    def with_neighbours(self, names: np.ndarray) -> np.ndarray:
        width = self.cells.shape[1]
        near = np.unique(names[:, None] + [0, -1, 1, -width, width])
        return near[self._exists.ravel()[near]]

    def around(self, translation: np.ndarray) -> np.ndarray:
        """The windows of which the unit sphere here could be a part or a poor fit."""
        radii_px = 2 * self._lens[1:, 0] / (translation[2] + np.linalg.norm(translation))
        corners = (chart_pixels(translation, self._lens[1:]) + 0.5) / CELL_PX - WINDOW_CELLS / 2 + PAD_CELLS
        sizes = radii_px / WINDOW_RADIUS_PX
        near = np.zeros_like(self._exists)
        for level in np.flatnonzero((sizes > AROUND_SIZES[0]) & (sizes < AROUND_SIZES[1])):
            left, top = np.maximum(corners[level].round().astype(int) - AROUND_CELLS, 0)
            near[self._tops[level] : self._tops[level + 1]][
                top : top + 2 * AROUND_CELLS + 1, left : left + 2 * AROUND_CELLS + 1
            ] = True
        return np.flatnonzero(near & self._exists)

    def project(self, names: np.ndarray, filters: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(names, self.cells.shape[1])
        out = np.empty((len(names), filters.shape[1]), np.float32)
        for start in range(0, len(names), CHUNK):
            part = slice(start, start + CHUNK)
            np.matmul(gather_windows(self.cells, rows[part], columns[part]), filters, out=out[part])
        return out

    def prior(self, names: np.ndarray) -> np.ndarray:
        return (LEVEL_PRIOR * np.minimum(self._levels(names), LAST_PRIOR_LEVEL)).astype(np.float32)

    def colour_bonus(self, names: np.ndarray, models: np.ndarray) -> np.ndarray:
        """From each model's colours in the middle of each window."""
        return COLOUR_WEIGHT * _mean_in_middle(self._bins, self._log_ratios, names, models)

    def translations(self, names: np.ndarray) -> np.ndarray:
        """Of the unit spheres (n, 3) that fill these windows."""
        level, (rows, columns) = self._levels(names), np.divmod(names, self.cells.shape[1])
        corners = np.c_[columns, rows - self._tops[level - 1]] - PAD_CELLS
        return spheres_at((corners + WINDOW_CELLS / 2) * CELL_PX - 0.5, self._lens[level], WINDOW_RADIUS_PX)

    def _levels(self, names: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._tops, names // self.cells.shape[1], side="right")


@kernel
def _mean_in_middle(bins: np.ndarray, table: np.ndarray, names: np.ndarray, models: np.ndarray) -> np.ndarray:
    means, first = np.zeros(len(names), np.float32), WINDOW_CELLS // 2 - 2
    for n in range(len(names)):
        top, left = divmod(names[n], bins.shape[1])
        for row in range(top + first, top + first + 4):
            for column in range(left + first, left + first + 4):
                means[n] += table[models[n], bins[row, column]] / 16
    return means
