import numpy as np
import pytest

from viewsphere import demo
from viewsphere.cli.main import run
from viewsphere.demo import FRAMES, run_demo
from viewsphere.errors import InputError
from viewsphere.io.model_file import load


def test_the_demo_learns_from_pixels_and_finds_the_true_poses(tmp_path, monkeypatch, capsys):
    results = []
    monkeypatch.setattr(demo, "run_demo", lambda *a, **k: results.append(run_demo(*a, **k)) or results[0])
    monkeypatch.chdir(tmp_path)
    assert run(["demo"]) == 0
    (result,), printed = results, capsys.readouterr().out
    assert load(result.model).unit == "diameter"
    assert len(result.frame_errors) == FRAMES
    assert (np.median(result.frame_errors, 0) < (0.5, 1)).all()
    *present, absent = result.trials
    for trial in present:
        assert len(trial.detections) == 1
        assert trial.error.rotation_deg < 5 and trial.error.shift_px < 2
        assert f"{trial.error.shift_px:.2f} px" in printed and (tmp_path / f"viewsphere-demo/{trial.name}.jpg").exists()
    assert absent.detections == []


def test_a_wrong_folder_for_the_network_is_refused_before_any_work(tmp_path, capsys):
    assert run(["demo", "-o", str(tmp_path / "demo"), "--network", str(tmp_path)]) == 1
    assert "holds no model.safetensors" in capsys.readouterr().err and not (tmp_path / "demo").exists()


def test_a_file_in_place_of_the_folder_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="folder"):
        run_demo(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
