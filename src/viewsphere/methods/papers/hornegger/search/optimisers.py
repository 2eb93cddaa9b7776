"""The two optimisers of the paper's section 5, compiled.

A step is 7 numbers, each scaled to move the object's rim by about that many pixels.
"""

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.methods.papers.hornegger.search.score import (
    INVERSE_FOCAL,
    LOG_SCALE,
    POSE_SIZE,
    PackedSearch,
    U,
    V,
    blur_px,
    evidence,
    make_workspace,
    turn,
)

TILT_X, TILT_Y, ROLL, SHIFT_U, SHIFT_V, GROWTH, PERSPECTIVE = range(7)
STEP_SIZE = 7
# What one unit of a step is worth. Tilting moves points only by their depth, so its steps are the longest turns.
ROLL_UNIT, SHIFT_UNIT, GROWTH_UNIT, PERSPECTIVE_UNIT = 0.6, 0.7, 1.2, 4.0
# The first width of a Gaussian and of a simplex, in the blurred noise.
GAUSSIAN_WIDTH, SIMPLEX_WIDTH = 0.4, 1.5
# One success makes up for four failures.
WIDENING, NARROWING = 1.2, 0.955
# Where the simplex's worst corner goes, on its line through the centroid of the others.
REFLECT, EXPAND, CONTRACT = -1.0, 2.0, 0.5
# The simplex stops when its corners' evidence differs by less than this.
FLAT_EVIDENCE = 0.02


@kernel
def random_search(
    packed: PackedSearch, poses: np.ndarray, directions: np.ndarray, blur: float, drawn: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """Sample a mixture of Gaussians centred on `poses`, and return the evidence of each.

    Sample i is normals[i] from the component drawn[i]. A better sample becomes its component's centre, in place, and
    widens it; a worse one narrows it, so that about one in five succeeds.
    """
    work, step, trial = make_workspace(packed), np.empty(STEP_SIZE), np.empty(POSE_SIZE)
    values, widths = np.empty(len(poses)), np.empty(len(poses))
    for c in range(len(poses)):
        values[c] = evidence(packed, poses[c], directions[c], blur, work)
        widths[c] = GAUSSIAN_WIDTH * (packed.noise + blur * blur_px(packed, poses[c]))
    for i in range(len(drawn)):
        c = drawn[i]
        for n in range(STEP_SIZE):
            step[n] = widths[c] * normals[i, n]
        _move(packed, poses[c], step, trial)
        value = evidence(packed, trial, directions[c], blur, work)
        widths[c] *= WIDENING if value > values[c] else NARROWING
        if value > values[c]:
            values[c] = value
            for n in range(POSE_SIZE):
                poses[c, n] = trial[n]
    return values


@kernel
def downhill_simplex(
    packed: PackedSearch, pose: np.ndarray, direction: int, blur: float, max_steps: int
) -> tuple[float, np.ndarray]:
    """Nelder and Mead's search for the largest evidence near a pose. Returns both."""
    work, moved = make_workspace(packed), np.empty(POSE_SIZE)
    size = STEP_SIZE if packed.focal_is_free else STEP_SIZE - 1
    corners, values, trial = np.zeros((size + 1, STEP_SIZE)), np.empty(size + 1), np.zeros(STEP_SIZE)
    for n in range(size):
        corners[n, n] = SIMPLEX_WIDTH * (packed.noise + blur * blur_px(packed, pose))
    unscored, best, worst, factor, reflected = size + 1, 0, 0, REFLECT, 0.0
    for _ in range(max_steps):
        if unscored:
            unscored -= 1
            _move(packed, pose, corners[unscored], moved)
            values[unscored] = evidence(packed, moved, direction, blur, work)
            continue
        if factor == REFLECT:
            for c in range(size + 1):
                best, worst = c if values[c] > values[best] else best, c if values[c] < values[worst] else worst
            if values[best] - values[worst] < FLAT_EVIDENCE:
                break
        for n in range(size):
            centroid = -corners[worst, n] / size
            for c in range(size + 1):
                centroid += corners[c, n] / size
            trial[n] = centroid + factor * (corners[worst, n] - centroid)
        _move(packed, pose, trial, moved)
        value, beaten = evidence(packed, moved, direction, blur, work), 0
        for c in range(size + 1):
            beaten += value > values[c] and c != worst
        if value > values[worst]:
            values[worst] = value
            for n in range(size):
                corners[worst, n] = trial[n]
        if factor == REFLECT:
            factor, reflected = EXPAND if beaten == size else CONTRACT if beaten == 0 else REFLECT, values[worst]
            continue
        if factor == CONTRACT and value < reflected:
            unscored = size + 1
            for c in range(size + 1):
                for n in range(size):
                    corners[c, n] = (corners[c, n] + corners[best, n]) / 2
        factor = REFLECT
    for c in range(unscored, size + 1):
        best = c if values[c] > values[best] else best
    _move(packed, pose, corners[best], moved)
    return values[best], moved


@inlined
def _move(packed: PackedSearch, pose: np.ndarray, step: np.ndarray, out: np.ndarray) -> None:
    size = packed.radius * np.exp(pose[LOG_SCALE])
    for n in range(POSE_SIZE):
        out[n] = pose[n]
    turn(out, step[TILT_X] / size, step[TILT_Y] / size, ROLL_UNIT * step[ROLL] / size)
    out[U] += SHIFT_UNIT * step[SHIFT_U]
    out[V] += SHIFT_UNIT * step[SHIFT_V]
    out[LOG_SCALE] += GROWTH_UNIT * step[GROWTH] / size
    if packed.focal_is_free:
        out[INVERSE_FOCAL] = abs(pose[INVERSE_FOCAL] + PERSPECTIVE_UNIT * step[PERSPECTIVE] / size**2)
