"""Compiled kernels on disk, each in a file that is named after all that went into it.

This stands in for numba's own cache, which misses a change in another file, lets two processes that compile at once
swap each other's entries, cannot be read where it cannot be written, and loads the whole compiler and SciPy's linear
algebra before its first hit.
"""

import hashlib
import inspect
import os
import pickle
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, EllipsisType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.extending import is_jitted

from viewsphere.compute import numba_internals as internals
from viewsphere.compute.numba_internals import config, user_cache_dir


class KernelCache(internals.Cache):
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context)
        for folder in self._folders(writing=False):
            with suppress(OSError, zlib.error):
                stored = zlib.decompress((folder / name).read_bytes())
                return internals.rebuilt(context, pickle.loads(stored))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """With nowhere to write, each run compiles."""
        if (serialised := internals.serialised(compiled)) is None:
            return
        # Level 0 only adds a checksum, by which a damaged file is passed over.
        content = zlib.compress(serialised, 0)
        name = self._file_name(signature, compiled.target_context)
        for folder in self._folders(writing=True):
            partial = folder / f"{os.urandom(6).hex()}.partial"
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    partial.write_bytes(content)
                    partial.replace(folder / name)
                    return
                finally:
                    partial.unlink(missing_ok=True)

    def _file_name(self, signature: Any, context: Any) -> str:
        tools = (
            sys.implementation.cache_tag,
            numba.__version__,
            llvmlite.__version__,
            np.__version__,
            config.BOUNDSCHECK,
        )
        processor = internals.processor(context)
        recipe = [tools, processor, *_layouts(signature), *_ingredients(self._kernel, set())]
        return f"{self._kernel.__name__.strip('<>')}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:24]}.kernel"

    def _folders(self, writing: bool) -> Iterator[Path]:
        """Where to look and to write, best first."""
        if config.CACHE_DIR and _is_writable(Path(config.CACHE_DIR)):
            yield Path(config.CACHE_DIR)
            return
        yield Path(self._kernel.py_func.__code__.co_filename).parent / "__pycache__"
        yield Path(user_cache_dir("viewsphere", appauthor=False))
        yield from _private_temporary_folder(writing)


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def _private_temporary_folder(create: bool) -> Iterator[Path]:
    """For a user without a home, as in many containers. Kernels are code, so no one else may be able to write there."""
    if hasattr(os, "getuid"):
        with suppress(OSError):
            folder = Path(tempfile.gettempdir(), f"viewsphere-kernels-{os.getuid()}")
            if create:
                folder.mkdir(0o700, exist_ok=True)
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
                yield folder


def _layouts(types: Any) -> Iterator[Any]:
    """The name of a named tuple's type leaves out its fields, whose order the compiler bakes in."""
    for one in types:
        yield str(one)
        if hasattr(one, "instance_class"):
            yield one.instance_class.__module__, getattr(one, "fields", None)
        yield from _layouts(getattr(one, "types", ()))


def _ingredients(value: Any, seen: set[int]) -> Iterator[Any]:
    """What the compiler bakes in from a value: a constant itself, or a kernel's code and all that it names."""
    if value is None or isinstance(value, int | float | complex | str | bytes | slice | np.dtype | EllipsisType):
        yield value
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, tuple):
        yield len(value), getattr(value, "_fields", None)
        for member in value:
            yield from _ingredients(member, seen)
    elif isinstance(value, np.ndarray | np.generic):
        yield value.dtype.str, value.shape, value.tobytes()
    elif callable(value):
        yield getattr(value, "__module__", None), getattr(value, "__name__", None), getattr(value, "_fields", None)
        if id(value) in seen:
            return
        seen.add(id(value))
        if is_jitted(value):
            options = internals.options_of(value).items()
            yield sorted((name, sorted(o) if isinstance(o, set) else o) for name, o in options)
            yield from _code_ingredients(value.py_func, seen)
        elif isinstance(function := inspect.unwrap(value), FunctionType) and _is_ours(function.__module__):
            # An intrinsic or an overload, whose code may be anywhere in its file, or among the internals.
            yield _digest(function.__code__.co_filename), _digest(internals.__file__)


def _code_ingredients(function: Any, seen: set[int]) -> Iterator[Any]:
    enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
    yield from _ingredients((function.__defaults__, enclosed), seen)
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        named = [function.__globals__.get(name) for name in code.co_names]
        modules = [module for module in named if isinstance(module, ModuleType) and _is_ours(module.__name__)]
        named += [vars(module).get(name) for module in modules for name in code.co_names]
        yield code.co_code, code.co_names, code.co_varnames
        yield from _ingredients((code.co_consts, *named), seen)


@cache
def _digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def _is_ours(module_name: str) -> bool:
    return module_name.startswith("viewsphere.")
