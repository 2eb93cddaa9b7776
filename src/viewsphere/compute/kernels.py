"""Loops that numba compiles. They are serial and release the GIL, so that `threads` can run them side by side."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath except the promise that no value is NaN or infinite: depth maps hold infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


f32: Callable[[Any], float] = np.float32  # type: ignore[assignment]
"""Keeps a kernel's arithmetic in single precision. To the type checker its result is a float."""


def kernel(function: Function) -> Function:
    """Compile a loop over plain arrays on first use, and cache it on disk. Indices are not checked."""
    # A kernel that calls another gets its own copy. A shared one would be whichever was loaded first, and round
    # differently in the run that compiles than in those that follow.
    options: Any = {"nogil": True, "forceinline": True}
    compiled: Any = numba.njit(fastmath=_FAST_MATH, error_model="numpy", **options)(function)
    # With nowhere to write, as in a read-only container, each run compiles.
    with suppress(RuntimeError):
        compiled._cache = _KernelCache(compiled)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A small part of kernels that neither allocates nor returns an array, and cannot be called from Python.

    It counts no references to its arrays, which would cost more than its arithmetic, and compiles faster.
    """
    options: Any = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(fastmath=_FAST_MATH, error_model="numpy", **options)(function))


class _KernelCache(FunctionCache):
    """numba notices a change in a kernel's own file alone. This also notices one in what it uses from other files."""

    def __init__(self, compiled: Any) -> None:
        super().__init__(compiled.py_func)
        self._compiled = compiled

    def _index_key(self, signature: Any, codegen: Any) -> tuple:
        ingredients = repr(list(_ingredients(self._compiled, set())))
        return *super()._index_key(signature, codegen), hashlib.sha256(ingredients.encode()).hexdigest()


def _ingredients(value: Any, seen: set[Any]) -> Iterator[Any]:
    """What the compiler bakes in from a value: a constant itself, or a kernel's code and all that it names."""
    if is_jitted(value) and value not in seen:
        seen.add(value)
        function, codes = value.py_func, [value.py_func.__code__]
        yield sorted((name, sorted(o) if isinstance(o, set) else o) for name, o in value.targetoptions.items())
        yield from _ingredients(function.__defaults__, seen)
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            named = [function.__globals__.get(name) for name in code.co_names]
            named += [
                vars(m).get(name) for m in named if isinstance(m, ModuleType) and _is_ours(m) for name in code.co_names
            ]
            yield code.co_code
            yield from _ingredients((code.co_names, code.co_consts, *named), seen)
    elif isinstance(value, tuple):
        for member in value:
            yield from _ingredients(member, seen)
    elif isinstance(value, np.ndarray | np.generic):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, int | float | str):
        yield value


def _is_ours(module: ModuleType) -> bool:
    return module.__name__.startswith("viewsphere.")


@contextmanager
def on_first_compilation(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` once if a kernel is not in the disk cache."""
    once = threading.Lock()

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            if once.acquire(blocking=False):
                notify()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
