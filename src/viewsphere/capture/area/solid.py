"""The volume that the masks leave, less what lies under the support, far from all points, or before a seen surface."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.capture.area.locate import Survey
from viewsphere.capture.shape import Field, hull_field, mesh_field
from viewsphere.compute import parallel_map
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import sphere_directions

NEAR_SURFACE_PX = 5.0
"""A point deeper than this behind a view's surface is hidden from it."""


@dataclass(frozen=True, eq=False)
class Solid:
    survey: Survey

    def rough(self, distances: np.ndarray, forgiven: float) -> Mesh:
        """Good for its outline only."""
        return self._mesh([hull_field(self.survey.crops, distances, forgiven)], 22)

    def fine(self, distances: np.ndarray) -> Mesh:
        return self._mesh([hull_field(self.survey.crops, distances), self._behind_depths(distances)], 33)

    def _mesh(self, fields: list[Field], cells: int) -> Mesh:
        crops, (normals, offsets) = self.survey.crops, self._bounds

        def field(points: np.ndarray) -> np.ndarray:
            values = (offsets[:, None] - normals @ points.T).min(0)
            for other in fields:
                matters = values > -12 * crops.pixel
                values[matters] = np.minimum(values[matters], other(points[matters]))
            return values

        return mesh_field(field, crops.centre - crops.radius, crops.centre + crops.radius, cells)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Half-spaces `normal · x < offset` around the points: loose where an outline will set the limit, else tight."""
        survey, normals = self.survey, sphere_directions(60)
        unseen = np.abs(normals @ survey.crops.directions.T).min(1)
        margins = survey.sphere[1] * np.interp(unseen, (0.1, 0.4), (0.3, 0.08))
        offsets = (normals @ survey.points.T).max(1) + margins
        if survey.support is None:
            return normals, offsets
        return np.r_[normals, -survey.support.normal[None]], np.r_[offsets, survey.crops.pixel - survey.support.offset]

    def _behind_depths(self, distances: np.ndarray) -> Field:
        """The median distance behind the surface, over the views from which the point is not hidden."""
        crops = self.survey.crops
        filled = np.array(parallel_map(lambda i: _fill(self.survey.depths[i], distances[i]), range(len(distances))))
        rows = (crops.projections[:, 2] / crops.pixel).T

        def field(points: np.ndarray) -> np.ndarray:
            surface = crops.sample(filled, points, beyond=np.nan) / np.float32(crops.pixel)
            behind = np.sort((points @ rows[:3] + rows[3]).astype(np.float32) - surface, axis=1)
            seeing = (behind < NEAR_SURFACE_PX).sum(1)
            median = behind[np.arange(len(points)), np.minimum(seeing // 2 + 1, len(filled) - 1)]
            return crops.pixel * (np.fmin(median, 2 * NEAR_SURFACE_PX) + 0.5)

        return field


def _fill(depth: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Depths within the mask, spread a little into plain regions. The rest is NaN."""
    measured = ((depth > 0) & (distance > 1)).astype(np.float32)
    pair = np.dstack([depth * measured, measured])
    total, weight = cv2.split(cv2.GaussianBlur(pair, (5, 5), 1) + 0.05 * cv2.blur(cv2.blur(pair, (7, 7)), (7, 7)))
    return total / np.where((weight > 0.003) & (distance > 1), weight, np.float32(np.nan))
