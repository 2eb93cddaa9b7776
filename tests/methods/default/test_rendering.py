from dataclasses import replace

import cv2
import numpy as np

from viewsphere.methods.default.rendering import MARGIN, learn_view_bank, render
from viewsphere.model import unit_mesh


def test_the_mean_predicts_a_view_that_was_left_out(toy, toy_views):
    held, size = toy_views[17], 96
    bank = learn_view_bank([view for view in toy_views if view is not held], toy.mesh, size)
    truth = held.facing(toy.mesh.centre, MARGIN * toy.mesh.radius, size)
    distance = np.linalg.norm(truth.T_camera_object.apply(toy.mesh.centre)) / toy.mesh.radius
    rendering = render(bank, unit_mesh(toy.mesh), truth.T_camera_object.rotation, distance, size)
    area = rendering.mean[..., 3] > 0
    assert (area & truth.mask).sum() / (area | truth.mask).sum() > 0.95
    assert np.corrcoef(rendering.mean[area][:, :3].ravel(), truth.image[area].ravel())[0, 1] > 0.9


def test_nothing_of_the_room_enters_the_views(toy, toy_views):
    def in_room(colour):
        margins = [cv2.dilate(view.mask.view(np.uint8), np.ones((5, 5), np.uint8))[..., None] for view in toy_views[:4]]
        views = [
            replace(v, image=np.where(m, v.image, np.uint8(colour))) for v, m in zip(toy_views, margins, strict=False)
        ]
        return learn_view_bank(views, toy.mesh, 144).crops

    assert in_room(0).any() and np.array_equal(in_room(0), in_room(255))
