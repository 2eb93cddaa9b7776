"""Proposals from the appearance density: the windows and templates that match best."""

from collections.abc import Sequence

import numpy as np

from viewsphere.appearance.density import AppearanceDensity
from viewsphere.appearance.templates import (
    ROLL_MATRICES,
)
from viewsphere.compute.kernels import kernel
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.chart import Chart
from viewsphere.geometry.pose import turn_towards
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.screen import Screen, largest
from viewsphere.recognition.windows import Windows

CLUSTERS_PER_WINDOW = 3
SCREENED_PER_SHORTLISTED = 8
JOB_WINDOWS = 700
# Only the models with the best windows go on, so that a large library costs little more than this many.
MAX_MODELS = 24
RESERVED_SHARE = 0.8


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
        self._screen = Screen([density.templates for density in densities])
        self._palettes = np.array([density.palette for density in densities])

    def windows(self, chart: Chart, distances: np.ndarray | None = None) -> Windows:
        return Windows(chart, self._palettes, distances)

    def propose(self, windows: Windows, shortlist: int, count: int) -> Candidates:
        """The best `count` poses in each part of the best `shortlist` pairs of a window and a model."""
        names, models, scores = self._screen.best(windows, SCREENED_PER_SHORTLISTED * shortlist)
        scores = scores + windows.colour_bonus(names, models)
        best = largest(with_quotas(scores, models, shortlist), shortlist)
        names, models = names[best], models[best]
        jobs = []
        for model in models[np.sort(np.unique(models, return_index=True)[1])][:MAX_MODELS]:
            near = windows.with_neighbours(names[models == model])
            jobs += [(model, part) for part in np.array_split(near, 1 + len(near) // JOB_WINDOWS)]
        poses = Candidates.joined(
            [Candidates.none(), *parallel_map(lambda job: self.score(windows, *job, count), jobs)]
        )
        return poses._replace(score=with_quotas(poses.score, poses.model, count))

    def score(self, windows: Windows, model: int, names: np.ndarray, count: int) -> Candidates:
        """The best poses of one model in these windows."""
        templates = self._models[model]
        projected = windows.project(names, templates.filters)
        scores, clusters = _best_clusters(projected @ templates.centres, len(templates.starts) - 1)
        scores += (windows.prior(names) + windows.colour_bonus(names, np.full(len(names), model)))[:, None]
        best = largest(scores.ravel(), count)
        rows = best // CLUSTERS_PER_WINDOW
        members = _best_members(projected[rows], clusters.ravel()[best], templates.starts, templates.members)
        translations = windows.translations(names[rows])
        rotations = turn_towards(translations) @ templates.rotations[members]
        return Candidates(np.full(len(best), model), rotations, translations, scores.ravel()[best].astype(np.float64))


def with_quotas(scores: np.ndarray, models: np.ndarray, count: int) -> np.ndarray:
    """Scores that give each leading model an even part of the first `count` places, less those left open to all.

    A white object scores less than a bright yellow one even when both are in plain view.
    """
    order = np.lexsort((-scores, models))
    _, starts, sizes = np.unique(models[order], return_index=True, return_counts=True)
    leading = largest(scores[order[starts]], MAX_MODELS)
    quota, raised = int(RESERVED_SHARE * count / max(len(leading), 1)), scores.copy()
    for start, size in zip(starts[leading], sizes[leading], strict=True):
        raised[order[start : start + min(size, quota)]] += 100
    return raised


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
