"""Affine-covariant regions and their descriptors, for photos too far apart to track.

Blobs of the Hessian's determinant are stretched until their gradients are isotropic, turned to their dominant
gradient, and described by pooled histograms of gradient directions. Unlike SIFT's, these regions survive the
foreshortening of a table seen from another side.
"""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.capture.sfm.blobs import Blobs, find_blobs
from viewsphere.capture.sfm.corners import spread
from viewsphere.capture.sfm.texels import interpolate, texels_of
from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import WIDTH, Lanes, full, in_blocks, load, store, where
from viewsphere.imaging.sampling import peak_shift

REGIONS = 2000
SHAPE_RADIUS, SHAPE_STEP = 6, 0.85
DESCRIPTOR_RADIUS, DESCRIPTOR_STEP = 8, 0.9
"""Patches have this radius in samples, which are this many sigmas apart."""
MAX_ELONGATION = 5.0
SHAPE_ROUNDS = 2
DIRECTIONS, CONCENTRATION, HARMONICS = 24, 8, 8
"""Gradients vote for directions through a von Mises kernel, whose higher harmonics are below 2% of its mean."""
SCALE_POWER = 3.0
"""Large regions are preferred by this power of their size, because they survive wider changes of view."""


class Regions(NamedTuple):
    """In order of merit."""

    warps: np.ndarray
    """(n, 2, 3), from a region's own coordinates, in sigmas, to pixels."""
    descriptors: np.ndarray
    """Unit vectors (n, dimensions)."""

    @property
    def pixels(self) -> np.ndarray:
        return self.warps[:, :, 2]


def find_regions(grey: np.ndarray) -> Regions:
    levels = list(find_blobs(grey))
    if not levels:
        return Regions(np.empty((0, 2, 3)), np.empty((0, 8 * len(_POOLING)), np.float32))
    pixels = np.concatenate([level.pixels for level in levels])
    strengths = np.concatenate([level.responses * level.sigmas**SCALE_POWER for level in levels])
    chosen = spread(pixels, strengths, np.empty((0, 2)), grey.shape)[:REGIONS]
    ranks = np.full(len(pixels), -1)
    ranks[chosen] = np.arange(len(chosen))
    regions = Regions(np.empty((len(chosen), 2, 3)), np.empty((len(chosen), 8 * len(_POOLING)), np.float32))
    for level, rank in zip(levels, np.split(ranks, np.cumsum([len(level.pixels) for level in levels])), strict=False):
        kept = np.flatnonzero(rank >= 0)
        regions.warps[rank[kept]], regions.descriptors[rank[kept]] = _regions_of(level, kept)
    return regions


def _regions_of(blobs: Blobs, kept: np.ndarray) -> Regions:
    warps = np.zeros((len(kept), 2, 3), np.float32)
    warps[:, 0, 0], warps[:, 1, 1], warps[:, :, 2] = blobs.sigmas[kept], blobs.sigmas[kept], blobs.pixels[kept]
    blocks = in_blocks(warps.reshape(-1, 6) / blobs.stride)
    pooled = np.empty((len(blocks), 8 * len(_POOLING), WIDTH), np.float32)
    _shape_and_describe(texels_of(blobs.source), blocks, pooled)
    warps, descriptors = (part.swapaxes(1, 2).reshape(-1, part.shape[1])[: len(kept)] for part in (blocks, pooled))
    return Regions(blobs.stride * warps.reshape(-1, 2, 3), descriptors)


def _window(radius: int, sigma: float, centre: tuple[float, float] = (0, 0)) -> np.ndarray:
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    return np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (2 * sigma**2)).astype(np.float32)


def _pooling() -> np.ndarray:
    """The weights (side², cells) of a central cell and two rings, which widen outwards as the error does."""
    rings = [(0.0, 1, 0.17), (0.38, 6, 0.19), (0.78, 8, 0.24)]
    windows = [
        _window(DESCRIPTOR_RADIUS, width * DESCRIPTOR_RADIUS, (offset.real, offset.imag))
        for distance, count, width in rings
        for offset in distance * DESCRIPTOR_RADIUS * np.exp(2j * np.pi * np.arange(count) / count)
    ]
    return np.array([window / window.sum() for window in windows])


