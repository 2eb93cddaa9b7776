"""Comparing probes with an image: the light on the object, the colours of its area, and the edges near each probe.

The tolerances were found by coordinate descent on the log loss of telling right poses from wrong ones, in the
scenes that docs/how-it-works/recognition.md describes. None is critical within a factor of 1.4.
"""

import numpy as np

from viewsphere.appearance.colour import (
    Colour,
    colour_bin,
    contrast,
    dot,
    log_colour,
    minus,
    plus,
    three,
    times,
    usual_density,
)
from viewsphere.appearance.probes import COLOUR, NORMAL, POINT, SIDE_PX, STEP, TRUST
from viewsphere.compute.kernels import f32, inlined
from viewsphere.geometry.chart import Placement, project_posed, sample
from viewsphere.geometry.matches import JACOBIAN, OFFSETS, PEAKS, RATIOS, SHARE

# Deviations of log colour. Shading changes brightness most, saturation by a share of itself, and hue little.
BRIGHTNESS_DEVIATION, SATURATION_SHARE, HUE_DEVIATION, HUE_SHARE = 0.42, 0.25, 0.075, 0.08
SHADE_SATURATION, SLOPE_RIDGE = 0.4, 0.03
# An inner edge's step deviates by this share of itself, and by this much noise.
STEP_SHARE, STEP_NOISE = 0.63, 0.06
# The step of log colour at which an outline counts half.
HALF_OUTLINE = 0.12
# The tangent of the angle by which an edge deviates from the expected direction.
SLANT_DEVIATION = 0.52
# Edges that fit perfectly, for each pixel along a line through clutter.
CLUTTER_RATE = 0.03
# Fainter steps, in grey levels, are noise.
MIN_EDGE = 2.5
# The peak of the object's colour density, and a floor under the background's.
PEAK_DENSITY, BACKGROUND_FLOOR = 15, 0.2
# The squared radius, over the image's area, of an object that covers about a tenth of it.
FILLING_SHARE = 0.07
Light = tuple[Colour, tuple[float, float, float]]
"""A shift of log colour, and the slope of log brightness through the unit frame that light from one side causes."""
Spread = tuple[float, float, float, float]
"""The variance of brightness, that of both chromaticities, and a further deviation of the two together."""


@inlined
def _bell(squared: float) -> float:
    """exp(-squared / 2) with heavier tails, and far cheaper."""
    root = 6 / (6 + squared)
    return root * root * root


@inlined
def spread_of(expected: Colour, slack: Colour) -> Spread:
    """Of the normal density of a colour, widened by `slack`."""
    hue = HUE_DEVIATION**2 + HUE_SHARE**2 * (expected[1] * expected[1] + expected[2] * expected[2])
    chroma = hue + (slack[1] * slack[1] + slack[2] * slack[2]) / 2
    return (
        BRIGHTNESS_DEVIATION**2 + slack[0] * slack[0],
        chroma,
        SATURATION_SHARE * expected[1],
        SATURATION_SHARE * expected[2],
    )


@inlined
def chroma_misfit(error: Colour, spread: Spread) -> float:
    """The squared Mahalanobis length of the two chromaticities."""
    (_, b, c), (_, variance, u, v) = error, spread
    total = variance + u * u + v * v
    return ((b * b + c * c) * total - (b * u + c * v) ** 2) / (variance * total)


@inlined
def agreement(seen: Colour, expected: Colour, spread: Spread) -> float:
    """From 0 to 1."""
    error = minus(seen, expected)
    return _bell(error[0] * error[0] / spread[0] + chroma_misfit(error, spread))


@inlined
def lit(colour: Colour, point: tuple[float, float, float], light: Light) -> Colour:
    """The colour of a point under this light. The shaded side is lit by the object itself, which deepens its colour."""
    shade = dot(point, light[1])
    saturation = 1 - SHADE_SATURATION * shade
    return plus((colour[0] + shade, saturation * colour[1], saturation * colour[2]), light[0])


