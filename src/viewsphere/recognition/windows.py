"""Proposals from the appearance density: the windows and templates that match best, at every place and scale."""

from collections.abc import Sequence

import numpy as np

from viewsphere.appearance.cells import CELL_PX, CHANNELS, write_cell_features
from viewsphere.appearance.density import AppearanceDensity
from viewsphere.appearance.templates import (
    ROLL_MATRICES,
    SCREEN_RANK,
    SCREENS,
    WINDOW_CELLS,
    WINDOW_RADIUS_PX,
    gather_windows,
)
from viewsphere.compute import kernel, parallel_map
from viewsphere.geometry.chart import Chart, chart_pixels, spheres_at
from viewsphere.geometry.pose import turn_towards
from viewsphere.recognition.candidates import Candidates

# Empty cells around each level, so that an object may hang over the image's border.
PAD_CELLS = 4
# Each level has 1.6 times fewer windows than the one before but is as likely to hold the object, so its windows
# get this much, in standard deviations, for each level up to the last.
LEVEL_PRIOR, LAST_PRIOR_LEVEL = 0.3, 7
# Windows that are gathered at once stay in the processor's cache.
CHUNK = 192
CLUSTERS_PER_WINDOW = 3
# The windows around a pose: this many cells away, and of which it fills this share.
AROUND_CELLS, AROUND_SIZES = 2, (0.55, 1.35)


