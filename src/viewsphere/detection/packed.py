"""What stands in for a detection's model and visibility in a pickle, which so takes kilobytes and not megabytes."""

import zlib
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, NoReturn, Self

import cv2
import numpy as np

from viewsphere.geometry.symmetry import Symmetry
from viewsphere.model import Model, Unit


class Extent(NamedTuple):
    """Of a shape, as `Mesh` has it."""

    bounds: np.ndarray
    centre: np.ndarray
    radius: float


@dataclass(frozen=True, eq=False)
class ModelSummary:
    name: str
    method: str
    unit: Unit
    symmetry: Symmetry
    shape: Extent

    @staticmethod
    def of(model: "Model | ModelSummary") -> "ModelSummary":
        extent = Extent(model.shape.bounds, model.shape.centre, model.shape.radius)
        return ModelSummary(model.name, model.method, model.unit, model.symmetry, extent)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"A pickled detection's model has no {name}. Put the whole model back with "
            "dataclasses.replace(detection, model=model)."
        )


@dataclass(frozen=True, eq=False)
class PickledWithoutModel:
    """The base of results that have a `model`. Their copies keep it, which would otherwise go the way of a pickle."""

    def __getstate__(self) -> dict[str, Any]:
        state = self._fields()
        return state | {"model": ModelSummary.of(state["model"])}

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self, **deepcopy(self._fields(), memo))

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class PackedPlane(NamedTuple):
    """A picture of one channel, without loss. It suits those that are even outside a box, or are enlarged cells."""

    content: bytes
    dtype: str
    repeats: list[list[int]]
    """How many times each stored row stands in the picture, and each stored column."""

    @staticmethod
    def of(plane: np.ndarray) -> "PackedPlane":
        # As whole numbers, NaN equals itself.
        words, repeats = plane.view(f"u{plane.itemsize}"), []
        for _ in "rows", "columns":
            starts = np.flatnonzero(np.r_[True, (words[1:] != words[:-1]).any(1)])
            repeats.append(np.diff(starts, append=len(words)).tolist())
            words = words[starts].T
        return PackedPlane(zlib.compress(words.tobytes()), plane.dtype.str, repeats)

    def unpacked(self, size: tuple[int, int]) -> np.ndarray:
        rows, columns = self.repeats
        distinct = np.frombuffer(zlib.decompress(self.content), self.dtype).reshape(len(rows), len(columns))
        plane = distinct.repeat(columns, 1).repeat(rows, 0)
        return cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST_EXACT)


class PackedVisibility(NamedTuple):
    """The answers of a `Visibility`, without the shapes that they were drawn from."""

    size: tuple[int, int]
    bounds: np.ndarray
    fraction: float
    match: float | None
    parts: PackedPlane
    """1 where the object shows, and 2 where it is hidden."""
    differences: PackedPlane | None

    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        parts = self.parts.unpacked(self.size)
        return parts == 1, parts == 2

    def difference(self) -> np.ndarray | None:
        return self.differences.unpacked(self.size) if self.differences else None

    def packed(self) -> "PackedVisibility":
        return self
