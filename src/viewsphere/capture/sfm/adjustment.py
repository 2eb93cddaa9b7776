"""Bundle adjustment: the poses, points and lenses that minimise the robust reprojection error.

Points are eliminated by the Schur complement, which leaves one system over the poses and lenses.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from viewsphere.capture.sfm.block_system import LANES, UNKNOWNS, BlockSystem, add_products, eliminate
from viewsphere.capture.sfm.bundle import HOPELESS_SCALES, Bundle, Observations, errors_px, residuals
from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import doubles, load, store, total
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.solver import minimise

# Weak priors, which decide only what the pictures leave open, such as the lens of a distant camera.
FOCAL_PRIOR_PX = 2.0
"""One error of this size costs as much as doubling the focal length."""
DISTORTION_PRIOR_PX = 0.5
"""This error in every observation costs as much as a k1 of 1, since features that slide along an outline err alike."""
FURTHEST = 200
"""Points stop at this multiple of the cameras' reach, which is as good as infinity."""
SETTLED_GAIN = 1e-3
"""A step that lowers the cost by less than this share of it is the last."""
SHARED_FROM = 6000
"""With this many observations, two threads gain more than it costs to wake them."""
_HELD = 1e30
"""The curvature of a lens parameter that may not move."""


class _Problem(NamedTuple):
    """What stays the same from step to step. The system's slots are the free shots in their order, then the lenses."""

    seen: Observations
    scale_px: float
    slot_of_shot: np.ndarray
    """-1 for a shot that holds still."""
    first_lens: int
    slots: int
    starts: np.ndarray
    """The first observation of each point, and then their number."""
    points_are_free: bool


_Share = tuple[int, int]
"""The first of some points, and their end."""


class _Linearisation(NamedTuple):
    """The equations are set up only when a step is asked for, because the last state needs none."""

    cost: float
    step: Callable[[float], np.ndarray]


def adjust(
    bundle: Bundle,
    seen: Observations,
    free_shots: np.ndarray,
    free_lenses: np.ndarray,
    prior_focals: np.ndarray,
    scale_px: float,
    max_steps: int,
    tolerance: float = SETTLED_GAIN,
) -> Bundle:
    """Move the points, the shots with these rising indices, and the flagged lens parameters (n_lenses, 2).

    `seen` is sorted by point, then by shot.
    """
    shots, lenses = len(free_shots), len(free_lenses) if free_lenses.any() else 0
    slot_of_shot = np.full(len(bundle.rotations), -1)
    slot_of_shot[free_shots] = np.arange(shots)
    starts = np.r_[0, np.bincount(seen.point, minlength=len(bundle.points)).cumsum()]
    problem = _Problem(seen, float(scale_px), slot_of_shot, shots, shots + lenses, starts, True)
    reach = 2 * np.linalg.norm(bundle.translations[free_shots], axis=1).max()

    def points_after(state: Bundle, step: np.ndarray, ridge: float) -> np.ndarray:
        points = np.empty_like(state.points)
        parallel_map(lambda share: _follow_shots(state, problem, share, step, ridge, reach, points), _shares(problem))
        return points

    def linearise(state: Bundle) -> _Linearisation:
        cost, prior = _cost(state, problem), np.zeros((2, problem.slots, LANES))
        if lenses:
            errors, slopes = _lens_priors(state.lenses, prior_focals, len(seen.shot))
            cost += 0.5 * (errors**2).sum()
            prior[:, shots:, :2] = np.where(free_lenses, slopes**2, _HELD), slopes * errors

        def step(damping: float) -> np.ndarray:
            # Nothing else holds the world's origin, orientation and scale.
            damping = max(damping / 100, 1e-9)
            ridge = max(damping, 1e-7)
            system, diagonal = _equations(state, problem, ridge)
            moves = system.solve(damping * diagonal + prior[0] + 1e-9, prior[1])
            return np.concatenate([moves.ravel(), (points_after(state, moves, ridge) - state.points).ravel()])

        return _Linearisation(cost, step)

    def move(state: Bundle, step: np.ndarray) -> Bundle:
        moves, shifts = step[: LANES * problem.slots].reshape(-1, LANES), step[LANES * problem.slots :].reshape(-1, 3)
        state = state.with_shots_moved(free_shots, moves[:shots])._replace(points=state.points + shifts)
        if lenses:
            state = state._replace(lenses=state.lenses + free_lenses * moves[shots:, :2])
        # Focal length, depth and turn trade off along a curved valley. Letting the points catch up with each step
        # (variable projection) allows long steps along it.
        return state._replace(points=points_after(state, np.zeros_like(moves), 1e-6))

    return minimise(bundle, linearise, move, max_steps, tolerance)


