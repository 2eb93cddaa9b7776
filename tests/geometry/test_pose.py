import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import (
    Pose,
    look_at,
    rotation_from_vector,
    rotation_vector,
    sphere_directions,
    turn_towards,
)
from viewsphere.geometry.similarity import Similarity

ANGLES = [0, 1e-9, 1e-4, 1, np.pi - 1e-4, np.pi - 1e-9, np.pi]


def random_pose(rng, angle=None):
    axis = rng.normal(size=3)
    angle = rng.uniform(0, np.pi) if angle is None else angle
    return Pose(Rotation.from_rotvec(angle * axis / np.linalg.norm(axis)).as_matrix(), rng.normal(size=3))


def random_similarity(rng):
    pose = random_pose(rng)
    return Similarity(rng.uniform(0.1, 10), pose.rotation, pose.translation)


@pytest.mark.parametrize("angle", ANGLES)
def test_poses_form_a_group_that_acts_as_their_matrices_do(angle):
    rng = np.random.default_rng(0)
    a, b, c = (random_pose(rng, angle) for _ in range(3))
    points = rng.normal(size=(5, 3))
    np.testing.assert_allclose((a @ b) @ c, a @ (b @ c), atol=1e-12)
    np.testing.assert_allclose(a @ a.inverse(), np.eye(4), atol=1e-12)
    np.testing.assert_allclose(Pose.identity() @ a, a)
    np.testing.assert_allclose(a @ b, a.matrix @ b.matrix, atol=1e-12)
    np.testing.assert_allclose(a.apply(points), (np.c_[points, np.ones(5)] @ a.matrix.T)[:, :3], atol=1e-12)


@pytest.mark.parametrize("angle", ANGLES)
def test_rotation_vectors_match_scipy_near_zero_and_half_a_turn(angle):
    rotation = random_pose(np.random.default_rng(1), angle).rotation
    vector = rotation_vector(rotation)
    assert np.linalg.norm(vector) == pytest.approx(angle, abs=1e-12)
    np.testing.assert_allclose(Rotation.from_rotvec(vector).as_matrix(), rotation, atol=1e-12)
    np.testing.assert_allclose(rotation_from_vector(vector), rotation, atol=1e-12)


def test_twist_to_undoes_moved():
    rng = np.random.default_rng(2)
    pose, twist = random_pose(rng), rng.uniform(-1, 1, 6)
    np.testing.assert_allclose(pose.twist_to(pose.moved(twist)), twist, atol=1e-12)
    assert pose.angle_to(pose.moved(twist)) == pytest.approx(np.linalg.norm(twist[3:]))


def test_turn_towards_is_the_smallest_rotation_from_z():
    rays = np.random.default_rng(3).normal(size=(20, 3))
    unit, turns = rays / np.linalg.norm(rays, axis=1, keepdims=True), turn_towards(rays)
    np.testing.assert_allclose(turns[:, :, 2], unit, atol=1e-12)
    np.testing.assert_allclose(Rotation.from_matrix(turns).magnitude(), np.arccos(unit[:, 2]), atol=1e-9)


@pytest.mark.parametrize("eye", [(2.0, 1, 1), (0.0, 0, 3)])
def test_look_at_centres_its_target_even_from_straight_above(eye):
    pose = look_at(np.array(eye), np.zeros(3))
    np.testing.assert_allclose(pose.translation, [0, 0, np.linalg.norm(eye)], atol=1e-12)
    assert np.linalg.det(pose.rotation) == pytest.approx(1)
    assert pose.apply(np.array([0, 0, 0.1]))[1] <= 1e-12


def test_sphere_directions_are_even():
    directions = sphere_directions(500)
    nearest = np.arccos(np.sort(directions @ directions.T)[:, -2])
    assert nearest.max() < 1.3 * nearest.min()
    np.testing.assert_allclose(directions.mean(0), 0, atol=1e-3)


def test_a_change_of_frame_leaves_every_pixel_in_place():
    rng = np.random.default_rng(4)
    S, other, camera = random_similarity(rng), random_similarity(rng), Camera.assumed(640, 480)
    T, points = Pose(random_pose(rng).rotation, (0, 0, 9)), rng.normal(size=(9, 3))
    np.testing.assert_allclose(camera.project(S.pose(T).apply(S.apply(points)))[0], camera.project(T.apply(points))[0])
    np.testing.assert_allclose((other @ S).apply(points), other.apply(S.apply(points)))
    np.testing.assert_allclose(S.inverse().apply(S.apply(points)), points)


def test_a_change_of_frame_carries_covariance_by_its_finite_difference_jacobian():
    rng = np.random.default_rng(5)
    S, T, root = random_similarity(rng), random_pose(rng), rng.normal(size=(6, 6))
    jacobian = np.array([S.pose(T).twist_to(S.pose(T.moved(step))) / 1e-7 for step in 1e-7 * np.eye(6)]).T
    expected = jacobian @ root @ root.T @ jacobian.T
    np.testing.assert_allclose(S.covariance(T, root @ root.T), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("scale, rotation", [(0, np.eye(3)), (1, -np.eye(3)), (1, 2 * np.eye(3))])
def test_a_change_of_frame_must_be_a_similarity(scale, rotation):
    with pytest.raises(InputError):
        Similarity(scale, rotation, np.zeros(3))


@pytest.mark.parametrize("angle", ANGLES)
def test_poses_from_quaternions_and_rotation_vectors_are_scipys(angle):
    rotation, shift = Rotation.from_rotvec(angle * np.array([2, -3, 6]) / 7), (0.1, 0.2, 0.3)
    made = [Pose.from_quaternion(scale * rotation.as_quat(), shift) for scale in (1, -1, 3)]
    for pose in [*made, Pose.from_rvec(rotation.as_rotvec()[:, None], np.c_[[0.1, 0.2, 0.3]])]:
        np.testing.assert_allclose(pose.matrix[:3], np.c_[rotation.as_matrix(), shift], atol=1e-12)


def test_what_is_no_rotation_is_refused():
    for quaternion in (0, 0, 0, 0), (0, 0, 1), (0, 0, 0, np.nan), "wxyz":
        with pytest.raises(InputError, match="quaternion"):
            Pose.from_quaternion(quaternion)
    with pytest.raises(InputError, match="rotation vector"):
        Pose.from_rvec(np.eye(3))
