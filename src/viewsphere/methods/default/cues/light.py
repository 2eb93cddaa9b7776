"""How well a colour agrees with an expected one, and the light under which most of an object's colours do.

The tolerances here and in `edges.py` were found by coordinate descent on the log loss of telling right poses from wrong
ones, in the scenes that docs/how-it-works/recognition.md describes. None is critical within a factor of 1.4.
"""

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, Triple, full, gather, load, load_three, store, store_three, total, where
from viewsphere.geometry.matches import bell
from viewsphere.geometry.vectors import dot, minus, plus, times
from viewsphere.imaging.colour import colour_bin, log_colour, usual_density
from viewsphere.imaging.pyramid import PosedLevel, project_posed
from viewsphere.imaging.sampling import sample
from viewsphere.methods.default.probes import COLOUR, POINT, STEP, TRUST

# Deviations of log colour. Shading changes brightness most, saturation by a share of itself, and hue little.
BRIGHTNESS_DEVIATION, SATURATION_SHARE, HUE_DEVIATION, HUE_SHARE = 0.42, 0.25, 0.075, 0.08
SHADE_SATURATION, SLOPE_RIDGE = 0.4, 0.03
# The peak of the object's colour density, and a floor under the background's.
PEAK_DENSITY, BACKGROUND_FLOOR = 15, 0.2
# The squared radius, over the image's area, of an object that covers about a tenth of it.
FILLING_SHARE = 0.07
Light = tuple[Triple, Triple]
"""A shift of log colour, and the slope of log brightness through the unit frame that light from one side causes."""
Spread = tuple[Lanes, Lanes, Lanes, Lanes]
"""The variance of brightness, that of both chromaticities, and a further deviation of the two together."""


@inlined
def spread_of(expected: Triple, slack: Triple) -> Spread:
    """Of the normal density of a colour, widened by `slack`."""
    hue = HUE_DEVIATION**2 + HUE_SHARE**2 * (expected[1] * expected[1] + expected[2] * expected[2])
    return (
        BRIGHTNESS_DEVIATION**2 + slack[0] * slack[0],
        hue + (slack[1] * slack[1] + slack[2] * slack[2]) * 0.5,
        SATURATION_SHARE * expected[1],
        SATURATION_SHARE * expected[2],
    )


@inlined
def chroma_misfit(error: Triple, spread: Spread) -> Lanes:
    """The squared Mahalanobis length of the two chromaticities."""
    (_, b, c), (_, variance, u, v) = error, spread
    whole, along = variance + u * u + v * v, b * u + c * v
    return ((b * b + c * c) * whole - along * along) / (variance * whole)


@inlined
def agreement(error: Triple, spread: Spread) -> Lanes:
    """From 0 to 1."""
    return bell(error[0] * error[0] / spread[0] + chroma_misfit(error, spread))


@inlined
def lit(colour: Triple, point: Triple, light: Light) -> Triple:
    """The colour of a point under this light. The shaded side is lit by the object itself, which deepens its colour."""
    shade, shift = dot(point, light[1]), light[0]
    saturation = 1 - SHADE_SATURATION * shade
    return colour[0] + shade + shift[0], saturation * colour[1] + shift[1], saturation * colour[2] + shift[2]


@inlined
def match_area(
    at: PosedLevel, background: np.ndarray, probes: np.ndarray, seen: np.ndarray, found: np.ndarray
) -> Light:
    """The light that most of these blocks of probes agree on.

    Fills `found` with each probe's agreement and its density over the background's. `seen` is scratch space.
    """
    for n in range(len(probes)):
        x, y, _, _ = project_posed(at.rotation, at.translation, at.lens, load_three(probes[n], POINT))
        colour = sample(at.pixels, at.level, x, y)
        store_three(seen[n], 0, log_colour(colour))
        store(seen, (n, 3), (colour[0] >= 0) & (load(probes, (n, TRUST)) > 0))
    light = _fit_light(probes, seen)
    # An object that fills much of the image makes its own colours common there, so the image no longer tells.
    filled = min(at.radius_px**2 / (at.level[1] * at.level[2]) / FILLING_SHARE, 1.0)
    for n in range(len(probes)):
        colour, expected, shows = load_three(seen[n], 0), load_three(probes[n], COLOUR), load(seen, (n, 3))
        error = minus(colour, lit(expected, load_three(probes[n], POINT), light))
        agrees = shows * agreement(error, spread_of(expected, load_three(probes[n], STEP)))
        density = (1 - filled) * gather(background, colour_bin(colour), shows > 0) + filled * usual_density(colour)
        store(found, (n, 0), agrees)
        store(found, (n, 1), where(shows > 0, PEAK_DENSITY * agrees / (density + BACKGROUND_FLOOR), 1.0))
    return light


@inlined
def _fit_light(probes: np.ndarray, seen: np.ndarray) -> Light:
    """By mean shift from the light of the capture, with a narrowing kernel."""
    light, zero = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0)), full(0.0)
    for attempt in range(4):
        width, weights, extents = max(3 - 1.25 * attempt, 0.5), zero, zero
        errors = moments = points = zero, zero, zero
        for n in range(len(probes)):
            point, colour = load_three(probes[n], POINT), load_three(probes[n], COLOUR)
            slack = plus(load_three(probes[n], STEP), (0.2 * width + zero, 0.07 * width + zero, 0.07 * width + zero))
            error = minus(load_three(seen[n], 0), lit(colour, point, light))
            weight = load(seen, (n, 3)) * agreement(error, spread_of(colour, slack))
            weights, errors = weights + weight, plus(errors, times(weight, error))
            moments, points = plus(moments, times(weight * error[0], point)), plus(points, times(weight, point))
            extents += weight * dot(point, point)
        share = 1 / (0.01 + total(weights))
        shift, centre = _summed(errors, share), _summed(points, share)
        # A ridge regression of brightness on position, taking the probes to spread evenly in two directions.
        variance = max(total(extents) * share - dot(centre, centre), 0.0) / 2
        covariance = minus(_summed(moments, share), times(shift[0], centre))
        slope = times((attempt > 0) / (1.3 * variance + SLOPE_RIDGE), minus(covariance, times(SLOPE_RIDGE, light[1])))
        light = plus(light[0], (shift[0] - dot(slope, centre), shift[1], shift[2])), plus(light[1], slope)
    return light


@inlined
def _summed(values: Triple, factor: float) -> Triple:
    return factor * total(values[0]), factor * total(values[1]), factor * total(values[2])
