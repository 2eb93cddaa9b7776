"""From the size that the user measured to a model's scale, and the doubt about it."""

import logging
import re
from itertools import permutations, product
from numbers import Real
from typing import NamedTuple

import numpy as np

from viewsphere.errors import InputError
from viewsphere.io.quantities import length_m
from viewsphere.learning.extents import Sides, bounded_sides
from viewsphere.model import Model

_log = logging.getLogger(__name__)

MEASURES = ("longest", "height", "diameter")
# In diameters. Only a flat object is this thin: its thickness is made up, and carving gives nothing so fine.
FLAT_THICKNESS = 0.006
# In diameters. A shape is exact to about a hundredth, which would put the scale from a shorter side off by a fifth.
SHORTEST_MEASURE = 0.05
# In diameters: the error of a side that is known from its outline alone.
OUTLINE_DEVIATION = 0.01
# A scale that is less sure than this is refused: distances could be off by a third.
MAX_DEVIATION = 0.15
# Of three measured sides, none may lie further from the shape's than this many deviations.
MAX_MISFIT = 4
# A side that passes, and is still off by this share of the longest, is more often mistyped than badly carved.
NOTABLE_MISFIT = 0.15
# A side whose deviation is under this share of the longest is known from its outlines.
WELL_BOUNDED = 0.06
# A side of a real object is measured to about this share of the longest, since few have sharp ends.
RULER_DEVIATION = 0.01
# Of a marker's side as the views measure it.
MARKER_DEVIATION = 0.005


class Scale(NamedTuple):
    metres: float
    """The length of the model's present unit."""
    deviation: float
    """Of its logarithm."""


def parse_size(size: str | float) -> tuple[str, list[float]]:
    """What was measured, and its metres: "95mm" for the longest side, "height=95mm", "diameter=95mm", "95x80x60mm"."""
    if not isinstance(size, str | Real):
        raise InputError(f'Give the size as text, such as "95mm" or "95x80x60mm", or in metres, not {size!r}.')
    measure, _, length = size.rpartition("=") if isinstance(size, str) else ("", "", size)
    measure = measure.strip().lower()
    sides = re.split(r"[x×*]", length.lower()) if isinstance(length, str) else []
    if len(sides) == 3 and not measure:
        unit = re.sub(r"^[\s0-9.,]*", "", sides[2])
        return "sides", [length_m(side + unit * side.strip()[-1:].isdigit()) for side in sides]
    if (measure or "longest") not in MEASURES or len(sides) > 1:
        raise InputError(f"Cannot read the size {size!r}. Write 95mm, 95x80x60mm, height=95mm or diameter=95mm.")
    return measure or "longest", [length_m(length)]


def scale_from(model: Model, size: str | float) -> Scale:
    """Raises `InputError` if the capture does not bound what was measured."""
    (measure, lengths), (sides, deviations) = parse_size(size), measured_sides(model)
    if measure == "sides":
        scale = _from_three_sides(np.array(lengths), sides, deviations, is_exact=not deviations.any())
    else:
        length, deviation = _measured(model, measure, sides, deviations)
        if length < SHORTEST_MEASURE * model.shape.diameter:
            raise InputError(
                f"The object's {measure} is only {length / model.shape.diameter:.1%} of its diameter, which is too "
                "little to set the scale. Give its longest side, such as --size 95mm."
            )
        scale = Scale(lengths[0] / length, deviation)
    if scale.deviation > MAX_DEVIATION:
        what = {"longest": "longest side", "sides": "sides"}.get(measure, measure)
        raise InputError(
            f"The capture cannot anchor this size: its views fix the object's {what} only to ±{scale.deviation:.0%}, "
            f"because they do not go far enough round it. {_remedy(model, measure, sides, deviations)}"
        )
    return scale


def filmed_sides(model: Model) -> np.ndarray:
    """The bounding box (3,) as the object stood when it was filmed, whatever its axes are now."""
    return np.ptp(model.learned_shape.bounds, axis=0) * model.S_object_learned.scale


def is_flat(model: Model) -> bool:
    return bool(filmed_sides(model)[2] < FLAT_THICKNESS * model.shape.diameter)


