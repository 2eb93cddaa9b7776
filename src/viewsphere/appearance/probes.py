"""An expectation, thinned to the few points at which an image is worth comparing with it.

A probe is a row of numbers. Outline probes expect an edge with the object's colour on one side. Inner probes expect
a known step of colour. Area probes expect a colour.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.appearance.colour import DARK, contrast, log_colour
from viewsphere.appearance.views import Expectation, radius_px
from viewsphere.compute.kernels import f32, inlined, kernel
from viewsphere.compute.lanes import WIDTH, load_words, numbers, store, where
from viewsphere.geometry.pixels import alpha_of, rgb_of, sample
from viewsphere.geometry.vectors import minus

# Columns. POINT and NORMAL are in the unit frame; COLOUR (behind the edge) and STEP (across it) are log colours.
# In outline and area probes, STEP holds instead how much further than usual the colour may stray.
# TRUST is the chance that an edge shows when the object does, and 0 in an unused row.
# SPAN is the length or area that the probe stands for, as a share of the expectation's width or area.
POINT, NORMAL, COLOUR, STEP, TRUST, SPAN, COLUMNS = 0, 3, 6, 9, 12, 13, 14
# The colours beside an edge are read this far from it, just clear of its blur.
SIDE_PX = 1.5
OUTLINE_TRUST, INNER_TRUST = 0.7, 0.85
# The contrast, in grey levels, at which an inner edge is trusted half. Fainter ones are mostly shading.
HALF_TRUST_CONTRAST, MIN_CONTRAST = 12, 3.0
# A central difference across the blurred rim finds this share of its steepest slope.
SLOPE_SHARE = 0.87
# A new view strays further from the mean of a few views than they do themselves.
WANDER_WEIGHT = 2.0
_SQUARE = np.ones((3, 3), np.uint8)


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

    def split(self, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Probes (..., rows, COLUMNS) by their kind."""
        edges = self.outline + self.inner
        return probes[..., : self.outline, :], probes[..., self.outline : edges, :], probes[..., edges:, :]


def place_probes(expectation: Expectation, resolution: Resolution) -> np.ndarray:
    """float32 (resolution.rows, COLUMNS)."""
    probes = np.zeros((resolution.rows, COLUMNS), np.float32)
    outline, inner, area = resolution.split(probes)
    mask = np.isfinite(expectation.depth).view(np.uint8)
    if not expectation.mean[..., 3].any():
        return probes
    rim = np.concatenate(cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0])[:, 0]
    # The deviation of log brightness. Eroding drops what a pixel's misalignment causes at edges, and leaves shading.
    wander = cv2.dilate(cv2.erode(np.where(mask, expectation.deviation, f32(255)), _SQUARE), _SQUARE)
    wander = np.minimum(wander / (cv2.cvtColor(expectation.mean, cv2.COLOR_RGBA2GRAY) + f32(DARK)), 0.6)
    soft = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1.0)
    _outline_probes(rim, soft, expectation.mean, wander, expectation.depth, outline)
    block = max(round(len(mask) / np.sqrt(6 * len(inner))), 2)
    edges = _inner_probes(
        expectation.mean, _edge_tensor(expectation.mean), expectation.deviation, expectation.depth, block
    )
    inner[: len(edges)] = edges[np.argsort(-edges[:, TRUST], kind="stable")[: len(inner)]]
    _area_probes(expectation.mean, wander, expectation.depth, area)
    _lift(probes, expectation.rotation, expectation.distance, expectation.focal_px, (len(mask) - 1) / 2)
    return probes


@inlined
def _write(row: np.ndarray, column: int, values: tuple[float, float, float]) -> None:
    row[column], row[column + 1], row[column + 2] = values


@kernel
def _outline_probes(
    rim: np.ndarray, soft: np.ndarray, mean: np.ndarray, wander: np.ndarray, depth: np.ndarray, out: np.ndarray
) -> None:
    """Evenly along the rim, where the blurred mask crosses a half."""
    count, pixels, whole = min(len(out), len(rim)), mean.reshape(-1).view(np.int32), (0, len(mean), len(mean))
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
            colour = rgb_of(pixels[y * len(mean) + x])
        if colour[0] >= 0:
            _write(out[n], POINT, (x + shift * nx, y + shift * ny, np.float64(depth[y, x])))
            _write(out[n], COLOUR, log_colour(colour))
            out[n, NORMAL], out[n, NORMAL + 1], out[n, TRUST] = nx, ny, OUTLINE_TRUST
            out[n, STEP] = WANDER_WEIGHT * wander[y, x]
            out[n, SPAN] = len(rim) / count / len(mean)


