"""Keeping freed memory for the next array."""

import numpy as np


def keep_freed_memory() -> None:
    """Spare a page fault for every 4 kB of the temporary arrays that each frame needs anew.

    glibc hands a freed block back to the system unless it has seen a larger one freed, of up to 32 MB: see
    M_MMAP_THRESHOLD in mallopt(3). This block is never touched, so it costs nothing, here or with other allocators.
    """
    np.empty(31 << 20, np.uint8)
