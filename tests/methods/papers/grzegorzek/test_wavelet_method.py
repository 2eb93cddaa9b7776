from dataclasses import replace

import cv2
import numpy as np
import pytest

import viewsphere
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.methods.papers.grzegorzek.density import (
    ASSIGNMENT,
    CELL_COUNTS,
    OBJECT_THRESHOLD,
    VALUE,
    Series,
    learn_density,
)
from viewsphere.methods.papers.grzegorzek.grid_pose import GridPose
from viewsphere.model import Model
from viewsphere.synthetic.objects import household_objects
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import cluttered_picture, distance_for, film, looking_from, scattered_views, standing
from viewsphere.synthetic.truth import PoseError

CAMERA = Camera.centred(128, 128, 220)
BAND = (25, 45)
CUP, FIRE_ENGINE, _, _, CAR, _, CANDY_BOX, STAPLER = household_objects()


def learned(solid, views):
    return Model(solid.name, "wavelet", "m", solid.mesh, learn_density(views, solid.mesh, np.random.default_rng(0)))


def training_views(solid, count=70):
    return scattered_views(solid, count, CAMERA, fill=0.8, elevation_deg=BAND, roll_deg=30)


def picture_of(solids, camera, fill, turn):
    """The solids in a row across the view, on black."""
    places = 0.17 * (np.arange(len(solids)) - (len(solids) - 1) / 2)
    scene = Scene([(solid, standing(solid, 0, y)) for solid, y in zip(solids, places, strict=True)], "black")
    target = standing(solids[0]).translation
    return scene.render(camera, looking_from(target, distance_for(solids[0], camera, fill), 0.5, 0.6, turn))


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer([learned(solid, training_views(solid)) for solid in (FIRE_ENGINE, CAR, CANDY_BOX)])


def test_new_views_are_named_and_localised_at_any_roll(recognizer):
    errors, distances = [], []
    for solid in (FIRE_ENGINE, CAR, CANDY_BOX):
        for view in scattered_views(solid, 4, CAMERA, seed=5, fill=0.7, elevation_deg=BAND, roll_deg=180):
            (detection,) = recognizer.find(view.image, CAMERA)
            assert detection.object == solid.name
            errors.append(PoseError.of(detection.T_camera_object, view))
            twist = detection.T_camera_object.twist_to(view.T_camera_object)
            distances.append(twist @ np.linalg.solve(detection.covariance, twist))
    assert all(error.is_localised for error in errors)
    assert (np.median(errors, 0) < (3, 0.5)).all()
    # The median of χ² with six degrees of freedom is 5.3.
    assert 0.5 < np.median(distances) < 25


@pytest.mark.parametrize(
    ("camera", "fill", "turn"),
    [
        (Camera.centred(400, 240, 220), 48 / 240, (0.2, -0.45, 2)),
        (Camera.centred(300, 300, 620), 1.1, (0, 0, -1)),
        (replace(Camera.centred(240, 320, 260), distortion=(-0.2,)), 0.4, (0.35, 0.15, 3)),
    ],
    ids=["48 px, off centre", "filling the frame", "distorted"],
)
def test_any_size_and_place_is_found(recognizer, camera, fill, turn):
    view = picture_of([CAR], camera, fill, turn).view()
    detection = recognizer.find(view.image, camera)[0]
    assert detection.object == "car"
    assert PoseError.of(detection.T_camera_object, view).is_localised
    assert detection.T_camera_object.translation[2] == pytest.approx(view.T_camera_object.translation[2], rel=0.06)


def test_two_objects_in_one_image_are_both_found(recognizer):
    camera = Camera.centred(320, 200, 260)
    picture = picture_of([CAR, CANDY_BOX], camera, 0.45, (0, 0, 0))
    assert {detection.object for detection in recognizer.find(picture.image, camera)} == {"car", "candy_box"}


def test_the_maximum_in_equation_7_survives_occlusion(recognizer):
    view = picture_of([CAR], CAMERA, 0.8, (0, 0, 0)).view()
    image = view.image.copy()
    image[:, : int(np.quantile(np.nonzero(view.mask)[1], 0.25))] = 250
    detection = recognizer.find(image, CAMERA)[0]
    assert detection.object == "car"
    assert PoseError.of(detection.T_camera_object, view).is_localised


def test_nothing_here_wins_without_the_object(recognizer):
    rng = np.random.default_rng(0)
    images = [picture_of([solid], CAMERA, 0.7, (0, 0, 0)).image for solid in (CUP, STAPLER)]
    images += [cluttered_picture(CUP, seed, Camera.centred(240, 180, 240), distractors=[]).image for seed in (0, 1)]
    images += [np.full((90, 120, 3), 140, np.uint8), rng.integers(0, 256, (90, 120, 3), np.uint8)]
    images += [rng.integers(0, 256, (height, width, 3), np.uint8) for height, width in ((1, 1), (3, 500), (30, 30))]
    for image in images:
        assert recognizer.find(image) == []


