"""From how well a pose fits to its log-odds.

Neighbouring probes are far from independent, so the plain sum of their log-likelihood ratios is much too sure. Each
kind of evidence is summed apart, and the sums are weighted by logistic regression. One set of weights serves every
model; docs/how-it-works/recognition.md says what they were fitted on.
"""

import numpy as np

from viewsphere.appearance.colour import dot, three
from viewsphere.appearance.comparison import Cells
from viewsphere.appearance.matching import Light, chroma_misfit, spread_of
from viewsphere.appearance.probes import COLOUR, NORMAL, SPAN, TRUST
from viewsphere.compute.kernels import f32, inlined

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
PROBE_TERMS, SIZE = 17, 1


@inlined
def sum_probes(
    probes: np.ndarray,
    outline: int,
    ratios: np.ndarray,
    colours: np.ndarray,
    light: Light,
    radius_px: float,
    terms: np.ndarray,
) -> None:
    """Fill `terms` from each edge's likelihood ratio, and what `match_edge` and `match_area` said of colours."""
    length = on_outline = leak = texture = on_texture = area = agreeing = on_colour = cast = missed = 1e-6
    for n in range(len(probes)):
        span = probes[n, SPAN]
        # Each constant under a logarithm is the chance that the probe is hidden, and so no evidence either way.
        if n < outline:
            length += span
            on_outline += span * np.log(ratios[n])
            missed += span / (1 + (ratios[n] / 3) ** 2)
            leak += span * colours[n, 0] * colours[n, 1]
        elif n < len(ratios):
            texture += span * probes[n, TRUST]
            on_texture += span * np.log(f32(0.6) + f32(0.4) * ratios[n])
        else:
            area += span
            cast += span * chroma_misfit(light[0], spread_of(three(probes[n], COLOUR), (0.0, 0.06, 0.06)))
            agreeing += span * colours[n, 0]
            on_colour += span * np.log(f32(0.3) + f32(0.7) * colours[n, 1])
    size = np.sqrt(min(radius_px, FULL_RADIUS_PX) / USUAL_RADIUS_PX)
    plain = np.exp(-texture / PLAIN_TEXTURE)
    values = (
        1.0, size, max(np.log(SMALL_RADIUS_PX / radius_px), 0.0),
        size * length, size * on_outline, leak / length, size * texture, size * on_texture,
        size * agreeing / area, size * on_colour / area,
        np.log1p((light[0][0] ** 2 + dot(light[1], light[1])) / 0.5**2), np.log1p(cast / area),
        plain, plain * np.log1p(cast / area), plain * size * on_colour / area, np.log(0.02 + missed / length),
        np.log(0.03 + _roundness(probes, ratios, outline)),
    )  # fmt: skip
    for k in range(PROBE_TERMS):
        terms[k] = values[k]


@inlined
def _roundness(probes: np.ndarray, ratios: np.ndarray, outline: int) -> float:
    """From 0 if the edges that were found are parallel, to 1/2 if they face every way alike."""
    total = xx = yy = zz = xy = xz = yz = 1e-6
    for n in range(outline):
        found, (x, y, z) = ratios[n] ** 2 / (9 + ratios[n] ** 2), three(probes[n], NORMAL)
        total, xx, yy, zz = total + found, xx + found * x * x, yy + found * y * y, zz + found * z * z
        xy, xz, yz = xy + found * x * y, xz + found * x * z, yz + found * y * z
    # The normals lie in one plane, so this is the product of their scatter's two eigenvalues.
    return np.sqrt(max(xx * yy + xx * zz + yy * zz - xy * xy - xz * xz - yz * yz, 0.0)) / total


def sum_cells(cells: Cells, size: float) -> np.ndarray:
    """A cell of the wrong colour is taken to be hidden and counts neither way, as under eq. 7's maximum."""
    texture = [np.clip(sign * cells.log_contrast, 0, 1.5) for sign in (1, -1)]
    terms = np.array([size * cells.correlation, cells.best_correlation - cells.correlation, *texture])
    # Light from another side turns a crease's step around, but leaves it where it was.
    either_way = (np.abs(cells.correlation) * cells.share).sum()
    shared = either_way / ((cells.best_correlation * cells.share).sum() + 1.02 - cells.share.sum())
    return np.r_[(terms * cells.colour * cells.share).sum((1, 2)), shared]


def log_odds(terms: np.ndarray, stage: int) -> np.ndarray:
    """Of the terms (..., n) that a stage has."""
    return terms @ WEIGHTS[stage, : terms.shape[-1]]
