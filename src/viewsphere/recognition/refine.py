"""The one refinement: move candidate poses until their probes lie on the image's edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.appearance.colour import colour_density
from viewsphere.appearance.matching import Light, match_area, match_edge
from viewsphere.appearance.probes import Resolution
from viewsphere.compute.kernels import inlined, kernel
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.chart import Chart, Placement, draw_chart, placement
from viewsphere.geometry.matches import COLUMNS, apply_twist, fit_twist
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.evidence import PROBE_TERMS, sum_probes

NO_MATCHES = np.zeros((0, COLUMNS), np.float32)
# How far one round may be expected to move a pose: in radians, in radii sideways, and as a share of its distance.
TURN_DEVIATION, SHIFT_DEVIATION, DISTANCE_DEVIATION = 0.1, 0.1, 0.05
HISTOGRAM_PIXELS = 20_000


class Scene(NamedTuple):
    """An image, ready to be searched."""

    chart: Chart
    background: np.ndarray
    """The density of its colours."""

    @staticmethod
    def of(image: np.ndarray, camera: Camera) -> "Scene":
        chart = draw_chart(image, camera)
        small = np.abs(np.log(chart.layout[:, 1:].prod(1) / HISTOGRAM_PIXELS)).argmin()
        return Scene(chart, colour_density(chart.level(int(small))))


class ProbeTable(NamedTuple):
    """Probes of several models, each seen from several directions."""

    probes: np.ndarray
    """(n_entries, rows, columns)"""
    directions: np.ndarray
    """(n_entries, 3)"""
    starts: np.ndarray
    """Each model's first entry, and the end (n_models + 1,)."""
    outline: int
    edges: int
    """The rows before this are outline or inner probes."""
    radius_px: float

    @staticmethod
    def of(resolution: Resolution, probes: Sequence[np.ndarray], rotations: Sequence[np.ndarray]) -> "ProbeTable":
        directions, starts = -np.concatenate(rotations)[:, 2], np.cumsum([0, *map(len, probes)])
        return ProbeTable(
            np.concatenate(probes, dtype=np.float32), directions, starts,
            resolution.outline, resolution.outline + resolution.inner, resolution.radius_px,
        )  # fmt: skip


class Schedule(NamedTuple):
    rounds: int
    """How often the image is searched for edges."""
    reach_px: int
    sigmas_px: tuple[float, ...]
    """One step of EM for each, in every round."""


class Fits(NamedTuple):
    terms: np.ndarray
    """Of the evidence (n, PROBE_TERMS)."""
    lights: np.ndarray
    """Each `Light`, flattened (n, 6)."""
    hessians: np.ndarray
    """(n, 6, 6)"""


def refine(
    scene: Scene, table: ProbeTable, candidates: Candidates, schedule: Schedule, more: np.ndarray = NO_MATCHES
) -> Fits:
    """Move the candidates, in place. `more` are another density's matches, for one candidate and one round."""
    count, sigmas_px = len(candidates.model), np.array(schedule.sigmas_px)
    fits = Fits(np.zeros((count, PROBE_TERMS)), np.zeros((count, 6)), np.zeros((count, 6, 6)))
    matches = np.concatenate([np.zeros((table.edges, COLUMNS), np.float32), more])
    _refine(scene, table, candidates, schedule.rounds, schedule.reach_px, sigmas_px, matches, fits)
    return fits


@kernel
def _refine(
    scene: Scene,
    table: ProbeTable,
    candidates: Candidates,
    rounds: int,
    reach: int,
    sigmas_px: np.ndarray,
    matches: np.ndarray,
    fits: Fits,
) -> None:
    rows, edges = table.probes.shape[1], table.edges
    scratch, colours = np.zeros((rows + 2 * reach + 6, 4), np.float32), np.zeros((rows, 2), np.float32)
    ratios, prior = np.zeros(len(matches), np.float32), np.zeros((6, 6))
    for n in range(len(candidates.model)):
        rotation, translation = candidates.rotation[n], candidates.translation[n]
        for remaining in range(rounds - 1, -1, -1):
            probes = table.probes[_nearest_entry(table, candidates.model[n], rotation, translation)]
            at = placement(scene.chart, rotation, translation, table.radius_px)
            light = match_area(at, scene.background, probes[edges:], scratch, colours[edges:])
            _match_edges(at, probes, table.outline, edges, light, reach, scratch, matches, colours)
            _write_prior(translation, prior)
            apply_twist(rotation, translation, fit_twist(matches, prior, sigmas_px, ratios, fits.hessians[n]))
            if not remaining:
                for k in range(3):
                    fits.lights[n, k], fits.lights[n, k + 3] = light[0][k], light[1][k]
                radius_px = at.radius_px * scene.chart.lens[0, 0] / at.lens[0]
                sum_probes(probes, table.outline, ratios[:edges], colours, light, radius_px, fits.terms[n])


@inlined
def _match_edges(
    at: Placement,
    probes: np.ndarray,
    outline: int,
    edges: int,
    light: Light,
    reach: int,
    scratch: np.ndarray,
    matches: np.ndarray,
    colours: np.ndarray,
) -> None:
    for row in range(edges):
        colours[row, 0], colours[row, 1] = match_edge(
            at, probes[row], row < outline, light, reach, scratch, matches[row]
        )


@inlined
def _nearest_entry(table: ProbeTable, model: int, rotation: np.ndarray, translation: np.ndarray) -> int:
    x = y = z = 0.0
    for k in range(3):
        x -= translation[k] * rotation[k, 0]
        y -= translation[k] * rotation[k, 1]
        z -= translation[k] * rotation[k, 2]
    best, nearest = -np.inf, table.starts[model]
    for entry in range(table.starts[model], table.starts[model + 1]):
        closeness = x * table.directions[entry, 0] + y * table.directions[entry, 1] + z * table.directions[entry, 2]
        if closeness > best:
            best, nearest = closeness, entry
    return nearest


@inlined
def _write_prior(translation: np.ndarray, prior: np.ndarray) -> None:
    squared = translation[0] ** 2 + translation[1] ** 2 + translation[2] ** 2
    for i in range(3):
        prior[i + 3, i + 3] = 1 / TURN_DEVIATION**2
        for j in range(3):
            along = translation[i] * translation[j] / squared
            prior[i, j] = ((i == j) - along) / SHIFT_DEVIATION**2 + along / (DISTANCE_DEVIATION**2 * squared)
