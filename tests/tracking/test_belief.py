"""What the past may add to a frame, and what it may not."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import viewsphere
from viewsphere.cli.main import run
from viewsphere.methods.default.final import FinalStage
from viewsphere.methods.default.search import DefaultSearch
from viewsphere.tracking.belief import Belief
from viewsphere.tracking.schedule import LONGEST_GAP


@pytest.fixture(scope="module")
def stills(shoot):
    """They differ only in their noise."""
    return [shoot((0, 0, 0.5), seed=seed) for seed in range(4)]


def covered(picture, share):
    """From above, by something striped."""
    image, rows = picture.image.copy(), np.nonzero(picture.labels == 0)[0]
    end = int(np.quantile(rows, share)) + 1
    image[:end, 100:220] = np.where(np.arange(120)[:, None] // 9 % 2, (30, 30, 35), (200, 205, 210))
    return image


def test_frames_of_a_still_scene_are_no_new_evidence(doubting, toy_model, stills):
    tracker = viewsphere.Tracker(doubting([toy_model], stills[0], 0.77))
    probabilities = [tracker.update(p.image, p.camera)[0].probability for p in stills * 6]
    assert probabilities[0] == pytest.approx(0.77, abs=0.03)
    assert np.median(probabilities) < 0.85


def test_a_belief_carries_a_poor_frame_and_never_grows_by_repetition():
    belief = Belief()
    belief.searched(1.2, 4.2, False)
    for _ in range(100):
        assert belief.weighed(4.2, 6.0) == pytest.approx(1.2)
        belief.followed(4.2, 9.0)
    assert belief.weighed(-1.0, 6.0) == pytest.approx(1.2) and not belief.is_confirmed
    for _ in range(15):
        belief.followed(0.0, -np.inf)
    assert belief.weighed(0.0, 6.0) <= 0


def test_the_network_lifts_later_frames_only_if_it_was_sure_or_a_second_search_agrees():
    for log_odds, is_repeated, holds in (2.0, False, False), (2.0, True, True), (8.0, False, True):
        belief = Belief()
        belief.searched(log_odds, -9.0, is_repeated)
        assert (0 < belief.weighed(-9.0, 2.0) <= log_odds) == holds


def test_a_later_object_needs_only_the_least_probability(doubting, toy_model, shoot, duck):
    solid, model = duck
    first, later = shoot((-0.11, 0, 0), solid=solid), shoot((0.11, 0, 0.5))
    both = replace(later, image=np.where(np.arange(320)[:, None] < 160, first.image, later.image))
    recognizer = doubting([model, toy_model.renamed("toy")], both, 0.75)
    for least, names in (0.5, ["duck", "toy"]), (0.97, ["duck"]):
        tracker = viewsphere.Tracker(recognizer, least)
        *_, detections = (tracker.update(p.image, p.camera) for p in [first] + [both] * 4)
        assert [detection.object for detection in detections] == names


def test_a_followed_object_survives_cover_but_not_its_absence(doubting, toy_model, stills):
    recognizer, camera = doubting([toy_model], stills[0], 0.9995), stills[0].camera
    tracker, images = viewsphere.Tracker(recognizer), [covered(picture, 0.4) for picture in stills]
    (first,) = tracker.update(stills[0].image, camera)
    for image in images * 15:
        (detection,) = tracker.update(image, camera)
        assert detection.id == 1 and detection.probability < 0.9999
    assert np.degrees(detection.T_camera_object.angle_to(first.T_camera_object)) < 6
    assert all(found.probability < detection.probability for found in recognizer.find(image, camera))
    assert 0.4 < detection.visible_fraction < 0.8
    assert not tracker.update(covered(stills[0], 1.0), camera)


def test_a_track_gives_way_to_a_better_model_and_not_to_a_worse(toy_model, stills, monkeypatch):
    """The two differ only in their priors. The first search happens to miss one."""
    recognizer = viewsphere.Recognizer([toy_model.renamed("worse"), toy_model.renamed("better")], {"better": 300})
    find = DefaultSearch.find
    for first, missed in ("worse", "better"), ("better", "worse"):
        tracker, frames = viewsphere.Tracker(recognizer), []
        with monkeypatch.context() as patch:
            patch.setattr(DefaultSearch, "find", lambda *a, name=missed: [h for h in find(*a) if h.model.name != name])
            frames.append(tracker.update(stills[0].image, stills[0].camera))
        frames += [tracker.update(p.image, p.camera) for p in stills * 4]
        names = [detection.object for (detection,) in frames]
        assert names[0] == first and set(names[3:]) == {"better"}
        assert not tracker.lost


def test_the_network_sees_nothing_twice(network, toy_model, shoot, monkeypatch):
    """Two objects that are followed, and the same two as clutter. No fit is too certain for it."""
    seen, with_network = [], FinalStage.with_network
    monkeypatch.setattr(FinalStage, "with_network", lambda *given: seen.append(1) or with_network(*given))
    monkeypatch.setattr("viewsphere.methods.default.search.CERTAIN_LOG_ODDS", np.inf)
    picture = shoot((-0.1, 0, 0.5), (0.1, 0, 2))
    for prior, count in (1.0, 2), (1e-60, 0):
        tracker = viewsphere.Tracker(viewsphere.Recognizer([toy_model], {toy_model.name: prior}))
        assert [len(tracker.update(picture.image, picture.camera)) for _ in range(10)] == [count] * 10
        assert seen
        seen.clear()
        for _ in range(LONGEST_GAP // 2):
            tracker.update(picture.image, picture.camera)
        assert not seen


def test_a_starting_pose_is_followed_where_no_search_finds_the_object(doubting, toy_model, stills, shoot):
    picture, name = stills[0], toy_model.name
    recognizer, truth = doubting([toy_model], picture, 0.1), picture.view().T_camera_object
    assert not viewsphere.Tracker(recognizer).update(picture.image, picture.camera)
    tracker = viewsphere.Tracker(recognizer)
    assert tracker.start(name, truth.moved(np.array([0.01, -0.01, 0.03, 0.1, 0.1, 0.1])).matrix) == 1
    for still in stills:
        (detection,) = tracker.update(still.image, still.camera)
        assert detection.id == 1 and np.degrees(detection.T_camera_object.angle_to(truth)) < 3
    tracker = viewsphere.Tracker(recognizer)
    tracker.start(name, truth)
    assert not tracker.update(shoot((0.6, 0, 0)).image, picture.camera) and tracker.lost == [(1, name, 1)]


def test_a_starting_pose_on_the_command_line(model_file, shoot, tmp_path, capsys):
    picture = shoot((-0.1, 0, 0.5), (0.1, 0, 2))
    Image.fromarray(picture.image).save(tmp_path / "0.png")
    command = ["track", str(tmp_path), "--models", str(model_file), "--camera", "330", "--json", "--start"]
    for copy in 0, 1:
        truth = picture.view(copy).T_camera_object
        assert run([*command, "<b>toy=" + ",".join(map(str, [*truth.tvec, *np.degrees(truth.rvec)]))]) == 0
        first, _ = json.loads(capsys.readouterr().out)["detections"]
        np.testing.assert_allclose(first["T_camera_object"], truth.matrix, atol=0.04)
    for text, words in {
        "0,0,1,0,0,0": "NAME=",
        "<b>toy=0,0,1": "rx,ry,rz",
        "mug=0,0,1,0,0,0": "no loaded model",
        "<b>toy=0,0,-1,0,0,0": "behind the camera",
        "<b>toy=10,20,500,0,0,0": "in metres",
    }.items():
        assert run([*command, text]) == 1 and words in capsys.readouterr().err
