import numpy as np
import pytest

import viewsphere
from viewsphere.capture.shape import carve_shape
from viewsphere.capture.symmetry import find_symmetry
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.geometry.symmetry import CONTINUOUS, Symmetry, turn_about
from viewsphere.learning.summary import summary_json, summary_text
from viewsphere.synthetic.shots import cluttered_picture, scattered_views
from viewsphere.synthetic.solids import PRINTED, assemble, box, circle, cylinder, lathe, prism

BLUE, WHITE, CAMERA = (70, 120, 200), (238, 236, 228), Camera.centred(160, 160, 240)
BOTTLE = [lathe([(0, 0), (30, 0), (30, 70), (12, 95), (12, 115), (0, 115)], BLUE)]
BRICK = [box(90, 55, 40, BLUE), box(30, 56, 41, WHITE)]


def filmed(parts, count=20):
    return scattered_views(assemble("solid", parts, 103), count, CAMERA, backdrop="plain", fill=0.7)


@pytest.mark.parametrize(
    ("parts", "orders"),
    [
        ([prism(circle(0, 0, 45, 0, 345)[::4], 40, BLUE)], [6]),
        ([cylinder(30, 90, PRINTED)], []),
        ([*BOTTLE, box(4, 26, 40, WHITE).at(28, 0, 35)], []),
        ([*BOTTLE, box(40, 12, 40, BLUE).at(40, 0, 35)], []),
    ],
    ids=["hexagon", "printed", "labelled", "handle"],
)
def test_a_symmetry_must_keep_both_shape_and_colours(parts, orders):
    views = filmed(parts)
    symmetry = find_symmetry(views, carve_shape(views))
    assert symmetry.orders.tolist() == orders
    np.testing.assert_allclose(symmetry.directions, np.tile((0, 0, 1), (len(orders), 1)), atol=0.03)


def test_a_half_turn_is_stored_and_offered_as_an_alternative(tmp_path):
    model = viewsphere.edit(viewsphere.learn(filmed(BRICK, 30)), turn_deg=(90, 0, 0), origin=(0.045, 0, 0.02))
    viewsphere.save(model, tmp_path / "brick.vsm")
    model = viewsphere.load(tmp_path / "brick.vsm")
    assert "every 180° about y" in summary_text(model) and summary_json(model)["symmetry"][0]["order"] == 2
    picture = cluttered_picture(assemble("brick", BRICK), 1, distractors=[])
    (detection,) = viewsphere.Recognizer([model]).find(picture.image, picture.camera)
    twin = detection.alternatives[0]
    assert twin.weight == pytest.approx(detection.weight) and twin.weight > 0.4
    assert np.degrees(twin.T_camera_object.angle_to(detection.T_camera_object)) == pytest.approx(180)
    truth = model.S_object_learned.pose(picture.view().T_camera_object)
    best = min((detection, twin), key=lambda pose: pose.T_camera_object.angle_to(truth))
    assert np.linalg.norm(best.T_camera_object.twist_to(truth) / (0.01, 0.01, 0.02, 0.1, 0.1, 0.1)) < 1


def test_the_covariance_is_wide_about_a_continuous_axis_alone():
    model = viewsphere.learn(filmed(BOTTLE, 30))
    assert model.symmetry.orders.tolist() == [CONTINUOUS] and "any turn about z" in summary_text(model)
    picture = cluttered_picture(assemble("bottle", BOTTLE), 2, distractors=[])
    (detection,) = viewsphere.Recognizer([model]).find(picture.image, picture.camera)
    variances, axes = np.linalg.eigh(detection.covariance[3:, 3:])
    assert variances[2] > np.pi**2 / 3 and variances[1] < np.radians(10) ** 2
    assert abs(axes[:, 2] @ picture.view().T_camera_object.rotation[:, 2]) > 0.99


def test_twins_and_spread_follow_an_axis_that_misses_the_origin():
    direction, point = np.array([0.6, 0, 0.8]), np.array([0.1, 0.2, 0])
    symmetry = Symmetry([direction], [point], [CONTINUOUS])
    T = Pose(rotation_from_vector((0.3, -1, 0.5)), (0, 0.1, 1))
    twin = T @ turn_about(direction, point, 2.5)
    np.testing.assert_allclose(symmetry.nearest_twin(T, twin), twin, atol=1e-12)
    twist = T.twist_to(T @ turn_about(direction, point, 1e-6)) / 1e-6
    np.testing.assert_allclose(symmetry.spread(T), np.pi**2 / 3 * np.outer(twist, twist), atol=1e-5)


@pytest.mark.parametrize(("direction", "order"), [((0, 0, 2), 2), ((0, 0, 1), 1), ((0, 0, 1), 10**9)])
def test_a_damaged_symmetry_is_refused(direction, order):
    with pytest.raises(viewsphere.InputError, match="symmetry"):
        Symmetry([direction], [(0, 0, 0)], [order])
