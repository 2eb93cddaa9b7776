"""How a light and a camera change an object's colours, and how well a colour then agrees with the one that is seen.

Colours are log colours: brightness and two chromaticities. The tolerances here and in `edges.py` are chosen, and the
fitted weights make up for them. None is critical within a factor of 1.4.
"""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, Triple, full, load, load_three, total
from viewsphere.geometry.matches import bell
from viewsphere.geometry.vectors import dot, minus, plus, times, totals
from viewsphere.imaging.colour import DARK
from viewsphere.methods.default.probes import COLOUR, POINT, STEP

# Deviations of log colour. Shading changes brightness most, saturation by a share of itself, and hue little.
BRIGHTNESS_DEVIATION = 0.42
SATURATION_SHARE = 0.25
HUE_DEVIATION, HUE_SHARE = 0.075, 0.08
# The shaded side is lit by the object itself, which deepens its colour by this share for each unit of log brightness.
SHADE_SATURATION = 0.4
# A tone curve turns about this log brightness, which is middle grey.
PIVOT = math.log(110 + DARK)
# Luma less the mean log channel, for each unit of the two chromaticities. A change of saturation keeps luma.
LUMA_OF_RED, LUMA_OF_YELLOW = -0.144, 0.219
# A channel clips at these logarithms.
BLACK, WHITE = math.log(DARK), math.log(255 + DARK)

# From this far below white, a colour deviates by up to the second value of what the light did to its chromaticity.
CLIPPING_RANGE, CLIPPED_SHARE = 0.15, 0.7

# The prior deviations of a cast, of the saturation and of the contrast, and how far the last two may go.
CAST_DEVIATION, SATURATION_DEVIATION, CONTRAST_DEVIATION = 0.2, 0.45, 0.25
MIN_SATURATION, MAX_SATURATION, MIN_CONTRAST, MAX_CONTRAST = 0.25, 2.6, 0.6, 1.6
# How exactly the spread of an object's chromaticities, and of its brightness, is known from its probes together.
CHROMA_NOISE, BRIGHTNESS_NOISE = 0.12, 0.12
# A bare mesh is drawn lit from the camera. Other lights keep about this share of that shading.
BARE_CONTRAST = 0.35
# The ridge of the regression of brightness on position, and a factor that damps its steps.
SLOPE_RIDGE, SLOPE_DAMPING = 0.03, 1.3
# The width of the mean shift's kernel at each step. A bare mesh's first is so wide that every colour counts.
WIDTHS, ANY_COLOUR_WIDTH = (3.0, 1.75, 0.5, 0.5), 40.0
# What each unit of width adds: to the deviations of brightness and chromaticity, and to that of saturation as a share.
BRIGHTNESS_WIDTH, CHROMA_WIDTH, SATURATION_WIDTH = 0.2, 0.07, 0.35

# The columns of a block of what the image shows at area probes: a log colour, and 1 where there is one.
SEEN, SHOWS = 0, 3


class Light(NamedTuple):
    shift: Triple
    """Of log colour."""
    slope: Triple
    """Of log brightness through the unit frame, which light from one side causes."""
    saturation: float
    """The factor on chromaticities: 0 in a grey image."""
    contrast: float
    """The factor on log brightness."""

    @staticmethod
    def of(numbers: np.ndarray) -> "Light":
        """The reverse of `write_light`."""
        a, b, c, x, y, z, saturation, contrast = numbers.tolist()
        return Light((a, b, c), (x, y, z), saturation, contrast)


LIGHT_NUMBERS = 8
Spread = tuple[Lanes, Lanes, Lanes, Lanes]
"""The variance of brightness, that of both chromaticities, and a further deviation of the two together."""


@inlined
def write_light(light: Light, out: np.ndarray) -> None:
    for k, value in enumerate(light.shift + light.slope + (light.saturation, light.contrast)):
        out[k] = value


