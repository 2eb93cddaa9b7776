"""The two optimisers of the paper's section 5, compiled.

A step is 7 numbers, each scaled to move the object's rim by about that many pixels.
"""

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.methods.papers.hornegger.search.score import (
    INVERSE_FOCAL,
    LOG_SCALE,
    POSE_SIZE,
    Problem,
    U,
    V,
    blur_px,
    evidence,
    turn,
)

STEP_SIZE = 7


@kernel
def random_search(
    problem: Problem, poses: np.ndarray, cells: np.ndarray, blur: float, drawn: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """Sample a mixture of Gaussians centred on `poses`, and return the evidence of each.

    Sample i is normals[i] from the component drawn[i]. A better sample becomes its component's centre, in place, and
    widens it; a worse one narrows it, so that about one in five succeeds.
    """
    work, step, trial = np.zeros((5, max(problem.points.shape[1], 9))), np.empty(STEP_SIZE), np.empty(POSE_SIZE)
    values, widths = np.empty(len(poses)), np.empty(len(poses))
    for c in range(len(poses)):
        values[c] = evidence(problem, poses[c], cells[c], blur, work)
        widths[c] = 0.4 * (problem.noise + blur * blur_px(problem, poses[c]))
    for i in range(len(drawn)):
        c = drawn[i]
        for n in range(STEP_SIZE):
            step[n] = widths[c] * normals[i, n]
        _move(problem, poses[c], step, trial)
        value = evidence(problem, trial, cells[c], blur, work)
        widths[c] *= 1.2 if value > values[c] else 0.955
        if value > values[c]:
            values[c] = value
            for n in range(POSE_SIZE):
                poses[c, n] = trial[n]
    return values


@kernel
def downhill_simplex(
    problem: Problem, pose: np.ndarray, cell: int, blur: float, max_steps: int
) -> tuple[float, np.ndarray]:
    """Nelder and Mead's search for the largest evidence near a pose. Returns both."""
    work, moved = np.zeros((5, max(problem.points.shape[1], 9))), np.empty(POSE_SIZE)
    size = STEP_SIZE if problem.focal_is_free else STEP_SIZE - 1
    corners, values, trial = np.zeros((size + 1, STEP_SIZE)), np.empty(size + 1), np.zeros(STEP_SIZE)
    for n in range(size):
        corners[n, n] = 1.5 * (problem.noise + blur * blur_px(problem, pose))
    unscored, best, worst, factor, reflected = size + 1, 0, 0, -1.0, 0.0
    for _ in range(max_steps):
        if unscored:
            unscored -= 1
            _move(problem, pose, corners[unscored], moved)
            values[unscored] = evidence(problem, moved, cell, blur, work)
            continue
        if factor == -1:
            for c in range(size + 1):
                best, worst = c if values[c] > values[best] else best, c if values[c] < values[worst] else worst
            if values[best] - values[worst] < 0.02:
                break
        # The worst corner moves along its line through the others' centroid: -1 reflects, 2 expands, 1/2 contracts.
        for n in range(size):
            centroid = -corners[worst, n] / size
            for c in range(size + 1):
                centroid += corners[c, n] / size
            trial[n] = centroid + factor * (corners[worst, n] - centroid)
        _move(problem, pose, trial, moved)
        value, beaten = evidence(problem, moved, cell, blur, work), 0
        for c in range(size + 1):
            beaten += value > values[c] and c != worst
        if value > values[worst]:
            values[worst] = value
            for n in range(size):
                corners[worst, n] = trial[n]
        if factor == -1:
            factor, reflected = 2.0 if beaten == size else 0.5 if beaten == 0 else -1.0, values[worst]
            continue
        if factor == 0.5 and value < reflected:
            unscored = size + 1
            for c in range(size + 1):
                for n in range(size):
                    corners[c, n] = (corners[c, n] + corners[best, n]) / 2
        factor = -1.0
    for c in range(unscored, size + 1):
        best = c if values[c] > values[best] else best
    _move(problem, pose, corners[best], moved)
    return values[best], moved


@inlined
def _move(problem: Problem, pose: np.ndarray, step: np.ndarray, out: np.ndarray) -> None:
    size = problem.radius * np.exp(pose[LOG_SCALE])
    for n in range(POSE_SIZE):
        out[n] = pose[n]
    # Turning out of the image plane moves points only by their depth, so those steps are longer.
    turn(out, step[0] / size, step[1] / size, 0.6 * step[2] / size)
    out[U] += 0.7 * step[3]
    out[V] += 0.7 * step[4]
    out[LOG_SCALE] += 1.2 * step[5] / size
    if problem.focal_is_free:
        out[INVERSE_FOCAL] = abs(pose[INVERSE_FOCAL] + 4 * step[6] / size**2)
