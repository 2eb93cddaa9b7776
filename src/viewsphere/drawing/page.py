"""The HTML report: one file that needs no network."""

import base64
import hashlib
import io
import json
import re
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np
from PIL import Image

from viewsphere.errors import InputError
from viewsphere.io.files import replacing
from viewsphere.learning.coverage import COVERED_DEG, Coverage
from viewsphere.learning.summary import advice, box_text, check_text, facts
from viewsphere.model import Model, SelfCheck, Survey

MAP_PX = 360
COVERED, MISSING = (134, 205, 160), (232, 228, 222)
AXIS_COLOURS = "#d9362b", "#1d9a45", "#2678e0"


def write_page(path: Path, model: Model) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page. End its name with .html, unlike {path.name}.")
    with replacing(path) as file:
        file.write(page(model).encode(errors="replace"))


def page(model: Model) -> str:
    template, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "viewer.js"))
    return Template(template).substitute(
        name=escape(model.name),
        facts="".join(f"<dt>{escape(label)}</dt><dd>{escape(text)}</dd>" for label, text in facts(model).items()),
        advice="".join(f"<li>{_with_code(text)}</li>" for text in advice(model) or ["Nothing is missing."]),
        size=escape(box_text(model)),
        survey=_survey_sections(model, model.survey) if model.survey else "",
        scene=json.dumps(_scene(model), separators=(",", ":")),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _with_code(text: str) -> str:
    return re.sub(r"`(.+?)`", r"<code>\1</code>", escape(text))


def _scene(model: Model) -> dict[str, object]:
    """Numbers alone, upright as filmed, about its centre and in its radius."""
    shape, survey, R_object_upright = model.shape, model.survey, model.S_object_learned.rotation

    def placed(points: np.ndarray) -> list:
        return np.round((points - shape.centre) @ R_object_upright / shape.radius, 3).tolist()

    corners = np.array([[x, y, z] for x in shape.bounds[:, 0] for y in shape.bounds[:, 1] for z in shape.bounds[:, 2]])
    return {
        "vertices": placed(shape.vertices),
        "faces": shape.faces.tolist(),
        "box": placed(corners),
        "axes": placed(np.r_[np.zeros((1, 3)), 1.25 * shape.radius * np.eye(3)]),
        "colours": AXIS_COLOURS,
        "paths": [placed(survey.path[survey.capture == n]) for n in np.unique(survey.capture)] if survey else [],
        "viewpoints": placed(survey.viewpoints) if survey else [],
    }


def _survey_sections(model: Model, survey: Survey) -> str:
    coverage = Coverage.of(model, survey)
    cutouts = "".join(
        f'<figure><img alt="The masked object" src="{_png(cutout)}"><figcaption>frame {frame}</figcaption></figure>'
        for cutout, frame in zip(survey.cutouts, survey.cutout_frame, strict=True)
        if cutout.size
    )
    return f"""
<section id="coverage"><h2>Directions</h2>
<p>The object is found from the green directions, within {COVERED_DEG}° of a view. Each dot is a view.</p>
<div class="maps">{_hemisphere(coverage, 1)}{_hemisphere(coverage, -1)}</div></section>
<section id="masks"><h2>Masks</h2>
<p>These are the pixels that were learned. They should show all of the object, and no table or shadow.</p>
<div class="cutouts">{cutouts}</div></section>
<section id="check"><h2>Self-check</h2>
<p>With the background removed, the object was {check_text(survey.check)}.</p>{_check_table(survey.check)}</section>"""


def _hemisphere(coverage: Coverage, sign: int) -> str:
    """A map of one half of the directions, with the pole in the middle and the horizon at the rim."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, MAP_PX)] * 2)
    polar, azimuth = np.hypot(x, y) * np.pi / 2, np.arctan2(-y, sign * x)
    directions = np.dstack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), sign * np.cos(polar)])
    colours = np.where(np.array([coverage.covers(row) for row in directions])[..., None], COVERED, MISSING)

    def place(direction: np.ndarray, radius: float = 100) -> tuple[float, float]:
        reach = radius * np.arccos(min(abs(direction[2]), 1)) / (np.pi / 2) / (np.hypot(*direction[:2]) or 1)
        return round(sign * reach * direction[0], 1), round(-reach * direction[1], 1)

    marks = [
        '<circle class="view" cx="{}" cy="{}" r="1.6"/>'.format(*place(v)) for v in coverage.views if sign * v[2] >= 0
    ]
    for name, axis, colour in zip("xyz", coverage.R_object_upright, AXIS_COLOURS, strict=True):
        for prefix, end in (("+", axis), ("−", -axis)):
            if sign * end[2] > -0.05:
                marks.append('<text x="{}" y="{}" fill="{}">{}</text>'.format(*place(end, 112), colour, prefix + name))
    title = "From above" if sign > 0 else "From below"
    return f"""<figure><svg viewBox="-124 -124 248 248" role="img" aria-label="{title}">
<image x="-100" y="-100" width="200" height="200" clip-path="circle(50%)" href="{_png(colours.astype(np.uint8))}"/>
<g class="rings"><circle r="100"/><circle r="66.7"/><circle r="33.3"/></g>{"".join(marks)}</svg>
<figcaption>{title}; the rim is level, and the rings are 30° apart</figcaption></figure>"""


def _check_table(check: SelfCheck) -> str:
    rows = "".join(
        f"<tr><td>{check.frame[n]}</td><td>{'found' if check.passed[n] else '<strong>missed</strong>'}</td>"
        f"<td>{check.probability[n]:.3f}</td><td>{check.error_deg[n]:.1f}°</td><td>{check.overlap[n]:.0%}</td></tr>"
        for n in range(len(check.frame))
    )
    heads = "".join(
        f"<th>{head}</th>" for head in ("Frame", "Result", "Probability", "Rotation error", "Outline overlap")
    )
    return f"<table><thead><tr>{heads}</tr></thead><tbody>{rows}</tbody></table>"


def _png(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
