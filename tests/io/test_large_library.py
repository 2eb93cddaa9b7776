"""A library whose models stay in their files until a search has a candidate for them."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import viewsphere
from viewsphere import InputError, Recognizer
from viewsphere.io import model_file
from viewsphere.methods.default import cascade


@pytest.fixture
def deferred(toy_model, tmp_path, monkeypatch):
    viewsphere.save(toy_model, tmp_path / "toy.vsm")
    for module in (model_file, cascade):
        monkeypatch.setattr(module, "LARGE_LIBRARY", 0)
    (model,) = viewsphere.load_for_search(str(tmp_path))
    return model


def test_it_answers_the_same_also_after_an_edit_of_the_file_and_in_another_process(
    deferred, toy_model, toy_views, tmp_path, monkeypatch
):
    recognizer, sent = Recognizer([deferred], fast=True), pickle.dumps(deferred)
    assert "appearance" not in vars(deferred.densities)
    viewsphere.save(toy_model.renamed("mug"), tmp_path / "toy.vsm")
    (found,) = recognizer.find(toy_views[3].image, toy_views[3].camera)
    (tmp_path / "toy.vsm").unlink()
    monkeypatch.undo()
    for model in (toy_model, pickle.loads(sent)):
        (expected,) = Recognizer([model], fast=True).find(toy_views[3].image, toy_views[3].camera)
        assert found.probability == expected.probability
        np.testing.assert_array_equal(found.T_camera_object.matrix, expected.T_camera_object.matrix)


def test_a_file_that_is_damaged_or_gone_when_it_is_needed_is_named(deferred, toy_model, tmp_path):
    path = tmp_path / "toy.vsm"
    content = bytearray(path.read_bytes())
    content[content.index(toy_model.densities.appearance.medium.tobytes()[:200]) + 50] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"toy\.vsm is damaged"):
        _ = deferred.densities.appearance
    path.write_bytes((Path(__file__).parent / "version-1/toy.vsm").read_bytes())
    with pytest.raises(InputError, match="learned anew"):
        _ = deferred.densities.appearance
    path.unlink()
    with pytest.raises(InputError, match="Cannot read"):
        _ = deferred.densities.appearance
