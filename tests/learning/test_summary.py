from dataclasses import replace

import numpy as np
import pytest

from viewsphere.capture.record import FramePose
from viewsphere.geometry.pose import sphere_directions
from viewsphere.learning.coverage import COVERED_DEG, Coverage
from viewsphere.learning.edit import edit
from viewsphere.learning.summary import facts, summary_json
from viewsphere.learning.survey import _frame_captures
from viewsphere.model import FrameCaptures


def test_coverage_is_the_area_of_the_caps_and_advice_names_the_missing_side():
    assert Coverage(np.array([[0, 0, 1.0]]), np.eye(3)).share() == pytest.approx(
        (1 - np.cos(np.radians(COVERED_DEG))) / 2, abs=0.002
    )
    everywhere = sphere_directions(300)
    assert Coverage(everywhere, np.eye(3)).gaps() == []
    gaps = dict(Coverage(everywhere[everywhere[:, 1] > 0], np.eye(3)).gaps())
    np.testing.assert_allclose(gaps["Film it from about 45° above, on its -y side."], [0, -0.77, 0.64], atol=0.08)


def test_a_missed_frame_is_named_with_its_capture_as_far_as_that_is_known(toy_model):
    survey = toy_model.survey
    check = replace(survey.check, frame=[3, 3, 5, 9], passed=[True, False, True, True])
    one = replace(survey, check=check)
    two = replace(one, capture=np.arange(len(survey.path)) % 2)
    known = replace(two, frame_captures=FrameCaptures(0 * survey.cutout_frame, [0, 1, 1, 1]))
    for survey, capture, words in [
        (one, 0, "3."),
        (two, None, "3 of one of the captures."),
        (known, 1, "3 of capture 1."),
    ]:
        summary = summary_json(replace(toy_model, survey=survey))
        assert summary["self_check"][1]["capture"] == capture
        assert f"missed it in frame {words}" in summary["advice"][0]


def test_frames_of_the_same_number_are_told_apart_by_their_poses(toy_views):
    views = [replace(view, frame=n % 20) for n, view in enumerate(toy_views)]
    poses = [FramePose(view.frame, view.T_camera_object, view.camera, n // 20) for n, view in enumerate(views)]
    found = _frame_captures(poses, [views[3], views[23]], [views[39], views[19]])
    assert (found.cutouts.tolist(), found.check.tolist()) == ([0, 1], [1, 0])
    assert _frame_captures(poses[:20], views[:2], views[2:4]) is None


def test_one_size_is_given_unless_the_axes_are_really_slanted(toy_model):
    upright, nearly, across, slanted = (
        facts(edit(replace(toy_model, survey=None), size="135mm", turn_deg=(0, 0, angle)))
        for angle in (0, 0.7, 90.7, 30)
    )
    x, y, z = upright["Size (x, y, z)"].split(" × ")
    assert nearly["Size (x, y, z)"] == upright["Size (x, y, z)"] and "Box (x, y, z)" not in nearly
    assert across["Size (x, y, z)"] == f"{y} × {x} × {z}"
    assert slanted["Size"] == f"{x} × {y} × {z} as it stood" and slanted["Box (x, y, z)"] != upright["Size (x, y, z)"]
