"""Compiled loops and the threads that run them.

Kernels are serial and release the GIL, and Python threads run them side by side. Unlike numba's own parallel
loops, this compiles quickly and is safe when several of the caller's threads use the library at once.
"""

import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import is_jitted
from threadpoolctl import OpenBLASController, ThreadpoolController

from viewsphere.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

# Everything in fastmath except the promise that no value is NaN or infinite: depth maps hold infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
_THREAD_PREFIX = "viewsphere-worker"
_thread_limit: int | None = None
_this_thread = threading.local()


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
    return module.__name__.startswith(f"{__package__}.")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    return min(_thread_limit or core_count(), core_count())


def use_threads(count: int | None) -> None:
    """From now on, work on at most this many threads, or with None on every core. Results do not depend on it."""
    global _thread_limit
    if count is not None and count < 1:
        raise InputError(f"The number of threads must be 1 or more, not {count}.")
    _thread_limit = count


@contextmanager
def single_threaded(wanted: bool = True) -> Iterator[None]:
    """Within this, the calling thread hands no work to others. For callers that keep the cores busy themselves."""
    before, _this_thread.alone = getattr(_this_thread, "alone", False), wanted
    try:
        yield
    finally:
        _this_thread.alone = before


def _works_alone() -> bool:
    in_pool = threading.current_thread().name.startswith(_THREAD_PREFIX)
    return in_pool or getattr(_this_thread, "alone", False) or thread_count() == 1


@cache
def _pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    """One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(threads, _THREAD_PREFIX)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map on every core, in order. A call from inside a worker runs serially, so nesting cannot deadlock."""
    items = list(items)
    if len(items) < 2 or _works_alone():
        return [function(item) for item in items]
    return list(_pool(os.getpid(), thread_count()).map(function, items))


def batched_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`parallel_map` for items that are too large to hold all at once, such as a video's frames."""
    iterator, results = iter(items), []
    while batch := list(islice(iterator, 8 * min(core_count(), 4))):
        results += parallel_map(function, batch)
    return results


def streamed_map(
    function: Callable[[Item], Result], items: Iterable[Item], share: Callable[[Item], float] = lambda _: 0
) -> Iterator[Result]:
    """Map lazily and in order, one item a thread. `share` is as for `started_ahead`.

    The first item has all threads to itself, so that its result is not late. So do items with few others beside them.
    """
    iterator, threads = iter(items), thread_count()
    yield from map(function, islice(iterator, None if _works_alone() else 1))
    pool, unfinished = ThreadPoolExecutor(threads, "viewsphere-stream"), set[object]()

    def run(item: Item, ticket: object) -> Result:
        try:
            with single_threaded(2 * len(unfinished) > threads):
                return function(item)
        finally:
            unfinished.discard(ticket)

    def start(item: Item) -> Future[Result]:
        unfinished.add(ticket := object())
        return pool.submit(run, item, ticket)

    try:
        for future in started_ahead(start, iterator, lambda item: max(share(item), 1 / (2 * threads))):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def started_ahead(
    start: Callable[[Item], Result], items: Iterable[Item], share: Callable[[Item], float]
) -> Iterator[Result]:
    """`map(start, items)`, run ahead of its caller while the shares of the items in hand add up to at most 1."""
    started, held = deque[tuple[Result, float]](), 0.0
    for item in items:
        held += (size := share(item))
        while started and held > 1 + 1e-9:
            held -= started[0][1]
            yield started.popleft()[0]
        started.append((start(item), size))
    while started:
        yield started.popleft()[0]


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
                # Otherwise only this thread could change the limit again, and the last one out may be another.
                OpenBLASController.clear_controlling_thread()
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limit.restore_original_limits()
                    OpenBLASController.clear_controlling_thread()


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
