"""A pose in the paper's terms: two external rotations change the object's look, and the rest moves its grid."""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, rotation_from_vector, sphere_directions
from viewsphere.methods.papers.grzegorzek.features import MeanPyramid

# The parts of a step.
SHIFT_X, SHIFT_Y, GROWTH, ROLL, AZIMUTH, ELEVATION = range(6)
_SQUARE = np.array([[-1.0, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]])


class GridPose(NamedTuple):
    """The grid is a square round the bounding sphere, through its centre and facing the camera.

    The sphere frame has its origin at that centre, and the pole of azimuth and elevation as its z axis.
    """

    R_camera_grid: np.ndarray
    """Its z axis is the ray to the centre."""
    distance: float
    """In radii of the bounding sphere."""
    azimuth: float
    elevation: float

    @staticmethod
    def of(T_camera_object: Pose, shape: Mesh, R_sphere_object: np.ndarray) -> "GridPose":
        """Grzegorzek's eq. 1 and Grzegorzek's eq. 2: the external rotations are the camera's polar angles."""
        centre = T_camera_object.apply(shape.centre)
        R_camera_sphere = T_camera_object.rotation @ R_sphere_object.T
        azimuth, elevation = polar_angles(-centre @ R_camera_sphere)
        R_camera_grid = R_camera_sphere @ upright_rotation(azimuth, elevation).T
        return GridPose(R_camera_grid, float(np.linalg.norm(centre)) / shape.radius, float(azimuth), float(elevation))

    def pose(self, shape: Mesh, R_sphere_object: np.ndarray) -> Pose:
        rotation = self.R_camera_grid @ upright_rotation(self.azimuth, self.elevation) @ R_sphere_object
        return Pose(rotation, self.R_camera_grid[:, 2] * self.distance * shape.radius - rotation @ shape.centre)

    def moved(self, step: np.ndarray) -> "GridPose":
        """Shift the grid along its x and y (in radii), grow it, roll it, and add to the azimuth and elevation."""
        x, y, growth, roll, azimuth, elevation = step.tolist()
        turn = rotation_from_vector((-y / self.distance, x / self.distance, roll))
        # The camera stays outside the bounding sphere.
        distance = max(self.distance * math.exp(-min(max(growth, -1), 1)), 1.0)
        return GridPose(self.R_camera_grid @ turn, distance, self.azimuth + azimuth, self.elevation + elevation)

    def quadrants(self, pyramid: MeanPyramid, camera: Camera, cells: int) -> np.ndarray:
        """The image's mean in each quadrant of each cell (2 cells, 2 cells)."""
        corners = (_SQUARE * (1, 1, self.distance)) @ self.R_camera_grid.T
        return pyramid.sample(camera.project(corners)[0], 2 * cells)


def polar_angles(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The azimuth and elevation of directions (..., 3)."""
    x, y, z = np.moveaxis(directions, -1, 0)
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))


def upright_rotation(azimuth: float | np.ndarray, elevation: float | np.ndarray) -> np.ndarray:
    """`R_grid_sphere` of a camera in this direction that sees the pole upwards."""
    ca, sa, ce, se = math.cos(azimuth), math.sin(azimuth), math.cos(elevation), math.sin(elevation)
    return np.array([[-sa, ca, 0], [ca * se, sa * se, -ce], [-ca * ce, -sa * ce, -se]])


def sphere_frame(directions: np.ndarray) -> np.ndarray:
    """`R_sphere_object` with its poles far from the viewing directions (n, 3), since the grid spins at a pole."""
    poles = sphere_directions(1000)[:500]
    pole = poles[((poles @ directions.T) ** 8).sum(1).argmin()]
    return upright_rotation(*polar_angles(-pole))
