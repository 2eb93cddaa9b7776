"""Affine-covariant regions and their descriptors, for photos too far apart to track.

Blobs of the Hessian's determinant are stretched until their gradients are isotropic, turned to their dominant
gradient, and described by pooled histograms of gradient directions. Unlike SIFT's, these regions survive the
foreshortening of a table seen from another side.
"""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.motion import patches
from viewsphere.capture.motion.corners import spread
from viewsphere.compute.kernels import kernel

REGIONS = 2000
BASE_SIGMA = 1.0
MIN_RESPONSE = 0.6
"""In grey levels squared: just above the noise of a JPEG."""
SHAPE_RADIUS, SHAPE_STEP = 6, 0.85
DESCRIPTOR_RADIUS, DESCRIPTOR_STEP = 8, 0.9
"""Patches have this radius in samples, which are this many sigmas apart."""
MAX_ELONGATION = 5.0
DIRECTIONS = 24
SHAPE_ROUNDS = 2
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
    sources, blobs = _blobs(grey)
    strengths = blobs[:, 3] * blobs[:, 2] ** SCALE_POWER
    blobs = blobs[spread(blobs[:, :2], strengths, np.empty((0, 2)), grey.shape)[:REGIONS]]
    warps, descriptors = patches.upright(blobs[:, :2]), np.empty((len(blobs), 8 * _POOLING.shape[1]), np.float32)
    warps[:, :, :2] *= blobs[:, 2, None, None]
    for index, (source, stride) in enumerate(sources):
        rows = np.flatnonzero(blobs[:, 4] == index)
        local = _orient(source, _adapt(source, warps[rows] / stride))
        warps[rows], descriptors[rows] = local * stride, _describe(source, local)
    return Regions(warps, descriptors)


