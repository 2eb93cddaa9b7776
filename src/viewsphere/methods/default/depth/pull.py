"""Depth's pull on a pose, and the terms of its evidence.

Each probe is matched with the measured point on its ray, and its offset is that point's height above the probe's
tangent plane. The colours' Hessian is the prior, so they keep the motions that a shape leaves free.
"""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import (
    WIDTH,
    Lanes,
    Triple,
    floats,
    full,
    gather,
    ints,
    load,
    load_three,
    store,
    total,
    where,
)
from viewsphere.geometry.matches import (
    COLUMNS,
    JACOBIAN,
    OFFSETS,
    RATIOS,
    SHARE,
    Solution,
    apply_twist,
    bell,
    fit_twist,
)
from viewsphere.geometry.vectors import dot, minus, plus, times, turned
from viewsphere.methods.default.candidates import Candidates
from viewsphere.methods.default.depth.image import DepthImage
from viewsphere.methods.default.depth.surface import NORMAL, OUTWARD, POINT, RIM_BLOCKS, STEPS, SurfaceTable
from viewsphere.methods.default.refine import nearest_entry, write_prior

# A consumer sensor's deviation in metres: this much, and this much more times the square of the distance.
NEAR_NOISE_M, NOISE_PER_M2 = 0.0015, 0.0015
# In radii. No shape is better than the first, and a part that is small beside that noise has a better sensor.
LEAST_DEVIATION, MOST_DEVIATION = 0.018, 0.07
# A sensor errs alike over a whole patch, so all probes together count as this many. The colours' count this share.
INDEPENDENT_PROBES, COLOUR_SHARE = 32, 0.1
# A probe shows with this chance, and is then this many times likelier to be matched than clutter is.
SHOWING, RATIO = 0.7, 30.0
# Offsets along the line of sight agree within this many radii on how far off a rough pose is.
SHIFT_TOLERANCE = 0.12
# Depth is read this many radii and pixels beyond the outline, clear of a sensor's ragged edges.
BEYOND, BEYOND_PX = 0.07, 3.0
# A hole there is mostly the object's shadow, or a background out of range, and counts as this share of a drop.
HOLE_IS_DROP = 0.7
# Something this many radii in front of a surface may be another object. What is nearer would lie inside this one.
CLEAR_GAP = 0.35
# A sensor gives little on a surface whose normal has a smaller cosine with the ray.
GRAZING = 0.25


class Pull(NamedTuple):
    """How closely a stage looks."""

    area_blocks: int
    rim_blocks: int
    distance_deviation: float
    """Of the pose that it is given, as a share of the distance."""
    stiffness: float
    """The share of the colours' own prior on one round's move that holds it."""
    sigmas: np.ndarray
    """For each round, and each step of EM in it, in deviations of the depth (n_rounds, n_steps)."""


class DepthTerms(NamedTuple):
    """Shares of the probes, unless said otherwise."""

    coarseness: float
    """The logarithm of the depth's deviation, in radii, over the least."""
    size: float
    """The logarithm of the radius in the image over 50 px."""
    in_view: float
    known: float
    tight: float
    loose: float
    pierced: float
    """The camera sees through the surface, which nothing can explain."""
    inside: float
    hidden: float
    relief: float
    """How widely the normals of the matched probes spread. A plane, such as a table or a print, has none."""
    rim_drop: float
    """Beyond the outline the depth falls away."""
    rim_flush: float
    """There the surface just goes on."""
    rim_hidden: float
    rim_confirmed: float
    """The depth falls away, and matches just within the outline."""
    rescaled: float
    """How far depth changed the distance that the colours gave: ln(1 + per cent)."""
    displaced: float
    """And the rest of the pose: ln(1 + χ²)."""


class Pulled(NamedTuple):
    candidates: Candidates
    terms: np.ndarray
    """(n, len(DepthTerms))"""
    hessians: np.ndarray
    """Of the colours and depth together (n, 6, 6)."""


def pull(
    depth: DepthImage, table: SurfaceTable, radii_m: np.ndarray, start: Candidates, hessians: np.ndarray, how: Pull
) -> Pulled:
    """`hessians` are the colours', or zeros."""
    count = len(start.model)
    moved = Candidates(start.model, start.rotation.copy(), start.translation.copy())
    pulled = Pulled(moved, np.empty((count, len(DepthTerms._fields))), hessians.copy())
    _pull(depth, table, radii_m, how, pulled)
    return pulled


class _Sight(NamedTuple):
    """One candidate in one depth image."""

    depth: DepthImage
    per_metre: float
    rotation: np.ndarray
    translation: np.ndarray


class _Workspace(NamedTuple):
    matches: np.ndarray
    gaps: np.ndarray
    prior: np.ndarray
    moved: np.ndarray
    twist: np.ndarray
    system: np.ndarray


