from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from viewsphere.capture.segmentation import find_object
from viewsphere.capture.segmentation.check import assess
from viewsphere.capture.segmentation.locate import locate_object
from viewsphere.errors import CaptureError, InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, look_at, rotation_from_vector
from viewsphere.synthetic.objects import plain_object, polyhedra, textured_object
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import distance_for, film, handheld_clip, handheld_path, looking_from, standing

CAMERA = Camera.centred(256, 192, 240)
CARTON, TOY = textured_object(1), plain_object(0)
# The true frame would give the object away.
T_TRUE_WORLD = Pose(rotation_from_vector((1.0, -2.0, 0.5)), (300.0, 2.0, -1.0))


def posed(truth, masked=()):
    """Views without points, as another tool or a robot arm gives them."""
    return [
        replace(v, T_camera_object=v.T_camera_object @ T_TRUE_WORLD, mask=v.mask if v.frame in masked else None)
        for v in truth
    ]


def drawn(capture, view):
    return rasterise(
        capture.shape, view.camera, capture.S_given_capture.inverse().pose(view.T_camera_object @ T_TRUE_WORLD)
    )


def overlap(capture, truth):
    pairs = [(drawn(capture, view).mask, view.mask) for view in truth]
    return np.median([(ours & true).sum() / (ours | true).sum() for ours, true in pairs])


@cache
def camouflaged():
    """The carton and the table are printed in the same colours."""
    truth = handheld_clip(CARTON, 20, CAMERA, elevation_deg=(25, 40))
    return truth, find_object(posed(truth))


def test_an_object_of_the_tables_colours_is_cut_out():
    truth, capture = camouflaged()
    assert overlap(capture, truth) > 0.94
    assert [view.frame for view in capture.views] == [view.frame for view in truth]
    for view in capture.views[::7]:
        np.testing.assert_array_equal(view.mask, rasterise(capture.shape, view.camera, view.T_camera_object).mask)


def test_the_frame_is_upright_centred_and_of_diameter_one():
    _, capture = camouflaged()
    T_true_object = T_TRUE_WORLD @ Pose(capture.S_given_capture.rotation, capture.S_given_capture.translation)
    assert np.degrees(np.arccos(T_true_object.rotation[2, 2])) < 1.5
    assert np.linalg.det(T_true_object.rotation) == pytest.approx(1)
    assert np.linalg.norm(T_true_object.translation) < 0.04 * CARTON.mesh.diameter
    assert capture.S_given_capture.scale == pytest.approx(CARTON.mesh.diameter, rel=0.07)
    assert capture.shape.diameter == pytest.approx(1) and np.abs(capture.shape.centre).max() < 1e-9


def test_the_same_views_give_the_same_shape():
    truth, capture = camouflaged()
    np.testing.assert_array_equal(find_object(posed(truth)).shape.vertices, capture.shape.vertices)


@pytest.mark.parametrize(("solid", "backdrop"), [(TOY, "textured"), (polyhedra()[0], "plain")])
def test_a_plain_object_is_cut_out_without_its_shadow(solid, backdrop):
    truth = handheld_clip(solid, 20, CAMERA, 2, backdrop, elevation_deg=(25, 40))
    assert overlap(find_object(posed(truth)), truth) > 0.92


@pytest.mark.parametrize(("seed", "masked"), [(0, ()), (1, range(12))])
def test_one_side_gives_the_true_depth_despite_the_noise_of_a_black_backdrop(seed, masked):
    truth = handheld_clip(CARTON, 12, CAMERA, seed, "black", turns=0.11, elevation_deg=(25, 30))
    capture = find_object(posed(truth, masked))
    ours, true = drawn(capture, truth[6]), rasterise(CARTON.mesh, CAMERA, truth[6].T_camera_object)
    both = ours.mask & true.mask
    assert overlap(capture, truth) > 0.95
    assert (
        np.median(np.abs(capture.S_given_capture.scale * ours.depth[both] - true.depth[both]))
        < 0.015 * CARTON.mesh.diameter
    )
    assert capture.S_given_capture.scale < 1.25 * CARTON.mesh.diameter


def test_close_ups_that_cut_the_object_off_still_give_all_of_it():
    near = handheld_clip(CARTON, 22, CAMERA, backdrop="plain", fill=1.35)
    assert np.mean([view.mask[[0, -1]].any() for view in near]) > 0.8
    assert overlap(find_object(posed(near)), camouflaged()[0]) > 0.9


