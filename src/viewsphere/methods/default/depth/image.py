"""A depth image, ready to be searched."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.imaging.observation import Observation

# What is erased lies this near, in metres, so it hides whatever else is supposed to be there.
ERASED_M = 0.001


class DepthImage(NamedTuple):
    z: np.ndarray
    """float32 (height, width), in metres, and 0 where it is not known."""
    lens: tuple[float, float, float, float]
    """fx, fy, cx and cy of a camera without distortion."""

    @staticmethod
    def of(observation: Observation) -> "DepthImage":
        depth, camera = observation.depth, observation.camera
        if depth is None:
            return NO_DEPTH
        if camera.distortion or camera.fisheye:
            depth = cv2.remap(depth, _distorted_pixels(camera), None, cv2.INTER_NEAREST)
        return DepthImage(depth, (camera.fx, camera.fy, camera.cx, camera.cy))

    @property
    def exists(self) -> bool:
        return bool(self.z.size)

    @property
    def camera(self) -> Camera:
        return Camera(self.z.shape[1], self.z.shape[0], *self.lens)

    def erased(self, outlines: Sequence[list[np.ndarray]]) -> "DepthImage":
        """The surfaces of other objects support no further one."""
        if not self.exists:
            return self
        z, camera = self.z.copy(), self.camera
        for rims in outlines:
            cv2.fillPoly(z, [camera.project(rim)[0].round().astype(np.int32) for rim in rims], (ERASED_M,))
        return self._replace(z=z)


NO_DEPTH = DepthImage(np.zeros((0, 0), np.float32), (1.0, 1.0, 0.0, 0.0))


@lru_cache(maxsize=8)
def _distorted_pixels(camera: Camera) -> np.ndarray:
    pixels = np.indices((camera.width, camera.height)).T
    return camera.project(replace(camera, distortion=(), fisheye=False).rays(pixels))[0].astype(np.float32)
