import numba
import numpy as np
from scipy import stats

from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import in_blocks
from viewsphere.geometry.matches import (
    COLUMNS,
    JACOBIAN,
    LIKELIHOOD,
    OFFSETS,
    PEAK_DENSITY,
    PEAKS,
    RATIOS,
    SHARE,
    Solution,
    apply_twist,
    fit_twist,
)
from viewsphere.geometry.pose import Pose, rotation_from_vector


@kernel
def _fit(matches, prior, sigmas_px, solution):
    fit_twist(matches, prior, sigmas_px, solution)


def test_each_step_weighs_by_students_t_and_solves_the_least_squares():
    rng, count, sigmas_px = np.random.default_rng(1), 40, np.array([1.5, 0.6])
    jacobians, offsets = rng.normal(0, 10, (count, 6)), rng.uniform(-3, 3, (count, PEAKS))
    ratios, shares = rng.exponential(8, (count, PEAKS)) * (rng.random((count, PEAKS)) < 0.5), rng.random(count)
    rows, prior = np.zeros((count, COLUMNS), np.float32), 50 * np.cov(rng.normal(size=(6, 20)))
    rows[:, JACOBIAN:OFFSETS], rows[:, OFFSETS:RATIOS], rows[:, RATIOS:SHARE] = jacobians, offsets, ratios
    rows[:, SHARE] = shares
    blocks, solution = in_blocks(rows), Solution(np.ones(6), np.zeros((6, 6)), np.zeros((6, 7)))
    _fit(blocks, prior, sigmas_px, solution)

    student, twist = stats.t(5, scale=np.sqrt(1.2)), np.zeros(6)
    rounding = PEAK_DENSITY / student.pdf(0)
    for sigma in sigmas_px:
        errors = offsets - (jacobians @ twist)[:, None]
        densities = shares[:, None] * ratios * rounding * student.pdf(errors / sigma) / sigma
        likelihoods = 1 - shares + densities.sum(1)
        weights = densities / likelihoods[:, None] / sigma**2
        hessian = prior + jacobians.T * weights.sum(1) @ jacobians
        twist = np.linalg.solve(hessian, jacobians.T @ (weights * offsets).sum(1))
    assert abs(rounding - 1) < 0.02
    np.testing.assert_allclose(blocks[:, LIKELIHOOD].ravel()[:count], likelihoods, rtol=1e-4)
    np.testing.assert_allclose(solution.hessian, hessian, rtol=1e-4, atol=0.01)
    np.testing.assert_allclose(solution.twist, twist, atol=1e-5)


def test_a_twist_is_recovered_among_false_edges_and_hidden_features():
    rng = np.random.default_rng(0)
    twist, matches = rng.normal(0, 0.02, 6), np.zeros((300, COLUMNS), np.float32)
    matches[:, JACOBIAN : JACOBIAN + 6] = rng.normal(0, 30, (300, 6))
    matches[:, RATIOS : RATIOS + 3], matches[:, SHARE] = 10, 0.7
    matches[:, OFFSETS : OFFSETS + 3] = rng.uniform(-5, 5, (300, 3))
    matches[:180, OFFSETS] = matches[:180, :6] @ twist + rng.normal(0, 0.1, 180)
    blocks, found, hessian = in_blocks(matches), np.zeros(6), np.zeros((6, 6))
    _fit(blocks, np.eye(6), np.geomspace(2, 0.3, 15), Solution(found, hessian, np.zeros((6, 7))))
    ratios = blocks[:, LIKELIHOOD].ravel()[:300]
    np.testing.assert_allclose(found, twist, atol=2e-3)
    assert np.median(ratios[:180]) > 5 > 1 > np.median(ratios[180:])
    assert np.allclose(hessian, hessian.T) and np.linalg.eigvalsh(hessian).min() > 1


def test_the_compiled_twist_is_the_poses():
    T, move = (
        Pose(rotation_from_vector([1, 2, -0.5]), [1, 2, 3]),
        numba.njit(lambda *arguments: apply_twist(*arguments)),
    )
    for twist in (np.zeros(6), np.array([0.1, -0.2, 0.3, 0.5, -1.5, 2])):
        rotation, translation = T.rotation.copy(), T.translation.copy()
        move(rotation, translation, twist)
        np.testing.assert_allclose(Pose(rotation, translation).matrix, T.moved(twist).matrix, atol=1e-12)
