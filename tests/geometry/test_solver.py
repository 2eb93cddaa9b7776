import numpy as np
from scipy.optimize import least_squares

from viewsphere.geometry.solver import NormalEquations, cauchy, minimise


def test_the_solver_finds_scipys_robust_minimum():
    rng = np.random.default_rng(1)
    x = np.linspace(0, 2, 40)
    y = 2 * np.exp(-1.5 * x) + rng.normal(0, 0.01, 40) + 3 * (rng.random(40) < 0.15)

    def errors(p):
        return p[0] * np.exp(p[1] * x) - y

    def linearise(p):
        jacobian = np.c_[np.exp(p[1] * x), p[0] * x * np.exp(p[1] * x)]
        costs, weights = cauchy(errors(p) ** 2, 0.1)
        return NormalEquations(costs.sum(), jacobian.T @ (weights * errors(p)), jacobian.T * weights @ jacobian)

    ours = minimise(np.array([1.0, -1.0]), linearise, np.add, 100, 1e-14)
    np.testing.assert_allclose(ours, least_squares(errors, [1.0, -1.0], loss="cauchy", f_scale=0.1).x, atol=1e-4)
