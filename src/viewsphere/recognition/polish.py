"""The last steps of refinement, with the density evaluated at the very pose and at the image's own resolution."""

from typing import NamedTuple

import numpy as np

from viewsphere.appearance.comparison import compare
from viewsphere.appearance.probes import Resolution, place_probes
from viewsphere.appearance.views import CROP_SIZES_PX, MARGIN, Expectation, ViewBank, expect
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import Pose, turn_towards
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.evidence import SIZE, sum_cells
from viewsphere.recognition.hypothesis import Portrait
from viewsphere.recognition.keypoint_matches import Matches
from viewsphere.recognition.refine import Fits, ProbeTable, Scene, Schedule, refine

FINE = Resolution(size=0, outline=128, inner=128, area=64)
WIDE = Schedule(rounds=2, reach_px=3, sigmas_px=(1.5, 1.0, 0.7))
NARROW = Schedule(rounds=2, reach_px=2, sigmas_px=(1.0, 0.7, 0.5, 0.5))


class Polisher(NamedTuple):
    """Of one model. Its methods take one candidate, and move it in place."""

    bank: ViewBank
    mesh: Mesh

    def judge(self, scene: Scene, matches: Matches, candidate: Candidates) -> np.ndarray:
        """All terms of the evidence."""
        expectation, fit = self.fit(scene, matches, candidate, WIDE)
        cells = compare(scene.chart, expectation, candidate.pose(0), fit.lights[0])
        return np.r_[fit.terms[0], matches.evidence(candidate, slack=0.0), sum_cells(cells, fit.terms[0, SIZE])]

    def finish(self, scene: Scene, matches: Matches, candidate: Candidates) -> tuple[np.ndarray, Portrait]:
        """The covariance (6, 6) that errors of one pixel in every probe would cause, and how the object looks."""
        expectation, fit = self.fit(scene, matches, candidate, NARROW)
        portrait = Portrait(expectation.mean, _rays_to_pixels(expectation, candidate.pose(0)), fit.lights[0, :3])
        return pixel_covariance(scene, candidate, expectation, fit, NARROW), portrait

    def fit(
        self, scene: Scene, matches: Matches | None, candidate: Candidates, schedule: Schedule, without: int = -1
    ) -> tuple[Expectation, Fits]:
        translation = candidate.translation[0]
        distance = float(np.linalg.norm(translation))
        size_px = _size_px(scene, translation)
        resolution = FINE._replace(size=int(min(max(size_px, CROP_SIZES_PX[0]), self.bank.size)))
        rotation = turn_towards(translation).T @ candidate.rotation[0]
        expectation, table = self.probed(rotation, distance, resolution, without)
        alone = candidate._replace(model=np.zeros(1, np.int64))
        if matches is None:
            return expectation, refine(scene, table, alone, schedule)
        for _ in range(schedule.rounds):
            fit = refine(
                scene, table, alone, schedule._replace(rounds=1), matches.rows(candidate, schedule.sigmas_px[-1])
            )
        return expectation, fit

    def probed(
        self, rotation: np.ndarray, distance: float, resolution: Resolution, without: int
    ) -> tuple[Expectation, ProbeTable]:
        expectation = expect(self.bank, self.mesh, rotation, distance, resolution.size, without)
        return expectation, ProbeTable.of(resolution, [place_probes(expectation, resolution)[None]], [rotation[None]])


def pixel_covariance(
    scene: Scene, candidate: Candidates, expectation: Expectation, fit: Fits, schedule: Schedule
) -> np.ndarray:
    """The inverse Hessian, for a deviation of one pixel: the expectation's or the image's, whichever is larger."""
    pixel = max(len(expectation.mean) / _size_px(scene, candidate.translation[0]), 1.0)
    return np.linalg.inv(fit.hessians[0]) * (pixel / schedule.sigmas_px[-1]) ** 2


def _size_px(scene: Scene, translation: np.ndarray) -> float:
    """Of an expectation that is as sharp as the image."""
    return float(4 * MARGIN * scene.chart.lens[0, 0] / (translation[2] + np.linalg.norm(translation)))


def _rays_to_pixels(expectation: Expectation, T_camera_unit: Pose) -> np.ndarray:
    """The homography (3, 3) by way of the plane through the object's centre that faces the camera."""
    centre, size = T_camera_unit.translation, len(expectation.mean)
    to_plane = centre @ centre * np.eye(3) - np.outer(centre, centre)
    seen = expectation.rotation @ T_camera_unit.rotation.T @ to_plane + np.outer((0, 0, expectation.distance), centre)
    return Camera.centred(size, size, expectation.focal_px).matrix @ seen