@kernel
def _pull(depth: DepthImage, table: SurfaceTable, radii_m: np.ndarray, how: Pull, pulled: Pulled) -> None:
    matches = np.zeros((how.area_blocks, COLUMNS, WIDTH), np.float32)
    gaps = np.zeros((how.area_blocks, WIDTH), np.float32)
    work = _Workspace(matches, gaps, np.zeros((6, 6)), np.zeros(6), np.zeros(6), np.zeros((6, 7)))
    _pull_each(depth, table, radii_m, how, work, pulled)


@inlined
def _pull_each(
    depth: DepthImage, table: SurfaceTable, radii_m: np.ndarray, how: Pull, work: _Workspace, pulled: Pulled
) -> None:
    candidates, weight = pulled.candidates, min(INDEPENDENT_PROBES / (WIDTH * how.area_blocks), 1.0)
    for n in range(len(candidates.model)):
        radius_m, hessian = radii_m[candidates.model[n]], pulled.hessians[n]
        at = _Sight(depth, 1 / radius_m if radius_m else 0.0, candidates.rotation[n], candidates.translation[n])
        probes = table.probes[nearest_entry(table, candidates, n)]
        before = at.translation[2]
        _shift_along_ray(at, probes, how.distance_deviation, work.gaps)
        deviation = (NEAR_NOISE_M + NOISE_PER_M2 * (at.translation[2] * radius_m) ** 2) / radius_m
        deviation = min(max(deviation, LEAST_DEVIATION), MOST_DEVIATION)
        for i in range(6):
            for j in range(6):
                work.prior[i, j] = 0
        write_prior(at.translation, work.prior)
        for i in range(6):
            work.moved[i] = 0
            for j in range(6):
                work.prior[i, j] = (how.stiffness * work.prior[i, j] + COLOUR_SHARE * hessian[i, j]) / weight
        for turn in range(len(how.sigmas)):
            _match(at, probes, deviation, work.matches)
            fit_twist(work.matches, work.prior, how.sigmas[turn], Solution(work.twist, hessian, work.system))
            apply_twist(at.rotation, at.translation, work.twist)
            for i in range(6):
                work.moved[i] += work.twist[i]
        displaced = 0.0
        for i in range(6):
            for j in range(6):
                displaced += weight * work.moved[i] * work.prior[i, j] * work.moved[j]
                hessian[i, j] *= weight
        probes, rescaled = table.probes[nearest_entry(table, candidates, n)], abs(at.translation[2] / before - 1)
        terms = _terms(at, probes, how, deviation, math.log1p(100 * rescaled), math.log1p(displaced))
        for k in range(len(terms)):
            pulled.terms[n, k] = terms[k]


@inlined
def _turned(at: _Sight, block: np.ndarray, column: int) -> Triple:
    return turned(at.rotation, times(1 / STEPS, load_three(block, column)))


@inlined
def _placed(at: _Sight, arm: Triple) -> Triple:
    return arm[0] + at.translation[0], arm[1] + at.translation[1], arm[2] + at.translation[2]


@inlined
def _measured(at: _Sight, point: Triple) -> tuple[Triple, Lanes, Lanes]:
    """From a point to what its pixel shows, in radii; whether that is known; and whether the pixel is in view."""
    (fx, fy, cx, cy), (height, width) = at.depth.lens, at.depth.z.shape
    x, y = point[0] / point[2] * fx + (cx + 0.5), point[1] / point[2] * fy + (cy + 0.5)
    in_view = (x > 0) & (y > 0) & (x < width) & (y < height) & (point[2] > 0)
    column, row = ints(where(in_view, x, 0.0)), ints(where(in_view, y, 0.0))
    z = gather(at.depth.z, row * width + column, in_view) * at.per_metre
    seen = (floats(column) - cx) * z * (1 / fx), (floats(row) - cy) * z * (1 / fy), z
    return minus(seen, point), z > 0, in_view


@inlined
def _shift_along_ray(at: _Sight, probes: np.ndarray, deviation: float, gaps: np.ndarray) -> None:
    """To the distance that most probes agree on."""
    blocks, distance = min(len(gaps), 4), at.translation[2]
    for block in range(blocks):
        gap, known, _ = _measured(at, _placed(at, _turned(at, probes[RIM_BLOCKS + block], POINT)))
        store(gaps, block, where(known, gap[2], 1e4))
    best, most = 0.0, 0.0
    for lane in range(WIDTH):
        shift, votes = gaps[0, lane], full(0.0)
        for block in range(blocks):
            off = (load(gaps, block) - shift) * (1 / SHIFT_TOLERANCE)
            votes += bell(off * off)
        worth = total(votes) * bell((shift / (distance * deviation)) ** 2)
        best, most = (shift, worth) if worth > max(most, 1.0) else (best, most)
    for axis in range(3):
        at.translation[axis] *= 1 + best / distance


