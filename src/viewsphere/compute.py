"""Compiled loops and the threads that run them.

Kernels are serial and release the GIL, and Python threads run them side by side. Unlike numba's own parallel
loops, this compiles quickly and is safe when several of the caller's threads use the library at once.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from threadpoolctl import ThreadpoolController

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

# Everything in fastmath except the promise that no value is NaN or infinite: depth maps hold infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
_THREAD_PREFIX = "viewsphere-worker"


def kernel(function: Function) -> Function:
    """Compile a loop over plain arrays on first use, and cache it on disk. Indices are not checked."""
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """A small part of kernels that neither allocates nor returns an array, and cannot be called from Python.

    It counts no references to its arrays, which would cost more than its arithmetic, and compiles faster.
    """
    options: Any = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(fastmath=_FAST_MATH, error_model="numpy", **options)(function))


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


def batched_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`parallel_map` for items that are too large to hold all at once, such as a video's frames."""
    iterator, results = iter(items), []
    while batch := list(islice(iterator, 8 * min(core_count(), 4))):
        results += parallel_map(function, batch)
    return results


def prefetched(items: Iterable[Item], ahead: int = 2) -> Iterator[Item]:
    """The same items in the same order, made on another thread while the caller works on the last one."""
    iterator, end = iter(items), object()
    thread = ThreadPoolExecutor(1, "viewsphere-reader")
    try:
        pending = deque(thread.submit(next, iterator, end) for _ in range(ahead))
        while (item := pending.popleft().result()) is not end:
            pending.append(thread.submit(next, iterator, end))
            yield cast(Item, item)
    finally:
        thread.shutdown(cancel_futures=True)


class _SerialBlas:
    """The limit is the whole process's, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._callers:
                self._limit = _blas_libraries().limit(limits=1)
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()
"""`with serial_blas():` or `@serial_blas()`. Our threads call BLAS side by side, so its own would only compete."""


@cache
def _blas_libraries() -> ThreadpoolController:
    import scipy.linalg.cython_blas  # noqa: F401  numba loads this copy with the first kernel, too late to be found.

    return ThreadpoolController().select(user_api="blas")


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
