"""Which directions a capture covered, and what to film next."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewsphere.geometry.pose import sphere_directions
from viewsphere.geometry.view import COVERED_DEG
from viewsphere.model import Model, Survey

# A band of heights with less than this share covered is worth another lap.
WELL_COVERED = 0.85
# The lowest and highest elevation of each band, and how to film it.
BANDS = {
    "top": (60, 90, "from straight above"),
    "high": (25, 60, "from about 45° above"),
    "level": (0, 25, "from nearly level with it"),
    "below": (-90, 0, "turned over, as a second capture in the same `learn`"),
}


class Advice(NamedTuple):
    text: str
    direction: np.ndarray | None = None
    """From where to film, upright as in `Coverage`, if the advice is about one side."""


@dataclass(frozen=True, eq=False)
class Coverage:
    """Directions are from the object's centre, with z up as the object stood when it was filmed."""

    views: np.ndarray
    """(n_views, 3)."""
    R_object_upright: np.ndarray

    @staticmethod
    def of(model: Model, survey: Survey) -> "Coverage":
        offsets = (survey.viewpoints - model.shape.centre) @ model.S_object_learned.rotation
        lengths = np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-30)
        return Coverage(offsets / lengths, model.S_object_learned.rotation)

    def covers(self, directions: np.ndarray) -> np.ndarray:
        return (directions @ self.views.T).max(-1, initial=-1) >= np.cos(np.radians(COVERED_DEG))

    def share(self, low_deg: float = -90, high_deg: float = 90) -> float:
        return float(self.covers(_band(low_deg, high_deg)).mean())

    def gaps(self) -> list[Advice]:
        """One sentence for each band that is not well covered."""
        sentences = []
        for low_deg, high_deg, how in BANDS.values():
            directions = _band(low_deg, high_deg)
            missing = directions[~self.covers(directions)]
            if len(missing) > (1 - WELL_COVERED) * len(directions):
                is_lap = low_deg >= 0 and high_deg < 90
                sentences.append(self._lap(how, missing) if is_lap else Advice(f"Film it {how}."))
        return sentences

    def _lap(self, how: str, missing: np.ndarray) -> Advice:
        middle = np.r_[missing[:, :2].mean(0), 0]
        if np.linalg.norm(middle) < 0.25:
            return Advice(f"Film it {how}, all the way round.")
        in_object = self.R_object_upright @ middle
        axis = np.abs(in_object).argmax()
        height = missing[:, 2].mean()
        direction = np.r_[middle[:2] / np.linalg.norm(middle) * np.sqrt(1 - height**2), height]
        return Advice(f"Film it {how}, on its {'+' if in_object[axis] > 0 else '-'}{'xyz'[axis]} side.", direction)


def _band(low_deg: float, high_deg: float) -> np.ndarray:
    directions = sphere_directions(2000)
    elevations_deg = np.degrees(np.arcsin(directions[:, 2]))
    return directions[(low_deg <= elevations_deg) & (elevations_deg <= high_deg)]
