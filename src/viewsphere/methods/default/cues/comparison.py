"""Comparing a whole rendering with an image, on a grid of cells."""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import (
    WIDTH,
    Lanes,
    Triple,
    full,
    greatest,
    load,
    load_words,
    numbers,
    store,
    store_words,
)
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.vectors import dot, minus
from viewsphere.imaging.colour import log_colour, rgb_of_log_colour
from viewsphere.imaging.pyramid import RectifiedPyramid, posed_level, project_posed
from viewsphere.imaging.sampling import alpha_of, pixel_of, rgb_of, sample
from viewsphere.methods.default.cues.light import Light, agreement, lit, spread_of
from viewsphere.methods.default.rendering import Rendering, point_at, radius_px

CELLS = 10
# The gradient of log colour that noise and compression cause.
NOISE = 0.03
# A cell's gradients count as at most this much stronger or weaker than expected, as a log ratio.
MAX_LOG_CONTRAST = 1.5
# The planes of a pair of pictures: the log colour seen, that expected in this light, and 1 where both exist.
SEEN, EXPECTED, KNOWN = 0, 3, 6
# What is summed over a cell's pixels.
_PIXELS, _AGREEMENT, _SEEN_SQUARED, _EXPECTED_SQUARED, _PRODUCT, _SUMS = range(6)


class CellTerms(NamedTuple):
    """Means over the object. A cell of the wrong colour is taken to be hidden, as in Grzegorzek's eq. 7."""

    cell_colour: float
    textured: float
    """What noise would leave of a perfect correlation: 0 where the object is plain."""
    correlation: float
    """Of the gradients, where the colours agree."""
    any_correlation: float
    """Whatever the colours."""
    lacking_correlation: float
    contradicted: float
    """The share that is textured and of the right colour, and yet does not correlate at all."""
    more_texture: float
    less_texture: float
    either_sign: float
    """Light from another side turns a crease's step around, but leaves it where it was. Over the textured part."""


def paired(pyramid: RectifiedPyramid, rendering: Rendering, T_camera_unit: Pose, light: Light) -> np.ndarray:
    """The image beside the lit rendering, on the rendering's pixels: float32 (planes, size + 1, size + WIDTH)."""
    rotation = T_camera_unit.rotation @ rendering.rotation.T
    return _pair(pyramid, rendering, rotation, T_camera_unit.translation, _in_axes_of(rendering, light))


def lit_picture(rendering: Rendering, light: Light) -> np.ndarray:
    """The rendering's mean under this light: uint8 RGBA."""
    return _lit_picture(rendering, _in_axes_of(rendering, light)).view(np.uint8).reshape(rendering.mean.shape)


def _in_axes_of(rendering: Rendering, light: Light) -> Light:
    return light._replace(slope=tuple((rendering.rotation @ light.slope).tolist()))


@kernel
def _lit_picture(rendering: Rendering, light: Light) -> np.ndarray:
    size = len(rendering.mean)
    picture = np.zeros(size * size, np.int32)
    for y in range(size):
        for x in range(0, size, WIDTH):
            pixels, point, shows = _read_rendering(rendering, x, y)
            if greatest(shows):
                colour = rgb_of_log_colour(lit(log_colour(rgb_of(pixels)), point, light))
                store_words(picture, y * size + x, pixel_of(colour, shows), shows)
    return picture


@inlined
def _read_rendering(rendering: Rendering, x: int, y: int) -> tuple[Lanes, Triple, Lanes]:
    """WIDTH pixels, their points, and which of them show the object."""
    size = len(rendering.mean)
    pixels = load_words(rendering.mean, y * size + x, numbers() < size - x)
    shows = alpha_of(pixels) > 0
    depth = load_words(rendering.depth, y * size + x, shows)
    return pixels, point_at(numbers() + x, y, depth, size, rendering.distance), shows


@kernel
def _pair(
    pyramid: RectifiedPyramid, rendering: Rendering, rotation: np.ndarray, translation: np.ndarray, light: Light
) -> np.ndarray:
    size = len(rendering.mean)
    pair = np.zeros((KNOWN + 1, size + 1, size + WIDTH), np.float32)
    _draw_pair(pyramid, rendering, rotation, translation, light, pair)
    return pair