def test_a_still_room_behind_a_turntable_is_left_out():
    T = standing(CARTON)
    path = [looking_from(T.translation, distance_for(CARTON, CAMERA, 0.55), 0.3 * n, 0.4) for n in range(21)]
    room = cv2.resize(np.random.default_rng(0).integers(256, size=(32, 43, 3), dtype=np.uint8), (256, 192))
    truth = film(Scene([(CARTON, T)], "black"), CAMERA, path)
    truth = [replace(view, image=np.where(view.mask[..., None], view.image, room)) for view in truth]
    assert overlap(find_object(posed(truth)), truth) > 0.92


def test_views_with_wrong_poses_are_dropped():
    truth = camouflaged()[0]
    twist = np.r_[0.3 * CARTON.mesh.radius, 0.2 * CARTON.mesh.radius, 0, 0, 0, 0.2]
    views = [replace(v, T_camera_object=v.T_camera_object.moved(twist)) if v.frame in (4, 13) else v for v in truth]
    capture = find_object(posed(views))
    assert {view.frame for view in truth} - {view.frame for view in capture.views} == {4, 13}
    assert overlap(capture, truth) > 0.93


def test_a_shape_that_stops_short_of_the_outline_is_noticed():
    block = polyhedra()[0]
    views = [replace(view, mask=None) for view in handheld_clip(block, 16, CAMERA, 2, "plain", elevation_deg=(25, 40))]
    survey = locate_object(views, np.zeros((0, 3)), [], 1.25)
    cuts = np.full(survey.known.shape, -1, np.float32)
    whole = assess(survey, block.mesh, cuts)
    assert whole.looks_whole and len(whole.trusted_views()) == 16
    shrunk = assess(survey, Mesh(0.7 * block.mesh.vertices, block.mesh.faces), cuts)
    assert not shrunk.looks_whole
    with pytest.raises(CaptureError, match="surroundings"):
        shrunk.trusted_views()


@cache
def twins():
    """Two like cartons, equally far from the middle of the pictures. The masks are the first's."""
    placed = [(CARTON, standing(CARTON, side * 1.4 * CARTON.mesh.radius)) for side in (1, -1)]
    path = handheld_path(standing(CARTON).translation, distance_for(CARTON, CAMERA, 0.33), 20, elevation_deg=(40, 50))
    return film(Scene(placed, "plain"), CAMERA, path)


def test_two_equal_candidates_are_refused():
    with pytest.raises(CaptureError, match="box"):
        find_object(posed(twins()))


def test_a_box_or_a_mask_chooses_between_them():
    truth = twins()
    clear = max(truth, key=lambda view: abs(np.nonzero(view.mask)[1].mean() - CAMERA.cx))
    left, top, width, height = cv2.boundingRect(clear.mask.view(np.uint8))
    box = clear.frame, (left - 3, top - 3, left + width + 3, top + height + 3)
    assert overlap(find_object(posed(truth), box=box), truth) > 0.9
    assert overlap(find_object(posed(truth, masked=[clear.frame])), truth) > 0.9


@pytest.mark.parametrize("box", [(99, (0, 0, 50, 50)), (0, (500, 0, 600, 50)), (0, (50, 50, 10, 10))])
def test_a_box_that_marks_nothing_is_refused(box):
    with pytest.raises(InputError, match="box"):
        find_object(posed(twins()), box=box)


def test_masks_alone_are_enough_where_stereo_finds_nothing():
    truth = [replace(view, image=np.zeros_like(view.image)) for view in camouflaged()[0][::2]]
    assert overlap(find_object(posed(truth, masked=range(20))), truth) > 0.96


@pytest.mark.parametrize("backdrop", ["textured", "plain"])
def test_a_bare_table_is_refused(backdrop):
    scene = Scene([(CARTON, standing(CARTON, 30, 30))], backdrop)
    with pytest.raises(CaptureError, match="No object"):
        find_object(posed(film(scene, CAMERA, handheld_path(np.zeros(3), 0.4, 16))))


def test_a_pan_round_the_room_is_refused():
    outward = np.array([[np.cos(angle), np.sin(angle), 0] for angle in np.linspace(0, 3, 8)])
    path = [look_at(0.2 * direction + (0, 0, 0.3), direction) for direction in outward]
    with pytest.raises(CaptureError, match="does not stay"):
        find_object(posed(film(Scene([(CARTON, standing(CARTON))]), CAMERA, path)))


@pytest.mark.parametrize("count", [3, 8])
def test_a_camera_that_never_moves_is_refused(count):
    with pytest.raises(CaptureError):
        find_object(posed([replace(twins()[0], frame=frame) for frame in range(count)]))
