"""Rename a model, rescale it, and move its origin and axes, without learning again."""

from collections.abc import Sequence

import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.pose import rotation_from_vector
from viewsphere.geometry.similarity import Similarity
from viewsphere.io.quantities import length_m, numbers
from viewsphere.model import Model

MEASURES = ("longest", "height", "diameter")
# In diameters. Only a flat object is this thin: its thickness is made up, and carving gives nothing so fine.
FLAT_THICKNESS = 0.006
# In diameters. A shape is exact to about a hundredth, which would put the scale from a shorter side off by a fifth.
SHORTEST_MEASURE = 0.05


def edit(
    model: Model,
    *,
    name: str | None = None,
    size: str | float | None = None,
    turn_deg: str | Sequence[float] | None = None,
    origin: str | Sequence[float] | None = None,
) -> Model:
    """A changed copy. The changes apply in this order, each in the frame and unit that the last one left.

    `size` is as `parse_size` reads it. `turn_deg` turns the axes about their x, then their y, then their z. `origin`
    is a point, or "centre" or "base" for the middle of the bounding box or of its bottom face.
    """
    if name is not None:
        model = model.renamed(name)
    if size is not None:
        measure, metres = parse_size(size)
        model = model.moved(Similarity.scaling(metres / measured(model, measure)), "m")
    if turn_deg is not None:
        about_x, about_y, about_z = map(rotation_from_vector, np.diag(np.radians(numbers(turn_deg, "x,y,z"))))
        model = model.moved(Similarity(1, (about_x @ about_y @ about_z).T, np.zeros(3)))
    if origin is not None:
        model = model.moved(Similarity(1, np.eye(3), -_point(model, origin)))
    return model


def parse_size(size: str | float) -> tuple[str, float]:
    """What was measured, and its metres. "95mm" is the longest side; "height=95mm" and "diameter=95mm" are others."""
    measure, _, length = size.rpartition("=") if isinstance(size, str) else ("", "", size)
    measure = measure.strip().lower() or "longest"
    if measure not in MEASURES:
        raise InputError(f"Cannot read the size {size!r}. Write 95mm, height=95mm or diameter=95mm.")
    return measure, length_m(length)


def measured(model: Model, measure: str) -> float:
    """A length in the model's unit. A flat object's height is up in its first photo."""
    sides, diameter = filmed_sides(model), model.shape.diameter
    height = sides[1 if sides[2] < FLAT_THICKNESS * diameter else 2]
    length = float({"longest": sides.max(), "height": height, "diameter": diameter}[measure])
    if length < SHORTEST_MEASURE * diameter:
        raise InputError(
            f"The object's {measure} is only {length / diameter:.1%} of its diameter, which is too little to set the "
            "scale. Give its longest side, such as --size 95mm."
        )
    return length


def filmed_sides(model: Model) -> np.ndarray:
    """The bounding box (3,) as the object stood when it was filmed, whatever its axes are now."""
    return np.ptp(model.learned_shape.bounds, axis=0) * model.S_object_learned.scale


def _point(model: Model, origin: str | Sequence[float]) -> np.ndarray:
    word = origin.strip().lower() if isinstance(origin, str) else None
    if word in ("centre", "center"):
        return model.shape.centre
    if word == "base":
        return np.r_[model.shape.centre[:2], model.shape.bounds[0, 2]]
    try:
        point = np.array(numbers(origin, "x,y,z"))
    except InputError as error:
        raise InputError(f"Cannot read the origin {origin!r}. Give centre, base, or the numbers x,y,z.") from error
    # The likeliest slip is millimetres for metres.
    if np.linalg.norm(point - model.shape.centre) > 100 * model.shape.diameter:
        raise InputError(f"The origin {origin} is over 100 diameters from the object. Its unit must be {model.unit}.")
    return point
