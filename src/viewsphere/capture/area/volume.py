"""The volume that the masks leave, less what lies under the support, far from all points, or before a seen surface."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.capture.area.survey import Survey
from viewsphere.capture.shape import Field, hull_field, mesh_field
from viewsphere.capture.surface import Grid, blur, dilate
from viewsphere.compute import parallel_map
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import sphere_directions

NEAR_SURFACE_PX = 5.0
"""A point deeper than this behind a view's surface is hidden from it."""


@dataclass(frozen=True, eq=False)
class Volume:
    survey: Survey

    def rough(self, distances: np.ndarray) -> Mesh:
        """Good for its outline only."""
        return self._mesh([hull_field(self.survey.crops, distances)], 22)

    def fine(self, distances: np.ndarray) -> Mesh:
        hull = hull_field(self.survey.crops, distances)
        return self._mesh([hull, self._behind_depths(distances, self._intersect([hull]))], self.survey.crops.size // 6)

    def _mesh(self, fields: list[Field], cells: int) -> Mesh:
        crops = self.survey.crops
        return mesh_field(self._intersect(fields), crops.centre - crops.radius, crops.centre + crops.radius, cells)

    def _intersect(self, fields: list[Field]) -> Field:
        normals, offsets = self._bounds

        def field(points: np.ndarray) -> np.ndarray:
            values = (offsets[:, None] - normals @ points.T.astype(np.float32)).min(0)
            for other in fields:  # Points that are already well outside need no further look.
                matters = values > -12 * self.survey.crops.pixel
                values[matters] = np.minimum(values[matters], other(points[matters]))
            return values

        return field

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Half-spaces `normal · x < offset` around the points: loose where an outline sets the limit, else tight."""
        survey, normals = self.survey, sphere_directions(60)
        margins = survey.sphere[1] * np.interp(self._unseen(normals), (0.1, 0.4), (0.6, 0.08))
        offsets = (normals @ survey.extremes.T).max(1) + margins
        if survey.support:
            normals = np.r_[normals, -survey.support.normal[None]]
            offsets = np.r_[offsets, survey.crops.pixel - survey.support.offset]
        return normals.astype(np.float32), offsets.astype(np.float32)

    def _unseen(self, directions: np.ndarray) -> np.ndarray:
        """For each direction, the sine of the angle by which the best view misses seeing it from the side."""
        return np.abs(directions @ self.survey.crops.directions.T).min(1)

    def _behind_depths(self, distances: np.ndarray, hull: Field) -> Field:
        """The median distance behind the surface, over the views from which a point is not hidden."""
        crops = self.survey.crops
        depths, one_sided = self.survey.depths, self._unseen(crops.directions) > 0.6
        filled = np.array(parallel_map(lambda i: _fill(depths[i], distances[i], one_sided[i]), range(len(depths))))
        coarse = Grid.spanning(crops.centre - crops.radius, crops.centre + crops.radius, 20**3)
        within = np.r_[coarse.points()[hull(coarse.points()) > -coarse.step], self.survey.points]
        low, high = within.min(0), within.max(0)
        grid = Grid.spanning(low, high, int(min(np.prod((high - low) / (2.5 * crops.pixel)), 46**3)))
        points = grid.points().astype(np.float32)
        rows = crops.projections[:, 2].T.astype(np.float32)
        behind = np.sort(points @ rows[:3] + rows[3] - crops.sample(filled, points, beyond=np.nan), axis=1)
        near = NEAR_SURFACE_PX * crops.pixel
        median = behind[
            np.arange(len(points)),
            np.minimum(np.maximum((behind < near).sum(1) // 2 + 1, len(filled) // 12), len(filled) - 1),
        ]
        values = np.maximum(np.fmin(median, near), -near).reshape(grid.shape)
        # Highlights seem to lie below the surface. Closing fills the narrow pits that they dig.
        values = blur(-dilate(-dilate(values)))
        return lambda points: grid.interpolate(values, points) + 0.5 * crops.pixel


def _fill(depth: np.ndarray, distance: np.ndarray, one_sided: bool) -> np.ndarray:
    """Depths within the mask, spread a little into plain regions. The rest is NaN.

    Spanning a whole plain region would flatten a round one, so that is done only where no outline will show it.
    """
    measured = ((depth > 0) & (distance > 1)).astype(np.float32)
    pair = np.dstack([depth * measured, measured])
    spread = cv2.GaussianBlur(pair, (5, 5), 1.3)
    for width, share in ((7, 0.2), (21, 0.06), (51, 0.02))[: 3 if one_sided else 1]:
        spread += share * cv2.blur(cv2.blur(pair, (width, width)), (width, width))
    total, weight = cv2.split(spread)
    return total / np.where((weight > (1e-4 if one_sided else 0.015)) & (distance > -3), weight, np.float32(np.nan))