@inlined
def spread_of(expected: Triple, slack: Triple) -> Spread:
    """Of the density of a colour, widened by `slack`."""
    hue = HUE_DEVIATION**2 + HUE_SHARE**2 * (expected[1] * expected[1] + expected[2] * expected[2])
    return (
        BRIGHTNESS_DEVIATION**2 + slack[0] * slack[0],
        hue + (slack[1] * slack[1] + slack[2] * slack[2]) * 0.5,
        SATURATION_SHARE * expected[1],
        SATURATION_SHARE * expected[2],
    )


@inlined
def lit_spread(colour: Triple, expected: Triple, slack: Triple) -> Spread:
    """Of a colour that `lit` has made the expected one. Where that is clipped, shaded parts keep more of their own."""
    of_brightness, of_hue, u, v = spread_of(expected, slack)
    brightest = expected[0] + max(expected[2] * (1 / 3) + abs(expected[1]) * 0.5, expected[2] * (-2 / 3))
    clipped = CLIPPED_SHARE * min(max((brightest - WHITE) * (1 / CLIPPING_RANGE) + 1, 0.0), 1.0)
    return of_brightness, of_hue, u + clipped * (colour[1] - expected[1]), v + clipped * (colour[2] - expected[2])


@inlined
def chroma_misfit(error: Triple, spread: Spread) -> Lanes:
    """The squared Mahalanobis length of the two chromaticities."""
    (_, b, c), (_, variance, u, v) = error, spread
    whole, along = variance + u * u + v * v, b * u + c * v
    return ((b * b + c * c) * whole - along * along) / (variance * whole)


@inlined
def agreement(error: Triple, spread: Spread) -> Lanes:
    """`bell` of the squared Mahalanobis length: from 0 to 1."""
    return bell(error[0] * error[0] / spread[0] + chroma_misfit(error, spread))


@inlined
def toned(difference: Triple, light: Light) -> Triple:
    """A difference of two colours, under the light's saturation and contrast."""
    brightness, red, yellow = difference
    luma = (1 - light.saturation) * (LUMA_OF_RED * red + LUMA_OF_YELLOW * yellow)
    return light.contrast * brightness + luma, light.saturation * red, light.saturation * yellow


@inlined
def lit(colour: Triple, point: Triple, light: Light) -> Triple:
    """The colour of a point under this light, with each channel clipped as a camera clips it."""
    brightness, red, yellow = toned((colour[0] - PIVOT, colour[1], colour[2]), light)
    shade = dot(point, light.slope)
    brightness, depth = brightness + shade + (PIVOT + light.shift[0]), 1 - SHADE_SATURATION * shade
    red, yellow = depth * red + light.shift[1], depth * yellow + light.shift[2]
    warm = brightness + yellow * (1 / 3)
    r, g, b = _clipped(warm + red * 0.5), _clipped(warm - red * 0.5), _clipped(warm - yellow)
    return (r + g + b) * (1 / 3), r - g, (r + g) * 0.5 - b


@inlined
def _clipped(channel: Lanes) -> Lanes:
    return min(max(channel, BLACK), WHITE)


@inlined
def fit_light(probes: np.ndarray, seen: np.ndarray, is_grey: bool, is_bare: bool) -> Light:
    """The light that most of these blocks of area probes agree on: mean shift from none, with a narrowing kernel."""
    none = 0.0, 0.0, 0.0
    light = Light(none, none, 0.0 if is_grey else 1.0, BARE_CONTRAST if is_bare else 1.0)
    for step in range(len(WIDTHS)):
        moments = _weighted_moments(probes, seen, light, ANY_COLOUR_WIDTH if is_bare and step == 0 else WIDTHS[step])
        light = _improved(light, moments, step > 0, not (is_grey or is_bare), step > 0 and not is_bare)
    return light


class _Moments(NamedTuple):
    """Over the probes, weighted by their agreement. An error is the colour seen less the one expected."""

    error: Triple
    colour: Triple
    point: Triple
    brightness_variance: float
    chroma_variance: float
    point_variance: float
    error_by_brightness: float
    """A covariance, as are the next two."""
    error_by_chroma: float
    error_by_point: Triple


