"""A bundle of rays: poses, lenses and points, what was seen of them, and the error between the two.

A point X appears at f (1 + k1 |p|²) p, where p is R X + t divided by its depth.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import Lanes, doubles
from viewsphere.geometry.vectors import turned, turned_back

HOPELESS_SCALES = 1e3
"""An error of this many scales of the robust loss, or a point behind its camera, has a fixed cost and no pull."""


class Bundle(NamedTuple):
    rotations: np.ndarray
    """R_camera_world (n_shots, 3, 3)."""
    translations: np.ndarray
    lenses: np.ndarray
    """The focal length and k1 (n_lenses, 2)."""
    lens_of_shot: np.ndarray
    points: np.ndarray

    def with_shots_moved(self, shots: np.ndarray, twists: np.ndarray) -> "Bundle":
        """`Pose.moved` for many poses at once. The Cayley map agrees with the exponential to second order."""
        half = twists[:, 3:6] / 2
        cross = (half @ _CROSS).reshape(-1, 3, 3)
        turns = (cross + cross @ cross) * (2 / (1 + np.einsum("ni,ni->n", half, half)))[:, None, None]
        rotations, translations = self.rotations.copy(), self.translations.copy()
        rotations[shots] += turns @ rotations[shots]
        translations[shots] += twists[:, :3]
        return Bundle(rotations, translations, *self[2:])


class Observations(NamedTuple):
    """Which shot saw which point, and at which plane coordinates (n, 2)."""

    shot: np.ndarray
    point: np.ndarray
    xy: np.ndarray

    @staticmethod
    def joined(parts: list["Observations"]) -> "Observations":
        nothing = np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 2))
        return Observations(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def where(self, chosen: np.ndarray) -> "Observations":
        """By indices or flags."""
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Observations(self.shot.take(rows), self.point.take(rows), self.xy.take(rows, 0))


Residual = tuple[float, tuple[float, float, float], Lanes, Lanes]
"""An error along one axis, and its derivatives by the point, the shot's twist and the lens."""

# Takes a vector to the flattened matrix of its cross product.
_CROSS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)


def errors_px(bundle: Bundle, seen: Observations) -> np.ndarray:
    """The reprojection errors (n,), which are huge for points behind their camera."""
    errors = np.empty(len(seen.shot))
    _errors(bundle, seen, errors)
    return errors


@inlined
def residuals(bundle: Bundle, seen: Observations, n: int, scale_px: float) -> tuple[Residual, Residual]:
    """Those of observation n along x and y, times the square root of its weight under Cauchy's loss."""
    (qx, qy, qz), (x, y, nearness), (ex, ey) = _projected(bundle, seen, n)
    R, lens = bundle.rotations[seen.shot[n]], bundle.lens_of_shot[seen.shot[n]]
    focal, k1, r2, ratio = bundle.lenses[lens, 0], bundle.lenses[lens, 1], x * x + y * y, (ex**2 + ey**2) / scale_px**2
    weight = 1 / np.sqrt(1 + ratio) if nearness > 0 and ratio < HOPELESS_SCALES**2 else 0.0
    radial, gain = 1 + k1 * r2, weight * focal * nearness

    def along(own: float, error: float, dx: float, dy: float) -> Residual:
        dz = -dx * x - dy * y
        by_point = turned_back(R, (dx, dy, dz))
        by_twist = doubles((dx, dy, dz, qy * dz - qz * dy, qz * dx - qx * dz, qx * dy - qy * dx))
        return weight * error, by_point, by_twist, doubles((weight * radial * own, weight * focal * r2 * own))

    xx, xy, yy = gain * (radial + 2 * k1 * x * x), gain * 2 * k1 * x * y, gain * (radial + 2 * k1 * y * y)
    return along(x, ex, xx, xy), along(y, ey, xy, yy)


@inlined
def _projected(bundle: Bundle, seen: Observations, n: int) -> tuple[tuple[float, ...], ...]:
    """R X; p and the inverse depth, all 0 behind the camera; and the error."""
    t, s, p = bundle.translations, seen.shot[n], seen.point[n]
    qx, qy, qz = turned(bundle.rotations[s], (bundle.points[p, 0], bundle.points[p, 1], bundle.points[p, 2]))
    nearness, lens = 1 / (qz + t[s, 2]) if qz + t[s, 2] > 1e-9 else 0.0, bundle.lens_of_shot[s]
    x, y = (qx + t[s, 0]) * nearness, (qy + t[s, 1]) * nearness
    zoom = bundle.lenses[lens, 0] * (1 + bundle.lenses[lens, 1] * (x * x + y * y))
    return (qx, qy, qz), (x, y, nearness), (zoom * x - seen.xy[n, 0], zoom * y - seen.xy[n, 1])


@kernel
def _errors(bundle: Bundle, seen: Observations, errors: np.ndarray) -> None:
    for n in range(len(errors)):
        _, (_, _, nearness), (x, y) = _projected(bundle, seen, n)
        errors[n] = np.sqrt(x * x + y * y) if nearness > 0 else 1e9
