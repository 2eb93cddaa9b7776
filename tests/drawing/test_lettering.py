import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import viewsphere
from viewsphere.drawing import fonts, lettering
from viewsphere.drawing.lettering import line_width, shortened, write_line


def drawn(name, rest=""):
    canvas = np.zeros((40, 300, 3), np.uint8)
    write_line(canvas, name, rest, (4, 28), 20, (255, 255, 255))
    return canvas


def need_font_for(letters):
    """CI installs fonts for Japanese, Korean and Greek."""
    if not (
        all(fonts.fonts_with(letters).values()) or (os.environ.get("CI") and set(letters) <= set("マグ茶碗머그ύπ"))
    ):
        pytest.skip(f"This machine has no font for {letters}.")


@pytest.fixture
def look_again():
    def forget():
        fonts._found.clear()
        fonts._fonts.cache_clear()
        lettering._runs.cache_clear()

    yield forget
    forget()


@pytest.mark.parametrize("letters", ["マグ", "茶碗", "这杯", "머그", "ύπ", "ệở", "жя", "मग", "ถย", "ჭქ", "☕🔧"])
def test_letters_are_drawn_as_themselves(letters):
    """Not as one mark for all, and not spelled out, which is several times as wide."""
    need_font_for(letters)
    first, second = map(drawn, letters)
    assert first.any() and (first != second).any() and line_width(letters, "", 20) < 3 * 20


def test_what_no_font_has_is_spelled_out_and_spaces_and_joiners_leave_no_mark():
    assert (drawn("\U000e0fff\n") == drawn(r"\U000e0fff\n")).all()
    assert (drawn("a\u3000b\u200c") == drawn("a b")).all()
    assert (drawn("\u1106\u1165") == drawn("머")).all()


def test_the_machines_fonts_are_left_alone_while_the_built_in_one_serves(monkeypatch):
    monkeypatch.setattr(fonts, "_fonts", lambda: pytest.fail("The fonts were listed."))
    assert drawn("кружка café…\u200c", " 0.95").any()


def test_damaged_fonts_are_passed_over_and_only_the_one_that_serves_is_kept(tmp_path, monkeypatch, look_again):
    need_font_for("ύ")
    good, expected = Path(fonts.fonts_with("ύ")["ύ"]).read_bytes(), drawn("ύ")
    monkeypatch.setattr(fonts, "_folders", lambda: [tmp_path / "missing", tmp_path])
    for name, content in {"a.ttf": b"", "b.otf": b"junk" * 99, "c.ttc": good[: len(good) // 20]}.items():
        (tmp_path / name).write_bytes(content)
    look_again()
    before = fonts.face.cache_info().currsize
    assert (drawn("ύ") == drawn(r"\u03cd")).all()
    (tmp_path / "family").mkdir()
    (tmp_path / "family/Whole.TTF").write_bytes(good)
    look_again()
    assert (drawn("ύ") == expected).all() and fonts.face.cache_info().currsize == before + 1


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems have other folders.")
def test_a_users_own_fonts_are_found(tmp_path, monkeypatch, look_again):
    (tmp_path / "fonts").mkdir()
    (tmp_path / "fonts/Own.otf").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    look_again()
    assert str(tmp_path / "fonts/Own.otf") in fonts._fonts()


@pytest.mark.skipif(not fonts.HAS_FONTS, reason="OpenCV 4 spells such a name out.")
def test_the_numbers_follow_a_name_that_runs_leftwards_in_their_own_order():
    name, rest = "كوب", " #1 0.95"
    assert (drawn(name, rest)[:, 4 + line_width(name, "", 20) :][:, 2:100] == drawn("", rest)[:, 6:104]).all()


def test_a_long_name_gives_way_to_the_probability():
    need_font_for("茶")
    name = shortened("茶" * 255, " 0.95", 20, 200)
    assert name.endswith("茶…") and 170 < line_width(name, " 0.95", 20) <= 200


def test_an_overlay_tells_two_japanese_names_apart(toy_model, toy_views):
    need_font_for("茶碗")
    view = toy_views[0]
    found = viewsphere.Detection(toy_model, 1, view.T_camera_object, np.eye(6), view.camera)
    first, second = (viewsphere.draw(view.image, [replace(found, model=toy_model.renamed(n))]) for n in "茶碗")
    assert (first != second).any()
