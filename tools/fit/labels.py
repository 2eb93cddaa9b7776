"""How right a pose is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tools.fit.objects import Instance, Subject
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.pose_errors import PLACE_DIAMETERS, PLACE_RATIO
from viewsphere.geometry.symmetry import turn_about
from viewsphere.methods.default.candidates import Candidates

POINTS, SPINS = 24, 36
# An object of which less shows need not be found, and to find it is no mistake.
LEAST_VISIBLE = 0.15


class Labels(NamedTuple):
    instance: np.ndarray
    """The one at whose place each candidate is, or -1."""
    error: np.ndarray
    """The mean distance that a point of the shape lies from its true place in the image, in radii. Infinite for -1."""
    counts: np.ndarray
    """False at the place of an object that hardly shows."""

    def graded(self, right: float, wrong: float) -> np.ndarray:
        """1 up to the first error, and 0 from the second."""
        return np.clip((wrong - self.error) / (wrong - right), 0, 1)


class Judge:
    def __init__(self, library: Sequence[Subject]) -> None:
        self.library = library
        self._points, self._twins = [], []
        for model, *_ in library:
            vertices, symmetry = model.unit_shape.vertices, model.unit_symmetry
            self._points.append(vertices[np.random.default_rng(0).integers(len(vertices), size=POINTS)])
            angles = 2 * np.pi * np.arange(SPINS) / SPINS
            spins = [turn_about(*axis, angle) for axis in symmetry.continuous[:1] for angle in angles]
            turns = [turn @ spin for turn in symmetry.turns for spin in spins or [Pose.identity()]]
            self._twins.append(np.array([turn.apply(self._points[-1]) for turn in turns]))

    def findable(self, instances: Sequence[Instance]) -> list[tuple[int, int, Pose]]:
        """Each instance that has a model: its position, that model's, and its `T_camera_unit`."""
        return [
            (n, number, subject.model.S_object_unit.inverse().pose(instance.T_camera_object))
            for n, instance in enumerate(instances)
            for number, subject in enumerate(self.library)
            if subject.thing == instance.thing
        ]

    def labels(self, candidates: Candidates, instances: Sequence[Instance]) -> Labels:
        count = len(candidates.model)
        labels = Labels(np.full(count, -1), np.full(count, np.inf), np.ones(count, bool))
        distances = np.linalg.norm(candidates.translation, axis=1)
        for n, number, truth in self.findable(instances):
            ratios = np.linalg.norm(truth.translation) / distances
            sideways = np.linalg.norm(ratios[:, None] * candidates.translation - truth.translation, axis=1)
            near = sideways < PLACE_DIAMETERS * self.library[number].model.unit_shape.diameter
            rows = np.flatnonzero(near & (candidates.model == number) & (np.abs(np.log(ratios)) < np.log(PLACE_RATIO)))
            found = (
                self._points[number] @ candidates.rotation[rows].swapaxes(-1, -2) + candidates.translation[rows, None]
            )
            twins = truth.apply(self._twins[number])
            gaps = (found[..., :2] / found[..., 2:])[:, None] - twins[..., :2] / twins[..., 2:]
            errors = np.linalg.norm(gaps, axis=3).mean(2).min(1, initial=np.inf) * truth.translation[2]
            rows, errors = rows[nearer := errors < labels.error[rows]], errors[nearer]
            labels.error[rows], labels.instance[rows] = errors, n
            labels.counts[rows] = instances[n].visible >= LEAST_VISIBLE
        return labels
