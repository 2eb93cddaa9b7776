"""Comparing probes with an image: the light on the object, the evidence of its area, and the edges near each probe."""

import numpy as np

from viewsphere.appearance.colour import Colour, colour_bin, contrast, log_colour, minus
from viewsphere.appearance.probes import COLOUR, NORMAL, POINT, SIDE_PX, STEP, TRUST
from viewsphere.compute import inlined
from viewsphere.geometry.chart import project_posed, sample
from viewsphere.geometry.matches import JACOBIAN, OFFSETS, PEAKS, RATIOS, SHARE

TUNE = np.zeros(24)
TUNE[:12] = 0.3, 0.06, 0.15, 0.2, 0.12, 0.1, 0.04, 0.1, 0.45, 0.06, 0.1, 0.7


@inlined
def three(row: np.ndarray, column: int) -> Colour:
    return row[column], row[column + 1], row[column + 2]


@inlined
def bell(squared: float) -> float:
    """exp(-squared / 2) with heavier tails, and far cheaper."""
    root = 6 / (6 + squared)
    return root * root * root


@inlined
def precisions(expected: Colour, slack: Colour, T: np.ndarray) -> Colour:
    """Of the normal density of a colour. Shading changes brightness far more than hue."""
    hue_variance = T[1] * T[1] + T[2] * T[2] * (expected[1] * expected[1] + expected[2] * expected[2])
    return 1 / (T[0] * T[0] + slack[0] * slack[0]), 1 / (hue_variance + slack[1] * slack[1]), 1 / (hue_variance + slack[2] * slack[2])


@inlined
def agreement(seen: Colour, expected: Colour, precision: Colour) -> float:
    a, b, c = minus(seen, expected)
    return bell(a * a * precision[0] + b * b * precision[1] + c * c * precision[2])


@inlined
def lit(colour: Colour, light: Colour) -> Colour:
    return colour[0] + light[0], colour[1] + light[1], colour[2] + light[2]


@inlined
def match_area(
    pixels: np.ndarray,
    level: tuple[int, int, int],
    lens: np.ndarray,
    background: np.ndarray,
    probes: np.ndarray,
    rotation: np.ndarray,
    translation: np.ndarray,
    seen: np.ndarray,
    found: np.ndarray,
    T: np.ndarray,
) -> Colour:
    """The shift of log colour that most probes agree on. Fills `ratios` with each one's density over background."""
    for n in range(len(probes)):
        point = three(probes[n], POINT)
        x, y, _, _ = project_posed(rotation, translation, lens, point[0], point[1], point[2])
        red, green, blue = sample(pixels, level, x, y)
        seen[n, 0], seen[n, 1], seen[n, 2] = log_colour(max(red, np.float32(0)), green, blue)
        seen[n, 3] = red >= 0 and probes[n, TRUST] > 0
    light = (0.0, 0.0, 0.0)
    for attempt in range(3):
        total, brightness, redness, yellowness, width = 0.01, 0.0, 0.0, 0.0, 3 - 1.25 * attempt
        for n in range(len(probes)):
            expected, slack = three(probes[n], COLOUR), lit(three(probes[n], STEP), (0.2 * width, 0.07 * width, 0.07 * width))
            weight = seen[n, 3] * agreement(three(seen[n], 0), lit(expected, light), precisions(expected, slack, T))
            shift = minus(three(seen[n], 0), expected)
            total, brightness = total + weight, brightness + weight * shift[0]
            redness, yellowness = redness + weight * shift[1], yellowness + weight * shift[2]
        light = brightness / total, redness / total, yellowness / total
    for n in range(len(probes)):
        colour, expected = three(seen[n], 0), three(probes[n], COLOUR)
        found[n, 0] = seen[n, 3] * agreement(colour, lit(expected, light), precisions(expected, three(probes[n], STEP), T))
        found[n, 1] = 15 * found[n, 0] / (background[colour_bin(colour)] + T[3]) if seen[n, 3] else 1
    return light


