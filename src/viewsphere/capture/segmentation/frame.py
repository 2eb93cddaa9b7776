"""The object's own frame, and the views and shape expressed in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, look_at
from viewsphere.geometry.view import View


@dataclass(frozen=True, eq=False)
class ObjectArea:
    """A point of the object lies in the world at `T_world_object.apply(scale * point)`."""

    views: list[View]
    """Masked, and posed in the object's frame."""
    shape: Mesh
    T_world_object: Pose
    scale: float
    """The object's unit of length, in the world's unit."""

    def to_object(self, T_camera_world: Pose) -> Pose:
        """`T_camera_object`, in the object's unit."""
        pose = T_camera_world @ self.T_world_object
        return Pose(pose.rotation, pose.translation / self.scale)


def upright_area(views: Sequence[View], shape: Mesh, up: np.ndarray) -> ObjectArea:
    """Move views and a shape from the world to a frame with z up, diameter 1 and its origin in the middle of the box.

    x runs along the long side of the smallest rectangle around the shape's footprint, and y away from the first view.
    """
    level = look_at(np.zeros(3), up, views[0].T_camera_object.rotation[0]).rotation[:2]
    footprint = (shape.vertices - shape.centre) @ level.T / shape.radius
    corners = cv2.boxPoints(cv2.minAreaRect(footprint.astype(np.float32))).astype(float)
    x = max(corners[1] - corners[0], corners[2] - corners[1], key=lambda side: side @ side) @ level
    x /= np.copysign(np.linalg.norm(x), -np.cross(up, x) @ views[0].direction(shape.centre))
    R_world_object = np.column_stack([x, np.cross(up, x), up])
    turned = Mesh(shape.vertices @ R_world_object, shape.faces)
    area = ObjectArea(
        [],
        Mesh((turned.vertices - turned.centre) / turned.diameter, shape.faces),
        Pose(R_world_object, R_world_object @ turned.centre),
        turned.diameter,
    )
    return replace(area, views=[replace(view, T_camera_object=area.to_object(view.T_camera_object)) for view in views])