def measured_sides(model: Model) -> Sides:
    """As it stood, and as far as its views bound them. A given mesh is exact, and a flat object is its own outline."""
    if model.light_shape or model.survey is None or is_flat(model):
        return Sides(
            filmed_sides(model), np.full(3, 0 if model.light_shape else OUTLINE_DEVIATION * model.shape.diameter)
        )
    S = model.S_object_learned
    lengths, deviations = bounded_sides(model.learned_shape, S.inverse().apply(model.survey.viewpoints))
    return Sides(S.scale * lengths, S.scale * deviations)


def _measured(model: Model, measure: str, sides: np.ndarray, deviations: np.ndarray) -> tuple[float, float]:
    """A length in the model's unit, and its relative deviation. A flat object's height is up in its first photo."""
    if measure == "height":
        up = 1 if is_flat(model) else 2
        return float(sides[up]), float(deviations[up] / max(sides[up], 1e-30))
    # Another side may be the longest in truth, so the whole range of boxes that the views allow is measured.
    boxes = np.maximum(sides + deviations * list(product((-1, 1), repeat=3)), 0.1 * sides)
    if measure == "longest":
        length, ratios = sides.max(), boxes.max(1) / sides.max()
    else:
        length = model.shape.diameter * np.linalg.norm(sides) / np.linalg.norm(filmed_sides(model))
        ratios = np.linalg.norm(boxes, axis=1) / np.linalg.norm(sides)
    return float(length), float(np.sqrt(np.mean((ratios - 1) ** 2)))


def _from_three_sides(lengths: np.ndarray, sides: np.ndarray, deviations: np.ndarray, is_exact: bool) -> Scale:
    """They come in any order. Each pairing with the axes is a least-squares fit, and counts as far as it is likely."""
    pairings = np.array(list(permutations(lengths)))
    weights = 1 / (deviations**2 + (RULER_DEVIATION * sides.max()) ** 2)
    precisions = pairings**2 @ weights
    per_metre = pairings @ (weights * sides) / precisions
    misfits = (per_metre[:, None] * pairings - sides) * np.sqrt(weights)
    costs = (misfits**2).sum(1)
    best = costs.argmin()
    shown = " × ".join(f"{1000 * side / per_metre[best]:.3g}" for side in sides)
    # What no view bounds may be carved far too long.
    if np.where(deviations < WELL_BOUNDED * sides.max(), np.abs(misfits[best]), misfits[best]).max() > MAX_MISFIT:
        raise InputError(
            f"These sides do not fit the shape, which would be {shown} mm. Measure the object's length, width and "
            "height as it stood. If they are right, the shape is not: `viewsphere inspect MODEL --html` shows it."
        )
    if np.abs(sides / per_metre[best] - pairings[best]).max() > NOTABLE_MISFIT * lengths.max():
        _log.warning(
            "The shape comes out as %s mm, unlike the sides that you gave. Measure them again. If they are right, the "
            "shape is too full where no view bounds it: film all round it, and from lower down.", shown,
        )  # fmt: skip
    chances = np.exp((costs[best] - costs) / 2)
    variances = 1 / (precisions * per_metre**2) + np.log(per_metre / per_metre[best]) ** 2
    return Scale(float(1 / per_metre[best]), 0.0 if is_exact else float(np.sqrt(chances @ variances / chances.sum())))


def _remedy(model: Model, tried: str, sides: np.ndarray, deviations: np.ndarray) -> str:
    """Only measures that would be accepted are named."""
    sizes = []
    if tried != "sides" and ((sides / np.maximum(deviations, 1e-30)) ** 2).sum() > MAX_DEVIATION**-2:
        sizes.append("all three sides, as in --size 95x80x60mm")
    if tried != "height" and _measured(model, "height", sides, deviations)[1] < MAX_DEVIATION:
        sizes.append("the height, as in --size height=60mm")
    filming = "ilm it from all sides and from lower down, or lay a marker beside it and give --marker."
    return f"Give {', or '.join(sizes)}. Or f{filming}" if sizes else f"F{filming}"
