"""From how well a pose fits to its log-odds.

Neighbouring probes are far from independent, so the plain sum of their log-likelihood ratios is much too sure. Each
kind of evidence is summed apart, and the sums are weighted by logistic regression. One set of weights serves every
model; docs/how-it-works/recognition.md says what they were fitted on.
"""

import numpy as np

from viewsphere.appearance.colour import dot, three
from viewsphere.appearance.comparison import Cells
from viewsphere.appearance.matching import Light, chroma_misfit, spread_of
from viewsphere.appearance.probes import COLOUR, SPAN, TRUST
from viewsphere.compute import inlined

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
    [ -0.81,  -3.16,  -1.86,  -2.21],  # constant
    [ -1.14,  -1.98,  -3.89,  -1.77],  # size
    [-76.42, -36.69, -23.08, -32.79],  # too small
    [  1.10,   0.88,   1.20,   0.67],  # length of the outline
    [  1.87,   1.55,   1.57,   0.80],  # log ratio of the outline's edges
    [-10.72, -14.06, -15.57, -16.69],  # the object's colour goes on beyond the outline
    [ -2.99,  -1.21,  -0.51,  -0.01],  # inner edges expected
    [  3.97,   3.59,   3.48,   0.96],  # log ratio of the inner edges
    [ -1.64,  -0.85,  -0.71,   4.08],  # colours that agree
    [  1.41,   0.84,   1.38,   0.98],  # log ratio of the colours
    [ -1.44,  -1.55,  -1.49,  -1.66],  # change of brightness
    [ -1.25,  -1.03,  -0.93,  -0.55],  # colour cast
    [ -7.15,  -3.46,  -3.33,  -0.13],  # a plain object
    [  0.39,  -0.83,  -2.24,  -6.73],  # colour cast on a plain object
    [ -0.84,   0.53,   0.56,   1.80],  # log ratio of the colours on a plain object
    # From the structure density.
    [  6.09,   5.58,   4.44,   4.81],  # ln(1 + matches explained)
    # From the cells: see `sum_cells`.
    [  0.00,   0.00,   0.00,   7.82],  # gradients correlate where colours agree
    [  0.00,   0.00,   0.00,  -2.74],  # texture that should correlate does not
    [  0.00,   0.00,   0.00,  -6.43],  # more texture than expected
    [  0.00,   0.00,   0.00,  -6.95],  # less texture than expected
]).T
# fmt: on
PROBE_TERMS, SIZE = 15, 1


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
    length = on_outline = leak = texture = on_texture = area = agreeing = on_colour = cast = 1e-6
    for n in range(len(probes)):
        span = probes[n, SPAN]
        # Each constant under a logarithm is the chance that the probe is hidden, and so no evidence either way.
        if n < outline:
            length += span
            on_outline += span * np.log(ratios[n])
            leak += span * colours[n, 0] * colours[n, 1]
        elif n < len(ratios):
            texture += span * probes[n, TRUST]
            on_texture += span * np.log(np.float32(0.6) + np.float32(0.4) * ratios[n])
        else:
            area += span
            cast += span * chroma_misfit(light[0], spread_of(three(probes[n], COLOUR), (0.0, 0.06, 0.06)))
            agreeing += span * colours[n, 0]
            on_colour += span * np.log(np.float32(0.3) + np.float32(0.7) * colours[n, 1])
    size = np.sqrt(min(radius_px, FULL_RADIUS_PX) / USUAL_RADIUS_PX)
    plain = np.exp(-texture / PLAIN_TEXTURE)
    values = (
        1.0, size, max(np.log(SMALL_RADIUS_PX / radius_px), 0.0),
        size * length, size * on_outline, leak / length, size * texture, size * on_texture,
        size * agreeing / area, size * on_colour / area,
        np.log1p((light[0][0] ** 2 + dot(light[1], light[1])) / 0.5**2), np.log1p(cast / area),
        plain, plain * np.log1p(cast / area), plain * size * on_colour / area,
    )  # fmt: skip
    for k in range(PROBE_TERMS):
        terms[k] = values[k]


def sum_cells(cells: Cells, size: float) -> np.ndarray:
    """A cell of the wrong colour is taken to be hidden and counts neither way, as under eq. 7's maximum."""
    texture = [np.clip(sign * cells.log_contrast, 0, 1.5) for sign in (1, -1)]
    terms = np.array([size * cells.correlation, cells.best_correlation - cells.correlation, *texture])
    return (terms * cells.colour * cells.share).sum((1, 2))


def log_odds(terms: np.ndarray, stage: int) -> np.ndarray:
    """Of the terms (..., n) that a stage has."""
    return terms @ WEIGHTS[stage, : terms.shape[-1]]
