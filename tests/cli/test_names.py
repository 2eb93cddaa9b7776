"""Names in any script, and file names with anything in them."""

from pathlib import Path

import pytest
from PIL import Image

import viewsphere
from viewsphere.cli.main import run


@pytest.mark.parametrize("name", ["青い\u3000マグ", "قهوه\u200cساز", "tasse\xa0à", "👩\u200d🔧", "new \U0001faef"])
def test_a_name_in_any_script_is_kept_and_printed_as_it_is(tmp_path, capsys, toy_model, name):
    viewsphere.save(viewsphere.edit(toy_model, name=name), path := tmp_path / "toy.vsm")
    assert run(["inspect", str(path)]) == 0 and capsys.readouterr().out.splitlines()[0].endswith(f" {name}")


@pytest.mark.parametrize("name", ["", "\u3000\u200c", "a\nb", "a\x1b[2J", "a\x85", "a\u2028", "\u202egum", "a\udc80"])
def test_a_name_that_is_blank_or_steers_the_terminal_is_refused(toy_model, name):
    with pytest.raises(viewsphere.InputError, match="printable"):
        viewsphere.edit(toy_model, name=name)


def test_rows_and_messages_stay_whole_and_columns_straight(tmp_path, monkeypatch, capsys, toy_model, toy_views):
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "a\nb.vsm")
    photos = ["two\nlines.png", "写真.png", "e\u0301.png"]
    for name in photos:
        Image.fromarray(toy_views[9].image).save(name)
    Path("no\npicture.png").touch()
    assert run(["find", *photos, "no\npicture.png", "--models", "a\nb.vsm"]) == 1
    out, err = capsys.readouterr()
    sources = [row.split(r"      0  a\nb  ")[0] for row in out.splitlines()[1:]]
    assert sources == [r"two\nlines.png" + " ", "写真.png" + " " * 7, "e\u0301.png" + " " * 10]
    assert r"Error: no\npicture.png is not an image" in err
