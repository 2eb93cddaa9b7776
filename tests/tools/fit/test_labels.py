from types import SimpleNamespace

import numpy as np
import pytest

from tools.fit.labels import Judge, Labels
from tools.fit.objects import Instance, Subject
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.symmetry import CONTINUOUS, NO_SYMMETRY, Symmetry
from viewsphere.methods.default.candidates import Candidates

# A ring of radius 1 that faces the camera. Its instances are posed in a unit that is ten times as long.
ANGLES, SCALE = np.linspace(0, 2 * np.pi, 40, endpoint=False), 0.1
RING = Mesh(np.c_[np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES], [[0, 1, 2]])


def at(x=0.0, z=10.0, roll=0.0):
    return Pose(rotation_from_vector((0, 0, roll)), (x, 0, z))


def ring(T_camera_unit, visible=1.0):
    return Instance("ring", Pose(T_camera_unit.rotation, SCALE * T_camera_unit.translation), visible)


def labelled(poses, instances, symmetry=NO_SYMMETRY, model=0):
    learned = SimpleNamespace(unit_shape=RING, unit_symmetry=symmetry, S_object_unit=Similarity.scaling(SCALE))
    return Judge([Subject(learned, "ring"), Subject(learned, "other")]).labels(Candidates.at(model, poses), instances)


def test_the_error_is_how_far_points_lie_in_the_image_in_radii():
    labels = labelled([at(), at(x=0.2), at(z=12.5), at(roll=np.pi), at(x=1), at(z=20)], [ring(at(x=5)), ring(at())])
    assert labels.instance.tolist() == [1, 1, 1, 1, -1, -1]
    np.testing.assert_allclose(labels.error, [0, 0.2, 0.2, 2, np.inf, np.inf], atol=1e-6)


def test_another_objects_pose_is_wrong():
    assert labelled([at()], [ring(at())], model=1).instance.tolist() == [-1]


@pytest.mark.parametrize("order, errors", [(2, [0, np.sqrt(2)]), (CONTINUOUS, [0, 0])])
def test_a_symmetric_twin_is_right(order, errors):
    symmetry = Symmetry([[0, 0, 1]], [[0, 0, 0]], [order])
    labels = labelled([at(roll=np.pi), at(roll=np.pi / 2)], [ring(at())], symmetry)
    np.testing.assert_allclose(labels.error, errors, atol=1e-6)


def test_an_object_that_hardly_shows_does_not_count():
    labels = labelled([at(), at(x=3), at(x=-3)], [ring(at(), visible=0.05), ring(at(x=3))])
    assert labels.counts.tolist() == [False, True, True]


def test_of_two_copies_at_one_place_the_nearer_match_is_the_label():
    copies = at(), at(x=0.3, z=12)
    labels = labelled(copies, [ring(T) for T in copies])
    assert labels.instance.tolist() == [0, 1] and labels.error.max() < 1e-6


def test_a_grade_falls_evenly_between_two_errors():
    labels = Labels(np.zeros(4), np.array([0.05, 0.2, 0.6, np.inf]), np.ones(4))
    np.testing.assert_allclose(labels.graded(0.1, 0.5), [1, 0.75, 0, 0])
