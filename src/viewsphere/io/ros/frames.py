"""An image message, with the CameraInfo and depth that go with it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.imaging.registration import registered
from viewsphere.io.media.pixels import Orientation, Size, resample
from viewsphere.io.ros.camera_info import camera_for
from viewsphere.io.ros.images import depth_of, image_size, rgb_of


class DepthTopic(NamedTuple):
    name: str
    metres: float | None = None
    """Of each step, if it is not as ROS has it."""
    info: Any = None
    T_colour_depth: Pose | None = None
    """With the CameraInfo, for a sensor whose pixels are not the colour camera's."""

    def aligned(self, message: Any, colour: Camera) -> np.ndarray:
        depth = depth_of(message, self.name, self.metres)
        if self.T_colour_depth is None:
            return depth
        if not (camera := camera_for(self.info, self.name, (depth.shape[1], depth.shape[0]))):
            raise InputError(f"The camera of {self.name} is not calibrated. Search with --no-depth.")
        return registered(depth, camera, colour, self.T_colour_depth)


@dataclass(frozen=True, eq=False)
class RosFrame:
    """As a `Frame`. Nothing is decoded until it is asked for, so one that is dropped costs nothing."""

    path: Path
    index: int
    time: float
    topic: str
    message: Any
    info: Any = None
    depth_topic: DepthTopic | None = None
    depth_message: Any = None
    orientation = Orientation()

    @cached_property
    def size(self) -> Size:
        return image_size(self.message, self.topic)

    @property
    def camera(self) -> Camera | None:
        return None if self.info is None else camera_for(self.info, self.topic, self.size)

    def grey(self, size: Size) -> np.ndarray:
        return cv2.cvtColor(self.rgb(size), cv2.COLOR_RGB2GRAY)

    def rgb(self, size: Size) -> np.ndarray:
        return resample(rgb_of(self.message, self.topic), size)

    def depth(self, camera: Camera) -> np.ndarray | None:
        """In metres, as the colour camera sees it. Without that camera's calibration it is of no use."""
        if self.depth_topic is None or self.depth_message is None or camera.origin == "assumed":
            return None
        return self.depth_topic.aligned(self.depth_message, camera)
