"""Python threads that run kernels side by side.

Unlike numba's own parallel loops, this compiles quickly and is safe when several of the caller's threads use the
library at once.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from numbers import Integral
from typing import TypeVar, cast

import cv2
import numpy as np

from viewsphere.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

# More parts than threads let a thread that is busy at first still take its share.
PARTS_PER_THREAD = 2
_thread_limit: int | None = None
_this_thread = threading.local()


def core_count() -> int:
    """The cores that this process may keep busy. OpenCV's count heeds a container's quota, but is taken only once."""
    allowed = cv2.getNumberOfCPUs()
    return min(allowed, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else allowed


def thread_count() -> int:
    return min(_thread_limit or core_count(), core_count())


def use_threads(count: int | None) -> None:
    """From now on, compute on at most this many threads, or with None on every core. Results do not depend on it.

    A video is still decoded on another.
    """
    global _thread_limit
    if count is not None and not (isinstance(count, Integral) and count >= 1):
        raise InputError(f"The number of threads must be a whole number, 1 or more, not {count}.")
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
    return getattr(_this_thread, "alone", False) or thread_count() == 1


@cache
def _pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    """The caller is one of the threads. One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(threads - 1, "viewsphere-worker")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item], worthwhile: bool = True) -> list[Result]:
    """Map on every core, in order. A call from inside another runs serially, so nesting cannot deadlock.

    The caller works too, and waits only for helpers that have begun. Waking one takes about 0.1 ms.
    """
    items = list(items)
    if len(items) < 2 or not worthwhile or _works_alone():
        return [function(item) for item in items]
    waiting, results, errors = deque(enumerate(items)), dict[int, Result](), dict[int, Exception]()

    def work() -> None:
        with single_threaded(), suppress(IndexError):
            while not errors:
                number, item = waiting.popleft()
                try:
                    results[number] = function(item)
                except Exception as error:
                    errors[number] = error

    pool = _pool(os.getpid(), threads := thread_count())
    helpers = [pool.submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(items))]


@contextmanager
def beside(function: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Give a job to a worker, which then goes on to help with the block's maps. Gives a function for its result."""
    if _works_alone():
        yield function
        return
    job = _pool(os.getpid(), thread_count()).submit(single_threaded()(function))
    yield lambda: function() if job.cancel() else job.result()


def parallel_parts(
    function: Callable[[slice], tuple[np.ndarray, ...]], count: int, smallest: int
) -> tuple[np.ndarray, ...]:
    """`function(slice(0, count))`, joined from parts of at least the smallest size."""
    parts = 1 if _works_alone() else min(PARTS_PER_THREAD * thread_count(), count // smallest)
    if parts < 2:
        return function(slice(0, count))
    results = parallel_map(function, [slice(count * n // parts, count * (n + 1) // parts) for n in range(parts)])
    return tuple(map(np.concatenate, zip(*results, strict=True)))


def batched_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`parallel_map` for items that are too large to hold all at once, such as a video's frames."""
    iterator = iter(items)
    while batch := list(islice(iterator, 8 * min(core_count(), 4))):
        yield from parallel_map(function, batch)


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

    def start(item: Item) -> Callable[[], Result]:
        # Nothing runs beside such an item. Each thread that took one in turn would keep the memory that it freed.
        if share(item) >= 1:
            return partial(function, item)
        unfinished.add(ticket := object())
        return pool.submit(run, item, ticket).result

    try:
        for result in started_ahead(start, iterator, lambda item: max(share(item), 1 / (2 * threads))):
            yield result()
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
