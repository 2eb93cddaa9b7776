"""Compiled loops and the threads that run them.

Kernels are serial and release the GIL, and Python threads run them side by side. Unlike numba's own parallel
loops, this compiles quickly and is safe when several of the caller's threads use the library at once.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

# Everything in fastmath except the promise that no value is NaN or infinite: depth maps hold infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
_THREAD_PREFIX = "viewsphere-worker"


def kernel(function: Function) -> Function:
    """Compile a loop over plain arrays on first use, and cache it on disk. Indices are not checked."""
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function))


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(core_count(), _THREAD_PREFIX)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map on every core, in order. A call from inside a worker runs serially, so nesting cannot deadlock."""
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(_THREAD_PREFIX):
        return [function(item) for item in items]
    return list(_pool(os.getpid()).map(function, items))
