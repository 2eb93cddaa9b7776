import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere import Pose
from viewsphere.cli.main import app, run
from viewsphere.imaging import network_weights
from viewsphere.io.media.sources import open_media
from viewsphere.io.media.video import video_writer
from viewsphere.synthetic.shots import scattered_views


@pytest.fixture
def command(capsys, tmp_path, monkeypatch, toy_model, toy_views):
    """Runs in a folder with toy.vsm, a photo of the toy, and one of nothing."""
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "toy.vsm")
    Image.fromarray(toy_views[9].image).save("photo.png")
    Image.new("RGB", (160, 120), "grey").save("empty.png")

    def call(line):
        return run(line.split()), *capsys.readouterr()

    return call


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_bop_scene_is_learned_and_searched_with_its_own_cameras(command, tmp_path, toy_views, write_bop):
    (
        write_bop(tmp_path / "learn", toy_views[::2], object_id=6),
        write_bop(tmp_path / "test", toy_views[11:14:2], first_id=40),
    )
    status, out, _ = command("learn learn --object-id 6 -o models/mug.vsm --save-poses poses.jsonl")
    assert status == 0 and "Learned mug" in out
    poses = lines((tmp_path / "poses.jsonl").read_text())
    assert [pose["frame"] for pose in poses] == list(range(20)) and poses[0]["camera"]["fy"] == 338
    np.testing.assert_allclose(poses[1]["T_camera_object"], toy_views[2].T_camera_object, atol=1e-9)
    status, out, _ = command("find test --models models --json")
    for frame, line, view in zip((40, 41), lines(out), toy_views[11:14:2], strict=True):
        (detection,) = line["detections"]
        assert (status, line["frame"], detection["object"], line["camera"]["origin"]) == (0, frame, "mug", "given")
        twist = Pose.from_matrix(detection["T_camera_object"]).twist_to(view.T_camera_object)
        assert np.linalg.norm(twist[:3]) < 0.01 and np.degrees(np.linalg.norm(twist[3:])) < 4


def test_the_table_says_what_was_found_and_that_the_focal_length_was_assumed(command):
    status, out, err = command("find photo.png empty.png --models toy.vsm")
    heading, found, nothing = out.splitlines()
    assert status == 0 and "probability" in heading and "nothing found" in nothing and "assumed" in err
    assert found.split()[:3] == ["photo.png", "0", "toy"]
    assert "assumed" not in command("find photo.png --models toy.vsm --camera 340")[2]


def test_one_unreadable_image_is_reported_and_the_rest_are_done(command, tmp_path):
    (tmp_path / "broken.jpg").write_text("no picture")
    status, out, err = command("find missing.mp4 . --models toy.vsm --json")
    assert status == 1 and "broken.jpg" in err and "missing.mp4" in err
    assert [("error" in line, len(line["detections"])) for line in lines(out)] == [(1, 0), (1, 0), (0, 0), (0, 1)]


@pytest.mark.parametrize("search", ["find photo.png", "track scene/rgb", "fuse photo.png --rig rig.json", "eval scene"])
def test_results_say_whether_the_network_was_used(command, search, network, tmp_path, toy_views, write_bop):
    write_bop(tmp_path / "scene", toy_views[9:10])
    camera = {"camera": "340,338,162,117", "T_camera_rig": np.eye(4).tolist()}
    (tmp_path / "rig.json").write_text(json.dumps({"cameras": [camera]}))
    for options, used in {"": True, "--fast --network nowhere": False}.items():
        status, out, err = command(f"{search} --models toy.vsm --json {options}")
        assert (status, [line["network"] for line in lines(out)]) == (0, [used]) and "Network" not in err
        assert command(f"{search} --models toy.vsm {options}")[2].count(f"Network: {'not ' * (not used)}used.") == 1
    status, out, err = command(f"{search} --models toy.vsm --network nowhere")
    assert (status, out) == (1, "") and "nowhere, does not exist" in err


