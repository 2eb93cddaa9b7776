"""The plane that the object stands on, and which way is up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.view import View

TRIALS = 600
MAX_TILT_DEG = 30.0
"""How far a plane with few points may lean from the cameras' up."""


@dataclass(frozen=True, eq=False)
class Plane:
    normal: np.ndarray
    """A unit vector to the side of the cameras."""
    offset: float

    def height(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.offset


def cameras_up(views: Sequence[View]) -> np.ndarray:
    """People keep a camera's x axis level. Where that leaves a choice, the tops of the pictures decide."""
    rotations = np.array([view.T_camera_object.rotation for view in views])
    rights, ups = rotations[:, 0], -rotations[:, 1]
    up = np.linalg.eigh(rights.T @ rights - 0.03 * ups.T @ ups)[1][:, 0]
    return up if (ups @ up).sum() >= 0 else -up


def find_support(
    points: np.ndarray, weights: np.ndarray, eyes: np.ndarray, up: np.ndarray, tolerance: float
) -> Plane | None:
    """The plane with the most weight on it and little beneath it, as seen from the cameras.

    A face of the object has other points behind it, which tells it from the table.
    """
    if len(points) < 20 or not weights.sum() > 0:
        return None
    random = np.random.default_rng(0)
    sample = points[random.choice(len(points), 1500, p=weights / weights.sum())]
    # A plain table has few points, but they are the lowest, so half of the trials draw on those alone.
    lowest = np.argsort(sample @ up, kind="stable")
    pools = np.geomspace(60, 4 * len(sample), TRIALS).clip(max=len(sample)).astype(int)
    a, b, c = sample[lowest[random.integers(pools, size=(3, TRIALS))]]
    normals = np.cross(b - a, c - a)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    normals *= np.sign(((eyes.mean(0) - a) * normals).sum(1, keepdims=True))
    offsets = (normals * a).sum(1, keepdims=True)
    shares = _shares(normals, a, sample, tolerance)
    needed = np.where(normals @ up > np.cos(np.radians(MAX_TILT_DEG)), 0.005, 0.25)
    shares[(shares < needed) | ((normals @ eyes.T > offsets).mean(1) < 0.75) | ~normals.any(1)] = 0
    if not shares.any():
        return None
    plane = Plane(normals[shares.argmax()], float(offsets[shares.argmax(), 0]))
    for _ in range(5):
        plane = _refit(plane, points, weights, tolerance)
    return plane


def _shares(normals: np.ndarray, anchors: np.ndarray, points: np.ndarray, tolerance: float) -> np.ndarray:
    """For the plane through each anchor, the share of the points on it, less a penalty for those beneath it."""
    planes = np.c_[normals, ((points[0] - anchors) * normals).sum(1)] / tolerance
    lifted = np.c_[points - points[0], np.ones(len(points))].T.astype(np.float32)

    def score(some: np.ndarray) -> np.ndarray:
        heights = some.astype(np.float32) @ lifted
        return (np.maximum(1 - heights * heights, 0) - np.float32(1.5) * (heights < -2)).mean(1)

    return np.concatenate(parallel_map(score, np.array_split(planes, 6)))


def _refit(plane: Plane, points: np.ndarray, weights: np.ndarray, tolerance: float) -> Plane:
    misses = plane.height(points) / (1.5 * tolerance)
    near = np.flatnonzero(np.abs(misses) < 1)
    points, weights = points.take(near, 0), weights[near] * (1 - misses[near] ** 2) ** 2
    middle = weights @ points / weights.sum()
    axes = np.linalg.eigh((weights * (points - middle).T) @ (points - middle) / weights.sum())[1]
    normal = axes[:, 0] * np.copysign(1, axes[:, 0] @ plane.normal)
    return Plane(normal, float(normal @ middle))
