"""From how well a pose fits to its log-odds.

Neighbouring probes are far from independent, so the plain sum of their log-likelihood ratios is much too sure. Each
kind of evidence is summed apart, and the sums are weighted by logistic regression. One set of weights serves every
model; docs/how-it-works/recognition.md says what they were fitted on.
"""

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import brief_kernel, inlined
from viewsphere.compute.lanes import full, load, load_three, log, total, where
from viewsphere.geometry.matches import LIKELIHOOD
from viewsphere.geometry.vectors import dot
from viewsphere.methods.default.cues.comparison import Cells
from viewsphere.methods.default.cues.light import Light, chroma_misfit, spread_of
from viewsphere.methods.default.probes import COLOUR, NORMAL, SPAN, TRUST

# Evidence grows with the object's radius in the image, up to that of the finest rendering.
USUAL_RADIUS_PX, FULL_RADIUS_PX = 40, 64
# A fit that shrinks below the smallest size that is searched has found a blob.
SMALL_RADIUS_PX = 25
# An object with inner edges shorter than this in all, in widths of its picture, has little but its colour to show.
PLAIN_TEXTURE = 1.0


class ProbeTerms(NamedTuple):
    constant: float
    size: float
    too_small: float
    outline_length: float
    outline_log_ratio: float
    leak: float
    inner_length: float
    inner_log_ratio: float
    colour_agreement: float
    colour_log_ratio: float
    brightness_change: float
    colour_cast: float
    plain: float
    plain_colour_cast: float
    plain_colour_log_ratio: float
    outline_missed: float
    outline_roundness: float
    keypoints: float


class CellTerms(NamedTuple):
    correlation: float
    lacking_correlation: float
    more_texture: float
    less_texture: float
    either_sign: float


TERMS = (*ProbeTerms._fields, *CellTerms._fields)
FIT_TERMS = len(ProbeTerms._fields)


class Scorer(NamedTuple):
    """Of one stage."""

    weights: np.ndarray
    floor: float
    """Candidates below these log-odds do not go on."""

    def log_odds(self, terms: np.ndarray) -> np.ndarray:
        return terms @ self.weights


@cache
def fitted_scorers() -> tuple[Scorer, ...]:
    stages = json.loads(files(__package__).joinpath("weights.json").read_bytes()).values()
    return tuple(Scorer(np.array([s["weights"][t] for t in TERMS if t in s["weights"]]), s["floor"]) for s in stages)


@inlined
def sum_probes(
    probes: np.ndarray,
    outline: int,
    matches: np.ndarray,
    colours: np.ndarray,
    light: Light,
    radius_px: float,
    explained: float,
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
    values = ProbeTerms(
        1.0, size, max(np.log(SMALL_RADIUS_PX / radius_px), 0.0),
        size * length, size * on_outline, leak / length, size * texture, size * on_texture,
        size * agreeing, size * on_colour, np.log1p((light[0][0] ** 2 + dot(light[1], light[1])) / 0.5**2), cast,
        plain, plain * cast, plain * size * on_colour, np.log(0.02 + missed / length), np.log(0.03 + roundness),
        np.log1p(explained),
    )  # fmt: skip
    for k in range(FIT_TERMS):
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
