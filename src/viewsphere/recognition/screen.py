"""The first look at every window, at a cost that grows slowly with the number of models.

All models' rough templates are expressed in one shared basis and grouped. Every window is compared with the groups,
and only the best windows with the members of their best groups.
"""

from collections.abc import Sequence

import numpy as np

from viewsphere.appearance.templates import SCREEN_RANK, SCREENS, Templates, clutter_windows
from viewsphere.clustering import cluster, normalised
from viewsphere.compute.kernels import kernel
from viewsphere.compute.threads import core_count, parallel_map
from viewsphere.recognition.windows import CHUNK, Windows

# Objects share much of their rough look, so the basis grows only with a root of their number.
RANK_EXPONENT, MAX_RANK, MAX_GROUPS = 0.4, 80, 480
# A group's members are tried if it scores within this many standard deviations of the window's best group.
GROUP_MARGIN = 0.8


class Screen:
    def __init__(self, templates: Sequence[Templates]) -> None:
        self._count = count = len(templates)
        filters = np.hstack([model.filters[:, :SCREEN_RANK] for model in templates], dtype=np.float32)
        axes = _shared_axes(filters, min(8 * round(SCREEN_RANK * count**RANK_EXPONENT / 8), MAX_RANK))
        screens = np.array([model.screens.T for model in templates], np.float32)
        members = (screens @ axes.reshape(count, SCREEN_RANK, -1)).reshape(count * SCREENS, -1)
        self._filters, members = _unit_variance(filters @ axes, members)
        centres, groups = members, np.arange(len(members))
        if len(members) > MAX_GROUPS:
            centres, groups = cluster(members, MAX_GROUPS, np.random.default_rng(0), steps=3)
        order = np.argsort(groups, kind="stable")
        self._centres, self._members, self._models = np.ascontiguousarray(centres.T), members[order], order // SCREENS
        self._starts = np.searchsorted(groups[order], np.arange(len(centres) + 1))

    def best(self, windows: Windows, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The names, models and scores of the best pairs of a window and a model."""

        def screen(names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            projected = windows.project(names, self._filters)
            chunks = np.array_split(projected, len(names) // (2 * CHUNK) + 1)
            return projected, np.concatenate([_row_maxima(chunk @ self._centres) for chunk in chunks])

        names = windows.alternate()
        projected, scores = map(
            np.concatenate, zip(*parallel_map(screen, np.array_split(names, core_count())), strict=True)
        )
        prior = windows.prior(names)
        rows = largest(scores + prior, count)
        if self._count == 1:
            return names[rows], np.zeros(len(rows), np.int64), (scores + prior)[rows]
        projected = projected[rows]
        by_model = _by_model(
            projected, projected @ self._centres, self._starts, self._members, self._models, self._count
        )
        scores = (by_model + prior[rows, None]).ravel()
        best = largest(scores, min(count, int(np.isfinite(by_model).sum())))
        return names[rows[best // self._count]], best % self._count, scores[best]


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the largest values, the largest first."""
    chosen = np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))
    return chosen[np.argsort(-values[chosen], kind="stable")]


def _shared_axes(filters: np.ndarray, rank: int) -> np.ndarray:
    """The combinations (n_filters, rank) of the filters that keep most of their responses to clutter."""
    if rank >= filters.shape[1]:
        return np.eye(filters.shape[1], dtype=np.float32)
    responses = clutter_windows(step=3) @ filters
    axes = np.random.default_rng(0).standard_normal((filters.shape[1], rank), np.float32)
    for _ in range(4):
        axes = np.linalg.qr(responses.T @ (responses @ axes))[0]
    return axes


def _unit_variance(filters: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same templates in a basis that is white on clutter, each scoring standard deviations again."""
    if filters.shape[1] == SCREEN_RANK:
        return filters, members
    responses = clutter_windows(step=3) @ filters
    variances, axes = np.linalg.eigh(responses.T @ responses / len(responses))
    deviations = np.sqrt(np.maximum(variances, 1e-6))
    return filters @ axes / deviations, normalised(members @ axes * deviations)


@kernel
def _row_maxima(scores: np.ndarray) -> np.ndarray:
    """Or zero. Positive floats sort as their bits do, and a maximum of integers vectorises."""
    bits, maxima = scores.view(np.int32), np.zeros(len(scores), np.int32)
    for n in range(len(bits)):
        top = np.int32(0)
        for j in range(bits.shape[1]):
            top = max(top, bits[n, j])
        maxima[n] = top
    return maxima.view(np.float32)


@kernel
def _by_model(
    projected: np.ndarray, groups: np.ndarray, starts: np.ndarray, members: np.ndarray, models: np.ndarray, count: int
) -> np.ndarray:
    """Each window's best score (n_windows, n_models) among the members of its best groups."""
    best, tops = np.full((len(projected), count), -np.inf, np.float32), _row_maxima(groups)
    for n in range(len(projected)):
        for group in range(groups.shape[1]):
            if groups[n, group] > tops[n] - GROUP_MARGIN:
                for member in range(starts[group], starts[group + 1]):
                    score = np.float32(0)
                    for k in range(members.shape[1]):
                        score += projected[n, k] * members[np.uint64(member), k]
                    best[n, models[member]] = max(best[n, models[member]], score)
    return best
