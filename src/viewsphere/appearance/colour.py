"""Colour in the form in which a change of light is a shift: log brightness and two log chromaticities."""

import cv2
import numpy as np

from viewsphere.compute.kernels import f32, inlined, kernel

# Added before the logarithm, so that noise in the dark does not look like colour.
DARK = 12
_STEPS = f32(4)
_LOGARITHMS = np.log(np.arange(256 * _STEPS) / _STEPS + DARK).astype(np.float32)

BINS = 16
_BRIGHTNESS_BIN = float(np.log((256 + DARK) / DARK) / BINS)
_CHROMA_BIN = 0.125

Colour = tuple[float, float, float]


@inlined
def log_colour(rgb: Colour) -> Colour:
    red, green, blue = rgb
    r, g, b = (
        _LOGARITHMS[np.uint32(red * _STEPS)],
        _LOGARITHMS[np.uint32(green * _STEPS)],
        _LOGARITHMS[np.uint32(blue * _STEPS)],
    )
    return (r + g + b) * f32(1 / 3), r - g, (r + g) * f32(0.5) - b


@inlined
def contrast(first: Colour, second: Colour) -> float:
    """The product of two differences of RGB colours, in which a change of hue counts as much as one of brightness."""
    brightness = (first[0] + first[1] + first[2]) * (second[0] + second[1] + second[2]) * f32(1 / 9)
    yellow = (first[0] + first[1] - first[2] - first[2]) * (second[0] + second[1] - second[2] - second[2])
    return brightness + (first[0] - first[1]) * (second[0] - second[1]) + f32(0.25) * yellow


@inlined
def minus(first: Colour, second: Colour) -> Colour:
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


@inlined
def plus(first: Colour, second: Colour) -> Colour:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@inlined
def times(factor: float, colour: Colour) -> Colour:
    return factor * colour[0], factor * colour[1], factor * colour[2]


@inlined
def dot(first: Colour, second: Colour) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@inlined
def three(row: np.ndarray, column: int) -> Colour:
    return row[column], row[column + 1], row[column + 2]


@inlined
def rgb_of(pixel: np.ndarray) -> Colour:
    return f32(pixel[0]), f32(pixel[1]), f32(pixel[2])


@inlined
def colour_bin(colour: Colour) -> tuple[int, int, int]:
    return (
        min(max(int((colour[0] - _LOGARITHMS[0]) / _BRIGHTNESS_BIN), 0), BINS - 1),
        min(max(int(colour[1] / _CHROMA_BIN + BINS / 2 + 0.5), 0), BINS - 1),
        min(max(int(colour[2] / _CHROMA_BIN + BINS / 2 + 0.5), 0), BINS - 1),
    )


@inlined
def usual_density(colour: Colour) -> float:
    """The density of log colour in pictures at large: even in brightness, and mostly near grey."""
    return 4 / (1 + (colour[1] ** 2 + colour[2] ** 2) / 0.12**2) ** 1.5


def colour_density(image: np.ndarray) -> np.ndarray:
    """The background density of log colour, by `colour_bin`: a smoothed histogram of this very RGBA image."""
    counts = _histogram(image)
    smooth = cv2.GaussianBlur(counts, (3, 3), 0.7) @ (np.eye(BINS) + (np.eye(BINS, k=1) + np.eye(BINS, k=-1)) / 4)
    return (smooth / max(smooth.sum(), 1) / (_BRIGHTNESS_BIN * _CHROMA_BIN**2)).astype(np.float32)


@kernel
def _histogram(image: np.ndarray) -> np.ndarray:
    counts = np.zeros((BINS, BINS, BINS), np.float32)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            if image[y, x, 3] == 255:
                counts[colour_bin(log_colour(rgb_of(image[y, x])))] += 1
    return counts