def _blobs(grey: np.ndarray) -> tuple[list[tuple[np.ndarray, int]], np.ndarray]:
    """Images to sample from, each with its stride, and rows of x, y, sigma, response and index of the image."""
    sigmas = BASE_SIGMA * 2 ** (np.arange(4) / 2)
    level, stride = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), np.sqrt(BASE_SIGMA**2 - 0.25)), 1
    sources: list[tuple[np.ndarray, int]] = []
    found = [np.empty((0, 5))]
    while min(level.shape) >= 24:
        levels = [level]
        for sigma in sigmas[:-1]:
            levels.append(cv2.GaussianBlur(levels[-1], (2 * round(2.5 * sigma) + 1,) * 2, sigma))
        responses = np.zeros((4, *level.shape), np.float32)
        for image, sigma, response in zip(levels, sigmas, responses, strict=True):
            _hessian_determinant(image, sigma**4, response)
        for k in (1, 2) if stride > 1 else (0, 1, 2):
            peaks = np.empty((level.size // 4, 4))
            peaks = peaks[
                : _peaks(
                    responses[max(k - 1, 0)], responses[k], responses[k + 1], MIN_RESPONSE * (4 if k == 0 else 1), peaks
                )
            ]
            scales = sigmas[k] * stride * 2 ** (peaks[:, 2] / 2)
            found.append(np.c_[peaks[:, :2] * stride, scales, peaks[:, 3], np.full(len(peaks), len(sources))])
            sources.append((cv2.convertScaleAbs(levels[k - 1]) if k else grey, stride))
        level, stride = np.ascontiguousarray(levels[2][::2, ::2]), 2 * stride
    return sources, np.concatenate(found)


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
    return np.array([window / window.sum() for window in windows]).T.copy()


_SHAPE_WINDOW, _POOLING = _window(SHAPE_RADIUS, 0.5 * SHAPE_RADIUS), _pooling()


def _gradients(grey: np.ndarray, warps: np.ndarray, radius: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    return patches.sample(grey, warps * (step, step, 1), radius)[1:]


def _adapt(grey: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Baumberg's iteration: multiply each warp by the inverse square root of its gradients' second moments."""
    for _ in range(SHAPE_ROUNDS):
        dx, dy = _gradients(grey, warps, SHAPE_RADIUS, SHAPE_STEP)
        xx, xy, yy = (dx * dx) @ _SHAPE_WINDOW, (dx * dy) @ _SHAPE_WINDOW, (dy * dy) @ _SHAPE_WINDOW
        floor = 0.02 * (xx + yy) + 1e-3
        xx, yy = xx + floor, yy + floor
        root = np.sqrt(xx * yy - xy * xy)
        change = np.array([[yy + root, -xy], [-xy, xx + root]]) / np.sqrt(root * (xx + yy + 2 * root))
        changed = warps.copy()
        changed[:, :, :2] = warps[:, :, :2] @ change.transpose(2, 0, 1)
        # For a shape of unit area, the sum of squares is the elongation plus its inverse.
        elongation = (changed[:, :, :2] ** 2).sum((1, 2)) / np.linalg.det(changed[:, :, :2])
        warps = np.where((elongation < MAX_ELONGATION)[:, None, None], changed, warps)
    return warps


def _orient(grey: np.ndarray, warps: np.ndarray) -> np.ndarray:
    dx, dy = _gradients(grey, warps, SHAPE_RADIUS, SHAPE_STEP)
    rows, turn = np.arange(len(warps)), 2 * np.pi / DIRECTIONS
    bins = ((np.arctan2(dy, dx) + np.float32(np.pi)) * np.float32(0.99999 / turn)).astype(int) + DIRECTIONS * rows[
        :, None
    ]
    votes = np.bincount(bins.ravel(), (np.sqrt(dx * dx + dy * dy) * _SHAPE_WINDOW).ravel(), DIRECTIONS * len(warps))
    apart = turn * np.subtract.outer(np.arange(DIRECTIONS), np.arange(DIRECTIONS))
    votes = votes.reshape(-1, DIRECTIONS) @ np.exp(8 * (np.cos(apart) - 1))
    best = votes.argmax(1)
    left, middle, right = (votes[rows, (best + side) % DIRECTIONS] for side in (-1, 0, 1))
    angle = turn * (best + 0.5 + 0.5 * (right - left) / (2 * middle - left - right + 1e-9))
    turned = warps.copy()
    rotations = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).transpose(2, 0, 1)
    turned[:, :, :2] = warps[:, :, :2] @ rotations
    return turned


def _describe(grey: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Each gradient is split between the two nearest of 8 directions. Square roots temper the strong ones."""
    dx, dy = _gradients(grey, warps, DESCRIPTOR_RADIUS, DESCRIPTOR_STEP)
    across, along, zero = np.abs(dx), np.abs(dy), np.zeros_like(dx)
    axes = [dx - along, -dx - along, dy - across, -dy - across]
    diagonals = [np.minimum(x, y) for x in (dx, -dx) for y in (dy, -dy)]
    pooled = np.hstack([np.maximum(part, zero, out=part) @ _POOLING for part in axes + diagonals])
    pooled[:, pooled.shape[1] // 2 :] *= 2**0.5
    return np.sqrt(pooled / (pooled.sum(1, keepdims=True) + 1e-9))


@kernel
def _hessian_determinant(image: np.ndarray, gain: float, response: np.ndarray) -> None:
    for y in range(1, image.shape[0] - 1):
        above, row, below, out = image[y - 1], image[y], image[y + 1], response[y]
        for x in range(image.shape[1] - 2):
            twice = row[x + 1] + row[x + 1]
            mixed = np.float32(0.25) * (above[x] + below[x + 2] - above[x + 2] - below[x])
            curvature = (row[x] + row[x + 2] - twice) * (above[x + 1] + below[x + 1] - twice)
            out[x + 1] = np.float32(gain) * (curvature - mixed * mixed)


@kernel
def _peaks(finer: np.ndarray, here: np.ndarray, coarser: np.ndarray, threshold: float, peaks: np.ndarray) -> int:
    """Fill rows of x, y, offset in level and response, each refined by a parabola, and return their number."""
    count = 0
    for y in range(4, here.shape[0] - 4):
        for x in range(4, here.shape[1] - 4):
            value, left, right, up, down = here[y, x], here[y, x - 1], here[y, x + 1], here[y - 1, x], here[y + 1, x]
            if not (value > threshold) & (value > left) & (value > right) & (value > up) & (value > down):
                continue
            a, b, c, d = here[y - 1, x - 1], here[y - 1, x + 1], here[y + 1, x - 1], here[y + 1, x + 1]
            fine, coarse = finer[y, x], coarser[y, x]
            if value > max(a, b, c, d) and value >= max(fine, coarse):
                peaks[count, 0] = x + 0.5 * (right - left) / (2 * value - left - right)
                peaks[count, 1] = y + 0.5 * (down - up) / (2 * value - up - down)
                peaks[count, 2] = 0.5 * (coarse - fine) / (2 * value - fine - coarse + 1e-9) if fine < value else 0.0
                peaks[count, 3] = value
                count += 1
    return count
