"""What a model holds, as text and as JSON."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from viewsphere.geometry.symmetry import Symmetry
from viewsphere.learning.coverage import BANDS, Advice, Coverage
from viewsphere.learning.scale import filmed_sides, measured_sides
from viewsphere.model import Model, SelfCheck, Survey

# In diameters. A flat object's views are drawn from its photos, so no filming would add to them.
FLAT_HEIGHT = 0.02
# In diameters. A learned shape is exact to about half of this.
SAME_SIDE = 0.02


class FrameName(NamedTuple):
    frame: int
    capture: int | None
    """None if the model's file does not say."""
    among_several: bool

    def __str__(self) -> str:
        capture = "one of the captures" if self.capture is None else f"capture {self.capture}"
        return f"frame {self.frame}" + (f" of {capture}" if self.among_several else "")


def size_text(model: Model) -> str:
    """The sides that `--size` measures, in the order x, y, z if they lie along the axes."""
    as_filmed = measured_sides(model).lengths
    if _has_another_box(model):
        return f"{_sides_text(model, as_filmed)} as it stood"
    return _sides_text(model, np.sort(as_filmed)[np.ptp(model.shape.bounds, axis=0).argsort().argsort()])


def _has_another_box(model: Model) -> bool:
    """Along slanted axes, as COLMAP's are, or with a side that no view bounds, the shape's box is not the object's."""
    gaps = np.sort(np.ptp(model.shape.bounds, axis=0)) - np.sort(measured_sides(model).lengths)
    return bool(np.abs(gaps).max() > SAME_SIDE * model.shape.diameter)


def _sides_text(model: Model, sides: np.ndarray) -> str:
    if model.unit == "diameter":
        return " × ".join(f"{side:.2f}" for side in sides) + " diameters"
    return " × ".join(f"{1000 * side:.{1 if sides.max() < 0.1 else 0}f}" for side in sides) + " mm"


def symmetry_text(symmetry: Symmetry) -> str:
    if len(symmetry.continuous) > 1:
        return "any turn about any axis"
    turns = [
        f"{f'every {360 / order:.3g}°' if order else 'any turn'} about {_axis_text(direction)}"
        for direction, order in zip(symmetry.directions, symmetry.orders, strict=True)
    ]
    return "; ".join(turns) or "none found"


def _axis_text(direction: np.ndarray) -> str:
    if np.abs(direction).max() > 0.999:
        return "xyz"[np.abs(direction).argmax()]
    return "({:z.2f}, {:z.2f}, {:z.2f})".format(*direction)


def check_text(check: SelfCheck) -> str:
    """A model may be learned again with the views that were held back, once it has passed without them."""
    kind = "held back for the check" if check.held_back.all() else "that it was learned from, as none could be spared"
    return f"found in {check.passed.sum()} of {len(check.passed)} views {kind}"


def checked_frames(survey: Survey) -> list[FrameName]:
    return _frame_names(survey, survey.check.frame, survey.frame_captures.check if survey.frame_captures else None)


def cutout_frames(survey: Survey) -> list[FrameName]:
    return _frame_names(survey, survey.cutout_frame, survey.frame_captures.cutouts if survey.frame_captures else None)


def _frame_names(survey: Survey, frames: np.ndarray, captures: np.ndarray | None) -> list[FrameName]:
    several = len(np.unique(survey.capture)) > 1
    if captures is None or len(captures) != len(frames):
        return [FrameName(frame, None if several else 0, several) for frame in frames.tolist()]
    return [FrameName(int(frame), int(capture), several) for frame, capture in zip(frames, captures, strict=True)]


def facts(model: Model) -> dict[str, str]:
    """The lines of the summary, by their labels."""
    size, box = size_text(model), _sides_text(model, np.ptp(model.shape.bounds, axis=0))
    sizes = {"Size": size, "Box (x, y, z)": box} if _has_another_box(model) else {"Size (x, y, z)": size}
    if model.scale_deviation:
        sizes["Scale"] = f"±{model.scale_deviation:.1%}, which is in the covariance of every pose"
    lines = {"Method": model.method, **sizes, "Symmetry": symmetry_text(model.symmetry)}
    if survey := model.survey:
        coverage, captures = Coverage.of(model, survey), len(np.unique(survey.capture))
        bands = ", ".join(f"{name} {coverage.share(low, high):.0%}" for name, (low, high, _) in BANDS.items())
        lines |= {
            "Views": f"{len(survey.viewpoints)}, from {captures} capture{'s' * (captures != 1)}",
            "Directions": f"{coverage.share():.0%} covered: {bands}",
            "Self-check": check_text(survey.check),
        }
    return lines


def advice(model: Model) -> list[Advice]:
    """What would widen or improve the model. An object is found only from directions that were filmed."""
    sentences = []
    if survey := model.survey:
        is_flat = filmed_sides(model)[2] <= FLAT_HEIGHT * model.shape.diameter
        if not survey.check.passed.all():
            remedy = "Take that view again, sharp and in even light."
            remedy = remedy if model.method == "default" else "`learn --method default` misses fewer."
            missed = ", ".join(map(str, compress(checked_frames(survey), ~survey.check.passed)))
            sentences.append(Advice(f"The self-check missed it in {missed}. {remedy}"))
        if not is_flat:
            sentences += Coverage.of(model, survey).gaps()
    if model.unit == "diameter":
        sentences.append(
            Advice("For poses in metres, measure its longest side and run `viewsphere edit MODEL --size 95mm`.")
        )
    return sentences


def summary_text(model: Model) -> str:
    lines = [f"{label:16}{text}" for label, text in ({"Object": model.name} | facts(model)).items()]
    advised = advice(model)
    steps = [f"  - {step.text}" for step in advised]
    if any(step.direction is not None for step in advised):
        steps.append("  `viewsphere inspect MODEL --html report.html` shows each side that is named.")
    return "\n".join(
        [*lines, *(["", "Next, to find it from more directions or more exactly:"] if steps else []), *steps]
    )


def summary_json(model: Model) -> dict[str, Any]:
    shape = model.shape
    summary: dict[str, Any] = {
        "object": model.name,
        "method": model.method,
        "unit": model.unit,
        "size": np.ptp(shape.bounds, axis=0).tolist(),
        "measured_size": measured_sides(model).lengths.tolist(),
        "bounds": shape.bounds.tolist(),
        "diameter": shape.diameter,
        "symmetry": model.symmetry.to_list(),
        "scale_deviation": model.scale_deviation,
    }
    if survey := model.survey:
        coverage, check = Coverage.of(model, survey), survey.check
        columns = {name: values.tolist() for name, values in vars(check).items()}
        columns["capture"] = [name.capture for name in checked_frames(survey)]
        summary |= {
            "views": len(survey.viewpoints),
            "captures": len(np.unique(survey.capture)),
            "coverage": {"all": coverage.share()} | {name: coverage.share(*band[:2]) for name, band in BANDS.items()},
            "self_check": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        }
    return summary | {"advice": [step.text for step in advice(model)]}