def _voting() -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors (DIRECTIONS, 2), and the weights (DIRECTIONS, 2 HARMONICS) of cosines and sines in their votes."""
    angles = 2 * np.pi * np.arange(DIRECTIONS) / DIRECTIONS
    spectrum = np.fft.rfft(np.exp(CONCENTRATION * (np.cos(angles) - 1))).real[1 : HARMONICS + 1]
    waves = np.exp(1j * np.outer(angles, np.arange(1, HARMONICS + 1)))
    return np.exp(1j * angles).astype(np.complex64)[:, None].view(np.float32), (spectrum * waves).astype("c8").view(
        "f4"
    )


_SHAPE_WINDOW, _POOLING, (_COMPASS, _VOTING) = _window(SHAPE_RADIUS, 0.5 * SHAPE_RADIUS), _pooling(), _voting()
# The samples within about three sigmas of each cell's middle, which hold 99% of its weight.
_NEAR_CELL = np.sort(np.argsort(-_POOLING, kind="stable")[:, :80])
_Shape = tuple[Lanes, Lanes, Lanes, Lanes]
"""The linear part of sixteen regions' warps, row by row."""


@kernel
def _shape_and_describe(texels: np.ndarray, warps: np.ndarray, descriptors: np.ndarray) -> None:
    """A lane a region. Updates blocks of flattened warps, and fills blocks of descriptors."""
    values = np.empty(((2 * DESCRIPTOR_RADIUS + 3) ** 2, WIDTH), np.float32)
    gradients, scratch = np.empty((len(values), 2, WIDTH), np.float32), np.empty((8 * len(values), WIDTH), np.float32)
    for n in range(len(warps)):
        a, b, c, d = load(warps, (n, 0)), load(warps, (n, 1)), load(warps, (n, 3)), load(warps, (n, 4))
        for stage in range(SHAPE_ROUNDS + 2):
            is_last = stage > SHAPE_ROUNDS
            radius, step = (DESCRIPTOR_RADIUS, DESCRIPTOR_STEP) if is_last else (SHAPE_RADIUS, SHAPE_STEP)
            shape = step * a, step * b, step * c, step * d
            _sample_gradients(texels, load(warps, (n, 2)), load(warps, (n, 5)), shape, radius, values, gradients)
            if is_last:
                _describe(gradients, scratch, descriptors[n])
            elif stage < SHAPE_ROUNDS:
                a, b, c, d = _adapted((a, b, c, d), gradients)
            else:
                cos, sin = _dominant_direction(gradients, scratch)
                a, b, c, d = a * cos + b * sin, b * cos - a * sin, c * cos + d * sin, d * cos - c * sin
        for k, entry in enumerate((a, b, c, d)):
            store(warps, (n, k + k // 2), entry)


@inlined
def _sample_gradients(
    texels: np.ndarray, x: Lanes, y: Lanes, shape: _Shape, radius: int, values: np.ndarray, gradients: np.ndarray
) -> None:
    """Along the patch's own axes, row by row."""
    (a, b, c, d), side, wide = shape, 2 * radius + 1, 2 * radius + 3
    for row in range(wide):
        for column in range(wide):
            u, v = column - radius - 1, row - radius - 1
            store(values, row * wide + column, interpolate(texels, x + a * u + b * v, y + c * u + d * v))
    for row in range(side):
        for column in range(side):
            at = (row + 1) * wide + column + 1
            store(gradients, (row * side + column, 0), (load(values, at + 1) - load(values, at - 1)) / 2)
            store(gradients, (row * side + column, 1), (load(values, at + wide) - load(values, at - wide)) / 2)


@inlined
def _adapted(shape: _Shape, gradients: np.ndarray) -> _Shape:
    """Baumberg's iteration: multiply the warp by the inverse square root of its gradients' second moments."""
    xx = xy = yy = full(0.0)
    for at in range(len(_SHAPE_WINDOW)):
        dx, dy, weight = load(gradients, (at, 0)), load(gradients, (at, 1)), _SHAPE_WINDOW[at]
        xx, xy, yy = xx + weight * dx * dx, xy + weight * dx * dy, yy + weight * dy * dy
    floor = 0.02 * (xx + yy) + 1e-3
    xx, yy = xx + floor, yy + floor
    root = math.sqrt(xx * yy - xy * xy)
    norm = math.sqrt(root * (xx + yy + 2 * root))
    (a, b, c, d), p, q, r = shape, (yy + root) / norm, -xy / norm, (xx + root) / norm
    e, f, g, h = a * p + b * q, a * q + b * r, c * p + d * q, c * q + d * r
    # For a shape of unit area, the sum of squares is the elongation plus its inverse.
    fits = e * e + f * f + g * g + h * h < MAX_ELONGATION * (e * h - f * g)
    return where(fits, e, a), where(fits, f, b), where(fits, g, c), where(fits, h, d)


@inlined
def _dominant_direction(gradients: np.ndarray, sums: np.ndarray) -> tuple[Lanes, Lanes]:
    """Its cosine and sine. Votes are gathered as a Fourier series, which needs neither angles nor bins."""
    for k in range(2 * HARMONICS):
        store(sums, k, 0.0)
    for at in range(len(_SHAPE_WINDOW)):
        dx, dy = load(gradients, (at, 0)), load(gradients, (at, 1))
        shrink = 1 / math.sqrt(dx * dx + dy * dy + 1e-12)
        cos, sin, real, imaginary = dx * shrink, dy * shrink, _SHAPE_WINDOW[at] * dx, _SHAPE_WINDOW[at] * dy
        for k in range(0, 2 * HARMONICS, 2):
            store(sums, k, load(sums, k) + real)
            store(sums, k + 1, load(sums, k + 1) + imaginary)
            real, imaginary = real * cos - imaginary * sin, real * sin + imaginary * cos
    before = middle = best = turn = sin = full(0.0)
    cos = full(1.0)
    for n in range(DIRECTIONS + 2):
        after = full(0.0)
        for k in range(2 * HARMONICS):
            after += _VOTING[n % DIRECTIONS, k] * load(sums, k)
        if n >= 2:
            leads, direction = (middle > best) & (middle >= max(before, after)), (n - 1) % DIRECTIONS
            cos, sin = where(leads, _COMPASS[direction, 0], cos), where(leads, _COMPASS[direction, 1], sin)
            vertex = 2 * np.pi / DIRECTIONS * peak_shift(before, middle, after)
            best, turn = where(leads, middle, best), where(leads, vertex, turn)
        before, middle = middle, after
    along = 1 - turn * turn / 2
    return cos * along - sin * turn, sin * along + cos * turn


@inlined
def _describe(gradients: np.ndarray, parts: np.ndarray, descriptor: np.ndarray) -> None:
    """Each gradient is split between the two nearest of 8 directions. Square roots temper the strong ones."""
    cells, samples = _POOLING.shape
    for at in range(samples):
        dx, dy = load(gradients, (at, 0)), load(gradients, (at, 1))
        axes = dx - abs(dy), -dx - abs(dy), dy - abs(dx), -dy - abs(dx)
        diagonals = min(dx, dy), min(dx, -dy), min(-dx, dy), min(-dx, -dy)
        for k in range(4):
            store(parts, 8 * at + k, max(axes[k], 0))
            store(parts, 8 * at + 4 + k, 2**0.5 * max(diagonals[k], 0))
    whole = full(1e-9)
    for cell in range(cells):
        for k in range(0, 8, 4):
            a = b = c = d = full(0.0)
            for near in range(_NEAR_CELL.shape[1]):
                at = _NEAR_CELL[cell, near]
                weight, row = _POOLING[cell, at], 8 * at + k
                a, b = a + weight * load(parts, row), b + weight * load(parts, row + 1)
                c, d = c + weight * load(parts, row + 2), d + weight * load(parts, row + 3)
            whole += a + b + c + d
            for offset, pooled in enumerate((a, b, c, d)):
                store(descriptor, 8 * cell + k + offset, pooled)
    for k in range(len(descriptor)):
        store(descriptor, k, math.sqrt(load(descriptor, k) / whole))
