"""Polygons cut into triangles by clipping ears. A fan would spill out of a concave one."""

import numpy as np

from viewsphere.compute.kernels import inlined, kernel


def triangulate(corners: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the corners (n, 3) of polygons, one after another, and how many each has.

    Returns the triangles as indices (n_triangles, 3) of those corners, and the polygon that each came from.
    """
    polygons = np.repeat(np.arange(len(sizes)), np.maximum(sizes - 2, 0))
    if (sizes == 3).all():
        return np.arange(len(corners)).reshape(-1, 3), polygons
    return _clip_ears(np.ascontiguousarray(corners, np.float64), sizes.astype(np.int64), len(polygons)), polygons


@kernel
def _clip_ears(corners: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    triangles, following = np.empty((count, 3), np.int64), np.empty(len(corners), np.int64)
    done = end = 0
    for size in sizes:
        start, end = end, end + size
        normal = (0.0, 0.0, 0.0)
        for corner in range(start, end):
            following[corner] = corner + 1 if corner + 1 < end else start
            x, y, z = _cross(corners, start, corner, following[corner])
            normal = (normal[0] + x, normal[1] + y, normal[2] + z)
        a = start
        for left in range(size, 2, -1):
            # A polygon that crosses itself may have no ear. Then any corner goes.
            for _ in range(left):
                if _is_ear(corners, following, a, normal):
                    break
                a = following[a]
            b, c = following[a], following[following[a]]
            triangles[done, 0], triangles[done, 1], triangles[done, 2] = a, b, c
            following[a] = c
            a, done = c, done + 1
    return triangles


@inlined
def _is_ear(corners: np.ndarray, following: np.ndarray, a: int, normal: tuple[float, float, float]) -> bool:
    """Whether the corner after `a` is convex, and no other corner lies in its triangle or on the cut."""
    b, c = following[a], following[following[a]]
    if _turn(corners, a, b, c, normal) <= 0:
        return False
    other = following[c]
    while other != a:
        within = min(_turn(corners, a, b, other, normal), _turn(corners, b, c, other, normal)) > 0
        if within and _turn(corners, c, a, other, normal) >= 0:
            return False
        other = following[other]
    return True


@inlined
def _turn(corners: np.ndarray, a: int, b: int, c: int, normal: tuple[float, float, float]) -> float:
    x, y, z = _cross(corners, a, b, c)
    return x * normal[0] + y * normal[1] + z * normal[2]


@inlined
def _cross(corners: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    ux, uy, uz = corners[b, 0] - corners[a, 0], corners[b, 1] - corners[a, 1], corners[b, 2] - corners[a, 2]
    vx, vy, vz = corners[c, 0] - corners[a, 0], corners[c, 1] - corners[a, 1], corners[c, 2] - corners[a, 2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
