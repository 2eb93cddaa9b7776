"""Blobs: the maxima of the Hessian's determinant over place and scale."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import f32, kernel
from viewsphere.compute.lanes import WIDTH, load, store

BASE_SIGMA = 1.0
MIN_RESPONSE = 0.6
"""In grey levels squared: just above the noise of a JPEG."""
BORDER_PX = 4
_SIGMAS = BASE_SIGMA * 2 ** (np.arange(4) / 2)


class Blobs(NamedTuple):
    """Those of one level of scale, in pixels of the whole picture."""

    pixels: np.ndarray
    sigmas: np.ndarray
    responses: np.ndarray
    source: np.ndarray
    """The uint8 picture, smoothed enough to be sampled at their size."""
    stride: int
    """Of the source's pixels."""


def find_blobs(grey: np.ndarray) -> Iterator[Blobs]:
    """Two levels an octave, and a third for the very finest blobs."""
    level, stride = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), np.sqrt(BASE_SIGMA**2 - 0.25)), 1
    while min(level.shape) >= 24:
        levels = [level]
        for sigma in _SIGMAS[:-1]:
            levels.append(cv2.GaussianBlur(levels[-1], (2 * round(2.5 * sigma) + 1,) * 2, sigma))
        responses = [np.zeros_like(level) for _ in levels]
        for image, sigma, response in zip(levels, _SIGMAS, responses, strict=True):
            _hessian_determinant(image.ravel(), image.shape[1], sigma**4, response.ravel())
        for k in (1, 2) if stride > 1 else (0, 1, 2):
            threshold = MIN_RESPONSE * (4 if k == 0 else 1)
            x, y, offsets, peaks = _maxima(responses[max(k - 1, 0)], responses[k], responses[k + 1], threshold)
            source = cv2.convertScaleAbs(levels[k - 1]) if k else grey
            yield Blobs(
                stride * np.column_stack([x, y]), stride * _SIGMAS[k] * 2 ** (offsets / 2), peaks, source, stride
            )
        level, stride = np.ascontiguousarray(levels[2][::2, ::2]), 2 * stride


def _maxima(finer: np.ndarray, here: np.ndarray, coarser: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """The x, y and offset in level of each, refined by parabolas, and its response."""
    width, is_peak = here.shape[1], np.zeros(here.shape, np.uint8)
    _mark_peaks(finer.ravel(), here.ravel(), coarser.ravel(), width, threshold, is_peak.ravel())
    is_peak[:, :BORDER_PX] = is_peak[:, -BORDER_PX:] = is_peak[-BORDER_PX:] = 0
    at = np.flatnonzero(is_peak.view(bool))
    peak, (y, x) = here.take(at), np.divmod(at, width)

    def vertex(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (before < peak) * 0.5 * (after - before) / ((peak - before) + (peak - after) + 1e-9)

    across, down = (vertex(here.take(at - step), here.take(at + step)) for step in (1, width))
    return x + across, y + down, vertex(finer.take(at), coarser.take(at)), peak


@kernel
def _hessian_determinant(image: np.ndarray, width: int, gain: float, response: np.ndarray) -> None:
    """Of flattened pictures. Their first and last columns get nonsense."""
    row, below, out = image[width:], image[2 * width :], response[width:]
    for x in range(len(below) - 2):
        twice = row[x + 1] + row[x + 1]
        mixed = f32(0.25) * (image[x] + below[x + 2] - image[x + 2] - below[x])
        curvature = (row[x] + row[x + 2] - twice) * (image[x + 1] + below[x + 1] - twice)
        out[x + 1] = f32(gain) * (curvature - mixed * mixed)


@kernel
def _mark_peaks(
    finer: np.ndarray, here: np.ndarray, coarser: np.ndarray, width: int, threshold: float, is_peak: np.ndarray
) -> None:
    for at in range(BORDER_PX * width, len(here) - BORDER_PX * width, WIDTH):
        value, around = load(here, at), max(load(here, at - 1), load(here, at + 1))
        for column in range(at - 1, at + 2):
            around = max(around, max(load(here, column - width), load(here, column + width)))
        store(is_peak, at, (value > max(around, threshold)) & (value >= max(load(finer, at), load(coarser, at))))