def test_a_machine_without_the_network_says_so_once_and_finds_the_object(command, tmp_path, monkeypatch):
    monkeypatch.delenv(network_weights.FOLDER_VARIABLE, raising=False)
    monkeypatch.setattr(network_weights, "_cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(network_weights, "_hub_response", Mock(side_effect=OSError("No route to host")))
    for notices in (1, 0):
        status, out, err = command("find photo.png --models toy.vsm --json")
        (line,) = lines(out)
        assert (status, line["network"], len(line["detections"])) == (0, False, 1)
        assert err.count("could not be downloaded: No route to host.") == notices


def test_a_prior_of_zero_rules_an_object_out(command):
    assert lines(command("find photo.png --models toy.vsm --json --prior toy=0")[1])[0]["detections"] == []


def test_overlays_go_to_a_picture_a_video_or_a_folder(command, tmp_path, toy_views):
    with video_writer(tmp_path / "clip.mp4", 10) as write:
        write(toy_views[9].image), write(toy_views[10].image)
    assert command("find photo.png --models toy.vsm --draw out.png")[0] == 0
    assert (viewsphere.read_image("out.png")[0] != toy_views[9].image).any(2).sum() > 500
    status, out, _ = command("find clip.mp4 empty.png --models toy.vsm --json --draw drawn")
    assert status == 0 and [line.get("time_s") for line in lines(out)] == [0, 0.1, None]
    assert len(open_media("drawn/clip-found.mp4")) == 2 and (tmp_path / "drawn/empty-found.jpg").exists()


@pytest.mark.parametrize(
    "line, message",
    [
        ("find photo.png --models toy.vsm --draw photo.png", "destroy an input"),
        ("find photo.png empty.png --models toy.vsm --draw out.jpg", "needs a folder"),
        ("find photo.png --models toy.vsm --draw empty.png", "not drawn by viewsphere"),
        ("find photo.png --models toy.vsm --draw out.heic", "ending in .jpg"),
        ("find photo.png --models toy.vsm --draw out.pdf", "ending in .jpg"),
        ("find photo.png --models toy.vsm --region 0.1,0.1,0.9,0.9", "too small"),
        ("edit toy.vsm --origin bottom", "centre, base"),
        ("find photo.png --models photo.png", "not a viewsphere model"),
        ("find photo.png --models toy.vsm --prior mug=2", "names no loaded model"),
        ("find photo.png --models toy.vsm --min-probability 50", "between 0 and 1"),
        ("learn empty.png -o photo.png", "left alone"),
        ("learn . -o toy.vsm --save-poses photo.png", "left alone"),
        ("learn toy.vsm -o toy.vsm", "Give a clip or photos to add"),
        ("learn empty.png -o toy.vsm --save-poses poses.jsonl", ""),
        ("edit toy.vsm --size 95", "mm, cm, m or in"),
        ("inspect toy.vsm --html photo.png", r".html"),
        ("calibrate empty.png -o camera.yml", "board was found in 0"),
    ],
)
def test_a_failure_names_its_cause_and_changes_no_file(command, tmp_path, line, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, err = command(line)
    assert status == 1 and "Error: " in err and message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("out", ["out.jpg", "out.png", "out.mp4", "out.mov", "out.mkv"])
def test_only_our_own_drawings_are_replaced(command, tmp_path, out):
    for name in ("clip.mp4", "holiday.mp4"):
        with video_writer(tmp_path / name) as write:
            write(np.zeros((48, 64, 3), np.uint8))
    source = "empty.png" if out.endswith("g") else "clip.mp4"
    assert [command(f"find {source} --models toy.vsm --draw {out}")[0] for _ in range(2)] == [0, 0]
    assert "left alone" in command("find clip.mp4 --models toy.vsm --draw holiday.mp4")[2]


def test_the_json_gives_the_long_lens_that_the_pose_holds_for(command, toy):
    view = scattered_views(toy, 1, viewsphere.Camera.centred(128, 128, 600), seed=4, fill=1.0)[0]
    Image.fromarray(view.image).save("crop.png")
    (line,) = lines(command("find crop.png --models toy.vsm --json")[1])
    distance = np.linalg.norm(Pose.from_matrix(line["detections"][0]["T_camera_object"]).translation)
    true_distance = np.linalg.norm(view.T_camera_object.translation)
    assert line["camera"]["fx"] > 400
    assert line["camera"]["fx"] / distance == pytest.approx(600 / true_distance, rel=0.1)


def test_sources_after_the_models_are_explained(command):
    status, _, err = command("find --models toy.vsm photo.png")
    assert status == 2 and "videos first" in err


def test_replacing_another_model_is_reported(command):
    assert ["replacing" in command("edit toy.vsm --name mug -o mug.vsm")[1] for _ in range(2)] == [False, True]


def test_edit_then_inspect(command):
    assert command("edit toy.vsm --name mug --size 95mm --turn -90,0,0 --origin -0.01,0,0")[0] == 0
    (summary,) = lines(command("inspect toy.vsm --json")[1])
    assert (summary["object"], summary["views"], max(summary["measured_size"])) == ("mug", 40, pytest.approx(0.095))
    assert summary["coverage"]["high"] > 0.95 and summary["coverage"]["below"] < 0.15
    assert "turned over" in command("inspect toy.vsm")[1]


def test_help_and_importing_load_nothing_heavy():
    script = f"""
import sys, viewsphere
from viewsphere.cli.main import run
for name in {[name for name in app if not name.startswith("-")]}:
    assert run([name, "--help"]) == 0
assert not {{"numpy", "cv2", "numba", "PIL"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_every_public_name_exists():
    inside = {name: getattr(viewsphere, name).__name__ for name in viewsphere.__all__}
    assert {name: own for name, own in inside.items() if own != name} == {"Observation": "ObservedPoints"}
