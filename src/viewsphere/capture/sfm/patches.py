"""Affine alignment of small patches, with gain and offset compensated.

A patch is aligned against the picture in which it was first seen, so errors do not add up along a track. This is
the inverse compositional algorithm, with the two illumination parameters projected out of its Jacobian.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.capture.sfm.texels import interpolate
from viewsphere.compute.kernels import f32, kernel
from viewsphere.compute.lanes import WIDTH, full, load, numbers, store, total, where

RADIUS = 6
SIDE = 2 * RADIUS + 1
# A corner looks the same at every scale, so the shape of the warp is damped much more than its shift.
SHAPE_DAMPING, SHIFT_DAMPING = 0.3, 1e-3

_X = np.arange(WIDTH, dtype=np.float32) - RADIUS
# A patch's row takes the first of the lanes. Its rim is the likeliest part to show another surface.
_WEIGHTS = np.exp(-(_X**2 + _X[:SIDE, None] ** 2) / (2 * (0.8 * RADIUS) ** 2)) * (_X <= RADIUS)
_WEIGHTS /= _WEIGHTS.sum()

FILTER_SHAPE = (4, SIDE, WIDTH)
_VALUES, _DX, _DY, _INVERSE = range(4)
# A warped patch is explained by eight terms: offset, gain, and the two rows of the warp.
_TERMS, _SHIFT_X, _SHIFT_Y = 8, 4, 7


class Patches(NamedTuple):
    filters: np.ndarray
    """(n, *FILTER_SHAPE): weighted values of unit variance, their two gradients, and the inverse normal matrix."""
    roundness: np.ndarray
    """The smaller eigenvalue of the gradients' moments over the larger (n,): near zero on an edge."""


def upright(pixels: np.ndarray) -> np.ndarray:
    """The warps (n, 2, 3) from a patch's own coordinates to undistorted patches around pixels (n, 2)."""
    warps = np.zeros((len(pixels), 2, 3))
    warps[:, 0, 0], warps[:, 1, 1], warps[:, :, 2] = 1, 1, pixels
    return warps


def cut(texels: np.ndarray, pixels: np.ndarray) -> Patches:
    """The upright patches around pixels (n, 2), ready to be aligned in other pictures."""
    filters, moments = np.empty((len(pixels), *FILTER_SHAPE), np.float32), np.empty((3, len(pixels)))
    _cut(texels, np.ascontiguousarray(pixels), filters, moments)
    xx, xy, yy = moments
    gap = np.hypot(xx - yy, 2 * xy)
    return Patches(filters, (xx + yy - gap) / (xx + yy + gap + 1e-9))


