"""Poses that are still in the running. Poses are those of the unit frame (see methods/default/rendering.py)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import WIDTH, Lanes, full, greatest, load, load_three, total, where
from viewsphere.geometry.pose import Pose

# The columns of candidates in a block of lanes.
MODEL, ROTATION, TRANSLATION, SCORE, POSE_COLUMNS = 0, 1, 10, 13, 14


def tolerance(position: float, log_distance: float, angle: float) -> tuple[float, float, float]:
    """For `is_near`. The position is across the line of sight, in radii."""
    return position**2, float(np.exp(2 * log_distance)), float(1 + 2 * np.cos(angle))


# Candidates this close refine to the same pose.
SAME_POSE = tolerance(0.12, 0.1, 0.25)
# Candidates this close compete for one place.
SAME_PLACE = tolerance(0.8, 0.6, np.pi)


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
    def at(model: int, poses: Iterable[Pose]) -> "Candidates":
        rotations, translations = map(np.array, zip(*((T.rotation, T.translation) for T in poses), strict=True))
        return Candidates(np.array([model] * len(rotations)), rotations, translations, np.zeros(len(rotations)))

    @staticmethod
    def from_rows(rows: np.ndarray) -> "Candidates":
        """(n, POSE_COLUMNS)"""
        rotations, translations = rows[:, ROTATION:TRANSLATION].reshape(-1, 3, 3), rows[:, TRANSLATION:SCORE]
        return Candidates(
            rows[:, MODEL].astype(np.int64),
            *(a.astype(np.float64, order="C") for a in (rotations, translations, rows[:, SCORE])),
        )

    @staticmethod
    def joined(parts: Iterable["Candidates"]) -> "Candidates":
        return Candidates(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray | slice) -> "Candidates":
        return Candidates(self.model[rows], self.rotation[rows], self.translation[rows], self.score[rows])

    def copy(self) -> "Candidates":
        return Candidates(self.model, self.rotation.copy(), self.translation.copy(), self.score.copy())

    def each(self) -> list["Candidates"]:
        """One by one, sharing memory with these."""
        return [self.take(slice(row, row + 1)) for row in range(len(self.model))]

    def pose(self, row: int) -> Pose:
        return Pose(self.rotation[row], self.translation[row])

    def best(self, count: int, per_place: int, floor: float = -np.inf) -> "Candidates":
        """The best distinct ones, best first. The limit for each place keeps one clear object from taking all."""
        order = (-self.score).argsort(kind="stable")[: np.count_nonzero(self.score > floor)]
        return self.take(_distinct(self, order, count, per_place))


@inlined
def is_near(candidates: Candidates, n: int, block: np.ndarray, within: tuple[float, float, float]) -> Lanes:
    """Which poses in a block are within a `tolerance` of candidate n. An empty lane is near nothing."""
    (x, y, z), own = load_three(block, TRANSLATION), candidates.translation[n]
    u, v, w = y * own[2] - z * own[1], z * own[0] - x * own[2], x * own[1] - y * own[0]
    squared, own_squared = x * x + y * y + z * z, own[0] ** 2 + own[1] ** 2 + own[2] ** 2
    near = (u * u + v * v + w * w < within[0] * squared) & (load(block, MODEL) == candidates.model[n])
    near &= (squared < within[1] * own_squared) & (squared > own_squared / within[1])
    if within[2] > -1 and greatest(near):
        trace = full(0.0)
        for i in range(3):
            for j in range(3):
                trace += load(block, ROTATION + 3 * i + j) * candidates.rotation[n, i, j]
        near &= trace > within[2]
    return near


@kernel
def _distinct(candidates: Candidates, order: np.ndarray, count: int, per_place: int) -> np.ndarray:
    kept, length = np.empty(count, np.int64), 0
    blocks = np.zeros((min(count, len(order)) // WIDTH + 1, POSE_COLUMNS, WIDTH), np.float32)
    for n in order:
        if length == count:
            break
        rivals = full(0)
        for block in range(length // WIDTH + 1):
            near = is_near(candidates, n, blocks[block], SAME_PLACE)
            if greatest(near):
                rivals += where(is_near(candidates, n, blocks[block], SAME_POSE), per_place, near)
        if total(rivals) < per_place:
            block, lane = length // WIDTH, length % WIDTH
            kept[length], blocks[block, MODEL, lane], length = n, candidates.model[n], length + 1
            for i in range(3):
                blocks[block, TRANSLATION + i, lane] = candidates.translation[n, i]
                for j in range(3):
                    blocks[block, ROTATION + 3 * i + j, lane] = candidates.rotation[n, i, j]
    return kept[:length]
