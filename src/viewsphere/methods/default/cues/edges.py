"""Searching an image for the edges that a block of probes expects, each along its normal."""

import math

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, Triple, full, load, load_three, store, store_three, where
from viewsphere.geometry.matches import JACOBIAN, OFFSETS, PEAKS, RATIOS, SHARE, bell
from viewsphere.geometry.vectors import dot, minus, turned
from viewsphere.imaging.colour import contrast, log_colour
from viewsphere.imaging.pyramid import PosedLevel, project_posed
from viewsphere.imaging.sampling import between, peak_shift, sample
from viewsphere.methods.default.cues.light import Light, agreement, lit, lit_spread, spread_of, toned
from viewsphere.methods.default.probes import COLOUR, NORMAL, POINT, STEP, TRUST

# An inner edge's step deviates by this share of itself, and by this much noise.
STEP_SHARE, STEP_NOISE = 0.63, 0.06
# The step of log colour at which an outline counts half, and at which a bare mesh's crease does.
HALF_OUTLINE, HALF_CREASE = 0.12, 0.08
# In the size of such a step, a squared chromaticity counts this many times a squared brightness.
CHROMA_WEIGHT = 3
# Beside any edge, brightness and chromaticity stray by this much more than elsewhere.
EDGE_SLACK, EDGE_CHROMA_SLACK = 0.1, 0.03
# Blur, and the coarse chroma of JPEG and video, carry these shares of the step into the colours beside it.
OUTLINE_BLEED, OUTLINE_CHROMA_BLEED, INNER_BLEED = 0.2, 0.25, 0.3
# What an edge is still worth with the wrong colour behind it: an outline, and an inner edge.
OUTLINE_FLOOR, INNER_FLOOR = 0.08, 0.2
# An outline is discounted by the chance that the object's colour is on its outer side, with this much added to both.
SIDE_FLOOR = 0.1
# The tangent of the angle by which an edge deviates from the expected direction, and the noise of that, squared.
SLANT_DEVIATION, SLANT_NOISE = 0.52, 2
# An edge of any colours counts as the probe's within about this many steps.
NEAR_PX = 1.0
# Edges that fit perfectly, for each pixel along a line through clutter.
CLUTTER_RATE = 0.03
# Fainter steps, in grey levels, are noise, and poorer fits are dropped.
MIN_EDGE, MIN_FIT = 2.5, 0.01
# Each step of a line holds a colour and then the strength of the edge there. The longest line has this many.
_STRENGTH, LINE_STEPS = 3, 2 * PEAKS + 4
# The columns of a block of findings: how well the colours two steps behind and ahead of a probe agree with the one
# that it expects behind, and how clear an edge of any colours runs the right way there. Each is from 0 to 1.
BEHIND, AHEAD, ANY_EDGE = 0, 1, 2
OUTLINE, PRINT, CREASE = range(3)
"""The kinds of edge. An inner edge is print, unless the model is a bare mesh."""


