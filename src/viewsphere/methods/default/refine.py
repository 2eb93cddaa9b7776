"""The one refinement: move candidate poses until their probes lie on the image's edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import WIDTH, full, greatest, load, numbers, store, where
from viewsphere.compute.products import rounded
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.matches import COLUMNS, Solution, apply_twist, fit_twist
from viewsphere.geometry.vectors import turned_back
from viewsphere.imaging.pyramid import PosedLevel, apparent_radius, posed_level
from viewsphere.methods.default.candidates import Candidates
from viewsphere.methods.default.cues.edges import LINE_STEPS, match_edges
from viewsphere.methods.default.cues.keypoint_matches import explain
from viewsphere.methods.default.cues.light import Light, match_area
from viewsphere.methods.default.evidence import FIT_TERMS, sum_probes
from viewsphere.methods.default.prepared import PreparedImage
from viewsphere.methods.default.probes import COLUMNS as PROBE_COLUMNS
from viewsphere.methods.default.probes import Resolution

# How far one round may be expected to move a pose: in radians, in radii sideways, and as a share of its distance.
TURN_DEVIATION, SHIFT_DEVIATION, DISTANCE_DEVIATION = 0.1, 0.1, 0.05
# Until keypoint matches pull on a pose, it may be off by this many radii.
SLACK = 0.03
# No number in a probe reaches 8, so a table keeps them as int16, in steps of 1 / this.
_STEPS = 4096


class ProbeTable(NamedTuple):
    """Probes of several models, each seen from several directions."""

    probes: np.ndarray
    """(n_entries, n_blocks, columns, WIDTH)"""
    directions: np.ndarray
    """(3, n_entries), and room to read WIDTH more."""
    starts: np.ndarray
    """Each model's first entry, and the end (n_models + 1,)."""
    outline: int
    edges: int
    """The blocks before this are of outline or inner probes."""
    radius_px: float

    @staticmethod
    def of(resolution: Resolution, probes: Sequence[np.ndarray], rotations: Sequence[np.ndarray]) -> "ProbeTable":
        """From each model's probes in rows, and the rotations that they are seen at."""
        (outline, edges, blocks), starts = resolution.ends, np.cumsum([0, *map(len, probes)])
        table = np.empty((starts[-1], blocks, PROBE_COLUMNS, WIDTH), np.int16)

        def fill(model: int) -> None:
            table[starts[model] : starts[model + 1]] = resolution.as_blocks(rounded(probes[model], _STEPS))

        parallel_map(fill, range(len(probes)))
        directions = np.concatenate([*(-turns[:, 2] for turns in rotations), np.zeros((WIDTH, 3))], dtype=np.float32)
        return ProbeTable(table, directions.T.copy(), starts, outline, edges, resolution.radius_px)

    @staticmethod
    def single(resolution: Resolution, blocks: np.ndarray) -> "ProbeTable":
        """It serves for any model and direction."""
        (outline, edges, _), probes = resolution.ends, rounded(blocks[None], _STEPS)
        return ProbeTable(
            probes, np.zeros((3, 0), np.float32), np.zeros(0, np.int64), outline, edges, resolution.radius_px
        )


class Schedule(NamedTuple):
    rounds: int
    """How often the image is searched for edges."""
    reach_px: int
    sigmas_px: np.ndarray
    """One step of EM for each, in every round."""
    pulled: bool = False
    """Whether the keypoint matches move the pose too."""


class Fits(NamedTuple):
    candidates: Candidates
    """Where they came to rest."""
    terms: np.ndarray
    """Of the evidence (n, FIT_TERMS)."""
    lights: np.ndarray
    """Each `Light`, flattened (n, 6)."""
    hessians: np.ndarray
    """(n, 6, 6)"""


def refine(image: PreparedImage, table: ProbeTable, candidates: Candidates, schedule: Schedule) -> Fits:
    count = len(candidates.model)
    moved = Candidates(candidates.model, candidates.rotation.copy(), candidates.translation.copy())
    fits = Fits(moved, np.empty((count, FIT_TERMS)), np.empty((count, 6)), np.empty((count, 6, 6)))
    _refine(image, table, schedule, fits)
    return fits


class _Workspace(NamedTuple):
    """What a round works in, for one candidate after another."""

    probes: np.ndarray
    matches: np.ndarray
    """One block for each of edge probes, and then those of keypoints."""
    colours: np.ndarray
    scratch: np.ndarray
    prior: np.ndarray
    twist: np.ndarray
    system: np.ndarray


