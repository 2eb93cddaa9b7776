"""Keeping freed memory for the next array, and running out of it."""

import math
import mmap
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

# Where a container sees its limit, under versions 2 and 1 of Linux's control groups.
_LIMIT_FILES = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
# The interpreter, its libraries and the kernels.
RESIDENT_BYTES = 300_000_000

Allocator = Callable[[tuple[int, ...], type], np.ndarray]
"""`np.empty` or `sparse_zeros`."""


def keep_freed_memory() -> None:
    """Spare a page fault for every 4 kB of the temporary arrays that each frame needs anew.

    glibc hands a freed block back to the system unless it has seen a larger one freed, of up to 32 MB: see
    M_MMAP_THRESHOLD in mallopt(3). This block is never touched, so it costs nothing, here or with other allocators.
    """
    np.empty(31 << 20, np.uint8)


def sparse_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Takes memory only where it is written. NumPy asks for huge pages, so that each write would take 2 MB."""
    count = math.prod(shape)
    pages = mmap.mmap(-1, max(count * np.dtype(dtype).itemsize, 1), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def check_room_for(size_bytes: float) -> None:
    """A container that passes its limit is killed, with no error to catch. So what cannot fit is not begun."""
    for path in _LIMIT_FILES:
        # Where there is no limit, the file is missing or says "max".
        with suppress(OSError, ValueError):
            if RESIDENT_BYTES + size_bytes > int(path.read_text()):
                raise MemoryError(f"{size_bytes / 1e9:.1f} GB more would pass the container's limit")


def is_out_of_memory(error: BaseException) -> bool:
    """OpenCV and some decoders have errors of their own for this."""
    return isinstance(error, MemoryError) or bool(re.search("(?i)(insufficient|out of) memory", str(error)))
