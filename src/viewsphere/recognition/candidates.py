"""Poses that are still in the running. Poses are those of the unit frame (see appearance/views.py)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.pose import Pose

# Candidates this close in rotation, position (in radii) and log distance refine to the same pose.
SAME_ANGLE, SAME_POSITION, SAME_DISTANCE = 0.25, 0.12, 0.1
# Candidates this close compete for one place.
PLACE_POSITION, PLACE_DISTANCE = 0.8, 0.6


class Candidates(NamedTuple):
    model: np.ndarray
    """(n,)"""
    rotation: np.ndarray
    """(n, 3, 3)"""
    translation: np.ndarray
    """(n, 3)"""
    score: np.ndarray
    """(n,)"""

    @staticmethod
    def none() -> "Candidates":
        return Candidates(np.zeros(0, np.int64), np.zeros((0, 3, 3)), np.zeros((0, 3)), np.zeros(0))

    @staticmethod
    def joined(parts: Iterable["Candidates"]) -> "Candidates":
        return Candidates(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray | slice) -> "Candidates":
        return Candidates(*(column[rows] for column in self))

    def each(self) -> list["Candidates"]:
        """One by one, sharing memory with these."""
        return [self.take(slice(row, row + 1)) for row in range(len(self.model))]

    def pose(self, row: int) -> Pose:
        return Pose(self.rotation[row], self.translation[row])

    def best(self, count: int, per_place: int, floor: float = -np.inf) -> "Candidates":
        """The best distinct ones, best first. The limit for each place keeps one clear object from taking all."""
        order = np.argsort(-self.score, kind="stable")[: np.count_nonzero(self.score > floor)]
        return self.take(_distinct(order, self.model, self.rotation, self.translation, count, per_place))


@kernel
def _distinct(
    order: np.ndarray, model: np.ndarray, rotation: np.ndarray, translation: np.ndarray, count: int, per_place: int
) -> np.ndarray:
    kept, places, length = np.empty(count, np.int64), np.empty((count + 1, 4)), 0
    for n in order:
        if length == count:
            break
        distance = np.sqrt(translation[n, 0] ** 2 + translation[n, 1] ** 2 + translation[n, 2] ** 2)
        here, rivals = places[length], 0
        for k in range(3):
            here[k] = translation[n, k] / distance
        here[3] = np.log(distance)
        for other in range(length):
            apart = (here[0] - places[other, 0]) ** 2 + (here[1] - places[other, 1]) ** 2
            apart, deeper = (apart + (here[2] - places[other, 2]) ** 2) * distance**2, abs(here[3] - places[other, 3])
            if apart < PLACE_POSITION**2 and deeper < PLACE_DISTANCE and model[kept[other]] == model[n]:
                trace = 0.0
                for k in range(9):
                    trace += rotation[n, k // 3, k % 3] * rotation[kept[other], k // 3, k % 3]
                same = apart < SAME_POSITION**2 and deeper < SAME_DISTANCE and trace > 1 + 2 * np.cos(SAME_ANGLE)
                rivals += per_place if same else 1
        if rivals < per_place:
            kept[length], length = n, length + 1
    return kept[:length]
