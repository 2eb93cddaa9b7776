"""How both papers' experiments are counted and printed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from viewsphere.detection.recognizer import Recognizer
from viewsphere.geometry.view import View
from viewsphere.synthetic.truth import PoseError

NOT_THE_PAPERS_IMAGES = "Our images are rendered. They are not the paper's, so the figures are not like for like."


class Outcome(NamedTuple):
    classified: bool
    localised: bool
    """Classified, and within 15° and 10 px."""


def judge(recognizer: Recognizer, name: str, truth: View) -> Outcome:
    """The papers always name an object, so the most probable detection counts, however improbable it is."""
    detections = recognizer.find(truth.image, truth.camera, min_probability=0)
    if not detections or detections[0].object != name:
        return Outcome(False, False)
    return Outcome(True, PoseError.of(detections[0].T_camera_object, truth).is_localised)


def percent(successes: Iterable[bool]) -> float:
    counted = list(successes)
    return 100 * sum(counted) / len(counted)


def markdown_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Floats are percentages."""
    cells = [list(heading), *([f"{c:.1f}%" if isinstance(c, float) else str(c) for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
