"""Comparing a whole rendering with an image, on a grid of cells."""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import WIDTH, Triple, full, greatest, load, load_words, numbers, store, total
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.vectors import dot, minus
from viewsphere.imaging.colour import log_colour
from viewsphere.imaging.pyramid import RectifiedPyramid, posed_level, project_posed
from viewsphere.imaging.sampling import alpha_of, rgb_of, sample
from viewsphere.methods.default.cues.light import Light, agreement, lit, spread_of
from viewsphere.methods.default.rendering import Rendering, point_at, radius_px

CELLS = 10
# The gradient of log colour that noise and compression cause.
NOISE = 0.03
# The planes of a pair of pictures: the log colour seen, that expected in this light, and 1 where both exist.
_SEEN, _EXPECTED, _KNOWN = 0, 3, 6


class Cells(NamedTuple):
    """Each field is (CELLS²,), over the rendering's picture."""

    share: np.ndarray
    """Of the object area. What lies outside the image is in no cell, so a sliver does not speak for the whole."""
    colour: np.ndarray
    """The agreement of colours, from 0 to 1."""
    correlation: np.ndarray
    """Of the gradients."""
    best_correlation: np.ndarray
    """What noise leaves of a perfect correlation: 0 where the object is plain."""
    log_contrast: np.ndarray
    """The log ratio of the image's gradients to the expected ones."""


def compare(pyramid: RectifiedPyramid, rendering: Rendering, T_camera_unit: Pose, light: np.ndarray) -> Cells:
    rotation = T_camera_unit.rotation @ rendering.rotation.T
    turned_light = tuple(light[:3].tolist()), tuple((rendering.rotation @ light[3:]).tolist())
    return _compare(pyramid, rendering, rotation, T_camera_unit.translation, turned_light)


@kernel
def _compare(
    pyramid: RectifiedPyramid,
    rendering: Rendering,
    rotation: np.ndarray,
    translation: np.ndarray,
    light: Light,
) -> Cells:
    size = len(rendering.mean)
    pair = np.zeros((_KNOWN + 1, size + 1, size + WIDTH), np.float32)
    with_data = _draw_pair(pyramid, rendering, rotation, translation, light, pair)
    columns, sums = np.zeros((CELLS, 5, size + WIDTH), np.float32), np.zeros((5, CELLS**2))
    for y in range(2, size - 2):
        _add_row(pair, y, columns[y * CELLS // size])
    for x in range(size):
        column = x * CELLS // size
        for row in range(CELLS):
            for k in range(5):
                sums[k, row * CELLS + column] += columns[row, k, x]
    _normalise(sums, with_data)
    return Cells(sums[0], sums[1], sums[2], sums[3], sums[4])


@inlined
def _normalise(sums: np.ndarray, with_data: float) -> None:
    """From those of `_add_row` to the fields of `Cells`, given the share of the object that the image has data for."""
    pixels = 1.0
    for n in range(CELLS**2):
        pixels += sums[0, n]
    for n in range(CELLS**2):
        count, noise = sums[0, n], NOISE**2 * sums[0, n] + 1e-9
        seen, expected = sums[2, n] + noise, sums[3, n] + noise
        sums[0, n], sums[1, n] = count / pixels * with_data, sums[1, n] / (count + 1e-9)
        sums[2, n], sums[3, n], sums[4, n] = (
            sums[4, n] / np.sqrt(seen * expected),
            1 - noise / expected,
            np.log(seen / expected) / 2,
        )


@inlined
def _draw_pair(
    pyramid: RectifiedPyramid,
    rendering: Rendering,
    rotation: np.ndarray,
    translation: np.ndarray,
    light: Light,
    pair: np.ndarray,
) -> float:
    """Returns the share of the object that the image has data for."""
    at = posed_level(pyramid, rotation, translation, radius_px(len(rendering.mean)))
    size, expected, known = len(rendering.mean), full(0), full(0)
    for y in range(size):
        for x in range(0, size, WIDTH):
            pixels = load_words(rendering.mean, y * size + x, numbers() < size - x)
            shows = alpha_of(pixels) > 0
            if not greatest(shows):
                continue
            depth = load_words(rendering.depth, y * size + x, shows)
            point = point_at(numbers() + x, y, depth, size, rendering.distance)
            u, v, _, _ = project_posed(at.rotation, at.translation, at.lens, point)
            colour = sample(at.pixels, at.level, u, v)
            seen, wanted = log_colour(colour), lit(log_colour(rgb_of(pixels)), point, light)
            for k in range(3):
                store(pair, (_SEEN + k, y, x), seen[k])
                store(pair, (_EXPECTED + k, y, x), wanted[k])
            store(pair, (_KNOWN, y, x), shows & (colour[0] >= 0))
            expected, known = expected + shows, known + (shows & (colour[0] >= 0))
    return total(known) / max(total(expected), 1)


@inlined
def _add_row(pair: np.ndarray, y: int, sums: np.ndarray) -> None:
    """For each pixel clear of the outline: 1, colour agreement, and the gradients' squares and product."""
    for x in range(2, pair.shape[2] - WIDTH - 2, WIDTH):
        clear = load(pair, (_KNOWN, y, x)) * load(pair, (_KNOWN, y, x - 2)) * load(pair, (_KNOWN, y, x + 2))
        clear *= load(pair, (_KNOWN, y - 2, x)) * load(pair, (_KNOWN, y + 2, x))
        if not greatest(clear > 0):
            continue
        seen_squared = expected_squared = product = full(0.0)
        for down in range(2):
            right = 1 - down
            seen = minus(_colour(pair, _SEEN, y + down, x + right), _colour(pair, _SEEN, y - down, x - right))
            expected = minus(
                _colour(pair, _EXPECTED, y + down, x + right), _colour(pair, _EXPECTED, y - down, x - right)
            )
            seen_squared, expected_squared = seen_squared + dot(seen, seen), expected_squared + dot(expected, expected)
            product += dot(seen, expected)
        colour, slope = _colour(pair, _EXPECTED, y, x), math.sqrt(expected_squared) * 0.5
        spread = spread_of(colour, (slope, slope * 0.5, slope * 0.5))
        terms = (
            full(1.0),
            agreement(minus(_colour(pair, _SEEN, y, x), colour), spread),
            seen_squared,
            expected_squared,
            product,
        )
        for k in range(5):
            store(sums, (k, x), load(sums, (k, x)) + clear * terms[k])


@inlined
def _colour(pair: np.ndarray, plane: int, y: int, x: int) -> Triple:
    return load(pair, (plane, y, x)), load(pair, (plane + 1, y, x)), load(pair, (plane + 2, y, x))