def test_a_clip_at_one_height_keeps_to_it_and_admits_the_doubt():
    views = scattered_views(CAR, 41, CAMERA, fill=0.8, elevation_deg=(35, 35))
    (detection,) = Recognizer([learned(CAR, views[1:])]).find(views[0].image, CAMERA)
    assert PoseError.of(detection.T_camera_object, views[0]).rotation_deg < 4
    tilt, *others = np.sqrt(detection.covariance.diagonal()[3:])
    assert tilt > 2 * max(others)


def cropped_tightly(view, size=96):
    left, top, width, height = cv2.boundingRect(view.mask.view(np.uint8))
    side = max(width, height)
    left, top = left - (side - width) // 2, top - (side - height) // 2
    window = np.s_[top : top + side, left : left + side]
    image, cover = (cv2.resize(a[window], (size, size)) for a in (view.image, view.mask.astype(np.float32)))
    return replace(
        view, image=image, mask=cover > 0.5, camera=view.camera.cropped(left, top, side, side).resized(size, size)
    )


@pytest.fixture(scope="module")
def crops_of_a_long_object():
    """Every 5°, from so low that its bounding sphere is over twice as wide as the crops of its ends."""
    camera, T = Camera.centred(200, 200, 900), standing(STAPLER)
    path = [
        looking_from(T.translation, distance_for(STAPLER, camera, 0.8), a, 0.25) for a in np.radians(range(0, 360, 5))
    ]
    return [cropped_tightly(view) for view in film(Scene([(STAPLER, T)], "black"), camera, path)]


def test_what_lies_beyond_a_tight_crop_is_not_learned_as_object(crops_of_a_long_object):
    views = crops_of_a_long_object[::2]
    density, end_on = learned(STAPLER, views).densities, max(views, key=lambda view: view.camera.fx)
    pose = GridPose.of(end_on.T_camera_object, STAPLER.mesh, density.R_sphere_object)
    area = density.fine.at(density.series.basis(pose.azimuth, pose.elevation))[VALUE, ASSIGNMENT] >= OBJECT_THRESHOLD
    cell_px = 2 * end_on.camera.fx / pose.distance / density.fine.cells
    assert 1 < area.sum() * cell_px**2 / end_on.mask.sum() < 1.7


def test_a_long_object_that_fills_the_picture_end_on_is_found_alike_at_any_size(crops_of_a_long_object):
    recognizer = Recognizer([learned(STAPLER, crops_of_a_long_object[::2])])
    view = max(crops_of_a_long_object[1::2], key=lambda view: view.camera.fx)
    log_odds = []
    for size in 96, 384:
        (detection,) = recognizer.find(cv2.resize(view.image, (size, size)), view.camera.resized(size, size))
        assert np.degrees(detection.T_camera_object.angle_to(view.T_camera_object)) < 10
        log_odds.append(np.log(detection.probability / (1 - detection.probability)))
    assert log_odds[1] == pytest.approx(log_odds[0], abs=1.5)


def test_a_dark_object_on_black_passes_its_self_check():
    views = [
        replace(view, image=np.where(view.mask[..., None], view.image // 5 + 8, 10).astype(np.uint8))
        for view in training_views(CANDY_BOX, 30)
    ]
    assert viewsphere.learn(views, method="wavelet").survey.check.passed.all()


def test_one_view_is_enough_for_that_view():
    (view,) = training_views(CAR, 1)
    (detection,) = Recognizer([learned(CAR, [replace(view, mask=None)])]).find(view.image, CAMERA)
    assert PoseError.of(detection.T_camera_object, view).is_localised


def test_an_occluder_in_a_training_view_is_not_learned():
    views = training_views(CAR, 20)
    mask = views[7].mask.copy()
    mask[:, :64] = False
    densities = []
    for grey in (0, 255):
        image = np.where((views[7].mask & ~mask)[..., None], np.uint8(grey), views[7].image)
        views[7] = replace(views[7], image=image)
        densities.append(learned(CAR, [*views[:7], replace(views[7], mask=mask, occluded=True), *views[8:]]).densities)
    assert np.array_equal(densities[0].fine.coefficients, densities[1].fine.coefficients)


def test_the_model_holds_nothing_of_the_room():
    views = scattered_views(CAR, 3, CAMERA, backdrop="textured")
    scrambled = [replace(view, image=view.image.copy()) for view in views]
    for view in scrambled:
        view.image[~view.mask] = view.image[~view.mask][::-1]
    first, second = (learned(CAR, these).densities.fine for these in (views, scrambled))
    assert np.array_equal(first.coefficients, second.coefficients)


def test_a_whole_sphere_of_views_fits_in_5_mb():
    assert Series(-2, 2).terms * 3 * np.square(CELL_COUNTS).sum() * np.float16().nbytes < 4e6


def test_a_density_whose_parts_disagree_is_refused(recognizer):
    density = recognizer.models[0].densities
    for change in ({"fine": density.coarse}, {"elevations": np.array([1.0, 0.0])}, {"elevations": np.array([0, 0.1])}):
        with pytest.raises(InputError):
            replace(density, **change)
    with pytest.raises(InputError):
        replace(density.fine, deviations=0 * density.fine.deviations)
