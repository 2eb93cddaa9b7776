"""Things dropped one after another on the plane z = 0, each until it touches what is there. Nothing topples."""

from collections.abc import Iterable

import numpy as np

from viewsphere.geometry.mesh.raster import draw_faces
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose

CELLS = 160
# Shapes are drawn from this many times the floor's width away, which leaves no perspective.
FAR = 20


class Pile:
    def __init__(self, width: float) -> None:
        """Of the square floor about the origin."""
        self._width, self._heights = width, np.zeros((CELLS, CELLS), np.float32)

    def drop(self, shape: Mesh, tries: Iterable[tuple[np.ndarray, np.ndarray]]) -> Pose:
        """Of several rotations, each with a place (2,) for the centre, the one that comes to rest lowest."""
        rests = []
        for rotation, place in tries:
            pose = Pose(rotation, np.r_[place, 0] - rotation @ shape.centre)
            points = pose.apply(shape.vertices)
            rests.append((max(np.max(self._heights - self._surface(shape, points, 1)), -points[:, 2].min()), pose))
        lift, pose = min(rests, key=lambda rest: rest[0])
        pose = Pose(pose.rotation, pose.translation + np.array([0, 0, lift]))
        self._heights = np.maximum(self._heights, self._surface(shape, pose.apply(shape.vertices), -1))
        return pose

    def _surface(self, shape: Mesh, points: np.ndarray, side: int) -> np.ndarray:
        """The height of the underside (1) or the top (-1) in each cell. Beside the shape it is infinite that way."""
        cells, far = (points[:, :2] / self._width + 0.5) * CELLS, FAR * self._width
        return side * (draw_faces(cells, far + side * points[:, 2], shape.faces, CELLS, CELLS)[0] - far)
