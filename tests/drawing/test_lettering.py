from dataclasses import replace

import numpy as np
import pytest

import viewsphere
from viewsphere.drawing.lettering import line_width, shortened, write_line


def drawn(name, rest=""):
    canvas = np.zeros((40, 300, 3), np.uint8)
    write_line(canvas, name, rest, (4, 28), 20, (255, 255, 255))
    return canvas


@pytest.mark.parametrize("letters", ["マグ", "茶碗", "这杯", "머그", "ύπ", "ệở", "жя", "मग", "ถย", "ჭქ", "☕🔧"])
def test_letters_are_drawn_as_themselves(letters):
    """Not as one mark for all, and not spelled out, which is several times as wide."""
    first, second = map(drawn, letters)
    assert first.any() and (first != second).any() and line_width(letters, "", 20) < 3 * 20


def test_what_no_font_has_is_spelled_out_and_spaces_and_joiners_leave_no_mark():
    assert (drawn("\u13a0\n") == drawn(r"\u13a0\n")).all()
    assert (drawn("a\u3000b\u200c") == drawn("a b")).all()
    assert (drawn("\u1106\u1165") == drawn("머")).all()


def test_the_numbers_follow_a_name_that_runs_leftwards_in_their_own_order():
    name, rest = "كوب", " #1 0.95"
    assert (drawn(name, rest)[:, 4 + line_width(name, "", 20) :][:, 2:100] == drawn("", rest)[:, 6:104]).all()


def test_a_long_name_gives_way_to_the_probability():
    name = shortened("茶" * 255, " 0.95", 20, 200)
    assert name.endswith("茶…") and 170 < line_width(name, " 0.95", 20) <= 200


def test_an_overlay_tells_two_japanese_names_apart(toy_model, toy_views):
    view = toy_views[0]
    found = viewsphere.Detection(toy_model, 1, view.T_camera_object, np.eye(6), view.camera)
    first, second = (viewsphere.draw(view.image, [replace(found, model=toy_model.renamed(n))]) for n in "茶碗")
    assert (first != second).any()
