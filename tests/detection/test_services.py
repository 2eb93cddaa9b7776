"""What a service needs: results that travel, and calls that name their objects."""

import copy
import inspect
import json
import pickle
from dataclasses import fields, replace

import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere import InputError, Recognizer, Tracker
from viewsphere.cli.main import run
from viewsphere.detection import subsets
from viewsphere.io.camera_file import write_camera
from viewsphere.learning.options import LearnOptions


@pytest.fixture(scope="module")
def covered(toy_views):
    view, (row, column) = toy_views[3], np.argwhere(toy_views[3].mask).mean(0).astype(int)
    image = view.image.copy()
    image[row + 10 :, column:] = 20, 200, 40
    return replace(view, image=image)


def test_the_dict_is_the_commands_json(toy_model, covered, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "toy.vsm"), Image.fromarray(covered.image).save("a.png")
    write_camera(tmp_path / "a.yml", covered.camera)
    assert run(["find", "a.png", "--models", "toy.vsm", "--camera", "a.yml", "--json", "--masks", "--fast"]) == 0
    (found,) = Recognizer([viewsphere.load("toy.vsm")], fast=True).find(covered.image, covered.camera)
    assert json.loads(capsys.readouterr().out)["detections"] == [found.to_dict(mask=True)]


def test_a_pickled_detection_is_small_and_loses_no_result(toy_model, covered):
    (found,) = Tracker(Recognizer([toy_model], fast=True)).update(covered.image, covered.camera)
    content = pickle.dumps(found)
    received = pickle.loads(pickle.dumps(pickle.loads(content)))
    assert len(content) < 16_000 and found.hidden_mask.any()
    assert received.to_dict(mask=True) == found.to_dict(mask=True) and received.id == 1
    np.testing.assert_array_equal(received.hidden_mask, found.hidden_mask)
    np.testing.assert_array_equal(received.difference, found.difference)
    np.testing.assert_array_equal(*(viewsphere.draw(covered.image, [one]) for one in (received, found)))
    with pytest.raises(AttributeError, match="replace"):
        _ = received.model.densities
    assert copy.copy(found).model is toy_model and copy.deepcopy(found).model.densities


def test_a_fused_detection_travels_too(toy_model, covered):
    (fused,) = viewsphere.fuse(Recognizer([toy_model], fast=True), [covered.image], [covered.camera], [np.eye(4)])
    assert len(content := pickle.dumps(fused)) < 16_000 and pickle.loads(content).to_dict() == fused.to_dict()
    assert copy.copy(fused).model is toy_model


def test_named_objects_are_searched_as_if_alone(toy_model, covered, monkeypatch):
    a, b = toy_model.renamed("a"), toy_model.renamed("b")
    both, image = Recognizer([a, b], {"a": 5, "b": 0.5}, fast=True), (covered.image, covered.camera)
    (alone,) = Recognizer([b], {"b": 0.5}, fast=True).find(*image)
    assert [found.to_dict() for found in both.find(*image, objects=["b"])] == [alone.to_dict()]
    assert [found.object for found in both.find(*image, objects=["a"])] == ["a"]
    kept = both.only("b")
    assert kept.models == (b,) and both.only(["b"]) is kept and both.only(["b", "a"]) is both
    monkeypatch.setattr(subsets, "SPARE_MODELS", -1)
    assert both.only("a").models == (a,) and both.only("b") is not kept
    for objects, reason in (["c"], "names no loaded model"), ([], "one or more"), ([a], "names"), (3, "names"):
        with pytest.raises(InputError, match=reason):
            both.find(*image, objects=objects)


def test_learn_shows_its_keywords_with_their_types():
    parameters = inspect.signature(viewsphere.learn).parameters
    assert list(parameters) == ["sources", *(option.name for option in fields(LearnOptions)), "progress"]
    assert (parameters["turntable"].annotation, parameters["turntable"].default) == (bool, False)
