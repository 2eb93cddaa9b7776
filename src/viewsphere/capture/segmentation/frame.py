"""The object's own frame, and the views and shape expressed in it."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from viewsphere.capture.record import Capture, FramePose
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, look_at
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View


def upright_capture(views: Sequence[View], shape: Mesh, up: np.ndarray) -> Capture:
    """Move views and a shape from the world to a frame with z up, diameter 1 and its origin in the middle of the box.

    x runs along the long side of the smallest rectangle around the shape's footprint, and y away from the first view.
    `S_given_capture` leads back to the world.
    """
    level = look_at(np.zeros(3), up, views[0].T_camera_object.rotation[0]).rotation[:2]
    footprint = (shape.vertices - shape.centre) @ level.T / shape.radius
    corners = cv2.boxPoints(cv2.minAreaRect(footprint.astype(np.float32))).astype(float)
    x = max(corners[1] - corners[0], corners[2] - corners[1], key=lambda side: side @ side) @ level
    x /= np.copysign(np.linalg.norm(x), -np.cross(up, x) @ views[0].direction(shape.centre))
    R_world_object = np.column_stack([x, np.cross(up, x), up])
    turned = Mesh(shape.vertices @ R_world_object, shape.faces)
    S_world_object = Similarity(turned.diameter, R_world_object, R_world_object @ turned.centre)
    moved = [replace(view, T_camera_object=object_pose(view.T_camera_object, S_world_object)) for view in views]
    poses = [FramePose(view.frame, view.T_camera_object, view.camera) for view in moved]
    upright = Mesh((turned.vertices - turned.centre) / turned.diameter, shape.faces)
    return Capture(moved, upright, poses, S_given_capture=S_world_object)


def object_pose(T_camera_world: Pose, S_world_object: Similarity) -> Pose:
    """`T_camera_object`, in the object's unit."""
    pose = T_camera_world @ Pose(S_world_object.rotation, S_world_object.translation)
    return Pose(pose.rotation, pose.translation / S_world_object.scale)
