"""The result of a search."""

from dataclasses import dataclass, field

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.model import Model, Unit


@dataclass(frozen=True, eq=False)
class Detection:
    model: Model = field(repr=False)
    probability: float
    """The chance that this object is at this place. How sure the rotation is stands in `covariance`."""
    T_camera_object: Pose
    covariance: np.ndarray = field(repr=False)
    """(6, 6): translation, then rotation about the object's origin, both in camera axes."""
    camera: Camera
    """The camera that the pose holds for. `camera.origin` says whether its focal length was assumed."""

    @property
    def object(self) -> str:
        return self.model.name

    @property
    def unit(self) -> Unit:
        return self.model.unit
