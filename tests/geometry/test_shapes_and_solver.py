import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.distance import pdist

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import draw_faces, rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.geometry.solver import NormalEquations, cauchy, minimise
from viewsphere.geometry.view import View

CAMERA = Camera.centred(160, 120, 200)
SQUARE = Mesh([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], [[0, 1, 2], [0, 2, 3]])
TILTED = Pose(rotation_from_vector((0.5, 0.4, 0.3)), (0.9, -0.2, 7))


def test_the_rasteriser_agrees_with_intersecting_each_pixels_ray():
    rays = CAMERA.rays(np.dstack(np.meshgrid(np.arange(160), np.arange(120))))
    depth = (TILTED.rotation[:, 2] @ TILTED.translation) / (rays @ TILTED.rotation[:, 2])
    inside = np.abs(TILTED.inverse().apply(rays * depth[..., None])).max(2) <= 1
    raster = rasterise(SQUARE, CAMERA, TILTED)
    np.testing.assert_array_equal(raster.mask, inside)
    np.testing.assert_allclose(raster.depth[inside], depth[inside], rtol=1e-6)


def test_the_nearer_face_wins_and_nothing_behind_the_camera_is_drawn():
    both = Mesh(np.r_[SQUARE.vertices, SQUARE.vertices - (0, 0, 1)], np.r_[SQUARE.faces, SQUARE.faces + 4])
    assert rasterise(both, CAMERA, Pose(np.eye(3), (0, 0, 9))).face[50, 90] >= 2
    assert not rasterise(both, CAMERA, Pose(np.eye(3), (0, 0, -9))).mask.any()


def test_a_closed_mesh_has_no_cracks_and_looks_the_same_without_its_back(toy):
    camera = Camera.centred(1000, 750, 1500)
    points = TILTED.apply((toy.mesh.vertices - toy.mesh.centre) / toy.mesh.radius)
    whole, front = (
        draw_faces(camera.project(points)[0], points[:, 2].copy(), toy.mesh.faces, 1000, 750, closed)[0]
        for closed in (False, True)
    )
    assert np.isfinite(whole).sum() > 20_000
    np.testing.assert_allclose(front, whole, rtol=1e-3)


def test_a_facing_view_shows_the_object_where_its_own_camera_and_pose_put_it():
    mask = rasterise(SQUARE, CAMERA, TILTED).mask
    view = View(np.dstack([mask * np.uint8(255)] * 3), CAMERA, TILTED, mask).facing(SQUARE.centre, 1.6, 64)
    drawn = rasterise(SQUARE, view.camera, view.T_camera_object).mask
    np.testing.assert_allclose(view.T_camera_object.translation[:2], 0, atol=1e-12)
    assert (drawn & view.mask).sum() / (drawn | view.mask).sum() > 0.96


def test_the_diameter_is_the_largest_distance():
    vertices = np.random.default_rng(0).normal(size=(300, 3))
    assert Mesh(vertices, [[0, 1, 2]]).diameter == pytest.approx(pdist(vertices).max())


@pytest.mark.parametrize(
    "vertices, faces", [(np.eye(3), [[0, 1, 3]]), (np.eye(3) * np.nan, [[0, 1, 2]]), (np.eye(2), [[0, 1, 1]])]
)
def test_a_mesh_that_a_kernel_would_overrun_is_refused(vertices, faces):
    with pytest.raises(InputError):
        Mesh(vertices, faces)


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
