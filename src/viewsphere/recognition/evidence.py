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
    [ -3.33,  -4.07,  -2.51,  -2.82],  # constant
    [ -4.40,  -2.12,  -3.46,  -3.05],  # size
    [-58.84, -39.33, -29.91, -28.14],  # too small
    [  0.96,   0.45,   0.43,   0.94],  # length of the outline
    [  1.89,   1.72,   1.48,   0.95],  # log ratio of the outline's edges
    [ -8.43, -10.78, -11.25, -14.10],  # the object's colour goes on beyond the outline
    [ -0.15,  -0.60,   0.44,   0.19],  # inner edges expected
    [  3.45,   3.22,   2.66,   0.56],  # log ratio of the inner edges
    [ -2.64,  -3.26,  -2.85,  -0.67],  # colours that agree
    [  1.13,   1.09,   1.43,   1.38],  # log ratio of the colours
    [ -1.33,  -1.48,  -0.60,  -1.02],  # change of brightness
    [ -0.91,  -1.11,  -1.20,  -1.45],  # colour cast
    # From the structure density.
    [  4.67,   4.83,   3.68,   3.48],  # ln(1 + matches explained)
    # From the cells: see `sum_cells`.
    [  0.00,   0.00,   0.00,  12.85],  # gradients correlate where colours agree
    [  0.00,   0.00,   0.00,   1.45],  # texture that should correlate does not
    [  0.00,   0.00,   0.00,  -3.65],  # more texture than expected
    [  0.00,   0.00,   0.00,  -7.90],  # less texture than expected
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