@inlined
def match_edges(
    at: PosedLevel,
    probes: np.ndarray,
    kind: int,
    light: Light,
    reach: int,
    line: np.ndarray,
    matches: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fill `matches` with the edges within `reach` steps, which must be fewer than PEAKS. `line` is scratch space."""
    x, y, nx, ny = _search_lines(at, probes, matches)
    middle = reach + 2
    usable = _read_lines(at, x, y, nx, ny, middle, line) & (load(probes, TRUST) > 0)
    colour, shape = load_three(probes, COLOUR), full(0.0)
    expected = lit(colour, load_three(probes, POINT), light)
    wanted = toned(load_three(probes, STEP), light)
    wander = load(probes, STEP) if kind == OUTLINE else INNER_BLEED * abs(wanted[0])
    store(matches, SHARE, where(usable, load(probes, TRUST), 0.0))
    for slot in range(PEAKS):
        offset = ratio = full(0.0)
        if slot <= reach:
            is_edge, place, strength, sides = _edge_in_pair(line, 2 + 2 * slot, slot < reach)
            if kind == OUTLINE:
                fit = _outline_fit(sides, colour, expected, wander)
            else:
                fit = _print_fit(sides, expected, wanted) if kind == PRINT else _crease_fit(sides, expected)
            offset = place - middle
            u, v = x + offset * nx, y + offset * ny
            along = minus(sample(at.pixels, at.level, u - ny, v + nx), sample(at.pixels, at.level, u + ny, v - nx))
            straight = bell((contrast(along, along) + SLANT_NOISE) / (strength * strength * SLANT_DEVIATION**2))
            ratio = where(usable & is_edge & (fit > MIN_FIT), fit * straight * (1 / CLUTTER_RATE), 0.0)
            nearness = bell(offset * offset * (1 / NEAR_PX**2))
            clear = _clearness(minus(sides[1], sides[0]), HALF_OUTLINE)
            shape = max(shape, where(usable & is_edge, clear * straight * nearness, 0.0))
        store(matches, OFFSETS + slot, offset)
        store(matches, RATIOS + slot, ratio)
    spread = lit_spread(colour, expected, (EDGE_SLACK + wander, full(EDGE_CHROMA_SLACK), full(EDGE_CHROMA_SLACK)))
    behind, ahead = log_colour(load_three(line[middle - 2], 0)), log_colour(load_three(line[middle + 2], 0))
    store(found, BEHIND, where(usable, agreement(minus(behind, expected), spread), 0.0))
    store(found, AHEAD, where(usable, agreement(minus(ahead, expected), spread), 0.0))
    store(found, ANY_EDGE, shape)


@inlined
def _search_lines(at: PosedLevel, probes: np.ndarray, matches: np.ndarray) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Each probe's pixel and one step along its normal. Fills the matches' Jacobians, in steps."""
    x, y, dx, dy = project_posed(at.rotation, at.translation, at.lens, load_three(probes, POINT))
    normal = turned(at.rotation, load_three(probes, NORMAL))
    nx, ny = dot(dx[:3], normal), dot(dy[:3], normal)
    scale = at.step / math.sqrt(nx * nx + ny * ny + 1e-12)
    for k in range(6):
        store(matches, JACOBIAN + k, (nx * dx[k] + ny * dy[k]) * scale * (1 / at.step**2))
    return x, y, nx * scale, ny * scale


@inlined
def _read_lines(at: PosedLevel, x: Lanes, y: Lanes, nx: Lanes, ny: Lanes, middle: int, line: np.ndarray) -> Lanes:
    """Fills `line`, and says which lines have data throughout."""
    darkest = full(0.0)
    for j in range(2 * middle + 1):
        colour = sample(at.pixels, at.level, x + (j - middle) * nx, y + (j - middle) * ny)
        store_three(line[j], 0, colour)
        darkest = min(darkest, colour[0])
    for j in range(1, 2 * middle):
        across = minus(load_three(line[j + 1], 0), load_three(line[j - 1], 0))
        store(line, (j, _STRENGTH), math.sqrt(contrast(across, across)))
    return darkest >= 0


@inlined
def _edge_in_pair(line: np.ndarray, j: int, or_next: bool) -> tuple[Lanes, Lanes, Lanes, tuple[Triple, Triple]]:
    """Whether step j or the next is a peak, as only one can be; where; how strong; and the log colours beside it."""
    a, b = load(line, (j - 1, _STRENGTH)), load(line, (j, _STRENGTH))
    c, d = load(line, (j + 1, _STRENGTH)), load(line, (j + 2, _STRENGTH))
    later = (c > b) & or_next
    before, here, after = where(later, b, a), where(later, c, b), where(later, d, c)
    is_edge = (here > before) & (here >= after) & (here > MIN_EDGE)
    shift = where(is_edge, peak_shift(before, here, after), 0.0)
    # SIDE_PX is a step and a half, so both colours lie the same share of the way between two steps.
    behind = between(_either(line, j - 2, later), _either(line, j - 1, later), shift + 0.5)
    ahead = between(_either(line, j + 1, later), _either(line, j + 2, later), shift + 0.5)
    return is_edge, j + later + shift, here, (log_colour(behind), log_colour(ahead))


@inlined
def _either(line: np.ndarray, j: int, later: Lanes) -> Triple:
    (a, b, c), (x, y, z) = load_three(line[j], 0), load_three(line[j + 1], 0)
    return where(later, x, a), where(later, y, b), where(later, z, c)


@inlined
def _clearness(step: Triple, half: float) -> Lanes:
    size = step[0] * step[0] + CHROMA_WEIGHT * (step[1] * step[1] + step[2] * step[2])
    return size / (size + half**2)


@inlined
def _slack(step: Triple, bleed: float, chroma_bleed: float) -> Triple:
    a, b, c = abs(step[0]), abs(step[1]), abs(step[2])
    return EDGE_SLACK + bleed * a, EDGE_CHROMA_SLACK + chroma_bleed * b, EDGE_CHROMA_SLACK + chroma_bleed * c


@inlined
def _outline_fit(sides: tuple[Triple, Triple], colour: Triple, expected: Triple, wander: Lanes) -> Lanes:
    """About 1 for a clear step from the object's colour to another."""
    step = minus(sides[1], sides[0])
    a, b, c = _slack(step, OUTLINE_BLEED, OUTLINE_CHROMA_BLEED)
    spread = lit_spread(colour, expected, (a + wander, b, c))
    own, other = agreement(minus(sides[0], expected), spread), agreement(minus(sides[1], expected), spread)
    return _clearness(step, HALF_OUTLINE) * (OUTLINE_FLOOR + own) * (own + SIDE_FLOOR) / (own + other + SIDE_FLOOR)


@inlined
def _print_fit(sides: tuple[Triple, Triple], expected: Triple, wanted: Triple) -> Lanes:
    """Up to 1 + INNER_FLOOR, for the wanted step from the expected colour."""
    step, stray = minus(sides[1], sides[0]), STEP_SHARE**2 * dot(wanted, wanted) + STEP_NOISE**2
    fit = agreement(minus(step, wanted), (stray, stray * 0.5, full(0.0), full(0.0)))
    own = agreement(minus(sides[0], expected), spread_of(expected, _slack(wanted, INNER_BLEED, INNER_BLEED)))
    return where(dot(step, wanted) > 0, fit * (INNER_FLOOR + own), 0.0)


@inlined
def _crease_fit(sides: tuple[Triple, Triple], expected: Triple) -> Lanes:
    """About 1 for a clear step, of either sign, with the object's colour on both sides."""
    step = minus(sides[1], sides[0])
    spread = spread_of(expected, _slack(step, INNER_BLEED, 0.0))
    both = agreement(minus(sides[0], expected), spread) * agreement(minus(sides[1], expected), spread)
    return _clearness(step, HALF_CREASE) * (OUTLINE_FLOOR + math.sqrt(both))
