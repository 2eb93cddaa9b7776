"""Bundle adjustment: poses, points and lenses that minimise the robust reprojection error.

A point X appears at f (1 + k1 |p|²) p, where p is R X + t divided by its depth. Points are eliminated by the Schur
complement, which leaves one dense system over the lenses and poses.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.geometry.solver import minimise

# Weak priors, which decide only what the pictures leave open, such as the lens of a distant camera.
FOCAL_PRIOR_PX = 2.0
"""One error of this size costs as much as doubling the focal length."""
DISTORTION_PRIOR_PX = 0.5
"""This error in every observation costs as much as a k1 of 1, since features that slide along an outline err alike."""
FURTHEST = 200
"""Points stop at this multiple of the cameras' reach, which is as good as infinity."""


class Bundle(NamedTuple):
    rotations: np.ndarray
    """R_camera_world (n_shots, 3, 3)."""
    translations: np.ndarray
    lenses: np.ndarray
    """The focal length and k1 (n_lenses, 2)."""
    lens_of_shot: np.ndarray
    points: np.ndarray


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
        return Observations(self.shot[chosen], self.point[chosen], self.xy[chosen])


def adjust(
    bundle: Bundle,
    seen: Observations,
    free_shots: np.ndarray,
    free_lenses: np.ndarray,
    prior_focals: np.ndarray,
    scale_px: float,
    max_steps: int,
    tolerance: float = 1e-3,
) -> Bundle:
    """Move the points, the shots with these indices, and the flagged lens parameters. `seen` is sorted by point."""
    first_pose = bundle.lenses.size if free_lenses.any() else 0
    columns = np.full((len(bundle.rotations), 8), -1)
    columns[free_shots, 2:] = first_pose + np.arange(6 * len(free_shots)).reshape(-1, 6)
    lens = bundle.lens_of_shot
    columns[:, :2] = np.where(free_lenses[lens], 2 * lens[:, None] + (0, 1), -1)
    stiffness = DISTORTION_PRIOR_PX * np.sqrt(len(seen.shot))
    reach = 2 * np.linalg.norm(bundle.translations[free_shots], axis=1).max()
    size = first_pose + 6 * len(free_shots)
    starts = np.searchsorted(seen.point, np.arange(len(bundle.points) + 1))

    def linearise(state: Bundle) -> _Schur:
        cost, shots, points, mixed = _blocks(state, seen, scale_px)
        prior = np.zeros((2, size))
        if first_pose:
            focal, k1 = state.lenses.T
            errors = np.c_[FOCAL_PRIOR_PX * np.log2(np.maximum(focal, 1e-9) / prior_focals), stiffness * k1]
            slopes = np.c_[FOCAL_PRIOR_PX / (np.log(2) * focal), np.full_like(k1, stiffness)]
            prior[:, :first_pose] = (slopes**2).ravel(), (slopes * errors).ravel()
            cost += 0.5 * (errors**2).sum()
        return _Schur(cost, shots, points, mixed, prior, seen.shot, starts, columns, first_pose)

    def move(state: Bundle, step: np.ndarray) -> Bundle:
        lenses = state.lenses + step[:first_pose].reshape(-1, 2) if first_pose else state.lenses
        state = _move_shots(state, free_shots, step[first_pose:size])
        state = state._replace(lenses=lenses, points=_move_points(state.points, step[size:].reshape(-1, 3), reach))
        # Focal length, depth and turn trade off along a curved valley. Letting the points catch up with each step
        # (variable projection) allows long steps along it.
        blocks = _blocks(state, seen, scale_px, of_shots=False)[2]
        ridge = (1e-6 * np.trace(blocks, axis1=1, axis2=2) + 1e-12)[:, None, None] * np.eye(3)
        steps = -np.linalg.solve(blocks[..., :3] + ridge, blocks[..., 3:])[..., 0]
        return state._replace(points=_move_points(state.points, steps, reach))

    return minimise(bundle, linearise, move, max_steps, tolerance)


