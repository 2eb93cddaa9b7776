"""Point features with a direction and a descriptor, found at one scale. A pyramid supplies the other scales."""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import (
    WIDTH,
    full,
    load,
    load_words,
    numbers,
    store,
    where,
)
from viewsphere.compute.products import STEPS
from viewsphere.imaging.sampling import alpha_of, grey_of, highest_in_blocks, peak_shift, value_at

BLUR_PX = 1.1
# At most one keypoint in each block this wide: a strong texture cannot crowd out a faint object.
BLOCK_PX = 7
# The least root of the Hessian's determinant, over the brightness. It is just above a phone's noise.
MIN_CONTRAST = 0.022
# Added to that brightness, in grey levels, because noise does not vanish in the dark.
DARK_LEVELS = 40
# This share of the Hessian's squared trace is taken off the response.
TRACE_SHARE = 0.03
# A patch has this many samples each way, this far apart. Turned any way, it stays within the border.
GRID, SPACING_PX = 9, 1.35
BORDER_PX = 10
# A descriptor has this many cells each way, each of 2×2 squares between samples, and four directions in each.
CELLS, DIRECTIONS = 4, 4
DESCRIPTOR_SIZE = CELLS**2 * DIRECTIONS
# Every other pixel from about 3 to 5 away. Their centre of brightness gives a keypoint its direction.
_RING = np.array([[x, y] for x in range(-5, 6) for y in range(-5, 6) if 8 <= x * x + y * y <= 26 and (x + y) % 2])
_BELL = np.exp(-(np.arange(-2, 3) ** 2) / (2 * BLUR_PX**2))
_BLUR = _BELL / _BELL.sum()


class Keypoints(NamedTuple):
    pixels: np.ndarray
    """(n, 2)"""
    directions: np.ndarray
    """(n, 2), towards the brighter side."""
    descriptors: np.ndarray
    """int16 (n, DESCRIPTOR_SIZE), of length STEPS."""

    @property
    def angles(self) -> np.ndarray:
        return np.arctan2(self.directions[:, 1], self.directions[:, 0])


