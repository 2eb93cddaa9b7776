import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere.cli.main import run
from viewsphere.drawing.failures import worst_failures
from viewsphere.evaluation.report import frame_warnings
from viewsphere.geometry import pose_errors
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.geometry.similarity import Similarity

HALF_TURN = Pose(rotation_from_vector((0, 0, np.pi)), np.zeros(3))


def test_the_errors_are_their_definitions():
    points, camera = np.array([[1.0, 0, 0], [-1, 0, 0], [0, 0, 0]]), Camera.centred(64, 64, 100)
    true, found = Pose(np.eye(3), (0, 0, 10)), Pose(HALF_TURN.rotation, (0.3, 0, 10))
    alone, twins = true.matrix[None], np.array([true.matrix, (true @ HALF_TURN).matrix])
    assert pose_errors.add(found, true, points) == pytest.approx((1.7 + 2.3 + 0.3) / 3)
    assert pose_errors.add_s(found, true, points) == pytest.approx(0.3)
    assert [pose_errors.mssd(found, poses, points) for poses in (alone, twins)] == pytest.approx([2.3, 0.3])
    assert [pose_errors.mspd(found, poses, points, camera) for poses in (alone, twins)] == pytest.approx([23, 3])
    assert pose_errors.projection_error(found, alone, points, camera) == pytest.approx(43 / 3)


@pytest.fixture
def scene(tmp_path, toy_views, write_bop):
    """Four true images; then a flipped truth, a missing one, one not in the picture, and one barely visible."""
    views = toy_views[1::5]
    views[4] = replace(views[4], T_camera_object=views[4].T_camera_object @ HALF_TURN)
    views[6] = replace(views[6], image=np.full_like(views[6].image, 128))
    folder = write_bop(tmp_path / "scene", views, object_id=6)
    truth = json.loads((folder / "scene_gt.json").read_text()) | {"5": []}
    info = {image: [{"visib_fract": 0.05 if image == "7" else 0.9}] * len(objects) for image, objects in truth.items()}
    (folder / "scene_gt.json").write_text(json.dumps(truth))
    (folder / "scene_gt_info.json").write_text(json.dumps(info))
    return folder


def test_each_kind_of_failure_is_counted_and_drawn(scene, toy_model):
    evaluation = viewsphere.evaluate(scene, [toy_model])
    scores = evaluation.scores()
    assert scores[:3] == (6, 5, 1) and scores[3:9] == pytest.approx([5 / 6, 5 / 6, *[4 / 6] * 4], abs=0.02)
    assert (scores.flipped, scores.coverage) == (0.2, 1) and not frame_warnings(evaluation)
    assert scores.reliability[-1] == pytest.approx((6, 1, 5 / 6), abs=0.01)
    assert [outcome.photo.index for outcome in worst_failures(evaluation)] == [5, 4, 6]


@pytest.mark.parametrize(
    "symmetry",
    [
        {"symmetries_discrete": [HALF_TURN.matrix.ravel().tolist()]},
        {"symmetries_continuous": [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]},
    ],
)
def test_a_data_sets_symmetries_forgive_the_flip(scene, toy_model, symmetry):
    (scene / "models_info.json").write_text(json.dumps({"6": {"diameter": 120, "min_x": 0} | symmetry}))
    scores = viewsphere.evaluate(scene, [toy_model], models_info=scene / "models_info.json").scores()
    assert scores.flipped == 0 and (scores.mssd, scores.projection) == pytest.approx((5 / 6, 5 / 6))


def test_a_model_in_its_own_frame_is_refused_or_warned_of_until_it_is_aligned(scene, toy_model):
    turned = toy_model.moved(Similarity(1, rotation_from_vector((1, 2, 0)), np.zeros(3)))
    assert "--align" in frame_warnings(viewsphere.evaluate(scene, [turned]))[0]
    unscaled = turned.moved(Similarity(8, np.eye(3), np.ones(3)), "diameter")
    with pytest.raises(viewsphere.InputError, match="--align"):
        viewsphere.evaluate(scene, [unscaled])
    evaluation = viewsphere.evaluate(scene, [unscaled], align=True)
    assert evaluation.scores().add == 4 / 6
    np.testing.assert_allclose(evaluation.models[0].shape.bounds, toy_model.shape.bounds, atol=0.002)


def test_the_command_prints_and_draws(scene, toy_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "toy.vsm")
    assert run(["eval", "scene", "--models", "toy.vsm", "--draw", "out"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:6] == ["toy", "6", "5", "1", "0.833", "0.833"]
    assert Image.open("out/failures.jpg").width == 3 * 240 and Image.open("out/reliability.png").format == "PNG"
    assert run(["eval", "scene", "--models", "toy.vsm", "--object-id", "toy=7", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["objects"]["toy"]
    assert (scores["objects"], scores["false"], scores["recall"]) == (0, 7, None)
    for arguments, reason in ((".", "Name one scene"), ("scene --object-id six", "NAME=ID"), ("out", "scene_gt.json")):
        assert run(["eval", *arguments.split(), "--models", "toy.vsm"]) == 1 and reason in capsys.readouterr().err
