"""How far a found pose is from the true one, by the papers' rule."""

from typing import NamedTuple

import numpy as np

from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View

# The rule of Grzegorzek's paper.
MAX_ROTATION_DEG, MAX_SHIFT_PX = 15, 10


class PoseError(NamedTuple):
    rotation_deg: float
    """The whole rotation, roll included."""
    shift_px: float
    """Of the object's origin in the image."""

    @staticmethod
    def of(T_camera_object: Pose, truth: View) -> "PoseError":
        origins = np.array([T_camera_object.translation, truth.T_camera_object.translation])
        found, true = truth.camera.project(origins)[0]
        rotation_deg = np.degrees(T_camera_object.angle_to(truth.T_camera_object))
        return PoseError(float(rotation_deg), float(np.linalg.norm(found - true)))

    @property
    def is_localised(self) -> bool:
        return self.rotation_deg <= MAX_ROTATION_DEG and self.shift_px <= MAX_SHIFT_PX
