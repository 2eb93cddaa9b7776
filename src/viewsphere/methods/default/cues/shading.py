"""Comparing a whole rendering with an image at a coarse scale, where shading shows and a pixel's error does not.

Seen brightness is regressed on the shape's normals and on the expected brightness. A lamp from any side makes the first
fit, and the right print the second. That is done for the values, and for the steps between neighbours.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.methods.default.cues.comparison import EXPECTED, KNOWN, SEEN
from viewsphere.methods.default.rendering import radius_px

# The rendering is averaged down to about this many pixels across.
COARSE_PX = 36
# A pixel counts half if its chromaticity is this far off, and a step if it is this large: either may be an occluder's.
HALF_CHROMA, HALF_STEP = 0.25, 0.4
# The ridge on each regressor, and the variance of brightness that is not worth explaining: of values, and of steps.
VALUE_RIDGE, STEP_RIDGE = 0.05**2, 0.02**2
# The columns of a coarse pixel. The first five enter the regression, whose target is the last of them.
_NORMAL, _EXPECTED, _SEEN, _EXPECTED_CHROMA, _SEEN_CHROMA, _WEIGHT, _COLUMNS = 0, 3, 4, 5, 7, 9, 10
_REGRESSED = _SEEN + 1


class ShadingTerms(NamedTuple):
    shading_explained: float
    """The share of the variance of brightness that the normals explain."""
    pattern_correlation: float
    """Of seen and expected brightness, once the normals have explained what they can."""
    brightness_left: float
    """The deviation that neither explains."""
    chroma_correlation: float
    step_shading_explained: float
    step_pattern_correlation: float
    step_brightness_left: float
    step_chroma_correlation: float


@kernel
def shading_terms(pair: np.ndarray, depth: np.ndarray) -> ShadingTerms:
    """Of a pair of pictures from `paired`, and the rendering's depth."""
    factor = max(len(depth) // COARSE_PX, 2)
    size = len(depth) // factor
    coarse, row = np.zeros((size, size, _COLUMNS)), np.zeros(_WEIGHT)
    of_values, of_steps, sums = np.zeros((_WEIGHT, _WEIGHT)), np.zeros((_WEIGHT, _WEIGHT)), np.zeros(_WEIGHT)
    _average(pair, depth, factor, coarse)
    value_weight = step_weight = 1e-3
    for y in range(1, size):
        for x in range(1, size):
            here = coarse[y, x]
            if not here[_WEIGHT]:
                continue
            value_weight += _add(here, here[_WEIGHT], of_values)
            for k in range(_WEIGHT):
                sums[k] += here[_WEIGHT] * here[k]
            for other in (coarse[y - 1, x], coarse[y, x - 1]):
                if other[_WEIGHT]:
                    for k in range(_WEIGHT):
                        row[k] = here[k] - other[k]
                    weight = min(here[_WEIGHT], other[_WEIGHT]) / (1 + (row[_SEEN] / HALF_STEP) ** 2)
                    step_weight += _add(row, weight, of_steps)
    for i in range(_WEIGHT):
        for j in range(i, _WEIGHT):
            of_values[i, j] = of_values[i, j] / value_weight - sums[i] * sums[j] / value_weight**2
            of_steps[i, j] /= step_weight
    a, b, c, d = _regressed(of_values, VALUE_RIDGE)
    e, f, g, h = _regressed(of_steps, STEP_RIDGE)
    return ShadingTerms(a, b, c, d, e, f, g, h)


@inlined
def _average(pair: np.ndarray, depth: np.ndarray, factor: int, coarse: np.ndarray) -> None:
    """A pixel has no weight unless all of it is known."""
    pixel, last = 1 / radius_px(len(depth)), factor - 1
    for row in range(len(coarse)):
        for column in range(len(coarse)):
            top, left, out = row * factor, column * factor, coarse[row, column]
            if not (pair[KNOWN, top, left] and pair[KNOWN, top + last, left + last]):
                continue
            known = across = down = 0.0
            for y in range(top, top + factor):
                across += depth[y, left + last] - depth[y, left]
                down += depth[top + last, left + y - top] - depth[top, left + y - top]
                for x in range(left, left + factor):
                    known += pair[KNOWN, y, x]
                    out[_EXPECTED] += pair[EXPECTED, y, x] / factor**2
                    out[_SEEN] += pair[SEEN, y, x] / factor**2
                    for k in range(2):
                        out[_EXPECTED_CHROMA + k] += pair[EXPECTED + 1 + k, y, x] / factor**2
                        out[_SEEN_CHROMA + k] += pair[SEEN + 1 + k, y, x] / factor**2
            if known == factor**2:
                run = factor * last * pixel
                length = np.sqrt(across**2 + down**2 + run**2)
                out[_NORMAL], out[_NORMAL + 1], out[_NORMAL + 2] = across / length, down / length, run / length
                red, yellow = (
                    out[_SEEN_CHROMA] - out[_EXPECTED_CHROMA],
                    out[_SEEN_CHROMA + 1] - out[_EXPECTED_CHROMA + 1],
                )
                out[_WEIGHT] = 1 / (1 + (red**2 + yellow**2) / HALF_CHROMA**2)


@inlined
def _add(values: np.ndarray, weight: float, products: np.ndarray) -> float:
    """To the upper triangle."""
    for i in range(_WEIGHT):
        for j in range(i, _REGRESSED if i < _REGRESSED else _WEIGHT):
            products[i, j] += weight * values[i] * values[j]
    return weight


@inlined
def _regressed(covariance: np.ndarray, ridge: float) -> tuple[float, float, float, float]:
    """Four terms, by eliminating the normals from the upper triangle."""
    for i in range(_WEIGHT):
        covariance[i, i] += ridge
    whole = covariance[_SEEN, _SEEN]
    for i in range(_NORMAL, _EXPECTED):
        for row in range(i + 1, _REGRESSED):
            for column in range(row, _REGRESSED):
                covariance[row, column] -= covariance[i, row] * covariance[i, column] / covariance[i, i]
    left = covariance[_SEEN, _SEEN]
    pattern = covariance[_EXPECTED, _SEEN] / np.sqrt(covariance[_EXPECTED, _EXPECTED] * left)
    product = expected = seen = 0.0
    for k in range(2):
        product += covariance[_EXPECTED_CHROMA + k, _SEEN_CHROMA + k]
        expected += covariance[_EXPECTED_CHROMA + k, _EXPECTED_CHROMA + k]
        seen += covariance[_SEEN_CHROMA + k, _SEEN_CHROMA + k]
    return 1 - left / whole, pattern, np.sqrt(left * (1 - pattern**2)), product / np.sqrt(expected * seen)
