"""The last steps of refinement, with the density evaluated at the very pose and at the image's own resolution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.appearance.comparison import compare_cells
from viewsphere.appearance.matching import TUNE
from viewsphere.appearance.probes import NORMAL, POINT, Resolution, place_probes
from viewsphere.appearance.views import CROP_SIZES_PX, MARGIN, Expectation, ViewBank, expect, unit_mesh
from viewsphere.compute import parallel_map
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import turn_towards
from viewsphere.geometry.view import View, spread_views
from viewsphere.recognition.candidates import Candidates
from viewsphere.recognition.evidence import dense_evidence
from viewsphere.recognition.refine import ProbeTable, Scene, Schedule, refine

FINE = Resolution(size=0, outline=128, inner=128, area=64)
FIRST = Schedule(2, 3, (1.5, 1.0, 0.7))
LAST = Schedule(2, 2, (1.0, 0.7, 0.5, 0.5))
# Errors of neighbouring probes are alike, so the Hessian is this many times too sure.
CORRELATION = 9.0
INSET_VIEWS = 32


class Polisher(NamedTuple):
    bank: ViewBank
    mesh: Mesh
    inset: float

    def polish(self, scene: Scene, candidate: Candidates, last: bool) -> tuple[np.ndarray, np.ndarray]:
        """Move one candidate, in place. Returns the terms of its evidence, and its covariance."""
        expectation, table = self.probes(scene, candidate, FINE)
        fit = refine(scene, table, candidate._replace(model=np.zeros(1, np.int64)), LAST if last else FIRST)
        cells = compare_cells(
            *scene.chart, expectation.mean, expectation.depth, expectation.rotation, expectation.distance,
            table.resolution.radius_px, candidate.rotation[0], candidate.translation[0], fit.lights[0], TUNE,
        )  # fmt: skip
        return np.r_[fit.terms[0], dense_evidence(cells, fit.terms[0, 1])], CORRELATION * np.linalg.inv(fit.hessians[0])

    def probes(self, scene: Scene, candidate: Candidates, resolution: Resolution) -> tuple[Expectation, ProbeTable]:
        translation = candidate.translation[0]
        distance = float(np.linalg.norm(translation))
        size_px = 4 * MARGIN * scene.chart.lens[0, 0] / (translation[2] + distance)
        resolution = resolution._replace(size=int(np.clip(size_px, CROP_SIZES_PX[0], self.bank.size)))
        rotation = turn_towards(translation).T @ candidate.rotation[0]
        expectation = expect(self.bank, self.mesh, rotation, distance, resolution.size)
        probes = place_probes(expectation, resolution, self.inset)
        return expectation, ProbeTable.of(resolution, [probes[None]], [rotation[None]])


def measure_inset(views: Sequence[View], shape: Mesh, bank: ViewBank) -> float:
    """How far inside the shape's outline the views' own edges lie: masks and hulls are a little too large.

    Fitting the outline alone to each view turns that margin into an error of distance, which is measured.
    """
    polisher, outline_only = Polisher(bank, unit_mesh(shape), 0.0), FINE._replace(inner=1)

    def measure(view: View) -> float:
        faced = view.facing(shape.centre, 1.25 * MARGIN * shape.radius, bank.size * 5 // 4)
        scene, T = Scene.of(faced.image, faced.camera), faced.T_camera_object
        translation = T.apply(shape.centre) / shape.radius
        candidate = Candidates(np.zeros(1, np.int64), T.rotation[None].copy(), translation[None].copy(), np.zeros(1))
        _, table = polisher.probes(scene, candidate, outline_only)
        refine(scene, table, candidate, FIRST._replace(rounds=4))
        outline = table.probes[0, : FINE.outline]
        lever = (outline[:, POINT : POINT + 3] * outline[:, NORMAL : NORMAL + 3]).sum(1)
        shrinkage = 1 - translation[2] / candidate.translation[0, 2]
        return float(shrinkage * (lever**2).sum() / (lever.sum() + 1e-9))

    clear = [view for view in views if not view.occluded] or views
    return float(np.median(parallel_map(measure, spread_views(clear, shape.centre, INSET_VIEWS))))