class Windows:
    """The cell features of all levels but the first, one below the other. A window is named by its top left cell."""

    def __init__(self, chart: Chart) -> None:
        self._lens = chart.lens
        self._sizes = -(-chart.layout[1:, :0:-1] // CELL_PX) + 2 * PAD_CELLS
        self._tops = np.r_[0, self._sizes[:, 0].cumsum()]
        self.cells = np.zeros((self._tops[-1], self._sizes[:, 1].max(initial=0), CHANNELS), np.float32)

        def write(levels: range) -> None:
            for level in levels:
                write_cell_features(chart.level(level), self.cells, self._tops[level - 1] + PAD_CELLS, PAD_CELLS)

        count = len(chart.lens)
        parallel_map(write, [range(1, count, 3), range(2, count, 3), range(3, count, 3)])
        self._exists = np.zeros(self.cells.shape[:2], bool)
        for top, (rows, columns) in zip(self._tops[:-1], self._sizes - WINDOW_CELLS + 1, strict=True):
            self._exists[top : top + rows, :columns] = True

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

    def translations(self, names: np.ndarray) -> np.ndarray:
        """Of the unit spheres (n, 3) that fill these windows."""
        level, (rows, columns) = self._levels(names), np.divmod(names, self.cells.shape[1])
        corners = np.c_[columns, rows - self._tops[level - 1]] - PAD_CELLS
        return spheres_at((corners + WINDOW_CELLS / 2) * CELL_PX - 0.5, self._lens[level], WINDOW_RADIUS_PX)

    def _levels(self, names: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._tops, names // self.cells.shape[1], side="right")


class _ModelTemplates:
    """One model's templates, laid out for the search."""

    def __init__(self, density: AppearanceDensity) -> None:
        templates = density.templates
        order = np.argsort(templates.cluster, kind="stable")
        self.filters = templates.filters.astype(np.float32)
        self.centres = templates.centres.astype(np.float32).transpose(2, 1, 0).reshape(self.filters.shape[1], -1)
        self.members = templates.coefficients[order].astype(np.float32)
        self.starts = np.searchsorted(templates.cluster[order], np.arange(len(templates.centres) + 1))
        self.rotations = (ROLL_MATRICES @ density.anchors[:, None]).reshape(-1, 3, 3)[order]


class WindowProposer:
    """Screens half of all windows with a few rough templates, then scores the best and their neighbours in full."""

    def __init__(self, densities: Sequence[AppearanceDensity]) -> None:
        self._models = [_ModelTemplates(density) for density in densities]
        self._screen_filters = np.hstack([model.filters[:, :SCREEN_RANK] for model in self._models])
        self._screens = np.array([density.templates.screens for density in densities], np.float32)

    def propose(self, windows: Windows, shortlist: int, count: int) -> Candidates:
        jobs = self._shortlist(windows, shortlist)
        parts = parallel_map(lambda job: self.score(windows, *job, count), jobs)
        return Candidates.joined(parts)

    def _shortlist(self, windows: Windows, count: int) -> list[tuple[int, np.ndarray]]:
        """Jobs of a model and some of its best windows."""
        names = windows.alternate()
        parts = np.array_split(names, 2 + names.size * len(self._models) // 40_000)
        screened = parallel_map(lambda part: _screen(windows.project(part, self._screen_filters), self._screens), parts)
        scores = np.concatenate(screened) + windows.prior(names)[:, None]
        best, models = np.divmod(_largest(scores.ravel(), count), len(self._models))
        jobs = [(model, windows.with_neighbours(names[best[models == model]])) for model in np.unique(models)]
        return [(model, part) for model, near in jobs for part in np.array_split(near, 1 + len(near) // 700)] or [
            (0, names)
        ]

    def score(self, windows: Windows, model: int, names: np.ndarray, count: int) -> Candidates:
        """The best poses of one model in these windows."""
        templates = self._models[model]
        projected = windows.project(names, templates.filters)
        scores, clusters = _best_clusters(projected @ templates.centres, len(templates.starts) - 1)
        scores += windows.prior(names)[:, None]
        best = _largest(scores.ravel(), count)
        rows = best // CLUSTERS_PER_WINDOW
        members = _best_members(projected[rows], clusters.ravel()[best], templates.starts, templates.members)
        translations = windows.translations(names[rows])
        rotations = turn_towards(translations) @ templates.rotations[members]
        return Candidates(np.full(len(best), model), rotations, translations, scores.ravel()[best].astype(np.float64))


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, -count)[-count:] if len(values) > count else np.arange(len(values))


@kernel
def _screen(projected: np.ndarray, screens: np.ndarray) -> np.ndarray:
    """Each window's best score (n_windows, n_models) among each model's screens."""
    best, scores = np.empty((len(projected), len(screens)), np.float32), np.empty(SCREENS, np.float32)
    flat = screens.reshape(-1)
    for n in range(len(projected)):
        for model in range(len(screens)):
            for j in range(SCREENS):
                total = np.float32(0)
                for k in range(SCREEN_RANK):
                    total += (
                        projected[n, np.uint64(model * SCREEN_RANK + k)]
                        * flat[np.uint64((model * SCREEN_RANK + k) * SCREENS + j)]
                    )
                scores[j] = total
            # Positive floats sort as their bits do, and a maximum of integers vectorises.
            top = np.int32(0)
            for j in range(SCREENS):
                top = max(top, np.float32(scores[j]).view(np.int32))
            best[n, model] = np.int32(top).view(np.float32)
    return best


@kernel
def _best_clusters(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each window's few best clusters and their scores, each cluster by the best of its whole and halves."""
    best = np.full((len(scores), CLUSTERS_PER_WINDOW), -np.inf, np.float32)
    clusters, merged = np.zeros(best.shape, np.int64), np.empty(count, np.float32)
    for n in range(len(scores)):
        for j in range(count):
            merged[j] = scores[n, j]
        for start in range(count, scores.shape[1], count):
            for j in range(count):
                half = scores[n, np.uint64(start + j)]
                merged[j] = half if half > merged[j] else merged[j]
        for j in range(count):
            k = CLUSTERS_PER_WINDOW - 1
            if merged[j] > best[n, k]:
                while k > 0 and merged[j] > best[n, k - 1]:
                    best[n, k], clusters[n, k], k = best[n, k - 1], clusters[n, k - 1], k - 1
                best[n, k], clusters[n, k] = merged[j], j
    return best, clusters


@kernel
def _best_members(projected: np.ndarray, clusters: np.ndarray, starts: np.ndarray, members: np.ndarray) -> np.ndarray:
    chosen = np.zeros(len(clusters), np.int64)
    for n in range(len(clusters)):
        best = np.float32(-np.inf)
        for member in range(starts[clusters[n]], starts[clusters[n] + 1]):
            score = np.float32(0)
            for k in range(members.shape[1]):
                score += projected[n, k] * members[member, k]
            if score > best:
                best, chosen[n] = score, member
    return chosen