def adjust_poses(bundle: Bundle, seen: Observations, scale_px: float, max_steps: int = 8) -> Bundle:
    """Move every shot alone, against fixed points and lenses."""
    everyone = np.arange(len(bundle.rotations))

    def linearise(state: Bundle) -> _Separate:
        return _Separate(*_blocks(state, seen, scale_px, of_points=False)[:2])

    return minimise(bundle, linearise, lambda state, step: _move_shots(state, everyone, step), max_steps, 1e-3)


def turn_deviations(bundle: Bundle, seen: Observations) -> np.ndarray:
    """The standard deviation (n_shots,) of each rotation if the points are exact and the noise is one pixel."""
    hessians = _blocks(bundle, seen, 10, of_points=False)[1][:, 2:, 2:8] + 1e-3 * np.eye(6)
    return np.sqrt(np.abs(np.trace(np.linalg.inv(hessians)[:, 3:, 3:], axis1=1, axis2=2)))


def errors_px(bundle: Bundle, seen: Observations) -> np.ndarray:
    """The reprojection errors (n,), which are huge for points behind their camera."""
    errors = np.empty(len(seen.shot))
    _errors(*bundle, *seen, errors)
    return errors


def _move_shots(bundle: Bundle, shots: np.ndarray, step: np.ndarray) -> Bundle:
    """`Pose.moved` for many poses at once. The Cayley map agrees with the exponential to second order."""
    twists = step.reshape(-1, 6)
    half = twists[:, 3:] / 2
    cross = np.zeros((len(half), 3, 3))
    cross[:, [2, 0, 1], [1, 2, 0]], cross[:, [1, 2, 0], [2, 0, 1]] = half, -half
    turns = np.eye(3) + 2 * (cross + cross @ cross) / (1 + (half**2).sum(1))[:, None, None]
    rotations, translations = bundle.rotations.copy(), bundle.translations.copy()
    rotations[shots], translations[shots] = turns @ rotations[shots], translations[shots] + twists[:, :3]
    return bundle._replace(rotations=rotations, translations=translations)


def _move_points(points: np.ndarray, steps: np.ndarray, reach: float) -> np.ndarray:
    """Beyond `reach`, the image moves in proportion to the inverse of a point's distance, so the step changes that."""
    squared = np.einsum("ni,ni->n", points, points) + 1e-12
    outwards = np.where(squared > reach**2, np.einsum("ni,ni->n", points, steps) / squared, 0)
    nearness = np.maximum(1 - outwards, np.sqrt(squared) / (FURTHEST * reach))
    return (points + steps - outwards[:, None] * points) / nearness[:, None]


