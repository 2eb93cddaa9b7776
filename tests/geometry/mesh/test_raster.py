import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import draw_faces, rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, rotation_from_vector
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
