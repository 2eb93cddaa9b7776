"""Factorization, triangulation and bundle adjustment against known reconstructions and a general solver."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from viewsphere.capture.sfm import adjustment
from viewsphere.capture.sfm.block_system import BlockSystem
from viewsphere.capture.sfm.bundle import Bundle, Observations
from viewsphere.capture.sfm.factorization import factorize
from viewsphere.capture.sfm.reconstruction import Reconstruction
from viewsphere.capture.sfm.shots import Optics, Shot
from viewsphere.capture.sfm.start import start
from viewsphere.capture.sfm.triangulation import triangulate
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.synthetic.shots import looking_from


def arc(count, distance, swing=(0.1, -0.15, 0.2)):
    return [looking_from(np.zeros(3), distance, 0.15 * n, 0.5 + 0.1 * (n % 2), swing) for n in range(count)]


def observed(poses, points, focal, k1=0.0, noise=0.0):
    camera = Camera(1, 1, focal, focal, 0, 0, (k1,))
    point, shot = np.divmod(np.arange(len(poses) * len(points)), len(poses))
    xy = np.stack([camera.project(pose.apply(points))[0] for pose in poses], axis=1).reshape(-1, 2)
    return Observations(shot, point, xy + np.random.default_rng(1).normal(0, noise, xy.shape))


def as_bundle(poses, points, lens):
    rotations, translations = np.array([T.rotation for T in poses]), np.array([T.translation for T in poses])
    return Bundle(rotations, translations, np.array([lens], float), np.zeros(len(poses), np.int64), points)


def worst_turn_deg(poses, truths):
    turns = [(T @ poses[0].inverse()).angle_to(U @ truths[0].inverse()) for T, U in zip(poses, truths, strict=True)]
    return np.degrees(max(turns))


def test_factorization_is_exact_for_paraperspective_pictures_and_offers_the_mirror_image():
    points, truths = np.random.default_rng(0).normal(size=(30, 3)), arc(5, 12)
    points -= points.mean(0)
    plane = []
    for T in truths:
        centroid = T.translation[:2] / T.translation[2]
        plane.append(centroid + points @ (np.c_[np.eye(2), -centroid] @ T.rotation).T / T.translation[2])
    right, mirrored = sorted(worst_turn_deg(poses, truths) for poses in factorize(np.array(plane)))
    assert right < 1e-6
    assert mirrored > 30


@pytest.mark.parametrize("seed", range(3))
def test_a_long_lens_starts_by_factorization_with_the_right_mirror(seed):
    points, truths = np.random.default_rng(seed).uniform(-1, 1, (120, 3)), arc(7, 20, (0.02, 0, 0))
    optics = Optics(Camera.assumed(640, 480), (640, 480))
    reconstruction = Reconstruction(
        [Shot(n, optics) for n in range(7)], observed(truths, points, 3000, noise=0.2), seed
    )
    assert start(reconstruction, np.ones(7, bool))
    posed = np.flatnonzero(reconstruction.posed)
    assert reconstruction.start == "factorization"
    assert worst_turn_deg([reconstruction.pose(n) for n in posed], [truths[n] for n in posed]) < 1.5
    assert reconstruction.lens(0)[0] == pytest.approx(3000, rel=0.15)


def test_a_flat_table_starts_from_two_views():
    points, truths = np.random.default_rng(0).uniform(-1, 1, (120, 3)) * (1, 1, 0), arc(2, 2.5)
    optics = Optics(Camera.centred(640, 480, 500), (640, 480))
    points[:20, 2] = np.linspace(0.1, 0.5, 20)
    reconstruction = Reconstruction([Shot(n, optics) for n in range(2)], observed(truths, points, 500, noise=0.2), 0)
    assert start(reconstruction, np.ones(2, bool))
    assert reconstruction.start == "two views"
    assert worst_turn_deg([reconstruction.pose(0), reconstruction.pose(1)], truths) < 0.5


def test_triangulation_outvotes_a_wrong_ray_and_refuses_parallel_ones():
    origins = np.c_[np.arange(7.0), np.zeros(7), np.zeros(7)]
    directions = (2, 1, 9) - origins
    directions[0], directions[5:] = (0, -1, 3), (0, 0, 1)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    points, votes = triangulate(origins, directions, np.full(7, 0.01), np.array([0, 5]), 0.02)
    np.testing.assert_allclose(points[0], (2, 1, 9))
    assert votes.tolist() == [4, 0]


def test_bundle_adjustment_reaches_the_minimum_that_scipy_finds():
    rng = np.random.default_rng(0)
    points, truths = rng.uniform(-1, 1, (15, 3)), arc(5, 3)
    seen = observed(truths, points, 500, k1=0.05, noise=0.5)
    seen = seen.where(rng.random(len(seen.shot)) < 0.9)

    def unpacked(x):
        poses = truths[:2] + [T.moved(twist) for T, twist in zip(truths[2:], x[2:20].reshape(3, 6), strict=True)]
        return poses, points + x[20:].reshape(-1, 3), (500 * (1 + x[0]), x[1])

    def residuals(x):
        poses, moved, (focal, k1) = unpacked(x)
        errors = observed(poses, moved, focal, k1).xy[5 * seen.point + seen.shot] - seen.xy
        focal_prior = adjustment.FOCAL_PRIOR_PX * np.log2(focal / 450)
        priors = focal_prior, adjustment.DISTORTION_PRIOR_PX * len(errors) ** 0.5 * k1
        return np.r_[errors.ravel(), priors]

    guess = rng.normal(0, 0.01, 65)
    expected = as_bundle(*unpacked(least_squares(residuals, guess, xtol=1e-12, ftol=1e-12).x))
    free = np.arange(2, 5), np.ones((1, 2), bool), np.array([450.0])
    found = adjustment.adjust(as_bundle(*unpacked(guess)), seen, *free, scale_px=1e3, max_steps=12, tolerance=1e-12)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_poses_alone_are_found_despite_outliers():
    points, truths = np.random.default_rng(0).uniform(-1, 1, (60, 3)), arc(4, 4)
    seen = observed(truths, points, 500, k1=-0.1)
    seen.xy[::7] += 40
    rough = as_bundle([T.moved(np.full(6, 0.01)) for T in truths], points, (500, -0.1))
    found = adjustment.adjust_poses(adjustment.adjust_poses(rough, seen, 10), seen, 0.5)
    for rotation, translation, truth in zip(found.rotations, found.translations, truths, strict=True):
        np.testing.assert_allclose(Pose(rotation, translation), truth, atol=1e-4)


def test_the_block_solver_agrees_with_a_dense_one_where_elimination_links_new_slots():
    rng, system, dense = np.random.default_rng(0), BlockSystem.empty(5), np.zeros((36, 36))
    for a, b in ((0, 2), (0, 4), (1, 2), (3, 4)):
        rows = np.zeros((15, 6, 6))
        rows[:, [a, b]], rows[:, 5, 0] = rng.normal(size=(15, 2, 6)), rng.normal(size=15)
        dense += rows.reshape(15, 36).T @ rows.reshape(15, 36)
        system.linked[a, b] = True
    system.blocks[..., :6] = dense.reshape(6, 6, 6, 6).swapaxes(1, 2)[:5]
    diagonal, gradient = rng.random((2, 5, 8))
    hessian = dense[:30, :30] + np.diag(diagonal[:, :6].ravel())
    expected = -np.linalg.solve(hessian, dense[:30, 30] + gradient[:, :6].ravel())
    np.testing.assert_allclose(system.solve(diagonal, gradient)[:, :6].ravel(), expected, atol=1e-10)


def test_two_lenses_are_found_whether_or_not_the_points_are_shared_among_threads(monkeypatch):
    points, truths = np.random.default_rng(0).uniform(-1, 1, (80, 3)), arc(8, 3)
    short, long = (observed(truths, points, focal) for focal in (400, 700))
    seen = short._replace(xy=np.where(short.shot[:, None] % 2, long.xy, short.xy))
    rough = as_bundle(truths, 1.02 * points, (0, 0))._replace(
        lenses=np.array([[430.0, 0], [660, 0]]), lens_of_shot=np.arange(8) % 2
    )
    arguments = seen, np.arange(1, 8), np.tile((True, False), (2, 1)), np.array([400.0, 700]), 30, 20, 1e-9
    whole = adjustment.adjust(rough, *arguments)
    np.testing.assert_allclose(whole.lenses, [[400, 0], [700, 0]], rtol=1e-5)
    monkeypatch.setattr(adjustment, "SHARED_FROM", 0)
    np.testing.assert_allclose(adjustment.adjust(rough, *arguments).rotations, whole.rotations, atol=1e-7)
