"""Drawing a given mesh, finding its outside, lightening it, and finding its symmetries."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from viewsphere.capture.mesh import lighten
from viewsphere.capture.mesh.capture import capture_mesh
from viewsphere.capture.mesh.draw import draw_mesh
from viewsphere.capture.shape import intersection_over_union, silhouette
from viewsphere.capture.symmetry import find_symmetry
from viewsphere.compute.blas import serial_blas
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.painted import PaintedMesh
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.sides import facing_outwards
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import look_at, rotation_from_vector

CAMERA, T_CAMERA_OBJECT = Camera.centred(96, 80, 200), look_at(np.array([4.0, 3, 3]), np.zeros(3))
TILT = rotation_from_vector([0.3, 0.5, 0.8])
make = trimesh.creation


def plain(shape):
    return PaintedMesh.plain(Mesh(shape.vertices, shape.faces))


def test_the_buffers_hold_a_balls_depth_normals_and_area_even_inside_out():
    ball = make.icosphere(3)
    rays = CAMERA.rays(np.dstack(np.meshgrid(np.arange(96), np.arange(80))))
    for faces in (ball.faces, ball.faces[:, ::-1]):
        _, normals, depth, coverage = draw_mesh(PaintedMesh.plain(Mesh(ball.vertices, faces)), CAMERA, T_CAMERA_OBJECT)
        inner = normals[..., 2] < -0.5
        assert normals[inner] == pytest.approx(rays[inner] * depth[inner, None] - T_CAMERA_OBJECT.translation, abs=0.03)
        assert coverage.sum() == pytest.approx(np.pi * 200**2 / 33, rel=0.01) and inner.sum() > 0.7 * coverage.sum()
        assert np.array_equal(np.isinf(depth), coverage == 0)


def test_a_fine_texture_neither_aliases_nor_takes_up_the_ground_of_its_atlas():
    square = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], float)
    painted = PaintedMesh.plain(Mesh(square, np.array([(0, 1, 2), (0, 2, 3)])))
    atlas = np.zeros((1024, 1024, 3), np.uint8)
    atlas[256:768, 256:768] = 100 + 100 * (np.indices((512, 512)).sum(0) % 2)[..., None]
    uv, white = square[painted.mesh.faces, :2] / 4 + 0.5, np.full((2, 3, 3), 255)
    albedo, _, _, coverage = draw_mesh(
        replace(painted, colours=white, uv=uv, texture=[0, 0], images=(atlas,)), CAMERA, T_CAMERA_OBJECT
    )
    assert albedo[coverage == 1] == pytest.approx(150, abs=20) and coverage.sum() > 1000


def test_faces_wound_at_random_are_turned_outwards_and_an_inner_part_is_noticed():
    ring, core = make.torus(1, 0.4), make.box((0.3, 0.3, 0.3)).apply_translation((1, 0, 0))
    both = ring + core
    flipped = np.random.default_rng(0).random((len(both.faces), 1)) < 0.7
    mesh, inside = facing_outwards(Mesh(both.vertices, np.where(flipped, both.faces[:, ::-1], both.faces)))
    assert np.array_equal(mesh.faces[:-12], ring.faces) and np.array_equal(
        inside, np.arange(len(inside)) >= len(ring.faces)
    )


def bowl():
    ball = make.icosphere(5)
    return Mesh.of_used(ball.vertices + 1e6, ball.faces[ball.triangles_center[:, 2] < 0.2])


def loose_triangles():
    corners = make.icosphere(5).triangles.reshape(-1, 3)
    jitter = np.random.default_rng(0).normal(0, 1e-5, corners.shape)
    return Mesh(corners + jitter, np.arange(len(corners)).reshape(-1, 3))


@pytest.mark.parametrize(("mesh", "max_drawn"), [(bowl, 150_000), (bowl, 1000), (loose_triangles, 150_000)])
def test_the_light_shape_looks_like_the_given_one_from_every_side(mesh, max_drawn, monkeypatch):
    monkeypatch.setattr(lighten, "MAX_DRAWN_FACES", max_drawn)
    given = mesh()
    with serial_blas():
        capture = capture_mesh(PaintedMesh.plain(given))
    shape, exact = capture.shape, capture.S_given_capture.inverse().mesh(given)
    assert len(shape.faces) < 0.7 * len(given.faces)
    assert shape.radius == pytest.approx(1, abs=1e-9) and np.abs(shape.centre).max() < 1e-9
    for view in capture.views[::12]:
        assert intersection_over_union(silhouette(shape, view), view.mask) > 0.97
        light, true = (rasterise(m, view.camera, view.T_camera_object) for m in (shape, exact))
        assert np.quantile(np.abs(light.depth[light.mask] - true.depth[light.mask]), 0.9) < 0.02


def test_a_stray_part_far_away_is_named():
    with pytest.raises(CaptureError, match="stray parts"):
        capture_mesh(plain(make.box() + make.box().apply_translation((500, 0, 0))))


def with_a_red_side(shape):
    colours = np.where(shape.face_normals[:, None, :1] > 0.9, (200, 30, 30), (200, 200, 200)).repeat(3, axis=1)
    return replace(plain(shape), colours=colours, colour_known=True)


KEYED_SHAFT = make.cylinder(1, 3) + make.box((0.3, 0.25, 0.6)).apply_translation((1.05, 0, 1))


@pytest.mark.parametrize(
    ("painted", "orders", "axis"),
    [
        (plain(make.box((1, 1, 0.02))), [4, 2, 2, 2, 2], 2),
        (plain(make.cylinder(1, 40)), [0, 2], 2),
        (plain(KEYED_SHAFT), [], None),
        (with_a_red_side(make.box()), [4], 0),
    ],
    ids=["plate", "rod", "keyed shaft", "painted cube"],
)
@serial_blas()
def test_symmetries_heed_the_exact_shape_and_its_paint(painted, orders, axis):
    capture = capture_mesh(replace(painted, mesh=Mesh(painted.mesh.vertices @ TILT.T, painted.mesh.faces)))
    symmetry = find_symmetry(capture.views, capture.shape, is_exact=True, colour_known=capture.colour_known)
    assert symmetry.orders.tolist() == orders
    assert axis is None or abs(symmetry.directions[0] @ TILT[:, axis]) > 0.9999
