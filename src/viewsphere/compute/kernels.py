"""Loops that numba compiles. They are serial and release the GIL, so that `threads` can run them side by side."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
import numpy as np

from viewsphere.compute import numba_internals as internals
from viewsphere.compute.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath except the promise that no value is NaN or infinite: depth maps hold infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


f32: Callable[[Any], float] = np.float32  # type: ignore[assignment]
"""Keeps a kernel's arithmetic in single precision. To the type checker its result is a float."""


def kernel(function: Function, releases_gil: bool = True) -> Function:
    """Compile a loop over plain arrays on first use, and cache it on disk. Indices are not checked."""
    # A kernel that calls another gets its own copy. A shared one would be whichever was loaded first, and round
    # differently in the run that compiles than in those that follow.
    options: Any = {"nogil": releases_gil, "forceinline": True, **internals.CALLED_FROM_PYTHON}
    compiled: Any = numba.njit(fastmath=_FAST_MATH, error_model="numpy", **options)(function)
    internals.set_cache(compiled, KernelCache(compiled))
    return cast(Function, compiled)


def brief_kernel(function: Function) -> Function:
    """A kernel of a few microseconds. It keeps the GIL, because getting that back from another thread takes longer."""
    return kernel(function, releases_gil=False)


def inlined(function: Function) -> Function:
    """A part of kernels, which Python cannot call. It must not allocate, nor hand an array back to a kernel.

    It counts no references to its arrays, which would cost more than its arithmetic, and compiles faster.
    """
    options: Any = {"forceinline": True, **internals.CALLED_FROM_KERNELS}
    return cast(Function, numba.njit(fastmath=_FAST_MATH, error_model="numpy", **options)(function))


@contextmanager
def on_first_compilation(notify: Callable[[], object]) -> Iterator[None]:
    """Call `notify` once if a kernel is not in the disk cache."""
    once = threading.Lock()
    with internals.compilation_listener(lambda: once.acquire(blocking=False) and notify()):
        yield
