"""The HTML report: one file that needs no network."""

import base64
import hashlib
import io
import json
import re
from dataclasses import replace
from html import escape
from importlib.resources import files
from itertools import compress
from pathlib import Path
from string import Template

import numpy as np
from PIL import Image

from viewsphere.capture.mesh.lighten import DRAWN_CELL, MAX_DRAWN_FACES
from viewsphere.errors import InputError
from viewsphere.geometry.mesh.simplify import clustered
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.io.files import replacing
from viewsphere.learning.coverage import COVERED_DEG, Advice, Coverage
from viewsphere.learning.export import coloured_shape
from viewsphere.learning.summary import FrameName, advice, check_text, checked_frames, cutout_frames, facts
from viewsphere.model import Model, SelfCheck, Survey

MAP_PX = 360
# In radii. To show an origin further off than this, the shape would have to be drawn too small.
FAR_ORIGIN = 2
COVERED, MISSING = (134, 205, 160), (232, 228, 222)
AXIS_COLOURS = "#d9362b", "#1d9a45", "#2678e0"


def write_page(path: Path, model: Model) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page. End its name with .html, unlike {path.name}.")
    with replacing(path) as file:
        file.write(page(model).encode(errors="replace"))


def page(model: Model) -> str:
    names = "page.html", "surface.js", "viewer.js"
    template, *scripts = (files(__package__).joinpath(name).read_text("utf-8") for name in names)
    script = "".join(scripts)
    return Template(template).substitute(
        name=escape(model.name),
        facts="".join(f"<dt>{escape(label)}</dt><dd>{escape(text)}</dd>" for label, text in facts(model).items()),
        advice="".join(map(_advice_item, advice(model) or [Advice("Nothing is missing.")])),
        origin=_origin_text(model),
        survey=_survey_sections(model, model.survey) if model.survey else "",
        scene=json.dumps(_scene(model), separators=(",", ":")),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _advice_item(step: Advice) -> str:
    text = re.sub(r"`(.+?)`", r"<code>\1</code>", escape(step.text))
    # A line may break after a hyphen, and not after a minus sign.
    text = re.sub(r"-(?=[xyz] side)", "−", text)
    if step.direction is None:
        return f"<li>{text}</li>"
    return f"""<li>{text}<button class="side" data-from="{step.direction.round(3).tolist()}">
<canvas></canvas>This side. Click to turn the shape to it.</button></li>"""


def _has_far_origin(shape: Mesh) -> bool:
    return bool(np.linalg.norm(shape.centre) > FAR_ORIGIN * shape.radius)


def _origin_text(model: Model) -> str:
    if not _has_far_origin(model.shape):
        return ""
    distance = f"{np.linalg.norm(model.shape.centre):.3g} {'m' if model.unit == 'm' else 'diameters'}"
    return f"The origin lies {distance} away, so the axes are drawn dashed from the centre."


def _shown(shape: Mesh) -> Mesh:
    """A scan's million faces would make a page of 26 MB that barely turns."""
    if len(shape.faces) <= MAX_DRAWN_FACES:
        return shape
    merged = clustered(shape, DRAWN_CELL * shape.radius)[0]
    return Mesh.of_used(merged.vertices, merged.faces)


def _scene(model: Model) -> dict[str, object]:
    """Numbers alone, upright as filmed, about its centre and in its radius."""
    shape, survey, R_object_upright = model.shape, model.survey, model.S_object_learned.rotation

    def placed(points: np.ndarray) -> np.ndarray:
        return (points - shape.centre) @ R_object_upright / shape.radius

    def listed(points: np.ndarray) -> list:
        return placed(points).round(3).tolist()

    def packed(values: np.ndarray, dtype: str) -> str:
        return base64.b64encode(values.astype(dtype).tobytes()).decode()

    mesh, colours = coloured_shape(replace(model, shape=_shown(shape)))
    corners = np.array([[x, y, z] for x in shape.bounds[:, 0] for y in shape.bounds[:, 1] for z in shape.bounds[:, 2]])
    origin = shape.centre if _has_far_origin(shape) else np.zeros(3)
    return {
        "vertices": packed(placed(mesh.vertices), "<f4"),
        "faces": packed(mesh.faces, "<u2" if len(colours) <= 2**16 else "<u4"),
        "colours": packed(colours, "u1"),
        "box": listed(corners),
        "axes": listed(origin + np.r_[np.zeros((1, 3)), 1.25 * shape.radius * np.eye(3)]),
        "axisColours": AXIS_COLOURS,
        "farOrigin": _has_far_origin(shape),
        "paths": [listed(survey.path[survey.capture == n]) for n in np.unique(survey.capture)] if survey else [],
        "viewpoints": listed(survey.viewpoints) if survey else [],
    }


def _survey_sections(model: Model, survey: Survey) -> str:
    coverage = Coverage.of(model, survey)
    checked = checked_frames(survey)
    held_back = {name for name in compress(checked, survey.check.held_back) if name.capture is not None}
    cutouts = "".join(
        f'<figure><img alt="The masked object" src="{_png(cutout)}">'
        f"<figcaption>{name}{', held back for the check' * (name in held_back)}</figcaption></figure>"
        for cutout, name in zip(survey.cutouts, cutout_frames(survey), strict=True)
        if cutout.size
    )
    counting = " Captures count from 0, in the order given to <code>learn</code>." if survey.frame_captures else ""
    again = " If no other view lay near those, it was then learned again with them." * any(survey.check.held_back)
    return f"""
<section id="coverage"><h2>Directions</h2>
<p>The object is found from the green directions, within {COVERED_DEG}° of a view. Each dot is a view.</p>
<div class="maps">{_hemisphere(coverage, 1)}{_hemisphere(coverage, -1)}</div></section>
<section id="masks"><h2>Masks</h2>
<p>This is what was taken for the object in a few views. It should be all of it, and no table or shadow.{counting}</p>
<div class="cutouts">{cutouts}</div></section>
<section id="check"><h2>Self-check</h2>
<p>With the background removed, the object was {check_text(survey.check)}.{again}</p>
{_check_table(survey.check, checked)}</section>"""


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


def _check_table(check: SelfCheck, names: list[FrameName]) -> str:
    rows = "".join(
        f"<tr><td>{name}</td><td>{'found' if check.passed[n] else '<strong>missed</strong>'}</td>"
        f"<td>{check.probability[n]:.3f}</td><td>{check.error_deg[n]:.1f}°</td><td>{check.overlap[n]:.0%}</td></tr>"
        for n, name in enumerate(names)
    )
    heads = "".join(
        f"<th>{head}</th>" for head in ("View", "Result", "Probability", "Rotation error", "Outline overlap")
    )
    return f"<table><thead><tr>{heads}</tr></thead><tbody>{rows}</tbody></table>"


def _png(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
