"""The benchmark, on a suite so small and clear that its figures are known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.io.camera_file import write_camera


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")


@pytest.fixture
def data(tmp_path, toy, toy_views, write_bop):
    """The truth is in a frame and unit of its own, which the benchmark must fit. One true pose is far off."""
    T_object_truth, scale = Pose(rotation_from_vector((0.3, -1, 0.5)), (0.01, 0.02, 0)), 7

    def true_pose(view, shift=0):
        T = view.T_camera_object @ T_object_truth
        return Pose(T.rotation, scale * (T.translation + shift)).matrix.tolist()

    def searched(arguments, views, shifts):
        truth = [[{"object": "toy", "T": true_pose(view, shift)}] for view, shift in zip(views, shifts, strict=True)]
        cameras = [view.camera.matrix.ravel().tolist() for view in views]
        return {"arguments": arguments, "cameras": dict(enumerate(cameras)), "truth": dict(enumerate(truth))}

    learning, shown, camera = toy_views[::2], toy_views[9:17:2], toy_views[0].camera
    write_bop(tmp_path / "learn", learning), write_bop(tmp_path / "test", shown)
    shutil.move(write_bop(tmp_path / "still", shown[:1] * 5) / "rgb", tmp_path / "frames")
    write_camera(tmp_path / "camera.yml", camera)
    shape = {
        "points": (scale * T_object_truth.inverse().apply(toy.mesh.vertices[::20])).tolist(),
        "diameter": scale * toy.mesh.diameter,
        "symmetries": [],
        "reference": {n: {"T": true_pose(v), "f": 339, "c": [camera.cx, camera.cy]} for n, v in enumerate(learning)},
    }
    tests = {
        "clear": searched(["find", "test"], shown, [0, 0, 0, np.array([0.1, 0, 0])]),
        "followed": searched(["track", "frames", "--camera", "camera.yml"], shown[:1] * 5, [0] * 5),
    }
    suite = {"learn": {"toy": ["learn", "--object-id", "1"]}, "objects": {"toy": shape}, "tests": tests}
    (tmp_path / "tiny.json").write_text(json.dumps(suite))
    return tmp_path


def test_a_suite_is_scored_and_timed_by_stage(data, capsys):
    from side_by_side import main
    from suites.stages import STAGES

    main(data, work=data / "work")
    figures = json.loads((data / "work/viewsphere/tiny/figures.json").read_text())
    expected = {"learn.posed": 1, "clear.px5": 0.75, "clear.recall": 0.75, "clear.false": 0.25, "followed.px5": 1}
    assert {key: figures[key] for key in expected} == expected
    assert {f"{test}.{key}" for test in ("clear", "followed") for key in ("ms", "warm_ms", "first_s")} < set(figures)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in capsys.readouterr().out.splitlines()]
    timed = [row[0] for row in rows if row and all(cell.replace(".", "").isdigit() for cell in row[1:])]
    assert timed.count("decoding alone") == 3 and "Learning its appearance" in timed
    assert any(float(row[1]) > 0 for row in rows if row[:1] == ["decoding alone"])
    assert {*STAGES["find"], *STAGES["track"]} <= set(timed)


def test_a_stage_whose_function_is_gone_is_an_error():
    from suites.stages import Clock, watching

    with pytest.raises(AttributeError, match="renamed"), watching({"decide": ["detection.decide:renamed"]}, Clock()):
        pass


def test_times_are_compared_with_the_faster_peer_that_finished(tmp_path):
    from suites.program import Program, Suite
    from suites.tables import comparison

    programs = [Program(name, [], Suite(tmp_path, "s", {}, {}, {}), tmp_path / name, None) for name in "abcd"]
    for program, seconds in zip(programs, (2, np.nan, 30, 9), strict=True):
        program.note("learn", {"s": seconds})
    assert comparison(programs, ["learn"], ["s"], "").split()[-2] == "4.5x"
