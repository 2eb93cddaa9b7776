"""The default features: edge orientation and colour, pooled on a grid of cells at every level of a pyramid.

They take the place of the two Haar features of Grzegorzek's eq. 3, which change with the light and the background.
"""

import math

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import WIDTH, Lanes, Triple, full, load, load_words, numbers, store, where
from viewsphere.compute.products import STEPS
from viewsphere.geometry.vectors import dot, minus
from viewsphere.imaging.sampling import alpha_of, rgb_of

CELL_PX = 4
CHANNELS = 10
# The gradient of √intensity at which an edge counts half. It is about four times a phone's noise.
HALF_EDGE = 0.35
# Added to each intensity before its root, which would otherwise magnify noise in the dark.
DARK_LEVELS = 4
# A colour counts as half vivid where its squared difference from grey is this share of its squared brightness.
HALF_VIVID = 0.045
# The sum of the three roots in middle grey, and how far from that the brightness feature reaches 1.
USUAL_ROOTS, ROOTS_RANGE = 31, 24
# The planes of a row of opponent colours.
_BRIGHTNESS, _RED, _YELLOW, _KNOWN, _PLANES = range(5)
# A quarter turn swaps the brightness gradient's two channels, and then changes these signs.
_TURNED_ORDER = [0, 1, 2, 3, 5, 4, 6, 7, 8, 9]
_TURNED_SIGNS = np.array([-1, -1, 1, 1, -1, 1, 1, 1, 1, 1], np.int8)


def cell_features(image: np.ndarray) -> np.ndarray:
    """int16 (rows, columns, CHANNELS), in steps of 1 / STEPS, of an image whose alpha is 255 where it has data."""
    cells = np.zeros((*-(-np.array(image.shape[:2]) // CELL_PX), CHANNELS), np.int16)
    write_cell_features(image, cells, 0, 0)
    return cells


def quarter_turned(cells: np.ndarray) -> np.ndarray:
    """The features (..., rows, columns, CHANNELS) of the image once it is turned by 90°, from x towards y."""
    return np.rot90(cells, -1, (-3, -2))[..., _TURNED_ORDER] * _TURNED_SIGNS


@kernel
def write_cell_features(image: np.ndarray, cells: np.ndarray, top: int, left: int) -> None:
    """`cell_features` into a part of a larger array.

    Per pixel: the edge direction as doubled and quadrupled angle, the signed brightness gradient, edge strength,
    two chromaticities and brightness. Gradients saturate, so that contrast matters little and no occluder
    dominates. All are about zero on average in clutter, and zero without data.
    """
    height, width = image.shape[:2]
    # Three rows of opponent colours, and two rows of cells that are still as wide as the image.
    colours = np.zeros((3, _PLANES, width + 2 * WIDTH), np.float32)
    pooled = np.zeros((2, CHANNELS, width + 2 * WIDTH), np.float32)
    sums = np.zeros((CHANNELS, width + 2 * WIDTH), np.int16)
    for y in range(-1, (height + CELL_PX - 1) // CELL_PX * CELL_PX + CELL_PX // 2):
        if y + 1 < height:
            _write_colours(image, y + 1, colours[(y + 1) % 3])
        # Each pixel is shared linearly between the two nearest cells, down the image here and across it below.
        lower, phase = (y + CELL_PX // 2) // CELL_PX, (y + CELL_PX // 2) % CELL_PX
        finishing, starting = pooled[(lower + 1) % 2], pooled[lower % 2]
        if 1 <= y < height - 1:
            for x in range(0, width, WIDTH):
                features = _pixel_features(colours[(y - 1) % 3], colours[y % 3], colours[(y + 1) % 3], x + 1)
                for k in range(CHANNELS):
                    place, share = (k, x + CELL_PX // 2), features[k] * ((phase + 0.5) / CELL_PX)
                    store(starting, place, load(starting, place) + share)
                    store(finishing, place, load(finishing, place) + features[k] - share)
        if phase == CELL_PX - 1:
            _pool_across(finishing, sums)
            for column in range((width + CELL_PX - 1) // CELL_PX if lower > 0 else 0):
                for k in range(CHANNELS):
                    cells[np.uint64(top + lower - 1), np.uint64(left + column), k] = sums[k, column * CELL_PX]


@inlined
def _write_colours(image: np.ndarray, y: int, out: np.ndarray) -> None:
    """From the roots of the intensities: brightness and two differences; and 1 where there is data. One column late."""
    width = image.shape[1]
    for x in range(0, width, WIDTH):
        pixels = load_words(image, y * width + x, numbers() < width - x)
        red, green, blue = rgb_of(pixels)
        red, green, blue = math.sqrt(red + DARK_LEVELS), math.sqrt(green + DARK_LEVELS), math.sqrt(blue + DARK_LEVELS)
        store(out, (_BRIGHTNESS, x + 1), (red + green + blue) * (1 / 3))
        store(out, (_RED, x + 1), red - green)
        store(out, (_YELLOW, x + 1), (red + green) * 0.5 - blue)
        store(out, (_KNOWN, x + 1), alpha_of(pixels) == 255)


@inlined
def _pixel_features(above: np.ndarray, here: np.ndarray, below: np.ndarray, x: int) -> tuple[Lanes, ...]:
    across, down = minus(_colour(here, x + 1), _colour(here, x - 1)), minus(_colour(below, x), _colour(above, x))
    valid = load(here, (_KNOWN, x - 1)) * load(here, (_KNOWN, x + 1))
    valid = valid * load(above, (_KNOWN, x)) * load(below, (_KNOWN, x))
    xx, yy = dot(across, across), dot(down, down)
    (brightness, a, b), known = _colour(here, x), load(here, (_KNOWN, x))
    root = valid / math.sqrt(xx + yy + HALF_EDGE**2)
    cosine, sine = (xx - yy) * root * root, 2 * dot(across, down) * root * root
    vivid = where(known > 0, 1 / math.sqrt(a * a + b * b + HALF_VIVID * brightness * brightness), 0.0)
    return (
        cosine, sine, cosine * cosine - sine * sine, 2 * cosine * sine, across[0] * root, down[0] * root,
        (xx + yy) * root * root - 0.5 * valid, a * vivid, b * vivid,
        known * (3 * brightness - USUAL_ROOTS) * (1 / ROOTS_RANGE),
    )  # fmt: skip


@inlined
def _colour(row: np.ndarray, x: int) -> Triple:
    return load(row, (_BRIGHTNESS, x)), load(row, (_RED, x)), load(row, (_YELLOW, x))


@inlined
def _pool_across(pooled: np.ndarray, sums: np.ndarray) -> None:
    """The cell that would start at each pixel, of which every fourth is wanted. Empties `pooled`."""
    for k in range(CHANNELS):
        for x in range(0, pooled.shape[1] - 2 * WIDTH, WIDTH):
            cell = full(0.0)
            for n in range(2 * CELL_PX):
                cell += load(pooled, (k, x + n)) * ((CELL_PX - abs(n + 0.5 - CELL_PX)) * STEPS / CELL_PX**3)
            store(sums, (k, x), cell + where(cell > 0, 0.5, -0.5))
        for x in range(0, pooled.shape[1] - WIDTH, WIDTH):
            store(pooled, (k, x), 0.0)
        store(pooled, (k, pooled.shape[1] - WIDTH), 0.0)
