"""A sheet of an evaluation's worst failures."""

from itertools import chain, zip_longest

import numpy as np

from viewsphere.drawing.lettering import shortened, write_line
from viewsphere.drawing.overlay import LABEL, OUTLINE, TEXT, draw_outline
from viewsphere.evaluation.evaluate import Evaluation
from viewsphere.evaluation.scores import MAX_ADD, MAX_PROJECTION_PX, Outcome
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View

COLUMNS, MAX_TILES, TILE_PX, LINE_PX = 6, 24, 240, 19
FONT_PX = 14
# A tile's half width, in the object's radii.
REACH = 1.5
TRUTH = (48, 209, 88)


def worst_failures(evaluation: Evaluation) -> list[Outcome]:
    """The three kinds in turn: the surest false detections, the furthest wrong poses, and the plainest misses."""
    false, wrong, missed = [], [], []
    for outcome in evaluation.outcomes:
        errors = outcome.errors
        if not outcome.is_reported(evaluation.min_probability):
            missed += [(outcome.truth.visible - outcome.probability / 10, outcome)] if outcome.truth else []
        elif errors is None:
            false.append((outcome.probability, outcome))
        elif errors.add >= MAX_ADD or errors.projection_px >= MAX_PROJECTION_PX:
            wrong.append((errors.mssd, outcome))
    ranked = [sorted(kind, key=lambda entry: -entry[0]) for kind in (false, wrong, missed)]
    return [entry[1] for entry in chain(*zip_longest(*ranked)) if entry][:MAX_TILES]


def failure_sheet(evaluation: Evaluation) -> np.ndarray:
    """RGB. The true outline is green, and the found one yellow."""
    tiles = [_tile(outcome, evaluation.min_probability) for outcome in worst_failures(evaluation)]
    tiles = tiles or [_caption(("", "No failures"))]
    columns = min(len(tiles), COLUMNS)
    tiles += [np.full_like(tiles[0], LABEL)] * (-len(tiles) % columns)
    return np.vstack([np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)])


def _tile(outcome: Outcome, min_probability: float) -> np.ndarray:
    photo, shape = outcome.photo, outcome.model.shape
    shown = ((outcome.truth, TRUTH), (outcome.detection, OUTLINE))
    poses: list[tuple[Pose, tuple[int, int, int]]] = [(one.T_camera_object, colour) for one, colour in shown if one]
    assert photo.camera
    whole = View(photo.rgb(photo.size), photo.camera, poses[0][0], np.ones(photo.size[::-1], bool))
    view = whole.facing(shape.centre, REACH * shape.radius, TILE_PX)
    picture = np.where(np.atleast_3d(np.asarray(view.mask)), view.image, np.uint8(LABEL[0]))
    T_turned_camera = view.T_camera_object @ whole.T_camera_object.inverse()
    for T_camera_object, colour in poses:
        draw_outline(picture, outcome.model, view.camera, T_turned_camera @ T_camera_object, colour, 1)
    title = outcome.model.name, f", {photo.path.parent.name}/{photo.index}"
    return np.vstack([picture, _caption(title, ("", _verdict(outcome, min_probability)))])


def _verdict(outcome: Outcome, min_probability: float) -> str:
    if outcome.truth is None:
        return f"false, p {outcome.probability:.2f}"
    if outcome.errors and outcome.is_reported(min_probability):
        errors = outcome.errors
        return f"off by {errors.rotation_deg:.0f}°, {errors.projection_px:.0f} px, ADD {errors.add:.2f}"
    return f"missed, p {outcome.probability:.2f}, {outcome.truth.visible:.0%} visible"


def _caption(*lines: tuple[str, str]) -> np.ndarray:
    """Each line is a name, which is shortened to fit, and the rest."""
    canvas = np.full((LINE_PX * len(lines) + 10, TILE_PX, 3), LABEL, np.uint8)
    for number, (name, rest) in enumerate(lines, 1):
        write_line(canvas, shortened(name, rest, FONT_PX, TILE_PX - 12), rest, (6, LINE_PX * number), FONT_PX, TEXT)
    return canvas