def _blocks(
    bundle: Bundle, seen: Observations, scale_px: float, of_shots: bool = True, of_points: bool = True
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The cost, and the blocks of the normal equations. A shot's parameters are its lens's two, then its twist.

    Those of shots (n, 8, 9) and points (n, 3, 4) hold the gradient in their last column. The mixed ones (n, 3, 8)
    belong to observations.
    """
    shots, points = np.zeros((len(bundle.rotations) * of_shots, 8, 9)), np.zeros((len(bundle.points) * of_points, 3, 4))
    mixed = np.empty((len(seen.shot) * of_shots * of_points, 3, 8))
    return _linearise(*bundle, *seen, float(scale_px), shots, points, mixed), shots, points, mixed


@dataclass(frozen=True)
class _Separate:
    cost: float
    shots: np.ndarray

    def step(self, damping: float) -> np.ndarray:
        hessians = self.shots[:, 2:, 2:8] * (1 + damping * np.eye(6)) + 1e-9 * np.eye(6)
        return -np.linalg.solve(hessians, self.shots[:, 2:, 8:]).ravel()


@dataclass(frozen=True)
class _Schur:
    cost: float
    shots: np.ndarray
    points: np.ndarray
    mixed: np.ndarray
    prior: np.ndarray
    """The diagonal of the priors' Hessian, and their gradient (2, n_columns)."""
    shot: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    first_pose: int

    def step(self, damping: float) -> np.ndarray:
        # Nothing else holds the world's origin, orientation and scale.
        damping = max(damping / 100, 1e-9)
        hessian, gradient, inverses = np.diag(self.prior[0] + 1e-9), self.prior[1].copy(), np.empty_like(self.points)
        layout = self.mixed, self.shot, self.starts, self.columns
        _eliminate(self.shots, self.points, *layout, self.first_pose, damping, hessian, gradient, inverses)
        step = -np.linalg.solve(hessian, gradient)
        point_steps = np.empty((len(self.points), 3))
        _substitute(inverses, *layout, step, point_steps)
        return np.concatenate([step, point_steps.ravel()])


@kernel
def _errors(
    R: np.ndarray,
    t: np.ndarray,
    lenses: np.ndarray,
    lens_of_shot: np.ndarray,
    X: np.ndarray,
    shot: np.ndarray,
    point: np.ndarray,
    xy: np.ndarray,
    errors: np.ndarray,
) -> None:
    for n in range(len(shot)):
        s, p = shot[n], point[n]
        x, y, z = _rotate(R[s], X[p, 0], X[p, 1], X[p, 2])
        x, y, z = x + t[s, 0], y + t[s, 1], z + t[s, 2]
        zoom = lenses[lens_of_shot[s], 0] * (1 + lenses[lens_of_shot[s], 1] * (x * x + y * y) / (z * z)) / z
        errors[n] = np.sqrt((zoom * x - xy[n, 0]) ** 2 + (zoom * y - xy[n, 1]) ** 2) if z > 1e-9 else 1e9


@inlined
def _rotate(R: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        R[0, 0] * x + R[0, 1] * y + R[0, 2] * z,
        R[1, 0] * x + R[1, 1] * y + R[1, 2] * z,
        R[2, 0] * x + R[2, 1] * y + R[2, 2] * z,
    )


@kernel
def _linearise(
    R: np.ndarray,
    t: np.ndarray,
    lenses: np.ndarray,
    lens_of_shot: np.ndarray,
    X: np.ndarray,
    shot: np.ndarray,
    point: np.ndarray,
    xy: np.ndarray,
    scale: float,
    shots: np.ndarray,
    points: np.ndarray,
    mixed: np.ndarray,
) -> float:
    """Add up the blocks under Cauchy's loss. The rows of J and K end in the residual."""
    cost, J, K = 0.0, np.empty((2, 9)), np.empty((2, 4))
    for n in range(len(shot)):
        s, p = shot[n], point[n]
        f, k1 = lenses[lens_of_shot[s], 0], lenses[lens_of_shot[s], 1]
        qx, qy, qz = _rotate(R[s], X[p, 0], X[p, 1], X[p, 2])
        z = max(qz + t[s, 2], 1e-9)
        x, y = (qx + t[s, 0]) / z, (qy + t[s, 1]) / z
        r2 = x * x + y * y
        radial = 1 + k1 * r2
        ratio = ((f * radial * x - xy[n, 0]) ** 2 + (f * radial * y - xy[n, 1]) ** 2) / scale**2
        in_front = z > 1e-9 and ratio < 1e6
        cost += 0.5 * scale**2 * np.log(1 + (ratio if in_front else 1e6))
        weight = 1 / (1 + ratio) if in_front else 0.0
        for axis in range(2):
            own = y if axis else x
            dx = f * (radial * (1 - axis) + 2 * k1 * own * x) / z
            dy = f * (radial * axis + 2 * k1 * own * y) / z
            dz = -dx * x - dy * y
            J[axis, 0], J[axis, 1], J[axis, 2], J[axis, 3], J[axis, 4] = radial * own, f * r2 * own, dx, dy, dz
            J[axis, 5], J[axis, 6], J[axis, 7] = qy * dz - qz * dy, qz * dx - qx * dz, qx * dy - qy * dx
            J[axis, 8] = K[axis, 3] = f * radial * own - xy[n, axis]
            for i in range(3):
                K[axis, i] = dx * R[s, 0, i] + dy * R[s, 1, i] + dz * R[s, 2, i]
        for i in range(8 if len(shots) else 0):
            a, b = weight * J[0, i], weight * J[1, i]
            for j in range(9):
                shots[s, i, j] += a * J[0, j] + b * J[1, j]
        for i in range(3 if len(points) else 0):
            a, b = weight * K[0, i], weight * K[1, i]
            for j in range(4):
                points[p, i, j] += a * K[0, j] + b * K[1, j]
            for j in range(8 if len(shots) else 0):
                mixed[n, i, j] = a * J[0, j] + b * J[1, j]
    return cost


@kernel
def _eliminate(
    shots: np.ndarray,
    points: np.ndarray,
    mixed: np.ndarray,
    shot: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    first_pose: int,
    damping: float,
    hessian: np.ndarray,
    gradient: np.ndarray,
    inverses: np.ndarray,
) -> None:
    """Add U - W V⁻¹ Wᵀ to `hessian`, and likewise the gradient. `inverses` gets each point's V⁻¹ and gradient."""
    size = len(gradient)
    for s in range(len(shots)):
        for i in range(8):
            if columns[s, i] >= 0:
                gradient[columns[s, i]] += shots[s, i, 8]
                for j in range(i + 1):
                    if columns[s, j] >= 0:
                        hessian[columns[s, i], columns[s, j]] += shots[s, i, j] * (1 + damping * (i == j))
    W = np.zeros((3, size))
    for p in range(len(points)):
        V, inverse = points[p], inverses[p]
        ridge = max(damping, 1e-7) * (V[0, 0] + V[1, 1] + V[2, 2]) + 1e-12
        a, b, c, d, e, f = V[0, 0] + ridge, V[0, 1], V[0, 2], V[1, 1] + ridge, V[1, 2], V[2, 2] + ridge
        k = 1 / (a * (d * f - e * e) + b * (c * e - b * f) + c * (b * e - c * d))
        inverse[0, 0], inverse[1, 1], inverse[2, 2] = k * (d * f - e * e), k * (a * f - c * c), k * (a * d - b * b)
        inverse[0, 1] = inverse[1, 0] = k * (c * e - b * f)
        inverse[0, 2] = inverse[2, 0] = k * (b * e - c * d)
        inverse[1, 2] = inverse[2, 1] = k * (b * c - a * e)
        inverse[0, 3], inverse[1, 3], inverse[2, 3] = V[0, 3], V[1, 3], V[2, 3]
        # A track's shots are mostly neighbours, so its columns are treated as one run, which vectorises.
        low, high = size, 0
        for n in range(starts[p], starts[p + 1]):
            for j in range(8):
                column = columns[shot[n], j]
                if column >= 0:
                    for i in range(3):
                        W[i, column] += mixed[n, i, j]
                    if j >= 2:
                        low, high = min(low, column), max(high, column + 1)
        for count in range(first_pose + max(high - low, 0) - 1, -1, -1):
            row = count if count < first_pose else low + count - first_pose
            if W[0, row] != 0 or W[1, row] != 0:
                x, y, z = _rotate(inverse, W[0, row], W[1, row], W[2, row])
                gradient[row] -= x * V[0, 3] + y * V[1, 3] + z * V[2, 3]
                for j in range(min(first_pose, row + 1)):
                    hessian[row, j] -= x * W[0, j] + y * W[1, j] + z * W[2, j]
                for u in range(np.uint64(low), np.uint64(row + 1)):
                    hessian[row, u] -= x * W[0, u] + y * W[1, u] + z * W[2, u]
            W[0, row] = W[1, row] = W[2, row] = 0
    for i in range(size):
        for j in range(i):
            hessian[j, i] = hessian[i, j]


@kernel
def _substitute(
    inverses: np.ndarray,
    mixed: np.ndarray,
    shot: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    step: np.ndarray,
    point_steps: np.ndarray,
) -> None:
    for p in range(len(inverses)):
        x, y, z = inverses[p, 0, 3], inverses[p, 1, 3], inverses[p, 2, 3]
        for n in range(starts[p], starts[p + 1]):
            for j in range(8):
                if columns[shot[n], j] >= 0:
                    moved = step[columns[shot[n], j]]
                    x, y, z = x + mixed[n, 0, j] * moved, y + mixed[n, 1, j] * moved, z + mixed[n, 2, j] * moved
        point_steps[p, 0], point_steps[p, 1], point_steps[p, 2] = _rotate(inverses[p], -x, -y, -z)
