"""An evaluation as a table, as JSON, and as a reliability plot."""

from typing import Any

import cv2
import numpy as np
from rich.cells import cell_len, set_cell_size

from viewsphere.compute.opencv_versions import put_text
from viewsphere.evaluation.evaluate import Evaluation
from viewsphere.evaluation.refit import held_back
from viewsphere.evaluation.scores import Bin, Outcome, Scores, score

COUNTS = ("objects", "found", "false")
SHARES = {
    "precision": "precision", "recall": "recall", "add": "ADD(-S)", "projection": "5 px", "mssd": "MSSD",
    "mspd": "MSPD", "flipped": "flipped", "coverage": "in 95%", "calibration_error": "ECE",
}  # fmt: skip
PLOT_PX, LEFT_PX, TOP_PX, PICTURE_SIZE = 440, 76, 56, (550, 570)
INK, GRID, MARK = (40, 40, 40), (222, 222, 222), (38, 120, 224)


def evaluation_rows(evaluation: Evaluation) -> list[str]:
    rows = [["object", *COUNTS, *SHARES.values()]]
    names = [model.name for model in evaluation.models]
    for name in names if len(names) == 1 else [*names, None]:
        scores = evaluation.scores(name)._asdict()
        shares = ["-" if scores[key] is None else f"{scores[key]:.3f}" for key in SHARES]
        rows.append([name or "all", *(str(scores[key]) for key in COUNTS), *shares])
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([set_cell_size(name, first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def frame_warnings(evaluation: Evaluation) -> list[str]:
    """A model in another frame or scale than the scene's scores as badly as a poor one."""
    return [
        f"Most poses of {model.name} are wrong. If it was not learned in this scene's object frame, add --align."
        for model in evaluation.models
        for scores in [evaluation.scores(model.name)]
        if scores.objects and scores.found + scores.false > 2 * (scores.mssd or 0) * scores.objects + 2
    ]


def refit_note(evaluation: Evaluation) -> str:
    """What a refit does to images that it has not seen."""
    before, after = evaluation.scores(), score(held_back(evaluation.outcomes), evaluation.min_probability)
    changes = [
        f"{SHARES[key]} {getattr(before, key) or 0:.3f} to {getattr(after, key) or 0:.3f}"
        for key in ("calibration_error", "coverage", "precision", "recall")
    ]
    return f"On held-back images it takes {', '.join(changes)}."


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "images": evaluation.images,
        "min_probability": evaluation.min_probability,
        "network": evaluation.network,
        "all": _scores_json(evaluation.scores()),
        "objects": {model.name: _scores_json(evaluation.scores(model.name)) for model in evaluation.models},
        "outcomes": [_outcome_json(outcome) for outcome in evaluation.outcomes],
    }


def _scores_json(scores: Scores) -> dict[str, Any]:
    return scores._asdict() | {"reliability": [group._asdict() for group in scores.reliability]}


def _outcome_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "source": str(outcome.photo.path),
        "frame": outcome.photo.index,
        "object": outcome.model.name,
        "probability": outcome.detection and outcome.probability,
        "true_visible_fraction": outcome.truth and outcome.truth.visible,
        "errors": outcome.errors and outcome.errors._asdict(),
    }


def reliability_plot(bins: list[Bin]) -> np.ndarray:
    """RGB. An honest probability lies on the diagonal, within each bar."""
    canvas = np.full((*PICTURE_SIZE[::-1], 3), 255, np.uint8)

    def at(x: float, y: float) -> tuple[int, int]:
        return round(LEFT_PX + x * PLOT_PX), round(TOP_PX + (1 - y) * PLOT_PX)

    def write(text: str, point: tuple[int, int], right: int, down: int, colour: tuple[int, ...] = INK) -> None:
        put_text(canvas, text, (point[0] + right, point[1] + down), colour, 15)

    for tick in np.linspace(0, 1, 6):
        cv2.line(canvas, at(tick, 0), at(tick, 1), GRID)
        cv2.line(canvas, at(0, tick), at(1, tick), GRID)
        write(f"{tick:.1f}", at(tick, 0), -11, 22)
        write(f"{tick:.1f}", at(0, tick), -34, 5)
    cv2.line(canvas, at(0, 0), at(1, 1), INK, 1, cv2.LINE_AA)
    write("Share of detections that are right, with 95% intervals and counts", at(0, 1), -34, -26)
    write("Probability that was reported", at(0.5, 0), -104, 50)
    for count, probability, right in bins:
        low, high = _wilson_interval(right, count)
        cv2.line(canvas, at(probability, low), at(probability, high), MARK, 2)
        cv2.circle(canvas, at(probability, right), 6, MARK, cv2.FILLED, cv2.LINE_AA)
        write(str(count), at(probability, right), -12 - 9 * len(str(count)), -6, MARK)
    return canvas


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    pull = 1.96**2 / count
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)
