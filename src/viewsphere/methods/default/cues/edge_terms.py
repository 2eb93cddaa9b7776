"""The edge cue's terms of evidence, from the matches of the outline and inner probes.

Lengths are in widths of the rendering. A probe for which the image has no data counts in none.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, Triple, full, load, load_three, log, total, where
from viewsphere.geometry.matches import LIKELIHOOD, SHARE
from viewsphere.geometry.vectors import dot, minus, plus, times, totals
from viewsphere.methods.default.cues.edges import AHEAD, ANY_EDGE, BEHIND
from viewsphere.methods.default.probes import NORMAL, POINT, SPAN

# An edge counts as half found at this likelihood ratio.
HALF_FOUND = 3
# The chance that an inner edge is hidden or washed out, and so no evidence either way.
INNER_HIDDEN = 0.6
# Floors under the shares whose logarithms are terms.
LEAST_MISSED, LEAST_ROUNDNESS = 0.02, 0.03
# An object with inner edges shorter than this in all has little but its colour and outline to show.
PLAIN_LENGTH = 1.0


class OutlineTerms(NamedTuple):
    outline_length: float
    outline_log_ratio: float
    """The sum along it. The others are means."""
    outline_found: float
    outline_missed: float
    """The logarithm of the share with no edge."""
    outline_roundness: float
    """The logarithm of how evenly its edges face all ways. Two parallel edges are common anywhere."""
    outline_any_edge: float
    """Whatever the colours."""
    outline_colour: float
    """The object's colour is just inside it."""
    outline_leak: float
    """The object's colour is also just outside it."""
    outline_unexplained: float
    """The object's colour is inside, so it is not hidden, and yet there is no edge."""
    outline_lopsided: float
    hidden_side: float
    """The colours and the outline fail on the same side."""


class InnerTerms(NamedTuple):
    inner_length: float
    """Each edge counts as far as it is trusted."""
    plain: float
    inner_log_ratio: float
    inner_found: float
    inner_found_where_shown: float
    """Among those with the right colour behind them."""
    inner_any_edge: float


@inlined
def _found(ratio: Lanes) -> Lanes:
    return ratio * ratio / (HALF_FOUND**2 + ratio * ratio)


@inlined
def outline_terms(probes: np.ndarray, matches: np.ndarray, findings: np.ndarray, colour_side: Triple) -> OutlineTerms:
    zero = full(1e-7)
    length = log_ratio = with_edge = steps = inside = leak = unexplained = zero
    xx = yy = zz = xy = xz = yz = zero
    points = found_points = zero, zero, zero
    for n in range(len(probes)):
        span, ratio = where(load(matches, (n, SHARE)) > 0, load(probes, (n, SPAN)), 0.0), load(matches, (n, LIKELIHOOD))
        found, behind = span * _found(ratio), load(findings, (n, BEHIND))
        length, log_ratio, with_edge = length + span, log_ratio + span * log(ratio), with_edge + found
        steps, inside = steps + span * load(findings, (n, ANY_EDGE)), inside + span * behind
        leak, unexplained = leak + span * behind * load(findings, (n, AHEAD)), unexplained + (span - found) * behind
        (x, y, z), point = load_three(probes[n], NORMAL), load_three(probes[n], POINT)
        xx, yy, zz = xx + found * x * x, yy + found * y * y, zz + found * z * z
        xy, xz, yz = xy + found * x * y, xz + found * x * z, yz + found * y * z
        points, found_points = plus(points, times(span, point)), plus(found_points, times(found, point))
    # The normals lie in one plane, so this is the product of their scatter's two eigenvalues.
    product = total(xx) * total(yy + zz) + total(yy) * total(zz) - total(xy) ** 2 - total(xz) ** 2 - total(yz) ** 2
    share = 1 / (total(length) + 1e-3)
    found_share = total(with_edge) * share
    side = minus(totals(found_points, share), times(found_share, totals(points, share)))
    return OutlineTerms(
        outline_length=total(length),
        outline_log_ratio=total(log_ratio),
        outline_found=found_share,
        outline_missed=np.log(LEAST_MISSED + 1 - found_share),
        outline_roundness=np.log(LEAST_ROUNDNESS + np.sqrt(max(product, 0.0)) / (total(with_edge) + 1e-3)),
        outline_any_edge=total(steps) * share,
        outline_colour=total(inside) * share,
        outline_leak=total(leak) * share,
        outline_unexplained=total(unexplained) * share,
        outline_lopsided=np.sqrt(dot(side, side)),
        hidden_side=dot(side, colour_side),
    )


@inlined
def inner_terms(probes: np.ndarray, matches: np.ndarray, findings: np.ndarray) -> InnerTerms:
    length = log_ratio = with_edge = shown = shown_with_edge = any_edge = full(0.0)
    for n in range(len(probes)):
        span, ratio, behind = load(probes, (n, SPAN)), load(matches, (n, LIKELIHOOD)), load(findings, (n, BEHIND))
        trusted = span * load(matches, (n, SHARE))
        length, with_edge = length + trusted, with_edge + trusted * _found(ratio)
        any_edge += trusted * load(findings, (n, ANY_EDGE))
        log_ratio += span * log(INNER_HIDDEN + (1 - INNER_HIDDEN) * ratio)
        shown, shown_with_edge = shown + trusted * behind, shown_with_edge + trusted * behind * _found(ratio)
    return InnerTerms(
        inner_length=total(length),
        plain=np.exp(-total(length) / PLAIN_LENGTH),
        inner_log_ratio=total(log_ratio),
        inner_found=total(with_edge) / (total(length) + 0.1 * PLAIN_LENGTH),
        inner_found_where_shown=total(shown_with_edge) / (total(shown) + 0.1 * PLAIN_LENGTH),
        inner_any_edge=total(any_edge) / (total(length) + 0.1 * PLAIN_LENGTH),
    )