@kernel
def cell_terms(pair: np.ndarray) -> CellTerms:
    size = pair.shape[1] - 1
    columns, sums = np.zeros((CELLS, _SUMS, size + WIDTH), np.float32), np.zeros((CELLS**2, _SUMS))
    for y in range(2, size - 2):
        _add_row(pair, y, columns[y * CELLS // size])
    for x in range(size):
        for row in range(CELLS):
            for k in range(_SUMS):
                sums[row * CELLS + x * CELLS // size, k] += columns[row, k, x]
    return _mean_over_cells(sums)


@inlined
def _mean_over_cells(sums: np.ndarray) -> CellTerms:
    pixels = 1.0
    agreeing = textured = correlating = anyhow = lacking = contradicted = more = less = either_sign = 0.0
    for cell in sums:
        count, agreed, noise = cell[_PIXELS], cell[_AGREEMENT], NOISE**2 * cell[_PIXELS] + 1e-9
        seen, expected = cell[_SEEN_SQUARED] + noise, cell[_EXPECTED_SQUARED] + noise
        correlation, best = cell[_PRODUCT] / np.sqrt(seen * expected), 1 - noise / expected
        log_contrast = min(max(np.log(seen / expected) / 2, -MAX_LOG_CONTRAST), MAX_LOG_CONTRAST)
        pixels, agreeing, textured = pixels + count, agreeing + agreed, textured + count * best
        correlating, anyhow = correlating + agreed * correlation, anyhow + count * correlation
        lacking, either_sign = lacking + agreed * (best - correlation), either_sign + count * abs(correlation)
        contradicted += agreed * best**2 * min(max(1 - 2 * correlation, 0.0), 1.0)
        more, less = more + agreed * max(log_contrast, 0.0), less + agreed * max(-log_contrast, 0.0)
    return CellTerms(
        cell_colour=agreeing / pixels,
        textured=textured / pixels,
        correlation=correlating / pixels,
        any_correlation=anyhow / pixels,
        lacking_correlation=lacking / pixels,
        contradicted=contradicted / pixels,
        more_texture=more / pixels,
        less_texture=less / pixels,
        either_sign=either_sign / (textured + 0.02 * pixels),
    )


@inlined
def _draw_pair(
    pyramid: RectifiedPyramid,
    rendering: Rendering,
    rotation: np.ndarray,
    translation: np.ndarray,
    light: Light,
    pair: np.ndarray,
) -> None:
    at = posed_level(pyramid, rotation, translation, radius_px(len(rendering.mean)))
    size = len(rendering.mean)
    for y in range(size):
        for x in range(0, size, WIDTH):
            pixels, point, shows = _read_rendering(rendering, x, y)
            if not greatest(shows):
                continue
            u, v, _, _ = project_posed(at.rotation, at.translation, at.lens, point)
            colour = sample(at.pixels, at.level, u, v)
            seen, wanted = log_colour(colour), lit(log_colour(rgb_of(pixels)), point, light)
            for k in range(3):
                store(pair, (SEEN + k, y, x), seen[k])
                store(pair, (EXPECTED + k, y, x), wanted[k])
            store(pair, (KNOWN, y, x), shows & (colour[0] >= 0))


@inlined
def _add_row(pair: np.ndarray, y: int, sums: np.ndarray) -> None:
    """For each pixel clear of the outline: 1, colour agreement, and the gradients' squares and product."""
    for x in range(2, pair.shape[2] - WIDTH - 2, WIDTH):
        clear = load(pair, (KNOWN, y, x)) * load(pair, (KNOWN, y, x - 2)) * load(pair, (KNOWN, y, x + 2))
        clear *= load(pair, (KNOWN, y - 2, x)) * load(pair, (KNOWN, y + 2, x))
        clear *= load(pair, (KNOWN, y, x - 1)) * load(pair, (KNOWN, y, x + 1))
        clear *= load(pair, (KNOWN, y - 1, x)) * load(pair, (KNOWN, y + 1, x))
        if not greatest(clear > 0):
            continue
        seen_squared = expected_squared = product = full(0.0)
        for down in range(2):
            right = 1 - down
            seen = minus(_colour(pair, SEEN, y + down, x + right), _colour(pair, SEEN, y - down, x - right))
            expected = minus(_colour(pair, EXPECTED, y + down, x + right), _colour(pair, EXPECTED, y - down, x - right))
            seen_squared, expected_squared = seen_squared + dot(seen, seen), expected_squared + dot(expected, expected)
            product += dot(seen, expected)
        colour, slope = _colour(pair, EXPECTED, y, x), math.sqrt(expected_squared) * 0.5
        spread = spread_of(colour, (slope, slope * 0.5, slope * 0.5))
        terms = (
            full(1.0),
            agreement(minus(_colour(pair, SEEN, y, x), colour), spread),
            seen_squared,
            expected_squared,
            product,
        )
        for k in range(_SUMS):
            store(sums, (k, x), load(sums, (k, x)) + clear * terms[k])


@inlined
def _colour(pair: np.ndarray, plane: int, y: int, x: int) -> Triple:
    return load(pair, (plane, y, x)), load(pair, (plane + 1, y, x)), load(pair, (plane + 2, y, x))
