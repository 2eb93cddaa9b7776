"""Tables and walls in a depth image. A plane is the vector (3,) whose product with its points is 1."""

import numpy as np

from viewsphere.geometry.camera import Camera

# A point is on a plane within this share of its depth.
TOLERANCE = 0.006
# Each try takes one point, and the two nearest of several others: three at random seldom lie on one plane.
_TRIES = np.random.default_rng(0).random((48, 24))


def largest_plane(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among points (n, 3) in the camera frame; and which of them are on it."""
    groups = points[(_TRIES * len(points)).astype(int)]
    nearest = np.square(groups - groups[:, :1]).sum(2).argsort(1)[:, :3, None]
    a, b, c = np.take_along_axis(groups, nearest, 1).swapaxes(0, 1)
    normals = np.cross(b - a, c - a)
    planes = normals / ((normals * a).sum(1, keepdims=True) + 1e-30)
    plane = planes[(np.abs(planes @ points.T - 1) < TOLERANCE).sum(1).argmax()]
    for _ in range(3):
        on = points[np.abs(points @ plane - 1) < 1.5 * TOLERANCE]
        plane = np.linalg.solve(on.T @ on + 1e-9 * np.eye(3), on.sum(0))
    return plane, np.abs(points @ plane - 1) < TOLERANCE


def heights_above(plane: np.ndarray, z: np.ndarray, camera: Camera) -> np.ndarray:
    """Of each pixel, as a share of the camera's own height. Distortion is ignored."""
    across = plane[0] * (np.arange(camera.width) - camera.cx) / camera.fx + plane[2]
    down = plane[1] * (np.arange(camera.height) - camera.cy) / camera.fy
    heights = across.astype(np.float32) + down.astype(np.float32)[:, None]
    heights *= z
    return np.subtract(1, heights, out=heights)
