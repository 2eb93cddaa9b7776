"""What one camera saw at one moment."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class Observation:
    image: np.ndarray
    """RGB uint8 (height, width, 3), contiguous."""
    camera: Camera
    time: float | None = None
    """In seconds, from any start."""

    def cropped(self, left: int, top: int, width: int, height: int, shrink: int = 1) -> "Observation":
        """A part of this size in its own pixels, each of which is the mean of `shrink`² of these."""
        part = self.image[top : top + height * shrink, left : left + width * shrink]
        camera = self.camera.cropped(left, top, part.shape[1], part.shape[0]).resized(width, height)
        return replace(self, image=cv2.resize(part, (width, height), interpolation=cv2.INTER_AREA), camera=camera)
