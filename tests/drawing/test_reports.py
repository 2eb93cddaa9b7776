import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import viewsphere
from viewsphere import Detection
from viewsphere.drawing import overlay
from viewsphere.drawing.page import page, write_page
from viewsphere.geometry.pose import sphere_directions
from viewsphere.learning.coverage import COVERED_DEG, Coverage


def test_the_overlay_follows_the_outline_and_the_axes(toy_model, toy_views):
    view = toy_views[4]
    black = np.zeros_like(view.image)
    drawn = viewsphere.draw(black, [Detection(toy_model, 0.9, view.T_camera_object, np.eye(6), view.camera)])
    assert not black.any()
    outline = np.argwhere((drawn[..., 0] > 200) & (drawn[..., 1] > 160) & (drawn[..., 2] < 30))
    true = np.argwhere(view.mask)
    np.testing.assert_allclose([outline.min(0), outline.max(0)], [true.min(0), true.max(0)], atol=3)
    for axis, colour in zip(np.eye(3) * 0.4 * toy_model.shape.radius, overlay.AXES, strict=True):
        x, y = view.camera.project(view.T_camera_object.apply(axis))[0].round().astype(int)
        assert tuple(drawn[y, x]) == colour


def test_coverage_is_the_area_of_the_caps_and_advice_names_the_missing_side():
    assert Coverage(np.array([[0, 0, 1.0]]), np.eye(3)).share() == pytest.approx(
        (1 - np.cos(np.radians(COVERED_DEG))) / 2, abs=0.002
    )
    everywhere = sphere_directions(300)
    assert Coverage(everywhere, np.eye(3)).gaps() == []
    assert (
        "Film it from about 45° above, on its -y side." in Coverage(everywhere[everywhere[:, 1] > 0], np.eye(3)).gaps()
    )


def test_a_name_stays_text_and_the_page_needs_no_network(toy_model):
    html = page(toy_model.renamed("<b>$name</b> & co"))
    assert "<b>" not in html and "&lt;b&gt;$name&lt;/b&gt; &amp; co" in html
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', html))
    assert "Self-check" not in page(replace(toy_model, survey=None))


def test_a_browser_runs_the_viewer(tmp_path, toy_model):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed.")
    write_page(tmp_path / "report.html", toy_model)
    flags = ["headless", "disable-gpu", "no-first-run", "disable-background-networking", "disable-component-update"]
    flags += ["disable-sync", "disable-quic", f"user-data-dir={tmp_path / 'profile'}", "dump-dom"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *(f"--{flag}" for flag in flags), (tmp_path / "report.html").as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert 500 < int(re.search(r'<canvas[^>]* data-faces="(\d+)"', document)[1]) < len(toy_model.shape.faces)
