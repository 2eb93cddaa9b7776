import numpy as np
import pytest
from scipy.spatial.distance import pdist

from viewsphere.errors import InputError
from viewsphere.geometry.mesh.triangles import Mesh


def test_the_diameter_is_the_largest_distance():
    vertices = np.random.default_rng(0).normal(size=(300, 3))
    assert Mesh(vertices, [[0, 1, 2]]).diameter == pytest.approx(pdist(vertices).max())


@pytest.mark.parametrize(
    "vertices, faces", [(np.eye(3), [[0, 1, 3]]), (np.eye(3) * np.nan, [[0, 1, 2]]), (np.eye(2), [[0, 1, 1]])]
)
def test_a_mesh_that_a_kernel_would_overrun_is_refused(vertices, faces):
    with pytest.raises(InputError):
        Mesh(vertices, faces)
