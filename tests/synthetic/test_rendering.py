from dataclasses import replace

import cv2
import numpy as np
import pytest

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.frame_fit import align_frames
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.pose import rotation_from_vector
from viewsphere.geometry.similarity import Similarity
from viewsphere.synthetic.objects import flat_parts, household_objects, plain_object, polyhedra, textured_object
from viewsphere.synthetic.scene import BLACK_LEVEL, Lighting, Scene
from viewsphere.synthetic.shots import cluttered_picture, handheld_clip, looking_from, scattered_views, standing
from viewsphere.synthetic.solids import assemble, box, cylinder, ellipsoid, prism
from viewsphere.synthetic.truth import PoseError

CAMERA = Camera.centred(200, 150, 220)
WHITE = (240, 240, 240)
SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize(
    ("part", "volume_mm3", "tolerance"),
    [
        (box(10, 20, 30, WHITE), 6000, 1e-9),
        (prism([(0, 0), (9, 0), (9, 3), (3, 3), (3, 9), (0, 9)], 2, WHITE, [SQUARE + 1]), 2 * (45 - 1), 1e-9),
        (cylinder(10, 5, WHITE), np.pi * 500, 0.01),
        (ellipsoid(10, 20, 30, WHITE), 8000 * np.pi, 0.03),
    ],
)
def test_parts_are_closed_and_face_outwards(part, volume_mm3, tolerance):
    assert np.linalg.det(part.corners + 7).sum() / 6 == pytest.approx(volume_mm3, rel=tolerance)
    a, b, c = np.moveaxis(part.corners, 1, 0)
    assert (np.einsum("fk,fck->fc", np.cross(b - a, c - a), part.normals) > 0).all()


def test_every_mask_is_the_outline_at_the_true_pose():
    for solid in [*household_objects(), *polyhedra(), *flat_parts(), plain_object(), textured_object()]:
        (view,) = scattered_views(solid, 1, CAMERA, fill=0.9, roll_deg=180)
        assert overlap(view.mask, rasterise(solid.mesh, CAMERA, view.T_camera_object).mask) > 0.995, solid.name


def test_edges_are_anti_aliased_about_the_true_position():
    tile = assemble("tile", [box(50, 50, 0.01, WHITE)])
    T_camera_world = looking_from(np.zeros(3), 0.3, 0.3, np.pi / 2 - 1e-6, (0.05, 0.02, 0))
    image = Scene([(tile, standing(tile))], "black").render(CAMERA, T_camera_world, noise=0).image
    cover = (image[..., 0].astype(float) - BLACK_LEVEL) / (image[..., 0].max() - BLACK_LEVEL)
    corners = CAMERA.project(T_camera_world.apply(np.c_[SQUARE - 0.5, np.zeros(4)] * 0.05))[0]
    drawn, true = cv2.moments(cover), cv2.moments(corners.astype(np.float32))
    assert drawn["m00"] == pytest.approx(true["m00"], rel=0.005)
    for moment in ("m10", "m01"):
        assert drawn[moment] / drawn["m00"] == pytest.approx(true[moment] / true["m00"], abs=0.03)


def test_the_table_moves_by_its_homography_also_through_a_distorting_lens():
    camera = replace(CAMERA, distortion=(-0.15,))
    solid = plain_object()
    scene = Scene([(solid, standing(solid, 0.4, 0.4))])
    points = np.c_[np.random.default_rng(0).uniform(-0.08, 0.08, (500, 2)), np.zeros(500)]
    colours = []
    for azimuth in (0, 1):
        T = looking_from(np.zeros(3), 0.4, azimuth, 1.2)
        x, y = camera.project(T.apply(points))[0].T[:, None].astype(np.float32)
        colours.append(cv2.remap(scene.render(camera, T, noise=0).image, x, y, cv2.INTER_LINEAR).ravel())
    assert np.corrcoef(colours)[0, 1] > 0.98


def test_the_shadow_falls_away_from_the_lamp():
    post = assemble("post", [box(30, 30, 80, WHITE)])
    T = looking_from(np.zeros(3), 0.5, 0, 1.5)
    image = Scene([(post, standing(post))], "plain", Lighting((1, 0, 1))).render(CAMERA, T, noise=0).image
    (x0, y0), (x1, y1) = CAMERA.project(T.apply(np.array([[-0.06, 0, 0], [0.06, 0, 0]])))[0].round().astype(int)
    assert image[y0, x0, 1] / image[y1, x1, 1] == pytest.approx(np.sqrt(0.5 / (0.5 + 0.6 * np.sqrt(0.5))), abs=0.02)


def test_noise_has_its_strength_and_follows_the_seed():
    clean, noisy, again = (handheld_clip(plain_object(), 2, CAMERA, noise=noise) for noise in (0, 3, 3))
    first, second = (b.image.astype(float) - a.image for a, b in zip(clean, noisy, strict=True))
    assert first.std() == pytest.approx(3, rel=0.05)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
    assert np.array_equal(noisy[1].image, again[1].image)


def test_motion_blurs_the_picture_and_keeps_the_pose():
    sharp, blurred = (handheld_clip(plain_object(), 2, CAMERA, turns=0.03, noise=0, exposure=e)[1] for e in (0, 1))
    assert cv2.Laplacian(blurred.image, cv2.CV_32F).std() < 0.8 * cv2.Laplacian(sharp.image, cv2.CV_32F).std()
    assert np.array_equal(sharp.mask, blurred.mask)


@pytest.mark.parametrize("hidden", [0.2, 0.4])
def test_a_card_hides_the_share_asked_for(hidden):
    picture = cluttered_picture(polyhedra()[0], 3, CAMERA, distractors=[], hidden=hidden)
    assert picture.hidden_share() == pytest.approx(hidden, abs=0.05)
    assert picture.view().occluded


def test_alignment_recovers_a_known_change_of_frame():
    truths = handheld_clip(polyhedra()[0], 6, CAMERA, backdrop="black")
    S_learned_true = Similarity(7.0, rotation_from_vector((1, 2, -0.5)), np.array([0.3, -0.2, 0.1]))
    learned = [(S_learned_true.pose(view.T_camera_object), CAMERA) for view in truths]
    S_true_learned = align_frames(truths, learned, S_learned_true.apply(np.array([0.01, 0, 0.005])))
    assert S_true_learned.scale == pytest.approx(1 / 7)
    assert PoseError.of(S_true_learned.pose(learned[2][0]), truths[2]) == pytest.approx((0, 0), abs=1e-6)


def test_pose_error_applies_the_papers_rule():
    (view,) = scattered_views(polyhedra()[0], 1, CAMERA)
    pixel = view.T_camera_object.translation[2] / CAMERA.fx
    for shift_px, turn_deg, is_localised in [(9, 14, True), (11, 0, False), (0, 16, False)]:
        moved = view.T_camera_object.moved(np.array([shift_px * pixel, 0, 0, 0, np.radians(turn_deg), 0]))
        error = PoseError.of(moved, view)
        assert error == pytest.approx((turn_deg, shift_px), abs=1e-6)
        assert error.is_localised == is_localised
