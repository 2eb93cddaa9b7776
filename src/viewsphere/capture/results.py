"""What the ways of capturing return."""

from dataclasses import dataclass

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """Cameras and points in one world frame, of arbitrary origin, orientation and scale."""

    cameras: dict[int, Camera]
    """By frame, for every frame that got a pose, in pixels of the full-size frame."""
    T_camera_world: dict[int, Pose]
    """By frame."""
    views: list[View]
    """A bounded number of sharp frames spread over the path, perhaps reduced, unmasked, and posed in the world."""
    points: np.ndarray
    """(n_points, 3), on the object and around it."""


@dataclass(frozen=True, eq=False)
class PosedObject:
    """From a capture that finds poses and masks together. All is in the object's frame, in which its diameter is 1."""

    cameras: dict[int, Camera]
    """By frame, for every frame that got a pose, in pixels of the full-size frame."""
    T_camera_object: dict[int, Pose]
    """By frame."""
    views: list[View]
    """Masked."""
    shape: Mesh
