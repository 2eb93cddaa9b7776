"""An expectation, thinned to the few points at which an image is worth comparing with it.

A probe is a row of numbers. Outline probes expect an edge with the object's colour on one side. Inner probes expect
a known step of colour. Area probes expect a colour.
"""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.appearance.colour import contrast, log_colour, minus, rgb_of
from viewsphere.appearance.views import Expectation, radius_px
from viewsphere.compute import inlined, kernel
from viewsphere.geometry.chart import sample

# Columns. POINT and NORMAL are in the unit frame; COLOUR (behind the edge) and STEP (across it) are log colours.
# TRUST is the chance that an edge shows when the object does, and 0 in an unused row.
# SPAN is the length or area that the probe stands for, as a share of the expectation's width or area.
POINT, NORMAL, COLOUR, STEP, TRUST, SPAN, COLUMNS = 0, 3, 6, 9, 12, 13, 14
# The colours beside an edge are read this far from it, just clear of its blur.
SIDE_PX = 1.5
OUTLINE_TRUST, INNER_TRUST = 0.7, 0.85
# The contrast, in grey levels, at which an inner edge is trusted half. Fainter ones are mostly shading.
HALF_TRUST_CONTRAST = 12
# A central difference across the blurred rim finds this share of its steepest slope.
SLOPE_SHARE = 0.87


class Resolution(NamedTuple):
    """The size of an expectation, and how many probes of each kind it gives, in this order."""

    size: int
    outline: int
    inner: int
    area: int

    @property
    def rows(self) -> int:
        return self.outline + self.inner + self.area

    @property
    def radius_px(self) -> float:
        return radius_px(self.size)


def place_probes(expectation: Expectation, resolution: Resolution) -> np.ndarray:
    """float32 (resolution.rows, COLUMNS)."""
    probes = np.zeros((resolution.rows, COLUMNS), np.float32)
    outline, inner, area = np.split(probes, [resolution.outline, resolution.outline + resolution.inner])
    mask = np.isfinite(expectation.depth).view(np.uint8)
    if not expectation.mean[..., 3].any():
        return probes
    rim = np.concatenate(cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0])[:, 0]
    soft = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1.0)
    _outline_probes(rim, soft, expectation.mean, expectation.depth, outline)
    _inner_probes(expectation.mean, expectation.deviation, expectation.depth, inner)
    _area_probes(expectation.mean, expectation.depth, area)
    _lift(probes, expectation.rotation, expectation.distance, expectation.focal_px, (len(mask) - 1) / 2)
    return probes


@inlined
def _write(row: np.ndarray, column: int, values: tuple[float, float, float]) -> None:
    row[column], row[column + 1], row[column + 2] = values


