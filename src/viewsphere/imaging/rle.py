"""Masks in COCO's uncompressed run-length encoding."""

from typing import Any

import numpy as np


def mask_rle(mask: np.ndarray) -> dict[str, Any]:
    """The lengths of alternate runs of false and true, down each column in turn, starting with false."""
    pixels = mask.ravel("F")
    starts = np.flatnonzero(np.diff(pixels, prepend=False))
    return {"size": list(mask.shape), "counts": np.diff(np.r_[0, starts, pixels.size]).tolist()}
