"""Grouping unit vectors, so that a search can try each group's centre before its members."""

import numpy as np

# Bounds the tables of every row against every centre, which for a large library would take gigabytes.
ROWS_AT_ONCE = 20_000


def normalised(rows: np.ndarray) -> np.ndarray:
    """Each row at length 1, or 0 if it was."""
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + np.float32(1e-9))


def cluster(rows: np.ndarray, count: int, rng: np.random.Generator, steps: int = 6) -> tuple[np.ndarray, np.ndarray]:
    """Spherical k-means: the centres, and each row's centre. A centre with no rows is zero."""
    centres, nearest = rows[np.resize(rng.permutation(len(rows)), count)], np.zeros(len(rows), np.int64)
    parts = np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1)
    columns = rows.T.copy() if len(parts) > 1 else rows.T
    for _ in range(steps):
        nearest = np.concatenate([(part @ centres.T).argmax(1) for part in parts])
        if len(parts) == 1:
            sums = (nearest == np.arange(count)[:, None]).astype(np.float32) @ rows
        else:
            sums = np.column_stack([np.bincount(nearest, column, count) for column in columns]).astype(rows.dtype)
        centres = normalised(sums)
    return centres, nearest