@kernel
def find_keypoints(image: np.ndarray) -> Keypoints:
    """The blobs, corners and saddles of an RGBA image that lie where its fourth channel is 255."""
    height, width = image.shape[:2]
    # The pictures are flat. Where a filter runs from one row into the next, it spoils only the border.
    grey, response = np.zeros(height * width + 2 * WIDTH, np.float32), np.zeros(height * width + 2 * WIDTH, np.float32)
    _write_grey(image, grey)
    _blur(grey, 1, response)
    _blur(response, width, grey)
    _respond(grey, width, response)
    peaks, most = np.zeros(len(grey), np.float32), (height // BLOCK_PX + 1) * (width // BLOCK_PX + 1) + WIDTH
    _keep_peaks(image, response, peaks)
    highest, places = np.zeros(most, np.int32), np.zeros((2, most), np.float32)
    count = highest_in_blocks(
        peaks, (0, width, height), BORDER_PX, BLOCK_PX, np.zeros((2, width + WIDTH), np.float32), highest
    )
    count = _locate(grey, response, width, highest[:count], places)
    found = Keypoints(np.empty((count, 2)), np.empty((count, 2)), np.empty((count, DESCRIPTOR_SIZE), np.int16))
    _describe(grey, width, places, np.zeros((2, GRID**2, WIDTH), np.float32), found)
    return found


@inlined
def _write_grey(image: np.ndarray, grey: np.ndarray) -> None:
    for start in range(0, image.size // 4, WIDTH):
        store(grey, start, grey_of(load_words(image, start, numbers() < image.size // 4 - start)))


@inlined
def _blur(source: np.ndarray, stride: int, out: np.ndarray) -> None:
    for n in range(2 * stride, len(source) - 2 * stride - WIDTH, WIDTH):
        near, far = load(source, n - stride) + load(source, n + stride), load(source, n - 2 * stride)
        store(out, n, _BLUR[2] * load(source, n) + _BLUR[1] * near + _BLUR[0] * (far + load(source, n + 2 * stride)))


@inlined
def _respond(grey: np.ndarray, width: int, out: np.ndarray) -> None:
    """The size of the Hessian's determinant, less a share of its squared trace, which a straight edge has too."""
    for n in range(2 * width, len(grey) - 2 * width - WIDTH - 1, WIDTH):
        xx = load(grey, n - 2) + load(grey, n + 2) - 2 * load(grey, n)
        yy = load(grey, n - 2 * width) + load(grey, n + 2 * width) - 2 * load(grey, n)
        xy = (
            load(grey, n - width - 1)
            + load(grey, n + width + 1)
            - load(grey, n - width + 1)
            - load(grey, n + width - 1)
        )
        store(out, n, abs(xx * yy - xy * xy) - TRACE_SHARE * (xx + yy) * (xx + yy))


@inlined
def _keep_peaks(image: np.ndarray, response: np.ndarray, peaks: np.ndarray) -> None:
    width = image.shape[1]
    for n in range(BORDER_PX * width, image.size // 4 - BORDER_PX * width - BORDER_PX, WIDTH):
        here, earlier, later = load(response, n), load(response, n - 1), load(response, n + 1)
        for k in range(-1, 2):
            earlier, later = max(earlier, load(response, n - width + k)), max(later, load(response, n + width + k))
        store(
            peaks,
            n,
            where((here > earlier) & (here >= later) & (alpha_of(load_words(image, n, True)) == 255), here, 0.0),
        )


@inlined
def _locate(grey: np.ndarray, response: np.ndarray, width: int, peaks: np.ndarray, places: np.ndarray) -> int:
    """Fills `places` with the x and y of the peaks that stand out in their blocks, and says how many do."""
    count = 0
    for k in range(len(peaks)):
        n = peaks[k]
        y, x = n // width, n % width
        middle = n + (BLOCK_PX // 2 - (y - BORDER_PX) % BLOCK_PX) * width + BLOCK_PX // 2 - (x - BORDER_PX) % BLOCK_PX
        places[0, count] = x + peak_shift(response[n - 1], response[n], response[n + 1])
        places[1, count] = y + peak_shift(response[n - width], response[n], response[n + width])
        count += response[n] > (MIN_CONTRAST * (grey[middle] + DARK_LEVELS)) ** 2
    return count


@inlined
def _describe(grey: np.ndarray, width: int, places: np.ndarray, scratch: np.ndarray, out: Keypoints) -> None:
    patch, descriptors = scratch[0], scratch[1]
    for first in range(0, len(out.pixels), WIDTH):
        used = numbers() < len(out.pixels) - first
        x, y = where(used, load(places, (0, first)), BORDER_PX), where(used, load(places, (1, first)), BORDER_PX)
        mx = my = full(0.0)
        for k in range(len(_RING)):
            value = value_at(grey, 0, width, x + _RING[k, 0], y + _RING[k, 1], True)
            mx, my = mx + value * _RING[k, 0], my + value * _RING[k, 1]
        scale = SPACING_PX / (math.sqrt(mx * mx + my * my) + 1e-6)
        mx, my = mx * scale, my * scale
        for k in range(GRID**2):
            u, v = k % GRID - GRID // 2, k // GRID - GRID // 2
            store(patch, k, value_at(grey, 0, width, x + u * mx - v * my, y + u * my + v * mx, True))
        _sum_rises(patch, descriptors)
        store(patch, 0, mx)
        store(patch, 1, my)
        for n in range(first, min(first + WIDTH, len(out.pixels))):
            for k in range(2):
                out.pixels[n, k], out.directions[n, k] = places[k, n], patch[k, np.uint64(n - first)]
            for k in range(DESCRIPTOR_SIZE):
                out.descriptors[np.uint64(n), k] = descriptors[k, np.uint64(n - first)]


@inlined
def _sum_rises(patch: np.ndarray, descriptors: np.ndarray) -> None:
    """In each cell of the turned patch, the root of how much brightness rises in each of four directions."""
    whole = full(1e-6)
    for cell in range(CELLS**2):
        right = left = down = up = full(0.0)
        for k in range(4):
            n = (cell // CELLS * 2 + k // 2) * GRID + cell % CELLS * 2 + k % 2
            falling, rising = load(patch, n + GRID + 1) - load(patch, n), load(patch, n + 1) - load(patch, n + GRID)
            right, left = right + max(falling + rising, 0.0), left + max(-falling - rising, 0.0)
            down, up = down + max(falling - rising, 0.0), up + max(rising - falling, 0.0)
        whole += right + left + down + up
        for k in range(DIRECTIONS):
            store(descriptors, DIRECTIONS * cell + k, (right, left, down, up)[k])
    for k in range(DESCRIPTOR_SIZE):
        store(descriptors, k, math.sqrt(load(descriptors, k) / whole) * STEPS + 0.5)
