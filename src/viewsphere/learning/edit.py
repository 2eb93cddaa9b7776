"""Rename a model, rescale it, and move its origin and axes, without learning again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.pose import rotation_from_vector
from viewsphere.geometry.similarity import Similarity
from viewsphere.io.quantities import numbers
from viewsphere.learning.scale import scale_from
from viewsphere.model import Model


def edit(
    model: Model,
    *,
    name: str | None = None,
    size: str | float | None = None,
    turn_deg: str | Sequence[float] | None = None,
    origin: str | Sequence[float] | None = None,
) -> Model:
    """A changed copy. The changes apply in this order, each in the frame and unit that the last one left.

    `size` is as for `learn`. `turn_deg` turns the axes about their x, then their y, then their z. `origin`
    is a point, or "centre" or "base" for the middle of the bounding box or of its bottom face.
    """
    if name is not None:
        model = model.renamed(name)
    if size is not None:
        metres, deviation = scale_from(model, size)
        model = replace(model.moved(Similarity.scaling(metres), "m"), scale_deviation=deviation)
    if turn_deg is not None:
        about_x, about_y, about_z = map(rotation_from_vector, np.diag(np.radians(numbers(turn_deg, "x,y,z"))))
        model = model.moved(Similarity(1, (about_x @ about_y @ about_z).T, np.zeros(3)))
    if origin is not None:
        model = model.moved(Similarity(1, np.eye(3), -_point(model, origin)))
    return model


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