@inlined
def match_area(at: Placement, background: np.ndarray, probes: np.ndarray, seen: np.ndarray, found: np.ndarray) -> Light:
    """The light that most probes agree on.

    Fills `found` with each probe's agreement and its density over the background's. `seen` is scratch space.
    """
    for n in range(len(probes)):
        x, y, _, _ = project_posed(at.rotation, at.translation, at.lens, three(probes[n], POINT))
        red, green, blue = sample(at.pixels, at.level, x, y)
        seen[n, 0], seen[n, 1], seen[n, 2] = log_colour((max(red, f32(0)), green, blue))
        seen[n, 3] = red >= 0 and probes[n, TRUST] > 0
    light = _fit_light(probes, seen)
    # An object that fills much of the image makes its own colours common there, so the image no longer tells.
    filled = min(at.radius_px**2 / (at.level[1] * at.level[2]) / FILLING_SHARE, 1.0)
    for n in range(len(probes)):
        colour, expected = three(seen[n], 0), three(probes[n], COLOUR)
        spread = spread_of(expected, three(probes[n], STEP))
        found[n, 0] = seen[n, 3] * agreement(colour, lit(expected, three(probes[n], POINT), light), spread)
        density = (1 - filled) * background[colour_bin(colour)] + filled * usual_density(colour)
        ratio = PEAK_DENSITY * found[n, 0] / (density + BACKGROUND_FLOOR)
        found[n, 1] = ratio if seen[n, 3] else 1
    return light


@inlined
def _fit_light(probes: np.ndarray, seen: np.ndarray) -> Light:
    """By mean shift from the light of the capture, with a narrowing kernel."""
    light = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    for attempt in range(4):
        total, shift, width = 0.01, (0.0, 0.0, 0.0), max(3 - 1.25 * attempt, 0.5)
        moment, centre, extent = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), 0.0
        for n in range(len(probes)):
            point, colour = three(probes[n], POINT), three(probes[n], COLOUR)
            spread = spread_of(colour, plus(three(probes[n], STEP), (0.2 * width, 0.07 * width, 0.07 * width)))
            error = minus(three(seen[n], 0), lit(colour, point, light))
            weight = seen[n, 3] * agreement(error, (0.0, 0.0, 0.0), spread)
            total, shift = total + weight, plus(shift, times(weight, error))
            moment, centre = plus(moment, times(weight * error[0], point)), plus(centre, times(weight, point))
            extent += weight * dot(point, point)
        shift, centre = times(1 / total, shift), times(1 / total, centre)
        # A ridge regression of brightness on position, taking the probes to spread evenly in two directions.
        variance = max(extent / total - dot(centre, centre), 0.0) / 2
        covariance = minus(times(1 / total, moment), times(shift[0], centre))
        slope = times((attempt > 0) / (1.3 * variance + SLOPE_RIDGE), minus(covariance, times(SLOPE_RIDGE, light[1])))
        light = plus(light[0], (shift[0] - dot(slope, centre), shift[1], shift[2])), plus(light[1], slope)
    return light


@inlined
def match_edge(
    at: Placement, probe: np.ndarray, is_outline: bool, light: Light, reach: int, line: np.ndarray, match: np.ndarray
) -> tuple[float, float]:
    """Fill `match` with the edges within `reach` steps along a probe's normal. `line` is scratch space.

    For an outline, returns how well the colours just inside and just outside agree with the object's.
    """
    for k in range(len(match)):
        match[k] = 0
    if probe[TRUST] == 0:
        return 0.0, 0.0
    x, y, nx, ny = _search_line(at, probe, match)
    middle, darkest = reach + 2, f32(0)
    for j in range(2 * middle + 1):
        line[j, 0], line[j, 1], line[j, 2] = sample(at.pixels, at.level, x + (j - middle) * nx, y + (j - middle) * ny)
        darkest = min(darkest, line[j, 0])
    if darkest < 0:
        return 0.0, 0.0
    for j in range(1, 2 * middle):
        across = minus(three(line[j + 1], 0), three(line[j - 1], 0))
        line[j, 3] = np.sqrt(contrast(across, across))
    match[SHARE], expected = probe[TRUST], lit(three(probe, COLOUR), three(probe, POINT), light)
    for j in range(2, 2 * middle - 1):
        before, here, after = line[j - 1, 3], line[j, 3], line[j + 1, 3]
        if (here > before) & (here >= after) & (here > MIN_EDGE):
            peak = j + (after - before) / (2 * (2 * here - after - before))
            sides = _log_colour_along(line, peak - SIDE_PX), _log_colour_along(line, peak + SIDE_PX)
            fit = _outline_fit(probe, sides, expected) if is_outline else _inner_fit(probe, sides, expected)
            if fit > 0.01:
                u, v = x + (peak - middle) * nx, y + (peak - middle) * ny
                along = minus(sample(at.pixels, at.level, u - ny, v + nx), sample(at.pixels, at.level, u + ny, v - nx))
                fit *= _bell((contrast(along, along) + 2) / (here * SLANT_DEVIATION) ** 2)
                _keep_if_among_best(match, peak - middle, fit / CLUTTER_RATE)
    if not is_outline:
        return 0.0, 0.0
    spread = spread_of(three(probe, COLOUR), (0.1 + probe[STEP], 0.03, 0.03))
    inside, outside = log_colour(three(line[middle - 2], 0)), log_colour(three(line[middle + 2], 0))
    return agreement(inside, expected, spread), agreement(outside, expected, spread)


