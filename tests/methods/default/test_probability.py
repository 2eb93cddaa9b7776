"""What the fitted weights must give on rendered scenes that no fit has seen."""

import cv2
import numpy as np
import pytest

import viewsphere
from viewsphere import Camera, Recognizer
from viewsphere.geometry.pose_errors import misplacement
from viewsphere.synthetic.objects import plain_object
from viewsphere.synthetic.shots import cluttered_picture, scattered_views

CAMERA = Camera.centred(320, 240, 340)


@pytest.fixture(scope="module")
def solids(toy):
    return {"toy": toy, "plain": plain_object(6)}


@pytest.fixture(scope="module")
def models(toy_model, solids):
    views = scattered_views(solids["plain"], 30, Camera.centred(200, 150, 210), elevation_deg=(20, 55))
    return [toy_model.renamed("toy"), viewsphere.learn(views).renamed("plain")]


@pytest.fixture(scope="module")
def scenes(solids):
    """Each shows one of the two, up to 60% hidden, and every other one is by another camera."""
    rng, shown = np.random.default_rng(0), []
    for seed in range(48):
        name = list(solids)[seed // 2 % 2]
        view = cluttered_picture(solids[name], seed, CAMERA, hidden=rng.uniform(0, 0.6), fill=(0.25, 0.55)).view()
        image = another_camera(view.image, rng.uniform(0.6, 1.6), rng.uniform(0.7, 1.3)) if seed % 2 else view.image
        shown.append((name, image, view.T_camera_object))
    return shown


def another_camera(image, saturation, gamma, gains=(1.0, 1.0, 1.0)):
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None].astype(float)
    return np.uint8(255 * np.clip((grey + saturation * (image - grey)) * gains / 255, 0, 1) ** gamma)


def is_at(detection, name, truth):
    return detection.object == name and misplacement(detection.T_camera_object, truth, detection.model.shape) < 1


@pytest.mark.parametrize("fast", [True, False])
def test_recall_and_calibration_hold(models, scenes, network, fast):
    recognizer = Recognizer(models, fast=fast)
    found = [
        (d.probability, is_at(d, name, T)) for name, image, T in scenes for d in recognizer.find(image, CAMERA, 0.02)
    ]
    p, right = np.transpose(found)
    assert right[p >= 0.5].sum() >= 0.65 * len(scenes) and (1 - right[p >= 0.5]).sum() <= 2
    # If the probabilities are honest, the number that are right is within three deviations of their sum. The scenes
    # are hard enough that many are doubtful.
    assert np.count_nonzero(p < 0.9) >= 8
    for part in (p < 0.5, p >= 0.5):
        assert abs((right - p)[part].sum()) <= 3 * np.sqrt((p * (1 - p))[part].sum()) + 1


@pytest.mark.parametrize(
    "look",
    [(0.0, 1.0), (0.4, 1.3, (0.8, 1.0, 0.9)), (1.8, 0.8, (1.6, 1.5, 1.3))],
    ids=["grey", "washed out and green", "vivid and clipped"],
)
def test_a_plain_object_is_found_by_another_camera(models, solids, look):
    recognizer = Recognizer(models[1:], fast=True)
    views = [cluttered_picture(solids["plain"], seed, CAMERA, fill=(0.35, 0.55)).view() for seed in range(100, 106)]
    found = [
        [is_at(d, "plain", v.T_camera_object) for d in recognizer.find(another_camera(v.image, *look), CAMERA)]
        for v in views
    ]
    assert found.count([True]) >= (5 if look[0] else 4)


@pytest.mark.parametrize(
    "altered", [lambda image: image[:, ::-1], lambda image: np.roll(image, 1, 2)], ids=["mirrored", "channels rotated"]
)
def test_a_look_alike_is_seldom_taken_for_the_object(toy_model, toy, network, altered):
    recognizer, views = Recognizer([toy_model]), scattered_views(toy, 8, CAMERA, seed=7, elevation_deg=(20, 60))
    assert recognizer.find(views[0].image, CAMERA)
    assert sum(bool(recognizer.find(np.ascontiguousarray(altered(view.image)), CAMERA)) for view in views) <= 1


def test_the_network_is_not_asked_about_what_is_certain_and_never_when_fast(toy_model, toy, network, monkeypatch):
    asked, features = [], type(network).features
    monkeypatch.setattr(type(network), "features", lambda *arguments: asked.append(1) or features(*arguments))
    (clear,) = scattered_views(toy, 1, CAMERA, seed=5, elevation_deg=(40, 40))
    doubtful = np.ascontiguousarray(np.roll(clear.image, 1, 2))
    assert Recognizer([toy_model]).find(clear.image, CAMERA) and not asked
    Recognizer([toy_model], fast=True).find(doubtful, CAMERA)
    assert not asked
    Recognizer([toy_model]).find(doubtful, CAMERA)
    assert asked
