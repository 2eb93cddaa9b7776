"""Colour in the form in which a change of light is a shift: log brightness and two log chromaticities."""

import math

import cv2
import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import WIDTH, Lanes, Triple, ints, load_words, log, numbers, store, where
from viewsphere.imaging.sampling import alpha_of, rgb_of

# Added before the logarithm, so that noise in the dark does not look like colour.
DARK = 12

_MIDDLE = math.log(DARK * (255 + DARK)) / 2

BINS = 16
_BLACK, _BRIGHTNESS_BIN, _CHROMA_BIN = math.log(DARK), math.log((256 + DARK) / DARK) / BINS, 0.125
_SMOOTHING = (np.eye(BINS) + (np.eye(BINS, k=1) + np.eye(BINS, k=-1)) / 4).astype(np.float32)
_BRIGHTNESS, _RED, _YELLOW = (np.indices((BINS,) * 3).reshape(3, -1) - BINS / 2) * np.c_[
    [_BRIGHTNESS_BIN, *[_CHROMA_BIN] * 2]
]
_SHOWS_LIGHT = np.exp(2 * _BRIGHTNESS - (_RED**2 + _YELLOW**2) / (2 * 0.35**2))
_MOMENTS = np.array(
    [
        _SHOWS_LIGHT,
        _SHOWS_LIGHT * _RED,
        _SHOWS_LIGHT * _YELLOW,
        np.ones(BINS**3),
        _BRIGHTNESS,
        _RED,
        _YELLOW,
        _RED**2 + _YELLOW**2,
    ],
    np.float32,
)


@inlined
def log_colour(rgb: Triple) -> Triple:
    r, g, b = log(rgb[0] + DARK), log(rgb[1] + DARK), log(rgb[2] + DARK)
    return (r + g + b) * (1 / 3), r - g, (r + g) * 0.5 - b


@inlined
def rgb_of_log_colour(colour: Triple) -> Triple:
    warm = colour[0] + colour[2] * (1 / 3)
    return _level(warm + colour[1] * 0.5), _level(warm - colour[1] * 0.5), _level(warm - colour[2])


@inlined
def _level(logarithm: Lanes) -> Lanes:
    """From 0 to 255. The exponential is a cubic of a sixteenth of the distance from the middle, squared four times."""
    x = (logarithm - _MIDDLE) * (1 / 16)
    power = 1 + x * (1 + x * (0.5 + x * (1 / 6)))
    for _ in range(4):
        power *= power
    return min(max(power * math.exp(_MIDDLE) - DARK, 0.0), 255.0)


@inlined
def contrast(first: Triple, second: Triple) -> Lanes:
    """The product of two differences of RGB colours, in which a change of hue counts as much as one of brightness."""
    brightness = (first[0] + first[1] + first[2]) * (second[0] + second[1] + second[2]) * (1 / 9)
    yellow = (first[0] + first[1] - first[2] - first[2]) * (second[0] + second[1] - second[2] - second[2])
    return brightness + (first[0] - first[1]) * (second[0] - second[1]) + 0.25 * yellow


@inlined
def colour_bin(colour: Triple) -> Lanes:
    """The position of a log colour in a flattened `colour_density`."""
    brightness = min(max(ints((colour[0] - _BLACK) * (1 / _BRIGHTNESS_BIN)), 0), BINS - 1)
    red = min(max(ints(colour[1] * (1 / _CHROMA_BIN) + (BINS / 2 + 0.5)), 0), BINS - 1)
    yellow = min(max(ints(colour[2] * (1 / _CHROMA_BIN) + (BINS / 2 + 0.5)), 0), BINS - 1)
    return (brightness * BINS + red) * BINS + yellow


@inlined
def usual_density(colour: Triple) -> Lanes:
    """The density of log colour in pictures at large: even in brightness, and mostly near grey."""
    base = 1 + (colour[1] * colour[1] + colour[2] * colour[2]) * (1 / 0.12**2)
    return 4 / (base * math.sqrt(base))


def colour_density(image: np.ndarray) -> np.ndarray:
    """The background density of log colour (BINS, BINS, BINS): a smoothed histogram of this very RGBA image."""
    smooth = cv2.GaussianBlur(_histogram(image)[:-1].reshape(BINS, BINS, BINS), (3, 3), 0.7) @ _SMOOTHING
    return smooth / np.float32(max(smooth.sum(), 1) * _BRIGHTNESS_BIN * _CHROMA_BIN**2)


def colour_statistics(density: np.ndarray) -> tuple[float, float, float, float]:
    """Of a `colour_density`: the two chromaticities of its light, its mean log brightness, and its colourfulness.

    The light shows in what is bright and nearly grey. Colourfulness is the deviation of chromaticity.
    """
    sums = (_MOMENTS @ density.ravel()).astype(float)
    light_red, light_yellow = sums[1:3] / max(sums[0], 1e-9)
    brightness, red, yellow, squares = sums[4:] / max(sums[3], 1e-9)
    return light_red, light_yellow, brightness, math.sqrt(max(squares - red**2 - yellow**2, 0))


@kernel
def _histogram(image: np.ndarray) -> np.ndarray:
    """With a last bin for pixels without data."""
    counts, bins, size = np.zeros(BINS**3 + 1, np.float32), np.empty(WIDTH, np.int32), image.size // 4
    for start in range(0, size, WIDTH):
        pixels = load_words(image, start, numbers() < size - start)
        store(bins, 0, where(alpha_of(pixels) == 255, colour_bin(log_colour(rgb_of(pixels))), BINS**3))
        for lane in range(WIDTH):
            counts[np.uint32(bins[lane])] += 1
    return counts