@kernel
def _refine(image: PreparedImage, table: ProbeTable, schedule: Schedule, fits: Fits) -> None:
    blocks = table.probes.shape[1]
    work = _Workspace(
        np.zeros((blocks, PROBE_COLUMNS, WIDTH), np.float32),
        np.zeros((table.edges + 2 * len(image.matches), COLUMNS, WIDTH), np.float32),
        np.zeros((blocks, 2, WIDTH), np.float32),
        np.zeros((blocks + LINE_STEPS, 4, WIDTH), np.float32),
        np.zeros((6, 6)),
        np.zeros(6),
        np.zeros((6, 7)),
    )
    _refine_each(image, table, schedule, work, fits)


@inlined
def _refine_each(image: PreparedImage, table: ProbeTable, schedule: Schedule, work: _Workspace, fits: Fits) -> None:
    candidates = fits.candidates
    slack, sigma_px = 0.0 if schedule.pulled else SLACK, schedule.sigmas_px[-1]
    of_edges, of_keypoints = work.matches[: table.edges], work.matches[table.edges :]
    for n in range(len(candidates.model)):
        rotation, translation = candidates.rotation[n], candidates.translation[n]
        light, radius_px, pulls = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0)), 0.0, 0
        for _ in range(schedule.rounds):
            _unpack(table.probes[_nearest_entry(table, candidates, n)], work.probes)
            at = posed_level(image.pyramid, rotation, translation, table.radius_px)
            light = _match_probes(at, image.background, table, schedule.reach_px, work)
            radius_px = image.pyramid.lens[0, 0] * apparent_radius(translation)
            if schedule.pulled:
                pulls = explain(image.matches, candidates, n, slack, sigma_px, of_keypoints)[1]
            _write_prior(translation, work.prior)
            solution = Solution(work.twist, fits.hessians[n], work.system)
            fit_twist(work.matches[: table.edges + pulls], work.prior, schedule.sigmas_px, solution)
            apply_twist(rotation, translation, work.twist)
        explained = explain(image.matches, candidates, n, slack, sigma_px, of_keypoints[:0])[0]
        sum_probes(work.probes, table.outline, of_edges, work.colours, light, radius_px, explained, fits.terms[n])
        for k in range(3):
            fits.lights[n, k], fits.lights[n, k + 3] = light[0][k], light[1][k]


@inlined
def _match_probes(at: PosedLevel, background: np.ndarray, table: ProbeTable, reach_px: int, work: _Workspace) -> Light:
    probes, matches, colours, scratch = work[:4]
    light = match_area(at, background, probes[table.edges :], scratch, colours[table.edges :])
    for block in range(table.edges):
        behind, ahead = match_edges(at, probes[block], block < table.outline, light, reach_px, scratch, matches[block])
        store(colours, (block, 0), behind)
        store(colours, (block, 1), ahead)
    return light


@inlined
def _nearest_entry(table: ProbeTable, candidates: Candidates, n: int) -> int:
    if len(table.probes) == 1:
        return 0
    position, directions = candidates.translation[n], table.directions
    x, y, z = turned_back(candidates.rotation[n], (-position[0], -position[1], -position[2]))
    first, end = table.starts[candidates.model[n]], table.starts[candidates.model[n] + 1]
    best, nearest = full(-np.inf), full(first)
    for entry in range(first, end, WIDTH):
        here = x * load(directions, (0, entry)) + y * load(directions, (1, entry)) + z * load(directions, (2, entry))
        better = (here > best) & (numbers() < end - entry)
        best, nearest = where(better, here, best), where(better, numbers() + entry, nearest)
    return greatest(where(best == greatest(best), nearest, first))


@inlined
def _unpack(entry: np.ndarray, probes: np.ndarray) -> None:
    for block in range(len(entry)):
        for column in range(PROBE_COLUMNS):
            store(probes, (block, column), load(entry, (block, column)) * (1 / _STEPS))


@inlined
def _write_prior(translation: np.ndarray, prior: np.ndarray) -> None:
    squared = translation[0] ** 2 + translation[1] ** 2 + translation[2] ** 2
    for i in range(3):
        prior[i + 3, i + 3] = 1 / TURN_DEVIATION**2
        for j in range(3):
            along = translation[i] * translation[j] / squared
            prior[i, j] = ((i == j) - along) / SHIFT_DEVIATION**2 + along / (DISTANCE_DEVIATION**2 * squared)
