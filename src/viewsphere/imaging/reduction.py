"""Reducing a picture that is too large to copy."""

import math
from collections.abc import Callable

import cv2
import numpy as np

BAND_ROWS = 16


def size_within(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    """The same proportions, in no more than this many pixels."""
    scale = min(1.0, math.sqrt(pixels / (size[0] * size[1])))
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))


def reduced_in_bands(rows: Callable[[slice], np.ndarray], height: int, size: tuple[int, int]) -> np.ndarray:
    """Each pixel is the mean of the area that it covers. `rows` gives some of the picture's `height` rows, as uint8."""
    edges = np.linspace(0, height, size[1] + 1)
    reduced = np.empty((size[1], size[0], *rows(slice(0, 1)).shape[2:]), np.uint8)
    for first in range(0, size[1], BAND_ROWS):
        own = edges[first : first + BAND_ROWS + 1, None]
        source = np.arange(math.floor(own[0, 0]), math.ceil(own[-1, 0]))
        band = np.ascontiguousarray(rows(slice(int(source[0]), int(source[-1]) + 1)))
        narrow = cv2.resize(band, (size[0], len(source)), interpolation=cv2.INTER_AREA).reshape(len(source), -1)
        overlaps = (np.minimum(own[1:], source + 1) - np.maximum(own[:-1], source)).clip(0) * size[1] / height
        means = overlaps.astype(np.float32) @ narrow.astype(np.float32)
        reduced[first : first + BAND_ROWS] = cv2.convertScaleAbs(means).reshape(-1, *reduced.shape[1:])
    return reduced
