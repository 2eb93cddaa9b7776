"""Nested records of arrays as NumPy `.npy` files, each named by its path among the fields."""

import io
import math
import tokenize
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from functools import cache, lru_cache, partial
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from viewsphere.arrays import ArrayRecord, Deferred
from viewsphere.errors import InputError


def record_entries(record: ArrayRecord | tuple | None, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Every array in a record, a tuple of records or nothing, as a file under its path."""
    if isinstance(record, tuple):
        for number, member in enumerate(record):
            yield from record_entries(member, f"{prefix}/{number}")
    elif record is not None:
        for f in fields(record):
            name, value = f"{prefix}/{f.name}", getattr(record, f.name)
            yield from [(f"{name}.npy", _encode(value))] if "dtype" in f.metadata else record_entries(value, name)


def read_record(
    kind: Any, prefix: str, entries: Mapping[str, bytes], read_later: Callable[[Any, str], Any] | None = None
) -> Any:
    """The inverse of `record_entries`, guided by the declared type. Each record checks itself as it is made.

    With `read_later`, which takes a type and a prefix, only the overviews of its deferrable fields are read now.
    """

    def present(folder: str) -> bool:
        return any(name.startswith(f"{folder}/") for name in entries)

    if get_origin(kind) is tuple:
        members: list[ArrayRecord] = []
        while present(f"{prefix}/{len(members)}"):
            members.append(read_record(get_args(kind)[0], f"{prefix}/{len(members)}", entries))
        return tuple(members)
    if type(None) in get_args(kind):
        return read_record(get_args(kind)[0], prefix, entries) if present(prefix) else None
    values: dict[str, Any] = {}
    for f in fields(kind):
        name = f"{prefix}/{f.name}"
        if "dtype" in f.metadata:
            values[f.name] = _decode(f"{name}.npy", entries, f.metadata["dtype"])
        elif read_later and "overview" in f.metadata:
            overview = read_record(f.metadata["overview"], name, entries)
            values[f.name] = Deferred(overview, partial(read_later, _field_types(kind)[f.name], name))
        else:
            values[f.name] = read_record(_field_types(kind)[f.name], name, entries)
    return kind(**values)


_field_types = cache(get_type_hints)


def _encode(value: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, value.astype(value.dtype.newbyteorder("<"), copy=False), (1, 0), False)
    return buffer.getvalue()


def _decode(name: str, entries: Mapping[str, bytes], dtype: np.dtype) -> np.ndarray:
    """Only the declared type is accepted, so nothing is ever unpickled, and no more is allocated than was read."""
    if name not in entries:
        raise InputError(f"It lacks {name}.")
    content = entries[name]
    # Version 1.0 of the format states its header's length in the ninth and tenth bytes.
    start = 10 + int.from_bytes(content[8:10], "little")
    try:
        shape, fortran_order, stored = _array_header(content[:start])
        if stored == dtype.newbyteorder("<") and not fortran_order and min(shape, default=0) >= 0:
            return np.frombuffer(content, stored, math.prod(shape), start).reshape(shape).astype(dtype)
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(f"{name} is not a whole array.") from error
    raise InputError(f"{name} must hold {dtype} in C order.")


@lru_cache(1024)
def _array_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parsing one takes longer than reading most arrays, and models have many in common."""
    buffer = io.BytesIO(header)
    np.lib.format.read_magic(buffer)
    return np.lib.format.read_array_header_1_0(buffer)
