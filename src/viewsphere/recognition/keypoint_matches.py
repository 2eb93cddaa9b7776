"""The structure density at work in the default method: matches that propose poses, pull on them and vouch for them."""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.geometry.chart import project_posed
from viewsphere.geometry.matches import COLUMNS, JACOBIAN, OFFSETS, RATIOS, SHARE
from viewsphere.recognition.candidates import Candidates

# Matches agree with a pose if the poses that they imply are this near it: in radii, log distance and angle.
NEAR_POSITION, NEAR_DISTANCE, NEAR_ANGLE = 0.35, 0.3, 0.75
NOISE_PX = 1.0
# How many times likelier a right match is to lie at its feature than a wrong one, in each coordinate.
PEAK_RATIO = 20


class Matches(NamedTuple):
    """Keypoints of an image, each paired with a model's feature."""

    model: np.ndarray
    rotation: np.ndarray
    """With `translation`, the pose that the match implies."""
    translation: np.ndarray
    weight: np.ndarray
    """The chance that the match is right, from its descriptor alone, were the object there."""
    mean: np.ndarray
    covariance: np.ndarray
    pixel: np.ndarray
    lens: np.ndarray
    """Of the level that `pixel` is in."""

    def proposals(self, count: int) -> Candidates:
        """The mean pose of each of the largest groups of matches that agree."""
        implied = Candidates(self.model, self.rotation, self.translation, self.weight)
        votes, rotations, translations = _vote(implied)
        best = Candidates(self.model, rotations, translations, votes).best(count, per_place=3)
        left, _, right = np.linalg.svd(best.rotation)
        return best._replace(rotation=left @ right)

    def evidence(self, candidates: Candidates, slack: float) -> np.ndarray:
        """ln(1 + the matches that each candidate explains), if its pose may be off by `slack` radii."""
        return np.log1p(_explain(self, candidates, slack, 1.0, np.zeros((0, COLUMNS), np.float32)))

    def rows(self, candidate: Candidates, sigma_px: float) -> np.ndarray:
        """The matches near one candidate, in the solver's form, scaled so that their deviation is `sigma_px`."""
        rows = np.zeros((2 * len(self.model), COLUMNS), np.float32)
        _explain(self, candidate, 0.0, sigma_px, rows)
        return rows[rows[:, SHARE] > 0]


@inlined
def _agree(first: Candidates, i: int, second: Candidates | Matches, j: int) -> bool:
    a, b = first.translation[i], second.translation[j]
    aa, bb = a[0] ** 2 + a[1] ** 2 + a[2] ** 2, b[0] ** 2 + b[1] ** 2 + b[2] ** 2
    ab = a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
    if (aa * bb - ab * ab > NEAR_POSITION**2 * bb) | (first.model[i] != second.model[j]):
        return False
    trace = 0.0
    for k in range(9):
        trace += first.rotation[i, k // 3, k % 3] * second.rotation[j, k // 3, k % 3]
    return trace > 1 + 2 * np.cos(NEAR_ANGLE) and max(aa / bb, bb / aa) < np.exp(2 * NEAR_DISTANCE)


@kernel
def _vote(implied: Candidates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each match: the weight of the others that agree with it, and the group's summed rotation and mean place."""
    count = len(implied.model)
    votes, rotations, translations = np.zeros(count), np.zeros((count, 3, 3)), np.zeros((count, 3))
    for i in range(count):
        for j in range(count):
            if _agree(implied, i, implied, j):
                votes[i] += implied.score[j]
                for k in range(9):
                    rotations[i, k // 3, k % 3] += implied.score[j] * implied.rotation[j, k // 3, k % 3]
                for k in range(3):
                    translations[i, k] += implied.score[j] * implied.translation[j, k]
        for k in range(3):
            translations[i, k] /= votes[i]
    return votes, rotations, translations


@kernel
def _explain(matches: Matches, candidates: Candidates, slack: float, sigma_px: float, rows: np.ndarray) -> np.ndarray:
    """Each candidate's sum over matches of weight · exp(-χ² / 4). Also fills `rows`, if it has room."""
    support = np.zeros(len(candidates.model))
    for i in range(len(support)):
        rotation, translation = candidates.rotation[i], candidates.translation[i]
        for j in range(len(matches.model)):
            if not _agree(candidates, i, matches, j):
                continue
            mean, covariance = matches.mean[j], matches.covariance[j]
            x, y, dx, dy = project_posed(rotation, translation, matches.lens[j], (mean[0], mean[1], mean[2]))
            xx = yy = NOISE_PX**2 + slack**2 * (dx[0] ** 2 + dx[1] ** 2 + dx[2] ** 2)
            xy = 0.0
            for a in range(3):
                for b in range(3):
                    xa, ya = _along(dx, rotation, a), _along(dy, rotation, a)
                    xx += xa * covariance[a, b] * _along(dx, rotation, b)
                    xy += xa * covariance[a, b] * _along(dy, rotation, b)
                    yy += ya * covariance[a, b] * _along(dy, rotation, b)
            # Cholesky's factor makes the two coordinates independent, each with deviation 1.
            shear, first, second = xy / xx, 1 / np.sqrt(xx), 1 / np.sqrt(yy - xy * xy / xx)
            ex, ey = matches.pixel[j, 0] - x, matches.pixel[j, 1] - y
            ex, ey = ex * first, (ey - shear * ex) * second
            support[i] += matches.weight[j] * np.exp(-(ex * ex + ey * ey) / 4)
            if len(rows) and ex * ex + ey * ey < 25:
                for k in range(6):
                    rows[2 * j, JACOBIAN + k] = sigma_px * first * dx[k]
                    rows[2 * j + 1, JACOBIAN + k] = sigma_px * second * (dy[k] - shear * dx[k])
                for row, error in ((2 * j, ex), (2 * j + 1, ey)):
                    rows[row, OFFSETS], rows[row, RATIOS] = sigma_px * error, PEAK_RATIO * sigma_px
                    rows[row, SHARE] = matches.weight[j]
    return support


@inlined
def _along(derivative: tuple, rotation: np.ndarray, axis: int) -> float:
    """The derivative along an axis of the object, from those along the camera's."""
    return derivative[0] * rotation[0, axis] + derivative[1] * rotation[1, axis] + derivative[2] * rotation[2, axis]
