import numba
import numpy as np

from viewsphere.compute.lanes import in_blocks
from viewsphere.geometry.matches import (
    COLUMNS,
    JACOBIAN,
    LIKELIHOOD,
    OFFSETS,
    RATIOS,
    SHARE,
    Solution,
    apply_twist,
    fit_twist,
)
from viewsphere.geometry.pose import Pose, rotation_from_vector


def test_a_twist_is_recovered_among_false_edges_and_hidden_features():
    rng = np.random.default_rng(0)
    twist, matches = rng.normal(0, 0.02, 6), np.zeros((300, COLUMNS), np.float32)
    matches[:, JACOBIAN : JACOBIAN + 6] = rng.normal(0, 30, (300, 6))
    matches[:, RATIOS : RATIOS + 3], matches[:, SHARE] = 10, 0.7
    matches[:, OFFSETS : OFFSETS + 3] = rng.uniform(-5, 5, (300, 3))
    matches[:180, OFFSETS] = matches[:180, :6] @ twist + rng.normal(0, 0.1, 180)
    blocks, found, hessian = in_blocks(matches), np.zeros(6), np.zeros((6, 6))
    fit = numba.njit(lambda a, b, c, d: fit_twist(a, b, c, d))
    fit(blocks, np.eye(6), np.geomspace(2, 0.3, 15), Solution(found, hessian, np.zeros((6, 7))))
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
