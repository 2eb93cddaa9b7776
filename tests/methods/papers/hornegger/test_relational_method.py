"""Corners and edges in pixels, and the relational method from views to detections."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.io.model_file import load, save
from viewsphere.methods.papers.hornegger.corners import joined_by_edge, observe
from viewsphere.methods.papers.hornegger.method import learn_relational
from viewsphere.model import Model
from viewsphere.synthetic.objects import flat_parts, polyhedra, textured_object
from viewsphere.synthetic.shots import cluttered_picture, scattered_views
from viewsphere.synthetic.truth import PoseError

CAMERA = Camera(320, 240, 400, 396, 163, 118, distortion=(-0.15, 0.05))
QUADRILATERAL = np.array([[30.25, 40.5], [210.0, 28.75], [190.5, 170.0], [50.0, 150.25]])


def drawn(scale=8):
    """The quadrilateral, with exact coverage of each pixel."""
    fine = np.zeros((200 * scale, 240 * scale, 3), np.uint8)
    cv2.fillPoly(fine, [((QUADRILATERAL + 0.5) * scale - 0.5).round().astype(np.int32)], (200, 180, 160))
    return cv2.resize(fine, (240, 200), interpolation=cv2.INTER_AREA)


def corners_in(observation):
    distances = np.linalg.norm(QUADRILATERAL[:, None] - observation.points, axis=2)
    return observation.subset(distances.argmin(1))


def test_corners_are_found_to_a_fraction_of_a_pixel():
    observation = observe(drawn())
    assert len(observation.points) == 4
    np.testing.assert_allclose(corners_in(observation).points, QUADRILATERAL, atol=0.35)


def test_sides_stay_joined_when_split_and_partly_hidden():
    image = drawn()
    cv2.line(image, (100, 0), (120, 199), (90, 90, 90), 3)
    cv2.circle(image, (200, 100), 22, (40, 120, 220), -1)
    sides = np.array([[0, 1, 0, 1], [1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 1, 0]])
    np.testing.assert_array_equal(corners_in(observe(image)).relation, sides)


@pytest.mark.parametrize(
    ("pieces", "offset", "joined"),
    [([(0, 100)], 0, True), ([(20, 80)], 0, True), ([(3, 25), (40, 60), (95, 75)], 0.5, True), ([(-50, 150)], 0, True),
     ([(0, 30)], 0, False), ([(0, 30), (30, 0)], 0, False), ([(0, 100)], 5, False), ([(100, 200)], 0, False)],
)  # fmt: skip
def test_joined_means_that_half_of_the_chord_is_covered(pieces, offset, joined):
    segments = np.array([[(start, offset), (end, offset)] for start, end in pieces])
    assert joined_by_edge(np.array([[0, 0], [100, 0]]), segments)[0, 1] == joined


def test_a_round_hole_gives_its_centre_and_no_corners():
    image = drawn()
    cv2.ellipse(image, ((120, 100), (30, 22), 25), (0, 0, 0), -1, cv2.LINE_AA)
    observation = observe(image)
    np.testing.assert_allclose(observation.points[0], (120, 100), atol=0.5)
    assert len(observation.points) == 5


def test_the_relation_is_a_parameter():
    observation = observe(drawn(), relation=lambda corners, _: corners[:, None, 0] < corners[:, 0])
    assert corners_in(observation).relation.sum(1).tolist() == [3, 0, 1, 2]


@pytest.fixture(scope="module")
def models():
    learned = [(s, learn_relational(scattered_views(s, 80, CAMERA, fill=0.75), s.mesh, None)) for s in polyhedra()[:2]]
    return [Model(solid.name, "relational", "m", solid.mesh, density) for solid, density in learned]


def test_the_features_are_the_solids_corners(models):
    distances = np.linalg.norm(models[1].densities.means[:, None] - models[1].shape.vertices, axis=2)
    assert len(set(distances.argmin(1)[distances.min(1) < 0.001])) == 10
    # One more may follow a point where two edges pass each other in many views.
    assert len(distances) <= 11


@pytest.mark.parametrize("method", ["relational", "relational-points"])
def test_similar_polyhedra_are_told_apart(models, method):
    recognizer = Recognizer(replace(model, method=method) for model in models)
    errors = []
    for solid in polyhedra()[:2]:
        for view in scattered_views(solid, 3, CAMERA, seed=5, fill=0.6, elevation_deg=(40, 60), roll_deg=180):
            (detection,) = recognizer.find(view.image, CAMERA)
            assert detection.object == solid.name
            errors.append(PoseError.of(detection.T_camera_object, view))
    assert all(error.is_localised for error in errors)
    assert np.median([error.rotation_deg for error in errors]) < 2


def test_found_in_clutter_and_not_when_absent(models):
    recognizer = Recognizer(models[:1])
    view = cluttered_picture(polyhedra()[0], seed=3004).view()
    for camera in view.camera, None:
        assert PoseError.of(recognizer.find(view.image, camera)[0].T_camera_object, view).rotation_deg < 8
    assert not recognizer.find(cluttered_picture(flat_parts()[0], seed=1).image, view.camera)
    for blank in np.zeros((1, 1, 3), np.uint8), np.full((3, 2000, 3), 90, np.uint8):
        assert not recognizer.find(blank, min_probability=0)


def test_a_detailed_object_is_found_far_larger_than_it_was_learned():
    solid = textured_object(0)
    views = scattered_views(solid, 12, CAMERA, fill=0.8, elevation_deg=(78, 90))
    recognizer = Recognizer([Model("carton", "relational", "m", solid.mesh, learn_relational(views, solid.mesh, None))])
    view = scattered_views(solid, 1, CAMERA.resized(720, 540), seed=3, fill=0.8, elevation_deg=(82, 82), roll_deg=180)[
        0
    ]
    (detection,) = recognizer.find(view.image, view.camera)
    assert PoseError.of(detection.T_camera_object, view).rotation_deg < 5


def test_a_reloaded_model_answers_the_same(models, tmp_path):
    save(models[0], tmp_path / "step.vsm")
    view = scattered_views(polyhedra()[0], 1, CAMERA, seed=2)[0]
    before, after = (Recognizer([m]).find(view.image, CAMERA)[0] for m in (models[0], load(tmp_path / "step.vsm")))
    np.testing.assert_array_equal(before.T_camera_object, after.T_camera_object)


def test_an_object_without_corners_is_refused():
    solid = polyhedra()[0]
    views = [replace(view, image=np.zeros_like(view.image)) for view in scattered_views(solid, 4, CAMERA)]
    with pytest.raises(CaptureError, match="default method"):
        learn_relational(views, solid.mesh, None)