@kernel
def _outline_probes(rim: np.ndarray, soft: np.ndarray, mean: np.ndarray, depth: np.ndarray, out: np.ndarray) -> None:
    """Evenly along the rim, where the blurred mask crosses a half."""
    count, pixels, whole = min(len(out), len(rim)), mean.reshape(-1, 4), (0, len(mean), len(mean))
    for n in range(count):
        x, y = rim[n * len(rim) // count, 0], rim[n * len(rim) // count, 1]
        if min(x, y) < 1 or max(x, y) > len(soft) - 2:
            continue
        gx, gy = (soft[y, x - 1] - soft[y, x + 1]) / 2, (soft[y - 1, x] - soft[y + 1, x]) / 2
        slope = np.sqrt(gx * gx + gy * gy)
        if slope < 0.15:  # A part or a gap that is too thin to have two edges.
            continue
        nx, ny, shift = gx / slope, gy / slope, (soft[y, x] - 0.5) / slope * SLOPE_SHARE
        colour = sample(pixels, whole, x + (shift - SIDE_PX) * nx, y + (shift - SIDE_PX) * ny)
        if colour[0] < 0 and mean[y, x, 3]:
            colour = rgb_of(mean[y, x])
        if colour[0] >= 0:
            _write(out[n], POINT, (x + shift * nx, y + shift * ny, np.float64(depth[y, x])))
            _write(out[n], COLOUR, log_colour(colour))
            out[n, NORMAL], out[n, NORMAL + 1], out[n, TRUST] = nx, ny, OUTLINE_TRUST
            out[n, SPAN] = len(rim) / count / len(mean)


@kernel
def _inner_probes(mean: np.ndarray, deviation: np.ndarray, depth: np.ndarray, out: np.ndarray) -> None:
    """The strongest edge of each block of pixels, for the blocks whose edges the views agree on most."""
    size, pixels, whole = len(mean), mean.reshape(-1, 4), (0, len(mean), len(mean))
    block = max(int(size / np.sqrt(6 * len(out)) + 0.5), 2)
    blocks = size // block + 1
    strength, angle = np.zeros((size, size), np.float32), np.zeros((size, size, 2), np.float32)
    for y in range(1, size - 1):
        for x in range(1, size - 1):
            left, right, up, down = mean[y, x - 1], mean[y, x + 1], mean[y - 1, x], mean[y + 1, x]
            if mean[y, x, 3] & left[3] & right[3] & up[3] & down[3]:
                dx, dy = minus(rgb_of(right), rgb_of(left)), minus(rgb_of(down), rgb_of(up))
                angle[y, x, 0], angle[y, x, 1] = contrast(dx, dx) - contrast(dy, dy), 2 * contrast(dx, dy)
                strength[y, x] = np.sqrt(np.sqrt(angle[y, x, 0] ** 2 + angle[y, x, 1] ** 2))
    best, found = np.zeros(blocks * blocks, np.float32), np.zeros((blocks * blocks, COLUMNS), np.float32)
    for y in range(2, size - 2):
        for x in range(2, size - 2):
            cell, here = y // block * blocks + x // block, strength[y, x]
            if here <= max(best[cell], 3.0):
                continue
            cosine = angle[y, x, 0] / here**2
            nx, ny = np.sqrt(max(1 + cosine, 0.0) / 2), np.copysign(np.sqrt(max(1 - cosine, 0.0) / 2), angle[y, x, 1])
            sx, sy = round(nx), round(ny)
            before, after = strength[y - sy, x - sx], strength[y + sy, x + sx]
            if not (0 < before < here and 0 < after <= here):
                continue
            shift = (after - before) / (2 * (2 * here - after - before)) * (sx * nx + sy * ny)
            a = sample(pixels, whole, x + (shift - SIDE_PX) * nx, y + (shift - SIDE_PX) * ny)
            b = sample(pixels, whole, x + (shift + SIDE_PX) * nx, y + (shift + SIDE_PX) * ny)
            if min(a[0], b[0]) < 0:
                continue
            row, behind, best[cell] = found[cell], log_colour(a), here
            _write(row, POINT, (x + shift * nx, y + shift * ny, np.float64(depth[y, x])))
            _write(row, COLOUR, behind)
            _write(row, STEP, minus(log_colour(b), behind))
            row[NORMAL], row[NORMAL + 1], row[SPAN] = nx, ny, block / size
            row[TRUST] = INNER_TRUST * here**2 / (here**2 + HALF_TRUST_CONTRAST**2 + deviation[y, x] ** 2)
    for n in range(len(out)):
        cell = found[:, TRUST].argmax()
        for column in range(COLUMNS):
            out[n, column], found[cell, column] = found[cell, column], 0


@kernel
def _area_probes(mean: np.ndarray, depth: np.ndarray, out: np.ndarray) -> None:
    """Spread over the area. STEP holds how far the colour strays if the pose is a pixel off."""
    count, attempts, pixels, whole = 0, 0, mean.reshape(-1, 4), (0, len(mean), len(mean))
    while count < len(out) and attempts < 40 * len(out):
        attempts += 1
        # The plastic number's sequence covers a square evenly at every length.
        x, y = (attempts * 0.7548777) % 1 * (len(mean) - 1), (attempts * 0.5698403) % 1 * (len(mean) - 1)
        if not mean[int(y), int(x), 3]:
            continue
        a, b, c = (
            sample(pixels, whole, x, y),
            sample(pixels, whole, x + 0.7, y + 0.7),
            sample(pixels, whole, x - 0.7, y + 0.7),
        )
        if min(a[0], b[0], c[0], sample(pixels, whole, x, y - 0.7)[0]) < 0:
            continue
        colour = log_colour(a)
        u, v = minus(log_colour(b), colour), minus(log_colour(c), colour)
        _write(out[count], POINT, (x, y, np.float64(depth[int(y), int(x)])))
        _write(out[count], COLOUR, colour)
        _write(out[count], STEP, (np.hypot(u[0], v[0]), np.hypot(u[1], v[1]), np.hypot(u[2], v[2])))
        out[count, TRUST], count = 1, count + 1
    for n in range(count):
        out[n, SPAN] = 1 / attempts


@kernel
def _lift(probes: np.ndarray, rotation: np.ndarray, distance: float, focal_px: float, middle: float) -> None:
    """From (column, row, depth) and a normal in the picture to the unit frame."""
    for row in probes:
        if row[TRUST] > 0:
            x, y = (
                (row[POINT] - middle) / focal_px * row[POINT + 2],
                (row[POINT + 1] - middle) / focal_px * row[POINT + 2],
            )
            z, nx, ny = row[POINT + 2] - distance, row[NORMAL], row[NORMAL + 1]
            for k in range(3):
                row[POINT + k] = x * rotation[0, k] + y * rotation[1, k] + z * rotation[2, k]
                row[NORMAL + k] = nx * rotation[0, k] + ny * rotation[1, k]
