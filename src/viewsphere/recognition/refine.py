"""Refinement: move candidate poses until their probes lie on the image's edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.appearance.colour import colour_density
from viewsphere.appearance.matching import TUNE, match_area, match_edges
from viewsphere.appearance.probes import Resolution
from viewsphere.compute import inlined, kernel
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.chart import Chart, draw_chart, level_for
from viewsphere.geometry.matches import COLUMNS, apply_twist, fit_twist
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.evidence import TERMS, sum_evidence

NO_MATCHES = np.zeros((0, COLUMNS), np.float32)
TUNE[12:15] = 100, 100, 200


class Scene(NamedTuple):
    """An image, ready to be searched."""

    chart: Chart
    background: np.ndarray
    """The density of its colours."""

    @staticmethod
    def of(image: np.ndarray, camera: Camera) -> "Scene":
        chart = draw_chart(image, camera)
        small = np.searchsorted(-chart.layout[:, 1] * chart.layout[:, 2], -20_000)
        return Scene(chart, colour_density(chart.level(min(int(small), len(chart.lens) - 1))))


class ProbeTable(NamedTuple):
    """Probes of several models, each seen from several directions."""

    resolution: Resolution
    probes: np.ndarray
    """(n_entries, rows, columns)"""
    directions: np.ndarray
    """(n_entries, 3)"""
    starts: np.ndarray
    """Each model's first entry, and the end (n_models + 1,)."""

    @staticmethod
    def of(resolution: Resolution, probes: Sequence[np.ndarray], rotations: Sequence[np.ndarray]) -> "ProbeTable":
        starts = np.cumsum([0, *map(len, probes)])
        return ProbeTable(resolution, np.concatenate(probes, dtype=np.float32), -np.concatenate(rotations)[:, 2], starts)


class Schedule(NamedTuple):
    rounds: int
    """How often the image is searched for edges again."""
    reach_px: int
    sigmas_px: tuple[float, ...]
    """One step of EM for each, in every round."""


class Fits(NamedTuple):
    terms: np.ndarray
    """Of the evidence (n, TERMS)."""
    lights: np.ndarray
    """The shift of log colour from the model to the image (n, 3)."""
    hessians: np.ndarray
    """(n, 6, 6)"""


def refine(
    scene: Scene, table: ProbeTable, candidates: Candidates, schedule: Schedule, more: np.ndarray = NO_MATCHES
) -> Fits:
    """Move the candidates, in place. `more` are matches from another cue, for one candidate and one round."""
    counts = table.resolution.outline, table.resolution.outline + table.resolution.inner
    return Fits(
        *_refine(
            scene.chart, scene.background, table.probes, table.directions, table.starts, counts,
            table.resolution.radius_px, candidates, schedule.rounds, schedule.reach_px, np.array(schedule.sigmas_px),
            more, TUNE,
        )
    )  # fmt: skip


@kernel
def _refine(
    chart: Chart,
    background: np.ndarray,
    table: np.ndarray,
    directions: np.ndarray,
    starts: np.ndarray,
    counts: tuple[int, int],
    radius_px: float,
    candidates: Candidates,
    rounds: int,
    reach: int,
    sigmas_px: np.ndarray,
    more: np.ndarray,
    T: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, rows, (outline, edges) = len(candidates.model), table.shape[1], counts
    terms, lights, hessians = np.zeros((count, TERMS)), np.zeros((count, 3)), np.zeros((count, 6, 6))
    prior, scratch = np.zeros((6, 6)), np.zeros((rows + 2 * reach + 6, 4), np.float32)
    matches, colours = np.zeros((edges + len(more), COLUMNS), np.float32), np.zeros((rows, 2), np.float32)
    ratios = np.zeros(len(matches), np.float32)
    for n in range(len(more)):
        for k in range(COLUMNS):
            matches[edges + n, k] = more[n, k]
    for n in range(count):
        rotation, translation, model = candidates.rotation[n], candidates.translation[n], candidates.model[n]
        for remaining in range(rounds - 1, -1, -1):
            probes = table[_nearest(directions, starts[model], starts[model + 1], rotation, translation)]
            index, step = level_for(chart.lens, translation, radius_px)
            level, lens = (chart.layout[index, 0], chart.layout[index, 1], chart.layout[index, 2]), chart.lens[index]
            light = match_area(chart.pixels, level, lens, background, probes[edges:], rotation, translation, scratch, colours[edges:], T)
            match_edges(chart.pixels, level, lens, probes[:edges], outline, rotation, translation, light, step, reach, scratch, matches, colours, T)
            step_prior(translation, prior, T)
            apply_twist(rotation, translation, fit_twist(matches, prior, sigmas_px, ratios, hessians[n]))
            if not remaining:
                lights[n, 0], lights[n, 1], lights[n, 2] = light
                full_radius_px = step * radius_px * chart.lens[0, 0] / lens[0]
                sum_evidence(probes, outline, ratios[:edges], colours, light, full_radius_px, terms[n])
    return terms, lights, hessians


@inlined
def _nearest(directions: np.ndarray, start: int, end: int, rotation: np.ndarray, translation: np.ndarray) -> int:
    x = y = z = 0.0
    for k in range(3):
        x, y, z = x - translation[k] * rotation[k, 0], y - translation[k] * rotation[k, 1], z - translation[k] * rotation[k, 2]
    best, nearest = -np.inf, start
    for entry in range(start, end):
        closeness = x * directions[entry, 0] + y * directions[entry, 1] + z * directions[entry, 2]
        if closeness > best:
            best, nearest = closeness, entry
    return nearest


@inlined
def step_prior(translation: np.ndarray, prior: np.ndarray, T: np.ndarray) -> None:
    squared = translation[0] ** 2 + translation[1] ** 2 + translation[2] ** 2
    for i in range(3):
        prior[i + 3, i + 3] = T[12]
        for j in range(3):
            along = translation[i] * translation[j] / squared
            prior[i, j] = ((i == j) - along) * T[13] + along * T[14] / squared
