"""From how well a pose fits to its log-odds.

Neighbouring probes are far from independent, so the plain sum of their log-likelihood ratios is much too sure. Each
kind of evidence is summed apart, and the sums are weighted by logistic regression. One set of weights serves every
model; docs/how-it-works/recognition.md says what they were fitted on.
"""

import numpy as np

from viewsphere.appearance.colour import three
from viewsphere.appearance.comparison import Cells
from viewsphere.appearance.matching import chroma_misfit, spread_of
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
    [ -0.71,  -2.00,  -1.66,  -4.76],  # constant
    [  0.10,   0.56,  -1.56,  -3.52],  # size
    [-81.14, -43.87, -26.49, -37.05],  # too small
    [  0.89,   0.62,   0.85,   1.16],  # length of the outline
    [  2.00,   1.80,   1.84,   0.96],  # log ratio of the outline's edges
    [-10.48, -14.01, -11.09, -13.49],  # the object's colour goes on beyond the outline
    [ -3.95,  -3.39,  -1.57,   0.22],  # inner edges expected
    [  3.59,   3.53,   2.79,   0.50],  # log ratio of the inner edges
    [ -2.53,  -2.85,  -3.39,   0.81],  # colours that agree
    [  1.18,   0.71,   1.77,   1.32],  # log ratio of the colours
    [ -1.31,  -1.57,  -1.38,  -1.69],  # change of brightness
    [ -0.96,  -0.69,  -0.48,  -0.28],  # colour cast
    [ -9.02,  -7.16,  -8.85,   4.90],  # a plain object
    [  0.18,  -0.99,  -3.60,  -6.31],  # colour cast on a plain object
    [ -0.38,   0.77,   1.10,  -0.19],  # log ratio of the colours on a plain object
    # From the structure density.
    [  4.96,   4.70,   4.23,   4.10],  # ln(1 + matches explained)
    # From the cells: see `sum_cells`.
    [  0.00,   0.00,   0.00,  11.10],  # gradients correlate where colours agree
    [  0.00,   0.00,   0.00,   1.52],  # texture that should correlate does not
    [  0.00,   0.00,   0.00,  -3.63],  # more texture than expected
    [  0.00,   0.00,   0.00,  -7.28],  # less texture than expected
]).T
# fmt: on
PROBE_TERMS, SIZE = 15, 1


@inlined
def sum_probes(
    probes: np.ndarray,
    outline: int,
    ratios: np.ndarray,
    colours: np.ndarray,
    light: tuple[float, float, float],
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
            cast += span * chroma_misfit(light, spread_of(three(probes[n], COLOUR), (0.0, 0.06, 0.06)))
            agreeing += span * colours[n, 0]
            on_colour += span * np.log(np.float32(0.3) + np.float32(0.7) * colours[n, 1])
    size = np.sqrt(min(radius_px, FULL_RADIUS_PX) / USUAL_RADIUS_PX)
    plain = np.exp(-texture / PLAIN_TEXTURE)
    values = (
        1.0, size, max(np.log(SMALL_RADIUS_PX / radius_px), 0.0),
        size * length, size * on_outline, leak / length, size * texture, size * on_texture,
        size * agreeing / area, size * on_colour / area,
        np.log1p(light[0] ** 2 / 0.5**2), np.log1p(cast / area),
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
