from dataclasses import replace

import numpy as np

import viewsphere
from viewsphere import Detection
from viewsphere.drawing import overlay
from viewsphere.geometry.mesh.triangles import Mesh


def test_the_overlay_follows_the_outline_and_the_axes(toy_model, toy_views):
    view = toy_views[4]
    black = np.zeros_like(view.image)
    drawn = viewsphere.draw(black, [Detection(toy_model, 0.9, view.T_camera_object, np.eye(6), view.camera)])
    assert not black.any()
    outline = np.argwhere((drawn[..., 0] > 200) & (drawn[..., 1] > 160) & (drawn[..., 2] < 30))
    true = np.argwhere(view.mask)
    np.testing.assert_allclose([outline.min(0), outline.max(0)], [true.min(0), true.max(0)], atol=3)
    for axis, colour in zip(np.eye(3) * 0.4 * toy_model.shape.radius, overlay.AXES, strict=True):
        x, y = view.camera.project(view.T_camera_object.apply(axis))[0].round().astype(int)
        assert tuple(drawn[y, x]) == colour


def test_the_outline_of_a_given_mesh_is_that_of_its_light_copy(toy_model, toy_views):
    view, shape = toy_views[4], toy_model.shape
    given = replace(toy_model, shape=Mesh(shape.vertices, shape.faces[:1]), light_shape=toy_model.learned_shape)
    usual, of_given = (
        viewsphere.draw(view.image, [Detection(model, 0.9, view.T_camera_object, np.eye(6), view.camera)])
        for model in (toy_model, given)
    )
    assert np.array_equal(usual, of_given)
