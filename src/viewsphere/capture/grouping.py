"""Grouping by whole-number keys."""

import numpy as np


def runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of keys (n,) that are not negative, and the places in that order at which each key starts.

    Sorting keys tagged with their indices is several times quicker than `argsort`. Both must fit 63 bits together.
    """
    bits = len(keys).bit_length()
    tagged = np.sort(keys.astype(np.int64, copy=False) << bits | np.arange(len(keys)))
    return tagged & (1 << bits) - 1, np.flatnonzero(np.diff(tagged >> bits, prepend=-1) > 0)
