"""The last steps of refinement, with the density evaluated at the very pose and at the image's own resolution."""

import math

import numpy as np

from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, turn_towards
from viewsphere.imaging.pyramid import apparent_radius
from viewsphere.methods.default.candidates import Candidates
from viewsphere.methods.default.cues.comparison import compare
from viewsphere.methods.default.evidence import SIZE, sum_cells
from viewsphere.methods.default.placing import place_probes
from viewsphere.methods.default.probes import Resolution
from viewsphere.methods.default.refine import Fits, ProbeTable, Schedule, refine
from viewsphere.methods.default.rendering import CROP_SIZES_PX, MARGIN, Expectation, ViewBank, expect
from viewsphere.methods.default.scene import Scene
from viewsphere.methods.interface import Portrait

FINE = Resolution(size=0, outline=128, inner=128, area=64)
WIDE = Schedule(rounds=2, reach_px=3, sigmas_px=np.array([1.5, 1.0, 0.7]), pulled=True)
NARROW = Schedule(rounds=4, reach_px=2, sigmas_px=np.array([1.0, 0.7, 0.5, 0.5]), pulled=True)
# Within this turn, an outline moves off the probes of an earlier drawing by a pixel at most. A drawing that is
# smaller than the last value may turn further.
SAME_DIRECTION, SAME_SIZE, LARGE_PICTURE_PX = math.radians(1.5), 0.05, 160


class Polisher:
    """Of one object. Its methods take one candidate, and move it in place.

    Drawing is most of the cost of a fit, so it draws again only when the object has turned or changed in size.
    """

    def __init__(self, bank: ViewBank, mesh: Mesh, without: int = -1) -> None:
        """View number `without` is used only where no other sees."""
        self._bank, self._mesh, self._without = bank, mesh, without
        self._last: tuple[Expectation, ProbeTable] | None = None

    def judge(self, scene: Scene, candidate: Candidates) -> np.ndarray:
        """All terms of the evidence."""
        expectation, fit = self.fit(scene, candidate, WIDE)
        cells = compare(scene.chart, expectation, candidate.pose(0), fit.lights[0])
        return np.concatenate([fit.terms[0], sum_cells(cells, fit.terms[0, SIZE])])

    def finish(self, scene: Scene, candidate: Candidates) -> tuple[np.ndarray, Portrait]:
        """The covariance (6, 6) that errors of one pixel in every probe would cause, and how the object looks."""
        expectation, fit = self.fit(scene, candidate, NARROW)
        portrait = Portrait(expectation.mean, _rays_to_pixels(expectation, candidate.pose(0)), fit.lights[0, :3])
        return pixel_covariance(scene, candidate, expectation, fit, NARROW), portrait

    def fit(self, scene: Scene, candidate: Candidates, schedule: Schedule) -> tuple[Expectation, Fits]:
        translation = candidate.translation[0]
        size = int(min(max(_size_px(scene, translation), CROP_SIZES_PX[0]), self._bank.size))
        rotation, distance = turn_towards(translation).T @ candidate.rotation[0], math.hypot(*translation)
        if not (self._last and _still_serves(self._last[0], rotation, distance, size)):
            drawn = expect(self._bank, self._mesh, rotation, distance, size, self._without)
            resolution = FINE._replace(size=size)
            self._last = drawn, ProbeTable.single(resolution, place_probes(drawn, resolution))
        return self._last[0], refine(scene, self._last[1], candidate, schedule)


def _still_serves(drawn: Expectation, rotation: np.ndarray, distance: float, size: int) -> bool:
    change = max(abs(distance / drawn.distance - 1), abs(size / len(drawn.mean) - 1))
    turn = SAME_DIRECTION * max(LARGE_PICTURE_PX / size, 1)
    return change < SAME_SIZE and rotation[2] @ drawn.rotation[2] > math.cos(turn)


def pixel_covariance(
    scene: Scene, candidate: Candidates, expectation: Expectation, fit: Fits, schedule: Schedule
) -> np.ndarray:
    """The inverse Hessian, for a deviation of one pixel: the expectation's or the image's, whichever is larger."""
    pixel = max(len(expectation.mean) / _size_px(scene, candidate.translation[0]), 1.0)
    return np.linalg.inv(fit.hessians[0]) * (pixel / schedule.sigmas_px[-1]) ** 2


def _size_px(scene: Scene, translation: np.ndarray) -> float:
    """Of an expectation that is as sharp as the image."""
    return float(2 * MARGIN * scene.chart.lens[0, 0] * apparent_radius(translation))


def _rays_to_pixels(expectation: Expectation, T_camera_unit: Pose) -> np.ndarray:
    """The homography (3, 3) by way of the plane through the object's centre that faces the camera."""
    centre, focal_px, middle = T_camera_unit.translation, expectation.focal_px, (len(expectation.mean) - 1) / 2
    seen = expectation.rotation @ T_camera_unit.rotation.T @ (centre @ centre * np.eye(3) - centre[:, None] * centre)
    seen[2] += expectation.distance * centre
    return np.array([[focal_px, 0, middle], [0, focal_px, middle], [0, 0, 1]]) @ seen
