from dataclasses import replace

import cv2
import numpy as np
import pytest

from viewsphere.compute.products import STEPS
from viewsphere.errors import InputError
from viewsphere.methods.default.placing import place_probes
from viewsphere.methods.default.probes import NORMAL, POINT, TRUST, Resolution
from viewsphere.methods.default.propose.background import clutter, standard_clutter
from viewsphere.methods.default.propose.cells import CELL_PX, HALF_EDGE, cell_features, quarter_turned
from viewsphere.methods.default.propose.templates import clutter_windows
from viewsphere.methods.default.rendering import MARGIN, Rendering, learn_view_bank, radius_px, render
from viewsphere.model import unit_mesh


def literal_cells(image):
    root = np.sqrt(image.astype(float) + 4)
    opponent = root @ np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]]).T
    gy, gx = (2 * slope for slope in np.gradient(opponent, axis=(0, 1)))
    xx, yy, xy = (gx * gx).sum(2), (gy * gy).sum(2), (gx * gy).sum(2)
    energy = xx + yy + HALF_EDGE**2
    doubled, signed = (xx - yy + 2j * xy) / energy, (gx[..., 0] + 1j * gy[..., 0]) / np.sqrt(energy)
    chroma = opponent[..., 1:] / np.sqrt((opponent[..., 1:] ** 2).sum(2) + 0.005 * root.sum(2) ** 2)[..., None]
    parts = [part for value in (doubled, doubled**2, signed) for part in (value.real, value.imag)]
    pixels = np.dstack([*parts, (xx + yy) / energy - 0.5, chroma, (root.sum(2) - 31) / 24])
    centres = CELL_PX * (np.arange(len(image) // CELL_PX) + 0.5) - 0.5
    tent = np.maximum(1 - abs(np.arange(len(image)) - centres[:, None]) / CELL_PX, 0) / CELL_PX
    return np.einsum("ry,cx,yxk->rck", tent, tent, pixels, optimize=True)


def test_cell_features_equal_their_formulas():
    image = clutter(np.random.default_rng(0), 48, 48)
    cells = cell_features(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA))
    np.testing.assert_allclose(cells[1:-1, 1:-1] / STEPS, literal_cells(image)[1:-1, 1:-1], atol=0.51 / STEPS)


def test_a_template_scores_standard_deviations_on_clutter(toy_model):
    templates = toy_model.densities.appearance.templates
    scores = clutter_windows(step=3).as_floats() @ templates.filters.astype(np.float32) @ templates.coefficients[::50].T
    assert 0.75 < scores.std(0).min() <= scores.std(0).max() < 1.1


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


def test_probes_lie_on_the_outline_and_the_edge_to_a_fraction_of_a_pixel():
    size, distance, edge_x = 100, 1000.0, 57.3
    x, y = np.meshgrid(np.arange(size), np.arange(size))
    disc = np.hypot(x - 49.5, y - 49.5) < 40
    grey = 120 + 60 * np.tanh((x - edge_x) / 1.2)
    mean = (np.dstack([grey, grey, grey, np.full_like(grey, 255)]) * disc[..., None]).round().astype(np.uint8)
    depth = np.where(disc, distance, np.inf).astype(np.float32)
    rendering, resolution = (
        Rendering(mean, np.zeros_like(depth), depth, np.eye(3), distance),
        Resolution(size, 60, 8, 10),
    )
    probes = resolution.as_rows(place_probes(rendering, resolution))
    pixels, normals = probes[:, POINT : POINT + 2] * radius_px(size), probes[:, NORMAL : NORMAL + 2]
    radii = np.linalg.norm(pixels[:60], axis=1)
    assert radii.mean() == pytest.approx(40, abs=0.1) and radii.std() < 0.2
    assert ((normals[:60] * pixels[:60]).sum(1) / radii).min() > 0.97
    inner = 60 + np.flatnonzero(probes[60:68, TRUST])
    assert len(inner) >= 5 and pixels[inner, 0] + 49.5 == pytest.approx(edge_x, abs=0.1)


def test_a_density_whose_parts_do_not_fit_is_refused(toy_model):
    density = toy_model.densities.appearance
    with pytest.raises(InputError, match="every roll of every anchor"):
        replace(density, anchors=density.anchors[1:], coarse=density.coarse[1:], medium=density.medium[1:])


def test_anchors_that_are_no_rotations_are_refused(toy_model):
    density = toy_model.densities.appearance
    with pytest.raises(InputError, match="must be rotations"):
        replace(density, anchors=1000 * density.anchors)


def test_a_quarter_turn_of_the_features_is_that_of_the_picture():
    picture = standard_clutter()[:40, :48].copy()
    turned = cell_features(np.rot90(picture, -1).copy())
    np.testing.assert_allclose(quarter_turned(cell_features(picture))[1:-1, 1:-1], turned[1:-1, 1:-1], atol=1)
