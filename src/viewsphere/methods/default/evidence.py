"""From how well a pose fits to its log-odds.

Neighbouring probes are far from independent, so the plain sum of their log-likelihood ratios is much too sure. Each
kind of evidence is summed apart, and the sums are weighted by logistic regression. One set of weights serves every
model; docs/how-it-works/recognition.md says what they were fitted on.
"""

import numpy as np

from viewsphere.compute.kernels import brief_kernel, inlined
from viewsphere.compute.lanes import full, load, load_three, log, total, where
from viewsphere.geometry.matches import LIKELIHOOD
from viewsphere.geometry.vectors import dot
from viewsphere.methods.default.cues.comparison import Cells
from viewsphere.methods.default.cues.light import Light, chroma_misfit, spread_of
from viewsphere.methods.default.probes import COLOUR, NORMAL, SPAN, TRUST

# Evidence grows with the object's radius in the image, up to that of the finest expectation.
USUAL_RADIUS_PX, FULL_RADIUS_PX = 40, 64
# A fit that shrinks below the smallest size that is searched has found a blob.
SMALL_RADIUS_PX = 25
# An object with inner edges shorter than this in all, in widths of its picture, has little but its colour to show.
PLAIN_TEXTURE = 1.0

# The weight of each term after each of the three heats, and after the final comparison.
# fmt: off
WEIGHTS = np.array([
    # From the probes: see `sum_probes`.
    [  0.22,   0.10,   4.30,  -0.31],  # constant
    [ -2.00,  -2.76,  -3.39,  -3.00],  # size
    [-67.86, -40.43, -36.84, -20.00],  # too small
    [  0.74,   0.35,  -0.03,   1.03],  # length of the outline
    [  1.31,   1.45,   1.40,   0.33],  # log ratio of the outline's edges
    [-11.63, -12.28,  -9.95,  -9.59],  # the object's colour goes on beyond the outline
    [ -1.35,  -0.78,  -0.27,   0.00],  # inner edges expected
    [  4.22,   3.41,   2.77,  -0.55],  # log ratio of the inner edges
    [ -2.07,  -0.95,  -2.08,   2.45],  # colours that agree
    [  1.40,   1.40,   1.59,   0.97],  # log ratio of the colours
    [ -0.47,  -0.46,  -0.46,  -0.67],  # change of brightness
    [ -0.52,  -0.30,  -0.47,  -0.55],  # colour cast
    [ -3.81,  -1.53,  -2.75,   1.83],  # a plain object
    [ -1.87,  -2.19,  -3.43,  -4.37],  # colour cast on a plain object
    [  0.06,  -0.06,   0.29,   0.66],  # log ratio of the colours on a plain object
    [ -3.61,  -1.20,  -1.76,  -3.32],  # ln of the outline's share with no edge
    [  5.38,   5.83,   7.42,   7.08],  # ln of how evenly its edges face all ways
    # From the structure density.
    [  4.26,   4.55,   3.25,   2.60],  # ln(1 + matches explained)
    # From the cells: see `sum_cells`.
    [  0.00,   0.00,   0.00,  13.24],  # gradients correlate where colours agree
    [  0.00,   0.00,   0.00,   2.23],  # texture that should correlate does not
    [  0.00,   0.00,   0.00, -10.79],  # more texture than expected
    [  0.00,   0.00,   0.00, -11.81],  # less texture than expected
    [  0.00,   0.00,   0.00,   3.86],  # expected edges that show, with either sign
]).T
# fmt: on
# The positions of two terms, and how many a refinement gives.
SIZE, MATCHES, FIT_TERMS = 1, 17, 18


@inlined
def sum_probes(
    probes: np.ndarray,
    outline: int,
    matches: np.ndarray,
    colours: np.ndarray,
    light: Light,
    radius_px: float,
    terms: np.ndarray,
) -> None:
    """Fill `terms` from each edge's likelihood ratio, and what `match_edges` and `match_area` said of colours.

    Each constant under a logarithm is the chance that the probe is hidden, and so no evidence either way.
    """
    length, on_outline, missed, leak, roundness = _sum_outline(probes[:outline], matches, colours)
    texture, on_texture = _sum_inner(probes[outline : len(matches)], matches[outline:])
    cast, agreeing, on_colour = _average_area(probes[len(matches) :], colours[len(matches) :], light)
    size = np.sqrt(min(radius_px, FULL_RADIUS_PX) / USUAL_RADIUS_PX)
    plain = np.exp(-texture / PLAIN_TEXTURE)
    values = (
        1.0, size, max(np.log(SMALL_RADIUS_PX / radius_px), 0.0),
        size * length, size * on_outline, leak / length, size * texture, size * on_texture,
        size * agreeing, size * on_colour, np.log1p((light[0][0] ** 2 + dot(light[1], light[1])) / 0.5**2), cast,
        plain, plain * cast, plain * size * on_colour, np.log(0.02 + missed / length), np.log(0.03 + roundness),
    )  # fmt: skip
    for k in range(MATCHES):
        terms[k] = values[k]


