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
from viewsphere.methods.default.cues.light import Light, agreement, lit, spread_of
from viewsphere.methods.default.probes import COLOUR, NORMAL, POINT, STEP, TRUST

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
# Each step of a line holds a colour and then the strength of the edge there. The longest line has this many.
_STRENGTH, LINE_STEPS = 3, 2 * PEAKS + 4


@inlined
def match_edges(
    at: PosedLevel,
    probes: np.ndarray,
    is_outline: bool,
    light: Light,
    reach: int,
    line: np.ndarray,
    matches: np.ndarray,
) -> tuple[Lanes, Lanes]:
    """Fill `matches` with the edges within `reach` steps, which must be fewer than PEAKS. `line` is scratch space.

    Returns how well the colours just behind and just ahead of each probe agree with the one that it expects behind.
    """
    x, y, nx, ny = _search_lines(at, probes, matches)
    middle, colour = reach + 2, load_three(probes, COLOUR)
    usable = _read_lines(at, x, y, nx, ny, middle, line) & (load(probes, TRUST) > 0)
    expected = lit(colour, load_three(probes, POINT), light)
    store(matches, SHARE, where(usable, load(probes, TRUST), 0.0))
    for slot in range(PEAKS):
        offset = ratio = full(0.0)
        if slot <= reach:
            is_edge, place, strength, sides = _edge_in_pair(line, 2 + 2 * slot, slot < reach)
            fit = _outline_fit(probes, sides, expected) if is_outline else _inner_fit(probes, sides, expected)
            offset = place - middle
            u, v = x + offset * nx, y + offset * ny
            along = minus(sample(at.pixels, at.level, u - ny, v + nx), sample(at.pixels, at.level, u + ny, v - nx))
            straight = bell((contrast(along, along) + 2) / (strength * strength * SLANT_DEVIATION**2))
            ratio = where(usable & is_edge & (fit > 0.01), fit * straight * (1 / CLUTTER_RATE), 0.0)
        store(matches, OFFSETS + slot, offset)
        store(matches, RATIOS + slot, ratio)
    spread = spread_of(colour, (0.1 + load(probes, STEP), full(0.03), full(0.03)))
    behind, ahead = log_colour(load_three(line[middle - 2], 0)), log_colour(load_three(line[middle + 2], 0))
    return usable * agreement(minus(behind, expected), spread), usable * agreement(minus(ahead, expected), spread)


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
def _outline_fit(probes: np.ndarray, sides: tuple[Triple, Triple], expected: Triple) -> Lanes:
    """About 1 for a clear step from the object's colour to another."""
    a, b, c = minus(sides[1], sides[0])
    size = a * a + 3 * (b * b + c * c)
    # Blur, and the coarse chroma of JPEG and video, carry some of the outside colour in.
    slack = 0.1 + 0.2 * abs(a) + load(probes, STEP), 0.03 + 0.25 * abs(b), 0.03 + 0.25 * abs(c)
    spread = spread_of(load_three(probes, COLOUR), slack)
    own, other = agreement(minus(sides[0], expected), spread), agreement(minus(sides[1], expected), spread)
    return size * (0.02 + own) * (own + 0.1) / ((size + HALF_OUTLINE**2) * (own + other + 0.1))


@inlined
def _inner_fit(probes: np.ndarray, sides: tuple[Triple, Triple], expected: Triple) -> Lanes:
    """About 1 for the expected step from the expected colour."""
    step, wanted = minus(sides[1], sides[0]), load_three(probes, STEP)
    stray, (a, b, c) = STEP_SHARE**2 * dot(wanted, wanted) + STEP_NOISE**2, wanted
    spread = spread_of(load_three(probes, COLOUR), (0.1 + 0.3 * abs(a), 0.03 + 0.3 * abs(b), 0.03 + 0.3 * abs(c)))
    fit = agreement(minus(step, wanted), (stray, stray * 0.5, full(0.0), full(0.0)))
    return where(dot(step, wanted) > 0, fit * (0.2 + agreement(minus(sides[0], expected), spread)), 0.0)