def adjust_poses(bundle: Bundle, seen: Observations, scale_px: float, max_steps: int = 8) -> Bundle:
    """Move every shot alone, against fixed points and lenses."""
    problem = _poses_alone(bundle, seen, scale_px)

    def linearise(state: Bundle) -> _Linearisation:
        def step(damping: float) -> np.ndarray:
            system, diagonal = _equations(state, problem)
            return system.solve(damping * diagonal + 1e-9, np.zeros_like(diagonal))

        return _Linearisation(_cost(state, problem), step)

    def move(state: Bundle, step: np.ndarray) -> Bundle:
        return state.with_shots_moved(problem.slot_of_shot, step)

    return minimise(bundle, linearise, move, max_steps, SETTLED_GAIN)


def turn_deviation(bundle: Bundle, seen: Observations) -> float:
    """The standard deviation of a single shot's rotation if the points are exact and the noise is one pixel."""
    hessian = _equations(bundle, _poses_alone(bundle, seen, 10))[0].blocks[0, 0, :, :UNKNOWNS]
    return float(np.sqrt(np.abs(np.linalg.inv(hessian + 1e-3 * np.eye(6)).diagonal()[3:].sum())))


def _poses_alone(bundle: Bundle, seen: Observations, scale_px: float) -> _Problem:
    shots = len(bundle.rotations)
    return _Problem(seen, float(scale_px), np.arange(shots), shots, shots, np.array([0, len(seen.shot)]), False)


def _cost(bundle: Bundle, problem: _Problem) -> float:
    """Cauchy's loss."""
    ratios = np.minimum(errors_px(bundle, problem.seen) / problem.scale_px, HOPELESS_SCALES)
    return 0.5 * problem.scale_px**2 * np.log(1 + ratios * ratios).sum()


def _lens_priors(lenses: np.ndarray, prior_focals: np.ndarray, observations: int) -> tuple[np.ndarray, np.ndarray]:
    """The errors of the focal lengths and of k1 (n_lenses, 2), and their slopes."""
    (focal, k1), stiffness = lenses.T, DISTORTION_PRIOR_PX * np.sqrt(observations)
    errors = FOCAL_PRIOR_PX * np.log2(np.maximum(focal, 1e-9) / prior_focals), stiffness * k1
    slopes = FOCAL_PRIOR_PX / (np.log(2) * focal), np.full_like(k1, stiffness)
    return np.transpose(errors), np.transpose(slopes)


def _equations(bundle: Bundle, problem: _Problem, ridge: float = 0.0) -> tuple[BlockSystem, np.ndarray]:
    """The system, and its diagonal (n_slots, LANES) before any point was eliminated."""

    def of_share(share: _Share) -> tuple[BlockSystem, np.ndarray]:
        system, diagonal = BlockSystem.empty(problem.slots), np.zeros((problem.slots, LANES))
        _add_observations(bundle, problem, share, ridge, system, diagonal)
        return system, diagonal

    systems, diagonals = zip(*parallel_map(of_share, _shares(problem)), strict=True)
    return reduce(BlockSystem.absorb, systems), reduce(np.add, diagonals)