@kernel
def _edge_tensor(mean: np.ndarray) -> np.ndarray:
    """The cosine and sine of twice each pixel's edge direction, and the edge's strength (3, size, size)."""
    size = len(mean)
    tensor = np.zeros((3, size, size + WIDTH), np.float32)
    for y in range(1, size - 1):
        for x in range(1, size - 1, WIDTH):
            n, inside = y * size + x, numbers() < size - 1 - x
            left, right = load_words(mean, n - 1, inside), load_words(mean, n + 1, inside)
            up, down = load_words(mean, n - size, inside), load_words(mean, n + size, inside)
            valid = alpha_of(load_words(mean, n, inside) & left & right & up & down) > 0
            dx, dy = minus(rgb_of(right), rgb_of(left)), minus(rgb_of(down), rgb_of(up))
            cosine, sine = (
                where(valid, contrast(dx, dx) - contrast(dy, dy), 0.0),
                where(valid, 2 * contrast(dx, dy), 0.0),
            )
            store(tensor, (0, y, x), cosine)
            store(tensor, (1, y, x), sine)
            store(tensor, (2, y, x), math.sqrt(math.sqrt(cosine * cosine + sine * sine)))
    return tensor


@kernel
def _inner_probes(
    mean: np.ndarray, tensor: np.ndarray, deviation: np.ndarray, depth: np.ndarray, block: int
) -> np.ndarray:
    """The strongest edge of each block of pixels, trusted as far as the views agree on it."""
    size, pixels, whole = len(mean), mean.reshape(-1).view(np.int32), (0, len(mean), len(mean))
    found, count = np.zeros(((size // block + 1) ** 2, COLUMNS), np.float32), 0
    for top in range(2, size - 2, block):
        for left in range(2, size - 2, block):
            x, y, shift, nx, ny = _strongest_ridge(
                tensor, left, top, min(left + block, size - 2), min(top + block, size - 2)
            )
            u, v = x + shift * nx, y + shift * ny
            behind = sample(pixels, whole, u - SIDE_PX * nx, v - SIDE_PX * ny)
            ahead = sample(pixels, whole, u + SIDE_PX * nx, v + SIDE_PX * ny)
            if x > 0 and min(behind[0], ahead[0]) >= 0:
                row, squared, count = found[count], tensor[2, y, x] ** 2, count + 1
                _write(row, POINT, (u, v, np.float64(depth[y, x])))
                _write(row, COLOUR, log_colour(behind))
                _write(row, STEP, minus(log_colour(ahead), log_colour(behind)))
                row[NORMAL], row[NORMAL + 1], row[SPAN] = nx, ny, block / size
                row[TRUST] = INNER_TRUST * squared / (squared + HALF_TRUST_CONTRAST**2 + deviation[y, x] ** 2)
    return found[:count]


@inlined
def _strongest_ridge(
    tensor: np.ndarray, left: int, top: int, right: int, bottom: int
) -> tuple[int, int, float, float, float]:
    """Its pixel, the offset from there along its normal, and that normal. All are 0 if there is none."""
    best, ridge, strength = MIN_CONTRAST, (0, 0, 0.0, 0.0, 0.0), tensor[2]
    for y in range(top, bottom):
        for x in range(left, right):
            here = strength[y, x]
            if here > best:
                cosine = tensor[0, y, x] / (here * here)
                nx, ny = np.sqrt(max(1 + cosine, 0.0) / 2), np.sqrt(max(1 - cosine, 0.0) / 2)
                sx, sy, sign = int(nx > 0.5), int(ny > 0.5), 1 if tensor[1, y, x] >= 0 else -1
                before, after = strength[y - sign * sy, x - sx], strength[y + sign * sy, x + sx]
                if 0 < before < here and 0 < after <= here:
                    shift = (after - before) / (2 * (2 * here - after - before)) * (sx * nx + sy * ny)
                    best, ridge = here, (x, y, shift, nx, sign * ny)
    return ridge


@kernel
def _area_probes(mean: np.ndarray, wander: np.ndarray, depth: np.ndarray, out: np.ndarray) -> None:
    """Spread over the area. The colour strays with the light, and if the pose is a pixel off."""
    count, attempts, pixels, whole = 0, 0, mean.reshape(-1).view(np.int32), (0, len(mean), len(mean))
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
        out[count, STEP] = np.hypot(out[count, STEP], WANDER_WEIGHT * wander[int(y), int(x)])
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
