"""Reading pictures inside kernels. An RGBA pixel is one 32-bit word, with red lowest."""

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import WIDTH, Lanes, Triple, floats, full, gather_pairs, ints, load, store, where

Frame = tuple[int, int, int]
"""A picture within a buffer: its first pixel, width and height."""


@inlined
def sample(pixels: np.ndarray, frame: Frame, x: Lanes, y: Lanes) -> Triple:
    """The RGB colour at a point. Red is negative beyond the border, or if alpha is under 255 on its diagonal."""
    corners, u, v = corners_around(pixels, frame, x, y)
    red, green, blue = interpolated(corners, u, v)
    return where(alpha_of(corners[0] & corners[3]) == 255, red, -1.0), green, blue


@inlined
def resampled(pixels: np.ndarray, frame: Frame, x: Lanes, y: Lanes) -> Lanes:
    """As `sample`, but a pixel, whose alpha is 0 if any of the four has no data."""
    corners, u, v = corners_around(pixels, frame, x, y)
    return pixel_of(interpolated(corners, u, v), alpha_of(corners[0] & corners[1] & corners[2] & corners[3]) == 255)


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
def value_at(values: np.ndarray, start: Lanes, width: int, x: Lanes, y: Lanes, wanted: Lanes) -> Lanes:
    """Between the pixels of a float32 picture. Wanted points must lie within it."""
    first, u, v = start + ints(y) * width + ints(x), x - ints(x), y - ints(y)
    (a, b), (c, d) = gather_pairs(values, first, wanted), gather_pairs(values, first + width, wanted)
    upper = a + u * (b - a)
    return upper + v * (c + u * (d - c) - upper)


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
def grey_of(pixel: Lanes) -> Lanes:
    red, green, blue = rgb_of(pixel)
    return 0.299 * red + 0.587 * green + 0.114 * blue


@inlined
def pixel_of(rgb: Triple, known: Lanes) -> Lanes:
    return ints(rgb[0] + 0.5) | ints(rgb[1] + 0.5) << 8 | ints(rgb[2] + 0.5) << 16 | where(known, -1 << 24, 0)


@inlined
def alpha_of(pixel: Lanes) -> Lanes:
    return (pixel >> 24) & 255


@inlined
def peak_shift(before: Lanes, here: Lanes, after: Lanes) -> Lanes:
    """Where the parabola through three neighbours has its peak, from the middle one."""
    # On a plateau, rounding can leave the parabola no curvature.
    return min(max((after - before) / max(2 * (2 * here - before - after), 1e-20), -0.5), 0.5)


@inlined
def highest_in_blocks(
    values: np.ndarray, frame: Frame, border: int, block: int, band: np.ndarray, found: np.ndarray
) -> int:
    """Fills `found` with the position of each square block's highest positive value, and says how many there are.

    `values` is a flattened picture, with WIDTH more entries. `band` is scratch space (2, width + WIDTH).
    """
    (_, width, height), count = frame, 0
    for top in range(border, height - border, block):
        for x in range(border, width - border, WIDTH):
            highest = rows = full(0.0)
            for y in range(top, min(top + block, height - border)):
                here = load(values, y * width + x)
                highest, rows = max(highest, here), where(here > highest, y, rows)
            store(band, (0, x), highest)
            store(band, (1, x), rows)
        for left in range(border, width - border, block):
            x, best = left, band[0, np.uint64(left)]
            for column in range(left + 1, min(left + block, width - border)):
                x, best = column if band[0, np.uint64(column)] > best else x, max(best, band[0, np.uint64(column)])
            found[count] = int(band[1, np.uint64(x)]) * width + x
            count += best > 0
    return count