@inlined
def _sum_outline(probes: np.ndarray, matches: np.ndarray, colours: np.ndarray) -> tuple[float, ...]:
    """Its length, log ratio, length with no edge, and length that leaks; and how evenly its edges face all ways."""
    length = on_outline = missed = leak = count = xx = yy = zz = xy = xz = yz = full(1e-7)
    for n in range(len(probes)):
        span, ratio, (x, y, z) = load(probes, (n, SPAN)), load(matches, (n, LIKELIHOOD)), load_three(probes[n], NORMAL)
        found = where(span > 0, ratio * ratio / (9 + ratio * ratio), 0.0)
        length, on_outline, missed = length + span, on_outline + span * log(ratio), missed + span * (1 - found)
        leak += span * load(colours, (n, 0)) * load(colours, (n, 1))
        count, xx, yy, zz = count + found, xx + found * x * x, yy + found * y * y, zz + found * z * z
        xy, xz, yz = xy + found * x * y, xz + found * x * z, yz + found * y * z
    # The normals lie in one plane, so this is the product of their scatter's two eigenvalues.
    product = total(xx) * total(yy + zz) + total(yy) * total(zz) - total(xy) ** 2 - total(xz) ** 2 - total(yz) ** 2
    return total(length), total(on_outline), total(missed), total(leak), np.sqrt(max(product, 0.0)) / total(count)


@inlined
def _sum_inner(probes: np.ndarray, matches: np.ndarray) -> tuple[float, float]:
    """The length of the edges that are expected, and their log ratio."""
    texture = on_texture = full(0.0)
    for n in range(len(probes)):
        texture += load(probes, (n, SPAN)) * load(probes, (n, TRUST))
        on_texture += load(probes, (n, SPAN)) * log(0.6 + 0.4 * load(matches, (n, LIKELIHOOD)))
    return total(texture), total(on_texture)


@inlined
def _average_area(probes: np.ndarray, colours: np.ndarray, light: Light) -> tuple[float, float, float]:
    """ln(1 + the colour cast's misfit), the agreement of the colours, and their log ratio."""
    area = cast = agreeing = on_colour = full(1e-7)
    for n in range(len(probes)):
        span = load(probes, (n, SPAN))
        spread = spread_of(load_three(probes[n], COLOUR), (full(0.0), full(0.06), full(0.06)))
        area, cast = area + span, cast + span * chroma_misfit(light[0], spread)
        agreeing += span * load(colours, (n, 0))
        on_colour += span * log(0.3 + 0.7 * load(colours, (n, 1)))
    return np.log1p(total(cast) / total(area)), total(agreeing) / total(area), total(on_colour) / total(area)


@brief_kernel
def sum_cells(cells: Cells, size: float) -> tuple[float, ...]:
    """A cell of the wrong colour is taken to be hidden and counts neither way, as in Grzegorzek's eq. 7."""
    correlating = lacking = more = less = either_way = 0.0
    possible = 1.02
    for n in range(len(cells.share)):
        weight, correlation, contrast = cells.colour[n] * cells.share[n], cells.correlation[n], cells.log_contrast[n]
        correlating += weight * correlation
        lacking += weight * (cells.best_correlation[n] - correlation)
        more, less = more + weight * min(max(contrast, 0.0), 1.5), less + weight * min(max(-contrast, 0.0), 1.5)
        # Light from another side turns a crease's step around, but leaves it where it was.
        either_way += cells.share[n] * abs(correlation)
        possible += cells.share[n] * (cells.best_correlation[n] - 1)
    return size * correlating, lacking, more, less, either_way / possible


def log_odds(terms: np.ndarray, stage: int) -> np.ndarray:
    """Of the terms (..., n) that a stage has."""
    return terms @ WEIGHTS[stage, : terms.shape[-1]]
