"""Reading RGBA pictures between their pixels, inside kernels. A pixel is one 32-bit word, with red lowest."""

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, Triple, floats, gather_pairs, ints, where

Frame = tuple[int, int, int]
"""A picture within a buffer: its first pixel, width and height."""


@inlined
def sample(pixels: np.ndarray, frame: Frame, x: Lanes, y: Lanes) -> Triple:
    """The RGB colour at a point. Red is negative where the picture has no data, which is where alpha is under 255."""
    corners, u, v = corners_around(pixels, frame, x, y)
    red, green, blue = interpolated(corners, u, v)
    return where(alpha_of(corners[0] & corners[3]) == 255, red, -1.0), green, blue


@inlined
def corners_around(pixels: np.ndarray, frame: Frame, x: Lanes, y: Lanes) -> tuple[tuple, Lanes, Lanes]:
    """The four pixels, row by row, and how far right and down of the first the point is. All 0 beyond the border."""
    start, width, height = frame
    inside = (x >= 0) & (x < width - 1) & (y >= 0) & (y < height - 1)
    x, y = where(inside, x, 0.0), where(inside, y, 0.0)
    first = start + ints(y) * width + ints(x)
    corners = gather_pairs(pixels, first, inside) + gather_pairs(pixels, first + width, inside)
    return corners, x - floats(ints(x)), y - floats(ints(y))


@inlined
def interpolated(corners: tuple, u: Lanes, v: Lanes) -> Triple:
    a, b, c, d = rgb_of(corners[0]), rgb_of(corners[1]), rgb_of(corners[2]), rgb_of(corners[3])
    return between(between(a, b, u), between(c, d, u), v)


@inlined
def between(first: Triple, second: Triple, share: Lanes) -> Triple:
    (a, b, c), (x, y, z) = first, second
    return a + share * (x - a), b + share * (y - b), c + share * (z - c)


@inlined
def rgb_of(pixel: Lanes) -> Triple:
    return floats(pixel & 255), floats((pixel >> 8) & 255), floats((pixel >> 16) & 255)


@inlined
def alpha_of(pixel: Lanes) -> Lanes:
    return (pixel >> 24) & 255