def align(texels: np.ndarray, filters: np.ndarray, warps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The improved warps (n, 2, 3), and the correlation (n,) of each patch under its warp."""
    warps, correlation = warps.copy(), np.empty(len(warps))
    _align(texels, filters, warps, correlation)
    return warps, correlation


def stretch(warps: np.ndarray) -> np.ndarray:
    """The largest factor (n,) by which each warp lengthens or shortens some direction."""
    (a, b), (c, d) = warps[:, :, :2].transpose(1, 2, 0)
    turning, shearing = np.hypot(a + d, b - c) / 2, np.hypot(a - d, b + c) / 2
    return np.maximum(turning + shearing, 1 / np.maximum(turning - shearing, 1e-6))


def inside(pixels: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Whether a whole patch fits around each pixel (n, 2)."""
    x, y = pixels.T
    return (x >= RADIUS) & (y >= RADIUS) & (x < grey.shape[1] - RADIUS - 1) & (y < grey.shape[0] - RADIUS - 1)


@kernel
def _cut(texels: np.ndarray, pixels: np.ndarray, filters: np.ndarray, moments: np.ndarray) -> None:
    """`system` holds the normal matrix beside the identity, which Gauss-Jordan elimination turns into its inverse."""
    rim, system = np.zeros((SIDE + 3, WIDTH), np.float32), np.zeros((_TERMS + 1, WIDTH), np.float32)
    terms, x = np.zeros((_TERMS, SIDE, WIDTH), np.float32), numbers() - RADIUS
    for n in range(len(pixels)):
        for row in range(SIDE + 2):
            store(rim, row, interpolate(texels, pixels[n, 0] + x - 1, full(pixels[n, 1] + row - RADIUS - 1)))
        sums = squares = full(0.0)
        for row in range(SIDE):
            value = load(rim, (row + 1, 1)) - rim[RADIUS + 1, RADIUS + 1]
            sums, squares = sums + load(_WEIGHTS, row) * value, squares + load(_WEIGHTS, row) * value * value
        mean, gain = rim[RADIUS + 1, RADIUS + 1] + total(sums), (abs(total(squares) - total(sums) ** 2) + 1e-3) ** -0.5
        for row in range(SIDE):
            value, y = gain * (load(rim, (row + 1, 1)) - mean), row - RADIUS
            dx = gain / 2 * (load(rim, (row + 1, 2)) - load(rim, row + 1))
            dy = gain / 2 * (load(rim, (row + 2, 1)) - load(rim, (row, 1)))
            for k, term in enumerate((full(1.0), value, dx * x, dx * y, dx, dy * x, dy * y, dy)):
                store(terms, (k, row), term)
            for k, term in enumerate((value, dx, dy)):
                store(filters, (n, k, row), load(_WEIGHTS, row) * term)
        for i in range(_TERMS):
            store(system, i, where(numbers() == _TERMS + i, 1.0, 0.0))
            for j in range(i + 1):
                sums = full(0.0)
                for row in range(SIDE):
                    sums += load(_WEIGHTS, row) * load(terms, (i, row)) * load(terms, (j, row))
                system[i, j] = system[j, i] = total(sums)
        # The values were scaled to this variance, which a blank patch would lack.
        system[1, 1] = 1
        for pivot in range(_TERMS):
            if pivot == 2:  # The illumination has just been projected out.
                xx, yy = system[_SHIFT_X, _SHIFT_X], system[_SHIFT_Y, _SHIFT_Y]
                moments[0, n], moments[1, n], moments[2, n] = xx, system[_SHIFT_X, _SHIFT_Y], yy
                for k in range(2, _TERMS):
                    system[k, k] += (xx + yy + 1e-6) * (SHIFT_DAMPING if k in (_SHIFT_X, _SHIFT_Y) else SHAPE_DAMPING)
            unit = load(system, pivot) / system[pivot, pivot]
            for k in range(_TERMS):
                store(system, k, unit if k == pivot else load(system, k) - system[k, pivot] * unit)
        for k in range(_TERMS):
            store(filters, (n, _INVERSE, k), load(system, (k, _TERMS)))


@kernel
def _align(texels: np.ndarray, filters: np.ndarray, warps: np.ndarray, correlation: np.ndarray) -> None:
    step, x = np.empty(WIDTH, np.float32), numbers() - RADIUS
    for n in range(len(warps)):
        for _ in range(10):
            one = squares = own = xx = xy = x1 = yx = yy = y1 = full(0.0)
            for row in range(SIDE):
                y = row - RADIUS
                across = warps[n, 0, 0] * x + (warps[n, 0, 1] * y + warps[n, 0, 2])
                value = interpolate(texels, across, warps[n, 1, 0] * x + (warps[n, 1, 1] * y + warps[n, 1, 2])) - 128
                weighted = value * load(_WEIGHTS, row)
                dx, dy = value * load(filters, (n, _DX, row)), value * load(filters, (n, _DY, row))
                one, squares = one + weighted, squares + weighted * value
                own += value * load(filters, (n, _VALUES, row))
                xx, xy, x1, yx, yy, y1 = xx + dx * x, xy + dx * y, x1 + dx, yx + dy * x, yy + dy * y, y1 + dy
            gain, solution = f32(1) / np.sqrt(abs(total(squares) - total(one) ** 2) + f32(1e-3)), full(0.0)
            for k, sums in enumerate((one, own, xx, xy, x1, yx, yy, y1)):
                solution += total(sums) * load(filters, (n, _INVERSE, k))
            store(step, 0, gain * solution)
            correlation[n] = gain * total(own)
            # Compose with the step's inverse, to first order.
            for axis in range(2):
                a, b = warps[n, axis, 0], warps[n, axis, 1]
                for k in range(3):
                    warps[n, axis, k] -= a * step[2 + k] + b * step[5 + k]
            shape = step[2] ** 2 + step[3] ** 2 + step[5] ** 2 + step[6] ** 2
            if step[_SHIFT_X] ** 2 + step[_SHIFT_Y] ** 2 + 9 * shape < 1e-3:
                break
