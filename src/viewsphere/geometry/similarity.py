"""Changes of an object's frame and unit."""

from dataclasses import dataclass, replace

import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, cross_matrix
from viewsphere.geometry.view import View


@dataclass(frozen=True, eq=False)
class Similarity(ArrayRecord):
    """`S_new_old` takes a point x to scale · rotation · x + translation."""

    scale: np.ndarray | float = array("float64")
    rotation: np.ndarray = array("float64", 3, 3)
    translation: np.ndarray = array("float64", 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        rigid = np.abs(self.rotation).max() < 2 and np.abs(self.rotation @ self.rotation.T - np.eye(3)).max() < 1e-5
        if not (1e-12 < self.scale < 1e12 and rigid and np.linalg.det(self.rotation) > 0):
            raise InputError("A change of frame needs a positive scale and a rotation that does not mirror.")

    @staticmethod
    def scaling(scale: float = 1.0) -> "Similarity":
        """With no argument, the identity."""
        return Similarity(scale, np.eye(3), np.zeros(3))

    def __matmul__(self, other: "Similarity") -> "Similarity":
        return Similarity(self.scale * other.scale, self.rotation @ other.rotation, self.apply(other.translation))

    def inverse(self) -> "Similarity":
        return Similarity(1 / self.scale, self.rotation.T, -self.translation @ self.rotation / self.scale)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Transform points (..., 3)."""
        return self.scale * points @ self.rotation.T + self.translation

    def mesh(self, mesh: Mesh) -> Mesh:
        return Mesh(self.apply(mesh.vertices), mesh.faces)

    def pose(self, T_camera_old: Pose) -> Pose:
        """`T_camera_new`, in the new unit. It shows the moved object at the same pixels."""
        rotation = T_camera_old.rotation @ self.rotation.T
        return Pose(rotation, self.scale * T_camera_old.translation - rotation @ self.translation)

    def view(self, view: View) -> View:
        return replace(view, T_camera_object=self.pose(view.T_camera_object))

    def covariance(self, T_camera_old: Pose, covariance: np.ndarray) -> np.ndarray:
        """The covariance (6, 6) of `pose(T_camera_old)`. A turn about the old origin shifts the new one."""
        lever = T_camera_old.rotation @ self.rotation.T @ self.translation
        jacobian = np.eye(6)
        jacobian[:3, :3] *= self.scale
        jacobian[:3, 3:] = cross_matrix(lever)
        return jacobian @ covariance @ jacobian.T
