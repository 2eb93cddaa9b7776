"""Square pinhole crops of many views, all turned to look at one sphere, and the sampling of maps drawn on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import Pose, turn_towards
from viewsphere.geometry.raster import Raster, draw_faces
from viewsphere.geometry.view import View, resample_turned


@dataclass(frozen=True, eq=False)
class Crops:
    """The geometry of `View.facing` for a stack of views. At `centre`, a pixel is equally large in every crop."""

    views: Sequence[View]
    centre: np.ndarray
    radius: float
    size: int

    @property
    def pixel(self) -> float:
        """The width of a pixel at the centre, in the object's unit."""
        return 2 * self.radius / self.size

    @cached_property
    def eyes(self) -> np.ndarray:
        """The cameras' positions (n_views, 3)."""
        return np.array([view.T_camera_object.inverse().translation for view in self.views])

    @cached_property
    def distances(self) -> np.ndarray:
        return np.linalg.norm(self.eyes - self.centre, axis=1)

    @cached_property
    def directions(self) -> np.ndarray:
        """Unit vectors (n_views, 3) from the centre to the cameras."""
        return (self.eyes - self.centre) / self.distances[:, None]

    @cached_property
    def _turns(self) -> np.ndarray:
        return turn_towards(np.array([view.T_camera_object.apply(self.centre) for view in self.views]))

    def camera(self, index: int) -> Camera:
        return Camera.centred(self.size, self.size, self.distances[index] / self.pixel)

    def pose(self, index: int) -> Pose:
        """`T_camera_object` of a crop."""
        return Pose(self._turns[index].T, np.zeros(3)) @ self.views[index].T_camera_object

    @cached_property
    def projections(self) -> np.ndarray:
        """Matrices (n_views, 3, 4) that take a point to (x z, y z, z) in each crop."""
        return np.array([self.camera(i).matrix @ self.pose(i).matrix[:3] for i in range(len(self.views))])

    def resample(self, index: int, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Crop a picture of a view's size. Also returns where the crop lies within that picture."""
        return resample_turned(source, self.views[index].camera, self._turns[index], self.camera(index))

    def project(self, points: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The pixels (n, 2) and depths (n,) of points (n, 3). Those behind the camera get pixels far away."""
        projected = self.projections[index, :, :3] @ points.T + self.projections[index, :, 3:]
        return np.ascontiguousarray((projected[:2] / np.maximum(projected[2], self.pixel)).T), projected[2]

    def draw(self, mesh: Mesh, index: int) -> Raster:
        return Raster(*draw_faces(*self.project(mesh.vertices, index), mesh.faces, self.size, self.size))

    def sample(self, maps: np.ndarray, points: np.ndarray, beyond: float) -> np.ndarray:
        """The values (n_points, n_views) of float32 maps (n_views, size, size) where points (n_points, 3) project."""
        # From the centre, since float32 is too coarse for a world whose origin is far away.
        projections = (self.projections @ Pose(np.eye(3), self.centre).matrix).astype(np.float32)
        parts = np.array_split(np.ascontiguousarray(points - self.centre, np.float32), 1 + len(points) // 4096)
        return np.concatenate(parallel_map(lambda part: _sample(maps, projections, part, float(beyond)), parts))


@kernel
def _sample(maps: np.ndarray, projections: np.ndarray, points: np.ndarray, beyond: float) -> np.ndarray:
    values = np.empty((len(points), len(maps)), np.float32)
    last = np.float32(maps.shape[1] - 1)
    for view in range(len(maps)):
        P, image = projections[view], maps[view]
        for point in range(len(points)):
            X, Y, Z = points[point, 0], points[point, 1], points[point, 2]
            z = P[2, 0] * X + P[2, 1] * Y + P[2, 2] * Z + P[2, 3]
            x = (P[0, 0] * X + P[0, 1] * Y + P[0, 2] * Z + P[0, 3]) / z
            y = (P[1, 0] * X + P[1, 1] * Y + P[1, 2] * Z + P[1, 3]) / z
            if z > 0 and 0 <= x < last and 0 <= y < last:
                left, top = np.uint32(x), np.uint32(y)
                right, bottom = left + np.uint32(1), top + np.uint32(1)
                across, down = x - np.float32(left), y - np.float32(top)
                upper = image[top, left] + across * (image[top, right] - image[top, left])
                lower = image[bottom, left] + across * (image[bottom, right] - image[bottom, left])
                values[point, view] = upper + down * (lower - upper)
            else:
                values[point, view] = beyond
    return values
