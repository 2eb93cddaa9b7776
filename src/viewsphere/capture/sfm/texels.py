"""Grey pictures packed for bilinear sampling: one word a pixel holds it and its three neighbours."""

import cv2
import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, floats, gather, ints


def texels_of(grey: np.ndarray) -> np.ndarray:
    """int32 (height, width), whose bytes are a pixel and those to its right, below it, and below its right."""
    padded = cv2.copyMakeBorder(grey, 0, 1, 0, 1, cv2.BORDER_REPLICATE)
    return cv2.merge([grey, padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]]).view("<i4")[..., 0]


@inlined
def interpolate(texels: np.ndarray, x: Lanes, y: Lanes) -> Lanes:
    """The picture's values at these places. Beyond it, and at NaN, those of its border."""
    height, width = texels.shape
    x, y = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
    left, top = ints(x), ints(y)
    words = gather(texels, top * width + left, True)
    upper, lower = floats(words & 255), floats((words >> 16) & 255)
    upper += (x - left) * (((words >> 8) & 255) - upper)
    lower += (x - left) * (((words >> 24) & 255) - lower)
    return upper + (y - top) * (lower - upper)
