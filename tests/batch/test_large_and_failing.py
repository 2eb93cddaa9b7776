import json
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere.batch.search import open_sources, search
from viewsphere.cli.main import run
from viewsphere.compute import memory
from viewsphere.detection import large_images
from viewsphere.drawing import drawings
from viewsphere.errors import InputError
from viewsphere.imaging.reduction import reduced_in_bands
from viewsphere.io.camera_file import calibration_from, write_camera
from viewsphere.io.media import decoding
from viewsphere.io.media.photo import Photo


def test_bands_give_the_means_of_areas():
    image = np.random.default_rng(0).integers(0, 256, (203, 151, 3), np.uint8)
    expected = cv2.resize(image, (53, 71), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(reduced_in_bands(image.__getitem__, 203, (53, 71)), expected).max() <= 1


@pytest.mark.parametrize("way", ["array", "file"])
@pytest.mark.parametrize("region", [None, (20, 10, 940, 700)])
def test_a_large_picture_is_searched_reduced_and_answered_at_its_own_size(
    tmp_path, monkeypatch, toy_model, toy_views, way, region
):
    view, recognizer, searched = toy_views[3], viewsphere.Recognizer([toy_model]), []
    (usual,) = recognizer.find(view.image, view.camera)
    large, camera = cv2.resize(view.image, (960, 720)), view.camera.resized(960, 720)
    monkeypatch.setattr(large_images, "MAX_SEARCHED_PIXELS", 90_000)
    monkeypatch.setattr(large_images, "MAX_HELD_PIXELS", 200_000)
    find = recognizer.searches.find
    monkeypatch.setattr(
        recognizer.searches, "find", lambda seen, *more: searched.append(seen.image.size // 3) or find(seen, *more)
    )
    if way == "array":
        (found,) = recognizer.find(large, camera, region=region)
        with pytest.raises(InputError, match="960×720"):
            recognizer.find(large, camera, region=(1000, 0, 1100, 100))
    else:
        Image.fromarray(large).save(tmp_path / "a.bmp")
        (result,) = search(open_sources([tmp_path / "a.bmp"]), recognizer, calibration_from(camera), region=region)
        (found,) = result.detections
        assert result.pixels is None and result.camera == camera
    assert max(searched) <= 90_000 and found.camera == camera
    np.testing.assert_allclose(found.T_camera_object.translation, usual.T_camera_object.translation, atol=0.003)
    np.testing.assert_allclose(found.box, 3 * np.array(usual.box) + 1, atol=3)
    mask, true = pickle.loads(pickle.dumps(found)).mask, view.mask.repeat(3, 0).repeat(3, 1)
    assert (mask & true).sum() / (mask | true).sum() > 0.85 and found.visible_fraction > 0.9


@pytest.fixture
def photos(tmp_path, monkeypatch, toy_model, toy_views):
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "toy.vsm")
    Path("photos").mkdir()
    for n in range(3):
        Image.fromarray(toy_views[n].image).save(f"photos/{n}.bmp")
    write_camera(Path("camera.yml"), toy_views[0].camera)
    Path("rig.json").write_text(json.dumps({"cameras": [{"camera": "camera.yml", "T_camera_rig": np.eye(4).tolist()}]}))


@pytest.mark.parametrize("command", ["find --camera camera.yml", "fuse --rig rig.json"])
@pytest.mark.parametrize("error, cause", [(MemoryError(), "Memory ran out"), (IndexError("oops"), "oops")])
def test_one_failure_leaves_the_rest_of_a_batch(photos, monkeypatch, capsys, command, error, cause):
    decode = Photo.rgb

    def failing(photo, size):
        if photo.index == 1:
            raise error
        return decode(photo, size)

    monkeypatch.setattr(Photo, "rgb", failing)
    assert run(f"{command} photos --json --models toy.vsm".split()) == 1
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [len(line["detections"]) for line in lines] == [1, 0, 1]
    assert cause in lines[1]["error"] and "1.bmp" in lines[1]["error"]


def test_a_photo_that_cannot_be_drawn_leaves_the_others(photos, monkeypatch, capsys):
    write = drawings.write_drawing

    def failing(path, picture):
        if path.name.startswith("0"):
            raise MemoryError
        write(path, picture)

    monkeypatch.setattr(drawings, "write_drawing", failing)
    assert run(["find", "photos", "--draw", "drawn", "--models", "toy.vsm"]) == 1
    assert "Memory ran out" in capsys.readouterr().err and len(list(Path("drawn").iterdir())) == 2


def test_a_very_large_picture_is_drawn_and_labelled_at_the_size_that_is_searched(photos, monkeypatch, toy_views):
    Image.fromarray(cv2.resize(toy_views[3].image, (960, 720))).save("large.bmp")
    monkeypatch.setattr(large_images, "MAX_SEARCHED_PIXELS", 480 * 360)
    monkeypatch.setattr("viewsphere.batch.search.MAX_SAVED_PIXELS", 500_000)
    assert (
        run(
            [
                "find",
                "large.bmp",
                "--draw",
                "out.png",
                "--coco",
                "coco",
                "--camera",
                "camera.yml",
                "--models",
                "toy.vsm",
            ]
        )
        == 0
    )
    assert {viewsphere.read_image(path)[0].shape for path in ("out.png", "coco/images/large.jpg")} == {(360, 480, 3)}
    (label,) = json.loads(Path("coco/annotations.json").read_text())["annotations"]
    np.testing.assert_allclose(
        label["bbox"], 1.5 * np.array(cv2.boundingRect(toy_views[3].mask.view(np.uint8))), atol=5
    )
    assert label["area"] == pytest.approx(1.5**2 * toy_views[3].mask.sum(), rel=0.15)


def test_a_photo_that_would_get_a_container_killed_is_not_begun(photos, monkeypatch, capsys, toy_views):
    for name, progressive in (("1.jpg", True), ("3.jpg", False)):
        Image.fromarray(toy_views[3].image).save(name, progressive=progressive, subsampling=0, quality=95)
    Path("memory.max").write_text(f"{memory.RESIDENT_BYTES + 5 * 320 * 240}\n")
    monkeypatch.setattr(memory, "_LIMIT_FILES", [Path("missing"), Path("memory.max")])
    monkeypatch.setattr(decoding, "LARGE_PIXELS", 100)
    assert run(["find", "1.jpg", "3.jpg", "--json", "--models", "toy.vsm", "--camera", "camera.yml"]) == 1
    refused, searched = map(json.loads, capsys.readouterr().out.splitlines())
    assert "Memory ran out on 1.jpg" in refused["error"] and len(searched["detections"]) == 1
