import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from viewsphere.cli.main import app
from viewsphere.formats.video import video_writer
from viewsphere.synthetic.shots import handheld_clip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    for command in re.findall(r"(?m)(?:^|`)viewsphere ([a-z]+ [^`\n]*\.[a-z][^`\n]*)", text):
        app.parse_args(shlex.split(command), exit_on_error=False)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            assert anchor in [
                h.lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            ]


def test_the_api_examples_run(tmp_path, monkeypatch, toy, toy_views):
    monkeypatch.chdir(tmp_path)
    with video_writer(tmp_path / "mug.mp4") as write:
        for view in handheld_clip(toy, 40, toy_views[0].camera, turns=0.5, seed=1):
            write(view.image)
    Image.fromarray(view.image).save("photo.jpg")
    names = {"recordings": [(v.image, v.T_camera_object.inverse().matrix, v.mask) for v in toy_views[::5]]}
    for example in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/api.md").read_text("utf-8")):
        exec(example, names)
    assert [(detection.object, detection.unit) for detection in names["detections"]] == [("mug", "m")]
    rows, columns = np.nonzero(view.mask)
    np.testing.assert_allclose(names["pixels"].min(0), [columns.min(), rows.min()], atol=5)
    assert names["model"].name == "bracket"
