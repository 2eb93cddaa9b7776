"""From how well a pose fits to its log-odds.

Neighbouring probes are far from independent, so the plain sum of their log-likelihood ratios is much too sure. Each
kind of evidence is summed apart, and the sums are weighted by logistic regression. One set of weights serves every
model; docs/how-it-works/recognition.md says what they were fitted on.
"""

import numpy as np

from viewsphere.appearance.comparison import Cells
from viewsphere.appearance.probes import SPAN, TRUST
from viewsphere.compute import inlined

# Evidence grows with the object's radius in the image, up to that of the finest expectation.
USUAL_RADIUS_PX, FULL_RADIUS_PX = 40, 64
# A fit that shrinks below the smallest size that is searched has found a blob.
SMALL_RADIUS_PX = 25

# The weight of each term after each of the three heats, and after the final comparison.
# fmt: off
WEIGHTS = np.array([
    # From the probes: see `sum_probes`.
    [ -5.90,  -6.04,  -4.68,  -7.27],  # constant
    [ -1.70,  -0.35,  -1.73,  -0.53],  # size
    [-50.01, -48.03, -36.55, -17.84],  # too small
    [  1.06,   0.62,   0.96,   1.57],  # length of the outline
    [  1.95,   1.76,   1.49,   1.43],  # log ratio of the outline's edges
    [ -9.27, -12.08,  -9.70,  -8.32],  # the object's colour goes on beyond the outline
    [ -0.45,  -0.87,   0.07,   0.39],  # inner edges expected
    [  3.66,   3.45,   3.29,   0.45],  # log ratio of the inner edges
    [ -3.20,  -3.96,  -5.14,  -3.73],  # colours that agree
    [  1.70,   1.52,   2.09,   2.33],  # log ratio of the colours
    [ -2.03,  -1.84,  -0.92,  -0.61],  # change of brightness
    [ -1.08,  -1.21,  -1.27,  -1.66],  # colour cast
    # From the structure density.
    [  4.25,   4.50,   3.23,   3.15],  # ln(1 + matches explained)
    # From the cells: see `sum_cells`.
    [  0.00,   0.00,   0.00,  17.23],  # gradients correlate where colours agree
    [  0.00,   0.00,   0.00,  -1.88],  # texture that should correlate does not
    [  0.00,   0.00,   0.00,  -7.28],  # more texture than expected
    [  0.00,   0.00,   0.00,  -8.13],  # less texture than expected
]).T
# fmt: on
PROBE_TERMS, SIZE = 12, 1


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
    length = on_outline = leak = texture = on_texture = area = agreeing = on_colour = 1e-6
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
            agreeing += span * colours[n, 0]
            on_colour += span * np.log(np.float32(0.3) + np.float32(0.7) * colours[n, 1])
    size = np.sqrt(min(radius_px, FULL_RADIUS_PX) / USUAL_RADIUS_PX)
    values = (
        1.0, size, max(np.log(SMALL_RADIUS_PX / radius_px), 0.0),
        size * length, size * on_outline, leak / length, size * texture, size * on_texture,
        size * agreeing / area, size * on_colour / area,
        np.log1p(light[0] ** 2 / 0.5**2), np.log1p((light[1] ** 2 + light[2] ** 2) / 0.1**2),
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
