"""Affine alignment of small patches, with gain and offset compensated.

A patch is aligned against the picture in which it was first seen, so errors do not add up along a track. This is
the inverse compositional algorithm, with the two illumination parameters projected out of its Jacobian.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import kernel

RADIUS = 6
SIDE = 2 * RADIUS + 1
_Y, _X = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1].reshape(2, -1).astype(np.float32)
# The rim of a patch is the likeliest part to show another surface.
_WEIGHTS = np.exp(-(_X**2 + _Y**2) / (2 * (0.8 * RADIUS) ** 2)).astype(np.float32)
_WEIGHTS /= _WEIGHTS.sum()


class Patches(NamedTuple):
    filters: np.ndarray
    """(n, 7, SIDE²): the dot products with a warped patch give the six steps of the warp, then the covariance."""
    roundness: np.ndarray
    """The smaller eigenvalue of the gradients' moments over the larger (n,): near zero on an edge."""


def upright(pixels: np.ndarray) -> np.ndarray:
    """The warps (n, 2, 3) from a patch's own coordinates to undistorted patches around pixels (n, 2)."""
    warps = np.zeros((len(pixels), 2, 3))
    warps[:, 0, 0], warps[:, 1, 1], warps[:, :, 2] = 1, 1, pixels
    return warps


def sample(grey: np.ndarray, warps: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values under each warp, and their gradients along the patch's x and y, all (n, side²)."""
    side = 2 * radius + 1
    wide = np.empty((len(warps), side + 2, side + 2), np.float32)
    _sample_all(grey, warps, wide)
    dx, dy = (wide[:, 1:-1, 2:] - wide[:, 1:-1, :-2]) / 2, (wide[:, 2:, 1:-1] - wide[:, :-2, 1:-1]) / 2
    return wide[:, 1:-1, 1:-1].reshape(-1, side**2), dx.reshape(-1, side**2), dy.reshape(-1, side**2)


def cut(grey: np.ndarray, warps: np.ndarray) -> Patches:
    """The patches under these warps, ready to be aligned in other pictures."""
    values, dx, dy = sample(grey, warps, RADIUS)
    rows = np.stack([dx * _X, dx * _Y, dx, dy * _X, dy * _Y, dy, values], axis=1)
    rows -= (rows @ _WEIGHTS)[..., None]
    weighted = rows * _WEIGHTS
    moments = (weighted @ rows.transpose(0, 2, 1)).astype(np.float64)
    variance = moments[:, 6:, 6:] + 1e-3
    along = moments[:, :6, 6:] / variance
    hessian = moments[:, :6, :6] - along * moments[:, 6:, :6]
    xx, xy, yy = hessian[:, 2, 2], hessian[:, 2, 5], hessian[:, 5, 5]
    # A corner looks the same at every scale, so the shape of the warp is damped.
    damping = (xx + yy + 1e-3)[:, None, None] * np.diag([0.3, 0.3, 1e-3, 0.3, 0.3, 1e-3])
    inverse = np.linalg.inv(hessian + damping)
    mix = np.zeros_like(moments)
    mix[:, :6, :6], mix[:, :6, 6:], mix[:, 6:, 6:] = inverse, -inverse @ along, 1 / variance
    gap = np.hypot(xx - yy, 2 * xy)
    return Patches((mix * np.sqrt(variance)).astype(np.float32) @ weighted, (xx + yy - gap) / (xx + yy + gap + 1e-9))


def align(grey: np.ndarray, filters: np.ndarray, warps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The improved warps (n, 2, 3), and the correlation (n,) of each patch under its warp."""
    warps, correlation = warps.copy(), np.empty(len(warps))
    _align(grey, filters, _WEIGHTS, warps, correlation)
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
def _sample_all(grey: np.ndarray, warps: np.ndarray, values: np.ndarray) -> None:
    """Fill `values` (n, side, side) by bilinear interpolation, repeating the border."""
    right, bottom, radius = grey.shape[1] - 1.001, grey.shape[0] - 1.001, values.shape[1] // 2
    flat, i, one = values.reshape(-1), np.uint64(0), np.uint64(1)
    for n in range(len(warps)):
        xx, xy, x0 = warps[n, 0, 0], warps[n, 0, 1], warps[n, 0, 2]
        yx, yy, y0 = warps[n, 1, 0], warps[n, 1, 1], warps[n, 1, 2]
        for v in range(-radius, radius + 1):
            for u in range(-radius, radius + 1):
                x, y = xx * u + xy * v + x0, yx * u + yy * v + y0
                x, y = min(x, right) if x > 0 else 0.0, min(y, bottom) if y > 0 else 0.0
                column, row = np.uint64(int(x)), np.uint64(int(y))
                a, b = x - int(x), y - int(y)
                upper = (1 - a) * grey[row, column] + a * grey[row, column + one]
                lower = (1 - a) * grey[row + one, column] + a * grey[row + one, column + one]
                flat[i] = upper + b * (lower - upper)
                i += one


@kernel
def _align(
    grey: np.ndarray, filters: np.ndarray, weights: np.ndarray, warps: np.ndarray, correlation: np.ndarray
) -> None:
    patch, step = np.empty((1, SIDE, SIDE), np.float32), np.empty(7)
    values = patch.reshape(-1)
    for n in range(len(warps)):
        for _ in range(10):
            _sample_all(grey, warps[n : n + 1], patch)
            mean = variance = np.float32(0)
            for i in range(len(weights)):
                mean += weights[i] * values[i]
            for i in range(len(weights)):
                values[i] -= mean
                variance += weights[i] * values[i] * values[i]
            for k in range(7):
                total = np.float32(0)
                for i in range(len(weights)):
                    total += filters[n, k, i] * values[i]
                step[k] = total / np.sqrt(variance + 1e-3)
            correlation[n] = step[6]
            # Compose with the step's inverse, to first order.
            for axis in range(2):
                a, b = warps[n, axis, 0], warps[n, axis, 1]
                for k in range(3):
                    warps[n, axis, k] -= a * step[k] + b * step[3 + k]
            shape = step[0] ** 2 + step[1] ** 2 + step[3] ** 2 + step[4] ** 2
            if step[2] ** 2 + step[5] ** 2 + 9 * shape < 1e-3:
                break
