"""Each cause of a miss is made on purpose, and must be the one that is named."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere import Camera, Explainer, Recognizer
from viewsphere.cli.main import run
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import distance_for, film, looking_from, standing

CAMERA = Camera.centred(200, 150, 340)


def shot(toy, fill=0.75, elevation_deg=35, swing=0):
    T = standing(toy)
    pose = looking_from(T.translation, distance_for(toy, CAMERA, fill), 1, np.radians(elevation_deg), (0, swing, 0))
    return film(Scene([(toy, T)], "black"), CAMERA, [pose])[0].image


def half_hidden(image):
    return cv2.rectangle(image, (0, 0), (104, 150), (40, 70, 40), cv2.FILLED)


@pytest.fixture(scope="module")
def explainer(toy_model):
    return Explainer(Recognizer([toy_model], fast=True))


@pytest.mark.parametrize(
    "cause, make",
    [
        ("direction", lambda toy: shot(toy, elevation_deg=-18)),
        ("small", lambda toy: shot(toy, fill=0.2)),
        ("border", lambda toy: shot(toy, swing=0.29)),
        ("colour", lambda toy: shot(toy)[..., [1, 2, 0]]),
        ("hidden", lambda toy: half_hidden(shot(toy))),
        ("shape", lambda toy: cv2.resize(shot(toy)[:, 35:165], (200, 150))),
        ("absent", lambda toy: shot(toy, swing=1)),
    ],
)
def test_the_cause_is_named(toy, explainer, cause, make):
    (miss,) = explainer.misses(make(toy), CAMERA, min_probability=1)
    assert miss.cause == cause


def test_the_command_explains_only_misses_and_draws_them_below(toy, toy_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "toy.vsm")
    Image.fromarray(shot(toy)).save("toy.png")
    command = ["find", "toy.png", "--models", "toy.vsm", "--camera", "340", "--fast", "--explain", "--json"]
    command += ["--draw", "why.png"]
    assert run(command) == 0 and json.loads(capsys.readouterr().out)["misses"] == []
    assert Image.open("why.png").size == (200, 150)
    assert run([*command, "--distances", "2,3"]) == 0
    (miss,) = json.loads(capsys.readouterr().out)["misses"]
    assert (miss["object"], miss["cause"]) == ("toy", "limits") and miss["box"][0] < 100 < miss["box"][2]
    assert Image.open("why.png").size == (1000, 150 + 160)
