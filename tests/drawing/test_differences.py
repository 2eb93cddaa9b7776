"""A printed carton, whole and with a part of its print painted over."""

import json

import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere.cli.main import run


@pytest.fixture(scope="module")
def cartons(toy_views):
    """The view, its image with the lower half of the print erased, and where that is."""
    view = toy_views[11]
    erased = view.mask & (np.arange(len(view.mask)) > np.median(np.nonzero(view.mask)[0]))[:, None]
    return view, np.where(erased[..., None], view.image[erased].mean(0).astype(np.uint8), view.image), erased


def tinted(picture):
    red, green, blue = np.moveaxis(picture.astype(int), 2, 0)
    return (red - green > 90) & (blue - green > 70)


def test_an_erased_print_lowers_the_match_and_is_marked(toy_model, cartons):
    (view, image, erased), recognizer = cartons, viewsphere.Recognizer([toy_model])
    (whole,), (faulty,) = (recognizer.find(one, view.camera) for one in (view.image, image))
    assert faulty.match < whole.match - 0.2
    assert np.nanmean(faulty.difference[erased]) > np.nanmean(faulty.difference[view.mask & ~erased]) + 0.4
    marks = tinted(viewsphere.draw(image, [faulty], differences=True))
    assert marks[erased].mean() > 0.6 and marks[view.mask & ~erased].mean() < 0.15
    assert tinted(viewsphere.draw(view.image, [whole], differences=True))[view.mask].mean() < 0.05


def test_the_command_gives_the_match_and_draws_the_differences(toy_model, cartons, tmp_path, capsys):
    view, image, erased = cartons
    viewsphere.save(toy_model, tmp_path / "toy.vsm")
    Image.fromarray(image).save(tmp_path / "in.png")
    command = ["find", str(tmp_path / "in.png"), "--models", str(tmp_path / "toy.vsm"), "--camera", "340,338,162,117"]
    assert run([*command, "--json", "--draw", str(tmp_path / "out.png"), "--differences"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["detections"]
    assert found["match"] == pytest.approx(viewsphere.Recognizer([toy_model]).find(image, view.camera)[0].match)
    assert tinted(np.array(Image.open(tmp_path / "out.png")))[erased].mean() > 0.6
    assert run(command) == 0
    heading, row = capsys.readouterr().out.splitlines()
    assert row[heading.index("match") :][:5] == f"{found['match']:5.2f}"
    assert run([*command, "--differences"]) == 1 and "needs --draw" in capsys.readouterr().err
