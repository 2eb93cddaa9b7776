"""Which directions a capture covered, and what to film next."""

from dataclasses import dataclass

import numpy as np

from viewsphere.geometry.pose import sphere_directions
from viewsphere.model import Model, Survey

# Views at 45° steps, the sparsest capture that learns, leave no direction on their circle further off than this.
COVERED_DEG = 23
# A band of heights with less than this share covered is worth another lap.
WELL_COVERED = 0.85
# The lowest and highest elevation of each band, and how to film it.
BANDS = {
    "top": (60, 90, "from straight above"),
    "high": (25, 60, "from about 45° above"),
    "level": (0, 25, "from nearly level with it"),
    "below": (-90, 0, "turned over, as a second capture in the same `learn`"),
}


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

    def gaps(self) -> list[str]:
        """One sentence for each band that is not well covered."""
        sentences = []
        for low_deg, high_deg, how in BANDS.values():
            directions = _band(low_deg, high_deg)
            missing = directions[~self.covers(directions)]
            if len(missing) > (1 - WELL_COVERED) * len(directions):
                side = self._side(missing) if low_deg >= 0 and high_deg < 90 else ""
                sentences.append(f"Film it {how}{side}.")
        return sentences

    def _side(self, missing: np.ndarray) -> str:
        middle = np.r_[missing[:, :2].mean(0), 0]
        if np.linalg.norm(middle) < 0.25:
            return ", all the way round"
        in_object = self.R_object_upright @ middle
        axis = np.abs(in_object).argmax()
        return f", on its {'+' if in_object[axis] > 0 else '-'}{'xyz'[axis]} side"


def _band(low_deg: float, high_deg: float) -> np.ndarray:
    directions = sphere_directions(2000)
    elevations_deg = np.degrees(np.arcsin(directions[:, 2]))
    return directions[(low_deg <= elevations_deg) & (elevations_deg <= high_deg)]
