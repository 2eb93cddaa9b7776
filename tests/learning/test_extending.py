"""Adding a capture or a photo to a model, without its first footage."""

import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere import Camera, CaptureError, InputError, Recognizer
from viewsphere.cli.main import run
from viewsphere.geometry.similarity import Similarity
from viewsphere.learning import photo_view
from viewsphere.learning.summary import summary_json
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import distance_for, film, looking_from, standing

CAMERA = Camera.centred(128, 96, 170)
S_USERS_FRAME = Similarity(2, np.eye(3)[[1, 2, 0]], (0.1, 0, 0.3))


def filmed(toy, azimuths_deg, backdrop="black"):
    T, distance = standing(toy), distance_for(toy, CAMERA, 0.7)
    path = [
        looking_from(T.translation, distance, np.radians(a), 0.2 + 0.4 * (n % 2)) for n, a in enumerate(azimuths_deg)
    ]
    return film(Scene([(toy, T)], backdrop), CAMERA, path)


@pytest.fixture(scope="module")
def front(toy):
    return viewsphere.learn(filmed(toy, range(0, 160, 12))).moved(S_USERS_FRAME)


def error_px(toy, model, view):
    """In the user's frame and scale. Infinite if it is missed."""
    points = toy.mesh.vertices
    expected = CAMERA.project(view.T_camera_object.apply(points))[0]
    for found in Recognizer([model], fast=True).find(view.image, CAMERA)[:1]:
        pixels = CAMERA.project(found.T_camera_object.apply(S_USERS_FRAME.apply(points)))[0]
        return np.linalg.norm(pixels - expected, axis=1).mean()
    return np.inf


def test_a_capture_adds_the_back_and_keeps_the_front_the_frame_and_the_scale(toy, front):
    (back,), (before,) = filmed(toy, [265]), filmed(toy, [30])
    assert error_px(toy, front, back) > 10
    elsewhere = Similarity(9, np.eye(3)[[2, 0, 1]], (1, 2, 3))
    whole = viewsphere.learn([front, *map(elsewhere.view, filmed(toy, range(80, 340, 14)))], fast=True)
    assert error_px(toy, whole, back) < 2 and error_px(toy, whole, before) < 2
    assert whole.S_object_learned is front.S_object_learned and whole.unit == "m"
    summary = summary_json(whole)
    assert (summary["captures"], summary["views"], summary["self_check"][-1]["capture"]) == (2, 14 + 19, 1)


def test_a_boxed_photo_teaches_a_miss_and_a_failure_leaves_the_file(toy, front, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    viewsphere.save(front, "toy.vsm")
    (view,), before = filmed(toy, [215]), (tmp_path / "toy.vsm").read_bytes()
    Image.fromarray(view.image).save("miss.png")
    Image.fromarray(filmed(toy, [265])[0].image).save("back.png")
    command = ["learn", "toy.vsm", "miss.png", "-o", "toy.vsm", "--camera", "170", "--fast"]
    assert (
        run([*command[:2], "back.png", *command[3:]]) == 1 and "mark the object with --box" in capsys.readouterr().err
    )
    assert (tmp_path / "toy.vsm").read_bytes() == before
    rows, columns = np.nonzero(view.mask)
    assert run([*command, "--box", f"{columns.min() - 2},{rows.min() - 2},{columns.max() + 2},{rows.max() + 2}"]) == 0
    taught = viewsphere.load("toy.vsm")
    (later,) = filmed(toy, [240])
    assert error_px(toy, front, later) > 10 and error_px(toy, taught, later) < 4
    np.testing.assert_array_equal(taught.shape.vertices, front.shape.vertices)


def test_a_box_whose_cut_out_fails_takes_the_object_that_is_found_in_it(toy, front, monkeypatch):
    def fail(*_):
        raise CaptureError("nothing stands out")

    monkeypatch.setattr(photo_view, "cut_out_box", fail)
    (view,), recognizer = filmed(toy, [30]), Recognizer([front], fast=True)
    placed = photo_view.boxed_view(recognizer, [], view.image, CAMERA, (20, 10, 110, 90))
    assert (placed.mask & view.mask).sum() > 0.8 * (placed.mask | view.mask).sum()
    with pytest.raises(CaptureError, match="nothing stands out"):
        photo_view.boxed_view(recognizer, [], view.image, CAMERA, (0, 0, 20, 20))


def test_what_cannot_be_added_is_refused_before_the_work(front):
    image = np.zeros((48, 64, 3), np.uint8)
    for sources, options, message in [
        ([front], {}, "Give a clip or photos"),
        ([front, "other.vsm"], {}, "Two models"),
        ([front, "part.obj"], {}, "mesh cannot be added"),
        ([front, image], {"marker": "6cm"}, "does not apply when adding"),
        ([front, image], {"network": "nowhere"}, "nowhere, does not exist"),
        ([front, image], {"method": "wavelet"}, "keeps it"),
    ]:
        with pytest.raises(InputError, match=message):
            viewsphere.learn(sources, progress=lambda *_: pytest.fail("The work began."), **options)