@inlined
def _match(at: _Sight, probes: np.ndarray, deviation: float, matches: np.ndarray) -> None:
    for block in range(len(matches)):
        arm, normal = _turned(at, probes[RIM_BLOCKS + block], POINT), _turned(at, probes[RIM_BLOCKS + block], NORMAL)
        point = _placed(at, arm)
        gap, known, _ = _measured(at, point)
        facing = -dot(normal, point) / point[2]
        (x, y, z), (u, v, w) = arm, times(1 / deviation, normal)
        jacobian = u, v, w, y * w - z * v, z * u - x * w, x * v - y * u
        for k in range(6):
            store(matches, (block, JACOBIAN + k), jacobian[k])
        store(matches, (block, OFFSETS), dot(gap, (u, v, w)))
        store(matches, (block, RATIOS), full(RATIO))
        store(matches, (block, SHARE), where(known & (facing > GRAZING), SHOWING, 0.0))


@inlined
def _ramp(value: Lanes, start: float, end: float) -> Lanes:
    return min(max((value - start) * (1 / (end - start)), 0.0), 1.0)


@inlined
def _terms(
    at: _Sight, probes: np.ndarray, how: Pull, deviation: float, rescaled: float, displaced: float
) -> DepthTerms:
    radius_px = math.sqrt(at.depth.lens[0] * at.depth.lens[1]) / max(at.translation[2], 1.0)
    count = in_view = known = tight = loose = pierced = inside = hidden = zero = full(0.0)
    normals = zero, zero, zero
    for n in range(how.area_blocks):
        block = probes[RIM_BLOCKS + n]
        point, normal = _placed(at, _turned(at, block, POINT)), _turned(at, block, NORMAL)
        gap, is_known, is_in_view = _measured(at, point)
        facing = -dot(normal, point) / point[2]
        counts = _ramp(facing, 0.0, 2 * GRAZING)
        heard, behind = counts * is_known, gap[2] * max(facing, GRAZING) * (1 / deviation)
        near, in_front = heard * bell(behind * behind), heard * _ramp(-behind, 2.0, 4.0)
        clear = _ramp(-gap[2], CLEAR_GAP / 2, 3 * CLEAR_GAP / 2)
        count, in_view, known = count + counts, in_view + counts * is_in_view, known + heard
        tight, loose = tight + near, loose + heard * bell(behind * behind * (1 / 2.5**2))
        pierced, normals = pierced + heard * _ramp(behind, 2.0, 5.0), plus(normals, times(near, normal))
        inside, hidden = inside + in_front * (1 - clear), hidden + in_front * clear
    drop = flush = rim_hidden = confirmed = zero
    for n in range(how.rim_blocks):
        block = probes[n]
        point, outward = _placed(at, _turned(at, block, POINT)), _turned(at, block, OUTWARD)
        gap, is_known, is_in_view = _measured(at, plus(point, times(BEYOND + BEYOND_PX / radius_px, outward)))
        within, is_known_within, _ = _measured(at, plus(point, times(-BEYOND, outward)))
        height = dot(plus(gap, times(BEYOND + BEYOND_PX / radius_px, outward)), _turned(at, block, NORMAL))
        goes_on = is_known * bell(height * height * (1 / deviation**2)) * (1 - _ramp(abs(gap[2]), 0.3, 0.6))
        falls = is_known * (1 - goes_on) * _ramp(gap[2] - where(is_known_within, within[2], 0.0), 0.05, 0.3)
        falls = where(is_known, falls, HOLE_IS_DROP * is_in_view * is_known_within)
        drop, flush = drop + falls, flush + goes_on
        rim_hidden += is_known * (1 - goes_on) * _ramp(-gap[2], 0.05, 0.3)
        confirmed += falls * is_known_within * bell(within[2] * within[2] * (1 / 0.2**2))
    area, rim, matched = 1 / (total(count) + 1e-3), 1 / (WIDTH * how.rim_blocks), total(tight) + 1e-3
    mean_normal = math.sqrt(total(normals[0]) ** 2 + total(normals[1]) ** 2 + total(normals[2]) ** 2) / matched
    return DepthTerms(
        coarseness=math.log(deviation / LEAST_DEVIATION),
        size=math.log(min(radius_px, 150.0) / 50),
        in_view=total(in_view) * area,
        known=total(known) * area,
        tight=matched * area,
        loose=total(loose) * area,
        pierced=total(pierced) * area,
        inside=total(inside) * area,
        hidden=total(hidden) * area,
        relief=math.sqrt(max(1 - mean_normal, 0.0)) * matched * area,
        rim_drop=total(drop) * rim,
        rim_flush=total(flush) * rim,
        rim_hidden=total(rim_hidden) * rim,
        rim_confirmed=total(confirmed) * rim,
        rescaled=rescaled,
        displaced=displaced,
    )
