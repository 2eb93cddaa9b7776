import json

import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere.cli.main import run
from viewsphere.geometry.similarity import Similarity
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import VGA, looking_from, standing


@pytest.fixture(scope="module")
def picture(toy):
    """A near copy on the left, and a far one on the right."""
    scene = Scene([(toy, standing(toy, 0.1, -0.1, 1)), (toy, standing(toy, -0.25, 0.15, 3))], seed=2)
    return scene.render(VGA, looking_from(np.zeros(3), 0.6, 0, np.radians(35)))


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        ({}, [0, 1]),
        ({"region": (60, 150, 330, 400)}, [0]),
        ({"region": (350, -20, 900, 240)}, [1]),
        ({"region": (400, 300, 640, 480)}, []),
        ({"region": (0, 0, 8, 8)}, []),
        ({"distances": (0, 0.65)}, [0]),
        ({"distances": (0.65, np.inf)}, [1]),
        ({"distances": (20, 30)}, []),
        ({"max_count": 1, "distances": (0.65, 1)}, [1]),
    ],
)
def test_limits_leave_the_objects_within_them_at_their_true_poses(toy_model, picture, limits, wanted):
    detections = viewsphere.Recognizer([toy_model]).find(picture.image, VGA, **limits)
    assert len(detections) == len(wanted)
    for detection, copy in zip(sorted(detections, key=lambda d: d.box), wanted, strict=True):
        truth = picture.view(copy)
        np.testing.assert_allclose(detection.T_camera_object.translation, truth.T_camera_object.translation, atol=0.02)
        assert detection.camera == VGA and (detection.mask & truth.mask).sum() > 0.85 * truth.mask.sum()


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"region": (300, 0, 100, 50)}, "in that order"),
        ({"region": "left"}, "in that order"),
        ({"region": (700, 0, 800, 50)}, "outside the image"),
        ({"distances": (1, 0.5)}, "then the farthest"),
        ({"distances": (400, 900)}, "plain numbers, in metres"),
        ({"max_count": 0}, "from 1 up"),
        ({"max_count": 1.5}, "whole number"),
    ],
)
def test_limits_that_cannot_be_meant_are_refused(toy_model, picture, limits, reason):
    with pytest.raises(viewsphere.InputError, match=reason):
        viewsphere.Recognizer([toy_model]).find(picture.image, VGA, **limits)


def test_distances_need_one_unit(toy_model, picture):
    unscaled = toy_model.moved(Similarity.scaling(8), "diameter").renamed("unscaled")
    with pytest.raises(viewsphere.InputError, match="unscaled has no size"):
        viewsphere.Recognizer([toy_model, unscaled]).find(picture.image, VGA, distances=(0.2, 1))


def test_the_command_takes_the_limits_and_gives_masks(toy_model, picture, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "toy.vsm")
    Image.fromarray(picture.image).save("two.png")

    def found(options):
        assert run(f"find two.png --camera 600,600,319.5,239.5 --json {options} --models toy.vsm".split()) == 0
        return json.loads(capsys.readouterr().out)["detections"]

    (first,), (far,), (near,) = (
        found("--max-count 1"),
        found("--distances 0.65,2"),
        found("--region 0,0,330,480 --masks"),
    )
    assert "mask" not in first and far["box"][0] > 330 > near["box"][2] and near["visible_fraction"] > 0.95
    counts, size = near["mask"]["counts"], near["mask"]["size"]
    mask, truth = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size, order="F"), picture.labels == 0
    assert (mask & truth).sum() / (mask | truth).sum() > 0.9
