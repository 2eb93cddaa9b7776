from dataclasses import replace

import numpy as np
import pytest

from viewsphere.capture.crops import Crops
from viewsphere.capture.grouping import runs
from viewsphere.capture.shape import carve_shape, mask_overlap, silhouette
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.grid import Grid, label_parts
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.simplify import simplify
from viewsphere.geometry.mesh.surface import extract_surface, face_normals
from viewsphere.geometry.pose import look_at, sphere_directions
from viewsphere.geometry.view import View

CAMERA = Camera(200, 160, 300, 310, 95, 82, (0.2,))
CENTRE, RADIUS = np.array([3.0, -2.0, 5.0]), 0.1


def ball_views(count=40):
    """Exact masks of a ball that is far from the origin and off the optical axes."""
    rays = CAMERA.rays(np.dstack(np.meshgrid(np.arange(CAMERA.width), np.arange(CAMERA.height))))
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    views = []
    for frame, direction in enumerate(sphere_directions(count)):
        T = look_at(CENTRE + 0.8 * direction, CENTRE + 0.05)
        mask = np.linalg.norm(np.cross(rays, T.apply(CENTRE)), axis=2) < RADIUS
        views.append(View(np.zeros((*mask.shape, 3), np.uint8), CAMERA, T, mask, frame))
    return views


def radial_errors_px(mesh):
    return (np.linalg.norm(mesh.vertices - CENTRE, axis=1) - RADIUS) * CAMERA.fx / 0.8


def enclosed_volume(mesh):
    return (face_normals(mesh) * mesh.vertices[mesh.faces[:, 0]]).sum() / 6


def is_closed_manifold(mesh):
    edges = [tuple(edge) for edge in np.dstack([mesh.faces, np.roll(mesh.faces, -1, axis=1)]).reshape(-1, 2).tolist()]
    return len(set(edges)) == len(edges) and set(edges) == {(b, a) for a, b in edges}


def test_a_ball_is_carved_to_a_fraction_of_a_pixel():
    mesh = carve_shape(ball_views())
    errors = radial_errors_px(mesh)
    assert abs(errors.mean()) < 0.15 and np.abs(errors).max() < 0.7
    assert is_closed_manifold(mesh) and 2000 <= len(mesh.faces) <= 4000


@pytest.mark.parametrize(("every", "occluded"), [(14, False), (2, True)])
def test_wrong_and_occluded_masks_leave_no_dent(every, occluded):
    views = ball_views()
    for index in range(0, len(views), every):
        left = np.arange(CAMERA.width) < np.nonzero(views[index].mask)[1].mean()
        views[index] = replace(views[index], mask=views[index].mask & left, occluded=occluded)
    assert np.abs(radial_errors_px(carve_shape(views))).max() < 2


def test_what_leaves_the_picture_is_not_carved_away():
    views = ball_views()
    cut = [replace(v, camera=CAMERA.cropped(0, 0, 100, 160), mask=v.mask[:, :100]) for v in views[::2]]
    assert mask_overlap(carve_shape(cut + views[1::2]), views) > 0.98


def test_useless_masks_are_refused():
    views = ball_views(12)
    with pytest.raises(CaptureError, match="fewer than two"):
        carve_shape([replace(view, mask=np.zeros_like(view.mask)) for view in views])
    with pytest.raises(CaptureError, match="same direction"):
        carve_shape([views[0]] * 5)
    with pytest.raises(CaptureError, match="do not agree"):
        carve_shape([replace(v, T_camera_object=look_at(CENTRE, v.direction(CENTRE) + CENTRE)) for v in views])


def test_a_ring_keeps_its_volume_and_its_hole_when_simplified():
    grid = Grid.spanning(np.array([-1.5, -1.5, -0.5]), np.array([1.5, 1.5, 0.5]), 50**3)
    x, y, z = grid.points().T
    mesh = simplify(extract_surface((0.3 - np.hypot(np.hypot(x, y) - 1, z)).reshape(grid.shape), grid), 1000)
    assert len(mesh.faces) == 1000 and is_closed_manifold(mesh)
    assert len(mesh.vertices) - len(mesh.faces) // 2 == 0  # Euler's characteristic.
    assert enclosed_volume(mesh) == pytest.approx(2 * np.pi**2 * 0.3**2, rel=0.02)


def test_parts_are_those_that_scipy_finds():
    from scipy.ndimage import label

    solid = np.random.default_rng(0).random((9, 10, 11)) < 0.3
    np.testing.assert_array_equal(label_parts(solid), label(solid)[0])


def test_grids_and_crops_interpolate_a_ramp_exactly():
    grid = Grid.spanning(CENTRE - 0.06, CENTRE + 0.06, 500)
    points = CENTRE + np.random.default_rng(0).uniform(-0.05, 0.05, (50, 3))
    ramp = (grid.points() @ (1, 2, 3)).reshape(grid.shape)
    np.testing.assert_allclose(grid.interpolate(ramp, points), points @ (1, 2, 3), atol=1e-6)
    crops = Crops(ball_views(3), CENTRE, RADIUS, 32)
    y, x = np.indices((32, 32), np.float32)
    sampled = crops.sample(np.array([x + 2 * y] * 3), points, beyond=-1)
    pixels, _ = crops.camera(1).project(crops.pose(1).apply(points))
    np.testing.assert_allclose(sampled[:, 1], pixels @ (1, 2), atol=1e-3)


@pytest.mark.parametrize("shift", [0, 45, 500])
def test_a_silhouette_is_the_rasterisers_even_where_it_leaves_the_picture(shift):
    views = ball_views(12)
    shape, view = carve_shape(views), replace(views[0], camera=views[0].camera.cropped(shift, 0, 90, 70))
    expected = rasterise(shape, view.camera, view.T_camera_object).mask
    assert expected.any() == (shift < 500) and (silhouette(shape, view) != expected).sum() <= 1


def test_runs_group_as_numpy_does():
    keys = np.random.default_rng(0).integers(0, 2**40, 50)[np.random.default_rng(1).integers(0, 50, 300)]
    order, starts = runs(keys)
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(order[starts], np.unique(keys, return_index=True)[1])
