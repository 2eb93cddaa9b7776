"""Records of arrays that declare their types and shapes, and check them.

Kernels do not check indices, so whatever a model file can hold is checked when its record is made.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from viewsphere.errors import InputError


def array(dtype: str, *shape: int | str, indexes: str | None = None) -> Any:
    """Declare a field. A named axis has one length throughout the record; `indexes` names the axis pointed into."""
    return field(repr=False, metadata={"dtype": np.dtype(dtype), "shape": shape, "indexes": indexes})


def deferrable(overview: type["ArrayRecord"]) -> dict[str, Any]:
    """The metadata of a nested record that may stay in its file until it is used, but for the fields of `overview`."""
    return {"overview": overview}


class Deferred(NamedTuple):
    """Stands in for such a record."""

    overview: Any
    read: Callable[[], Any]


@dataclass(frozen=True, eq=False)
class ArrayRecord:
    """Makes each declared field a finite, contiguous array of its type. Other fields are nested records."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, Deferred):
                vars(self).setdefault("_deferred", {})[name] = vars(self).pop(name)
        lengths: dict[int | str, int] = {}
        declared = [f for f in fields(self) if "dtype" in f.metadata]
        for f in declared:
            value, shape = np.asarray(getattr(self, f.name), f.metadata["dtype"], order="C"), f.metadata["shape"]
            fits = value.ndim == len(shape) and all(
                length == (axis if isinstance(axis, int) else lengths.setdefault(axis, length))
                for axis, length in zip(shape, value.shape, strict=True)
            )
            if not fits:
                raise InputError(f"{type(self).__name__}.{f.name} has shape {value.shape}; it must be {shape}.")
            if value.dtype.kind == "f" and not _is_finite(value):
                raise InputError(f"{type(self).__name__}.{f.name} must hold finite numbers.")
            object.__setattr__(self, f.name, value)
        for f in declared:
            value, axis = getattr(self, f.name), f.metadata["indexes"]
            if axis and value.size and not 0 <= value.min() <= value.max() < lengths[axis]:
                raise InputError(f"{type(self).__name__}.{f.name} must lie between 0 and {lengths[axis] - 1}.")

    def deferred(self, name: str) -> Deferred:
        """A deferrable field. Reading it this way does not keep it in memory. A whole record is its own overview."""
        if name in vars(self):
            return Deferred(vars(self)[name], lambda: vars(self)[name])
        return vars(self)["_deferred"][name]

    def __getstate__(self) -> dict[str, Any]:
        """Another machine cannot read the file."""
        own = {name: value for name, value in vars(self).items() if name != "_deferred"}
        return own | {name: self.deferred(name).read() for name in vars(self).get("_deferred", ())}

    if not TYPE_CHECKING:  # Or any name would pass for a field.

        def __getattr__(self, name):
            if name not in vars(self).get("_deferred", ()):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return vars(self).setdefault(name, self.deferred(name).read())


def _is_finite(values: np.ndarray) -> bool:
    if values.dtype == np.float16:
        # NumPy tests these one at a time. Only infinity and NaN have every bit of the exponent set.
        return bool((values.view(np.uint16) & 0x7C00).max(initial=0) < 0x7C00)
    return bool(np.isfinite(values).all())
