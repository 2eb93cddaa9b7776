"""Grouping unit vectors, so that a search can try each group's centre before its members."""

import numpy as np


def normalised(rows: np.ndarray) -> np.ndarray:
    """Each row at length 1, or 0 if it was."""
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + np.float32(1e-9))


def cluster(rows: np.ndarray, count: int, rng: np.random.Generator, steps: int = 6) -> tuple[np.ndarray, np.ndarray]:
    """Spherical k-means: the centres, and each row's centre. A centre with no rows is zero."""
    centres, nearest = rows[np.resize(rng.permutation(len(rows)), count)], np.zeros(len(rows), np.int64)
    for _ in range(steps):
        nearest = (rows @ centres.T).argmax(1)
        centres = normalised((nearest == np.arange(count)[:, None]).astype(np.float32) @ rows)
    return centres, nearest