@inlined
def _weighted_moments(probes: np.ndarray, seen: np.ndarray, light: Light, width: float) -> _Moments:
    zero = full(0.0)
    weights = brightness2 = chroma2 = point2 = by_brightness = by_chroma = zero
    errors = colours = points = by_point = zero, zero, zero
    widening = zero + BRIGHTNESS_WIDTH * width, zero + CHROMA_WIDTH * width, zero + CHROMA_WIDTH * width
    stretch = 1 + SATURATION_WIDTH * width
    for n in range(len(probes)):
        point, colour = load_three(probes[n], POINT), load_three(probes[n], COLOUR)
        expected = lit(colour, point, light)
        error, colour = minus(load_three(seen[n], SEEN), expected), (colour[0] - PIVOT, colour[1], colour[2])
        of_brightness, of_hue, u, v = spread_of(expected, plus(load_three(probes[n], STEP), widening))
        weight = load(seen, (n, SHOWS)) * agreement(error, (of_brightness, of_hue, stretch * u, stretch * v))
        weighted = times(weight, colour)
        weights, errors, colours = weights + weight, plus(errors, times(weight, error)), plus(colours, weighted)
        points, by_point = plus(points, times(weight, point)), plus(by_point, times(weight * error[0], point))
        brightness2 += weighted[0] * colour[0]
        chroma2 += weighted[1] * colour[1] + weighted[2] * colour[2]
        point2 += weight * dot(point, point)
        by_brightness += weighted[0] * error[0]
        by_chroma += weighted[1] * error[1] + weighted[2] * error[2]
    share = 1 / (0.01 + total(weights))
    e, c, p = totals(errors, share), totals(colours, share), totals(points, share)
    return _Moments(
        e,
        c,
        p,
        max(total(brightness2) * share - c[0] ** 2, 0.0),
        max(total(chroma2) * share - c[1] ** 2 - c[2] ** 2, 0.0),
        max(total(point2) * share - dot(p, p), 0.0),
        total(by_brightness) * share - c[0] * e[0],
        total(by_chroma) * share - c[1] * e[1] - c[2] * e[2],
        minus(totals(by_point, share), times(e[0], p)),
    )


@inlined
def _improved(light: Light, moments: _Moments, of_slope: bool, of_saturation: bool, of_contrast: bool) -> Light:
    """One step of ridge regression for each part. The shift then takes up the mean error that is left."""
    _, red, yellow = moments.colour
    # The probes spread about evenly in two directions.
    gain = of_slope / (SLOPE_DAMPING * moments.point_variance / 2 + SLOPE_RIDGE)
    tilt = times(gain, minus(moments.error_by_point, times(SLOPE_RIDGE, light.slope)))
    saturation, contrast, shift = light.saturation, light.contrast, plus(light.shift, moments.error)
    if of_saturation:
        # On an object of one colour, only the two priors say whether a change is a cast or the saturation.
        pull = (red * shift[1] + yellow * shift[2]) / CAST_DEVIATION**2 + moments.error_by_chroma / CHROMA_NOISE**2
        precision = (red**2 + yellow**2) / CAST_DEVIATION**2 + moments.chroma_variance / CHROMA_NOISE**2
        saturation = _towards(saturation, pull, precision, SATURATION_DEVIATION, MIN_SATURATION, MAX_SATURATION)
    if of_contrast:
        pull, precision = moments.error_by_brightness, moments.brightness_variance
        pull, precision = pull / BRIGHTNESS_NOISE**2, precision / BRIGHTNESS_NOISE**2
        contrast = _towards(contrast, pull, precision, CONTRAST_DEVIATION, MIN_CONTRAST, MAX_CONTRAST)
    changed = Light(shift, plus(light.slope, tilt), saturation, contrast)
    a, b, c = minus(shift, minus(toned(moments.colour, changed), toned(moments.colour, light)))
    return Light((a - dot(tilt, moments.point), b, c), changed.slope, saturation, contrast)


@inlined
def _towards(factor: float, pull: float, precision: float, deviation: float, least: float, most: float) -> float:
    """A Newton step of a factor whose prior is normal about 1."""
    return min(max(factor + (pull - (factor - 1) / deviation**2) / (precision + 1 / deviation**2), least), most)