@inlined
def _search_line(at: Placement, probe: np.ndarray, match: np.ndarray) -> tuple[float, float, float, float]:
    """The probe's pixel and one step along its normal. Fills the match's Jacobian, in steps."""
    x, y, dx, dy = project_posed(at.rotation, at.translation, at.lens, three(probe, POINT))
    (a, b, c), R = three(probe, NORMAL), at.rotation
    tx, ty = R[0, 0] * a + R[0, 1] * b + R[0, 2] * c, R[1, 0] * a + R[1, 1] * b + R[1, 2] * c
    tz = R[2, 0] * a + R[2, 1] * b + R[2, 2] * c
    nx, ny = dx[0] * tx + dx[1] * ty + dx[2] * tz, dy[0] * tx + dy[1] * ty + dy[2] * tz
    scale = at.step / np.sqrt(nx * nx + ny * ny + 1e-12)
    for k in range(6):
        match[JACOBIAN + k] = (nx * dx[k] + ny * dy[k]) * (scale / at.step**2)
    return x, y, nx * scale, ny * scale


@inlined
def _log_colour_along(line: np.ndarray, position: float) -> Colour:
    a, b, share = line[np.uint32(position)], line[np.uint32(position + 1)], f32(position - np.floor(position))
    return log_colour((a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * (b[2] - a[2])))


@inlined
def _outline_fit(probe: np.ndarray, sides: tuple[Colour, Colour], expected: Colour) -> float:
    """About 1 for a clear step from the object's colour to another."""
    a, b, c = minus(sides[1], sides[0])
    size = a * a + 3 * (b * b + c * c)
    # Blur, and the coarse chroma of JPEG and video, carry some of the outside colour in.
    spread = spread_of(
        three(probe, COLOUR), (0.1 + 0.2 * abs(a) + probe[STEP], 0.03 + 0.25 * abs(b), 0.03 + 0.25 * abs(c))
    )
    own, other = agreement(sides[0], expected, spread), agreement(sides[1], expected, spread)
    return size * (0.02 + own) * (own + 0.1) / ((size + HALF_OUTLINE**2) * (own + other + 0.1))


@inlined
def _inner_fit(probe: np.ndarray, sides: tuple[Colour, Colour], expected: Colour) -> float:
    """About 1 for the expected step from the expected colour."""
    step, (a, b, c) = minus(sides[1], sides[0]), three(probe, STEP)
    if step[0] * a + step[1] * b + step[2] * c <= 0:
        return 0.0
    stray = STEP_SHARE**2 * (a * a + b * b + c * c) + STEP_NOISE**2
    spread = spread_of(three(probe, COLOUR), (0.1 + 0.3 * abs(a), 0.03 + 0.3 * abs(b), 0.03 + 0.3 * abs(c)))
    return agreement(step, (a, b, c), (stray, stray / 2, 0.0, 0.0)) * (0.2 + agreement(sides[0], expected, spread))


@inlined
def _keep_if_among_best(match: np.ndarray, offset: float, ratio: float) -> None:
    weakest = 0
    for k in range(1, PEAKS):
        weakest = k if match[RATIOS + k] < match[RATIOS + weakest] else weakest
    if ratio > match[RATIOS + weakest]:
        match[OFFSETS + weakest], match[RATIOS + weakest] = offset, ratio