@inlined
def match_edges(
    pixels: np.ndarray,
    level: tuple[int, int, int],
    lens: np.ndarray,
    probes: np.ndarray,
    outline: int,
    rotation: np.ndarray,
    translation: np.ndarray,
    light: Colour,
    step: float,
    reach: int,
    line: np.ndarray,
    matches: np.ndarray,
    sides: np.ndarray,
    T: np.ndarray,
) -> None:
    """Fill a row of `matches` for each probe with the edges within `reach` steps along its normal."""
    length = 2 * reach + 5
    for n in range(len(probes)):
        probe, match = probes[n], matches[n]
        for k in range(len(match)):
            match[k] = 0
        if probe[TRUST] == 0:
            continue
        x, y, dx, dy = project_posed(rotation, translation, lens, probe[POINT], probe[POINT + 1], probe[POINT + 2])
        a, b, c = three(probe, NORMAL)
        tx = rotation[0, 0] * a + rotation[0, 1] * b + rotation[0, 2] * c
        ty = rotation[1, 0] * a + rotation[1, 1] * b + rotation[1, 2] * c
        tz = rotation[2, 0] * a + rotation[2, 1] * b + rotation[2, 2] * c
        nx, ny = dx[0] * tx + dx[1] * ty + dx[2] * tz, dy[0] * tx + dy[1] * ty + dy[2] * tz
        scale = step / np.sqrt(nx * nx + ny * ny + 1e-12)
        nx, ny, darkest = nx * scale, ny * scale, np.float32(0)
        for j in range(length):
            line[j, 0], line[j, 1], line[j, 2] = sample(pixels, level, x + (j - reach - 2) * nx, y + (j - reach - 2) * ny)
            darkest = min(darkest, line[j, 0])
        if darkest < 0:
            continue
        for k in range(6):
            match[JACOBIAN + k] = (nx * dx[k] + ny * dy[k]) / (step * step)
        for j in range(1, length - 1):
            across = minus(three(line[j + 1], 0), three(line[j - 1], 0))
            line[j, 3] = np.sqrt(contrast(across, across))
        expected = lit(three(probe, COLOUR), light)
        if n < outline:
            precision = precisions(three(probe, COLOUR), (0.1, 0.03, 0.03), T)
            sides[n, 0] = agreement(_log_colour_along(line, reach + 0.0), expected, precision)
            sides[n, 1] = agreement(_log_colour_along(line, reach + 4.0), expected, precision)
        clutter = T[6]
        for j in range(2, length - 2):
            before, here, after = line[j - 1, 3], line[j, 3], line[j + 1, 3]
            if not ((here > before) & (here >= after) & (here > 2.5)):
                continue
            shift = (after - before) / (2 * (2 * here - after - before))
            behind, ahead = _log_colour_along(line, j + shift - SIDE_PX), _log_colour_along(line, j + shift + SIDE_PX)
            fit = _outline_fit(probe, behind, ahead, expected, T) if n < outline else _inner_fit(probe, behind, ahead, expected, T)
            if fit < 0.01:
                continue
            offset = j + shift - reach - 2
            left = sample(pixels, level, x + offset * nx - ny, y + offset * ny + nx)
            along = minus(left, sample(pixels, level, x + offset * nx + ny, y + offset * ny - nx))
            clutter += fit / (2 * reach + 1) * T[11]
            fit *= bell((contrast(along, along) + 2) / (here * here * T[7]))
            weakest = RATIOS
            for k in range(RATIOS + 1, RATIOS + PEAKS):
                weakest = k if match[k] < match[weakest] else weakest
            if fit > match[weakest]:
                match[weakest], match[weakest - RATIOS + OFFSETS] = fit, offset
        for k in range(PEAKS):
            match[RATIOS + k] /= clutter
        match[SHARE] = probe[TRUST]


@inlined
def _log_colour_along(line: np.ndarray, position: float) -> Colour:
    index = int(position)
    a, b, share = line[index], line[index + 1], np.float32(position - index)
    return log_colour(a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * (b[2] - a[2]))


@inlined
def _outline_fit(probe: np.ndarray, inside: Colour, outside: Colour, expected: Colour, T: np.ndarray) -> float:
    """From 0 to 1: a clear step, from the object's colour to another."""
    a, b, c = minus(outside, inside)
    size = a * a + 3 * (b * b + c * c)
    # Blur, and the coarse chroma of JPEG and video, carry some of the outside colour in.
    precision = precisions(three(probe, COLOUR), (0.1 + 0.2 * abs(a), 0.03 + 0.25 * abs(b), 0.03 + 0.25 * abs(c)), T)
    own, other = agreement(inside, expected, precision), agreement(outside, expected, precision)
    return size * (T[5] * 0.2 + own) * (own + 0.1) / ((size + T[4] * T[4]) * (own + other + 0.1))


@inlined
def _inner_fit(probe: np.ndarray, behind: Colour, ahead: Colour, expected: Colour, T: np.ndarray) -> float:
    """From 0 to 1: the expected step, from about the expected colour."""
    step, (a, b, c) = minus(ahead, behind), three(probe, STEP)
    if step[0] * a + step[1] * b + step[2] * c <= 0:
        return 0.0
    tolerance = 1 / (T[8] * T[8] * (a * a + b * b + c * c) + T[9] * T[9])
    precision = precisions(three(probe, COLOUR), (0.1 + 0.3 * abs(a), 0.03 + 0.3 * abs(b), 0.03 + 0.3 * abs(c)), T)
    return agreement(step, (a, b, c), (tolerance, 2 * tolerance, 2 * tolerance)) * (T[10] + agreement(behind, expected, precision))
