"""Poelman and Kanade's paraperspective factorization."""

import numpy as np

from viewsphere.geometry.pose import Pose, turn_towards


def factorize(plane: np.ndarray) -> list[list[Pose]]:
    """Two sets of `T_camera_world`, mirror images in depth, from points (n_shots, n_points, 2) at depth 1.

    With the world's origin at the centroid, seen at c in a shot and at depth z, a point X appears near c + M X, where
    M = [I | -c] R / z. The centred measurements thus have rank 3, which gives M up to a 3×3 matrix A. The rows of R
    are orthonormal, so M Mᵀ is proportional to I + c cᵀ: two linear equations a shot for A Aᵀ. The sign of A stays
    open, and only perspective can settle it. The list is empty if the measurements fit no such motion.
    """
    centroids = plane.mean(1)
    measurements = (plane - centroids[:, None]).transpose(0, 2, 1).reshape(-1, plane.shape[1])
    left, singular, _ = np.linalg.svd(measurements, full_matrices=False)
    motion = (left[:, :3] * np.sqrt(singular[:3])).reshape(-1, 2, 3)
    values, vectors = np.linalg.eigh(_metric(motion, centroids))
    if not values[1] > 0:
        return []
    motion = motion @ (vectors * np.sqrt(np.maximum(values, 1e-3 * values[1])))
    return [[_pose(M, c) for M, c in zip(sign * motion, centroids, strict=True)] for sign in (1, -1)]


def _metric(motion: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """A Aᵀ, scaled so that the mean of 1/z² is 1."""
    rows, columns = np.triu_indices(3)

    def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a[:, rows] * b[:, columns] + a[:, columns] * b[:, rows]) / (1 + (rows == columns))

    m, n, x, y = motion[:, 0], motion[:, 1], centroids[:, :1], centroids[:, 1:]
    by_m, by_n = product(m, m) / (1 + x * x), product(n, n) / (1 + y * y)
    equations = np.r_[by_m - by_n, product(m, n) - x * y * (by_m + by_n) / 2, [(by_m + by_n).mean(0) / 2]]
    metric = np.empty((3, 3))
    metric[rows, columns] = metric[columns, rows] = np.linalg.lstsq(equations, np.eye(len(equations))[-1], rcond=None)[
        0
    ]
    return metric


def _pose(motion: np.ndarray, centroid: np.ndarray) -> Pose:
    """To a camera turned towards the centroid, the projection is scaled orthographic."""
    ray = np.r_[centroid, 1]
    turn = turn_towards(ray)
    left, scales, right = np.linalg.svd(np.linalg.solve((np.c_[np.eye(2), -centroid] @ turn)[:, :2], motion))
    rows = left @ right[:2]
    return Pose(turn @ np.r_[rows, [np.cross(*rows)]], ray / max(scales.mean(), 1e-9))