def _shares(problem: _Problem) -> list[_Share]:
    """Ranges of points with equal work. Their number does not follow the cores, or rounding would."""
    count, observations = len(problem.starts) - 1, problem.starts[-1]
    if observations < SHARED_FROM or not problem.points_are_free:
        return [(0, count)]
    middle = int(np.searchsorted(problem.starts, observations // 2))
    return [(0, middle), (middle, count)]


@kernel
def _add_observations(
    bundle: Bundle, problem: _Problem, share: _Share, ridge: float, system: BlockSystem, diagonal: np.ndarray
) -> None:
    """Add U - W V⁻¹ Wᵀ, a point at a time.

    `jacobian` holds an observation's two rows in `its_slots`. `equations` holds a point's three, [V, Wᵀ, gradient], in
    `their_slots`, with V in a slot past the system's own.
    """
    seen, point_slot = problem.seen, problem.slots + 1
    jacobian, equations = np.zeros((point_slot + 1, 2, LANES)), np.zeros((point_slot + 1, 3, LANES))
    its_slots, their_slots = np.zeros(4, np.int64), np.zeros(point_slot + 2, np.int64)
    for point in range(share[0], share[1]):
        their_slots[0], count = point_slot, 1
        for n in range(problem.starts[point], problem.starts[point + 1]):
            free = _write_jacobian(bundle, problem, n, jacobian, its_slots, diagonal)
            add_products(system, jacobian, 2, its_slots[: free + 1], 1.0)
            if problem.points_are_free:
                shot = problem.slot_of_shot[seen.shot[n]]
                their_slots[count], count = shot, count + (shot >= 0)
                _add_to_point(jacobian, its_slots[: free + 2], equations)
        if problem.points_are_free:
            _eliminate_point(problem, ridge, equations, their_slots, count, system)


@inlined
def _write_jacobian(
    bundle: Bundle, problem: _Problem, n: int, jacobian: np.ndarray, slots: np.ndarray, diagonal: np.ndarray
) -> int:
    """Of observation n. Lists its free slots, then the residual's and the point's, and says how many are free."""
    seen, residual_slot, point_slot, free = problem.seen, problem.slots, problem.slots + 1, 0
    shot, lens = problem.slot_of_shot[seen.shot[n]], problem.first_lens + bundle.lens_of_shot[seen.shot[n]]
    for axis, (error, by_point, by_twist, by_lens) in enumerate(residuals(bundle, seen, n, problem.scale_px)):
        store(jacobian, (point_slot, axis), doubles(by_point))
        if shot >= 0:
            store(jacobian, (shot, axis), by_twist)
        if lens < residual_slot:
            store(jacobian, (lens, axis), by_lens)
        store(jacobian, (residual_slot, axis), doubles((error,)))
    for slot in (shot, lens):
        if 0 <= slot < residual_slot:
            x, y = load(jacobian, (slot, 0)), load(jacobian, (slot, 1))
            store(diagonal, slot, load(diagonal, slot) + x * x + y * y)
            slots[free], free = slot, free + 1
    slots[free], slots[free + 1] = residual_slot, point_slot
    return free


@inlined
def _add_to_point(jacobian: np.ndarray, slots: np.ndarray, equations: np.ndarray) -> None:
    point_slot = len(jacobian) - 1
    for k in range(len(slots)):
        x, y = load(jacobian, (slots[k], 0)), load(jacobian, (slots[k], 1))
        for i in range(3):
            products = jacobian[point_slot, 0, i] * x + jacobian[point_slot, 1, i] * y
            store(equations, (slots[k], i), load(equations, (slots[k], i)) + products)


@inlined
def _eliminate_point(
    problem: _Problem, ridge: float, equations: np.ndarray, slots: np.ndarray, count: int, system: BlockSystem
) -> None:
    """The first `count` slots are the point's own and its shots'. Empties `equations`."""
    residual_slot, V = problem.slots, equations[problem.slots + 1]
    for slot in range(problem.first_lens, residual_slot + 1):
        slots[count] = slot
        is_used = equations[slot, 0, 0] != 0 or equations[slot, 1, 0] != 0 or equations[slot, 2, 0] != 0
        count += is_used or slot == residual_slot
    floor = ridge * (V[0, 0] + V[1, 1] + V[2, 2]) + 1e-12
    for i in range(3):
        V[i, i] += floor
    eliminate(system, equations, 3, slots[:count])
    for k in range(count):
        for i in range(3):
            store(equations, (slots[k], i), 0.0)


@kernel
def _follow_shots(
    bundle: Bundle, problem: _Problem, share: _Share, step: np.ndarray, ridge: float, reach: float, points: np.ndarray
) -> None:
    """Fill `points` with those after one Gauss-Newton step each, given that the slots take this step."""
    seen = problem.seen
    for p in range(share[0], share[1]):
        a = b = c = d = e = f = 0.0
        pull_x = pull_y = pull_z = doubles((0.0,))
        for n in range(problem.starts[p], problem.starts[p + 1]):
            shot, lens = problem.slot_of_shot[seen.shot[n]], problem.first_lens + bundle.lens_of_shot[seen.shot[n]]
            for error, (x, y, z), by_twist, by_lens in residuals(bundle, seen, n, problem.scale_px):
                terms = doubles((error,))
                if shot >= 0:
                    terms += by_twist * load(step, shot)
                if lens < problem.slots:
                    terms += by_lens * load(step, lens)
                a, b, c, d, e, f = a + x * x, b + x * y, c + x * z, d + y * y, e + y * z, f + z * z
                pull_x, pull_y, pull_z = pull_x - x * terms, pull_y - y * terms, pull_z - z * terms
        floor, u, v, w = ridge * (a + d + f) + 1e-12, total(pull_x), total(pull_y), total(pull_z)
        a, d, f = a + floor, d + floor, f + floor
        xx, xy, xz = d * f - e * e, c * e - b * f, b * e - c * d
        yy, yz, zz = a * f - c * c, b * c - a * e, a * d - b * b
        k = 1 / (a * xx + b * xy + c * xz)
        shift = k * (xx * u + xy * v + xz * w), k * (xy * u + yy * v + yz * w), k * (xz * u + yz * v + zz * w)
        # Beyond `reach`, the image moves in proportion to the inverse of a point's distance, so the step changes that.
        X, Y, Z = bundle.points[p, 0], bundle.points[p, 1], bundle.points[p, 2]
        squared = X * X + Y * Y + Z * Z + 1e-12
        outwards = (X * shift[0] + Y * shift[1] + Z * shift[2]) / squared if squared > reach**2 else 0.0
        nearness = max(1 - outwards, np.sqrt(squared) / (FURTHEST * reach))
        for i in range(3):
            points[p, i] = ((1 - outwards) * bundle.points[p, i] + shift[i]) / nearness
