"""From pixels as a file stores them to upright pixels of the wanted size."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera

Size = tuple[int, int]
"""Width, then height."""


class Orientation(NamedTuple):
    """The steps that make a stored picture upright, in this order."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    def size(self, size: Size) -> Size:
        """The upright size of a stored size, or the reverse."""
        return (size[1], size[0]) if self.transpose else size

    def image(self, stored: np.ndarray) -> np.ndarray:
        image = cv2.transpose(stored) if self.transpose else stored
        if self.mirror_x or self.mirror_y:
            image = cv2.flip(image, -1 if self.mirror_x and self.mirror_y else int(self.mirror_x))
        return np.ascontiguousarray(image)

    def camera(self, stored: Camera) -> Camera:
        """The camera of the upright picture."""
        order = slice(None, None, -1 if self.transpose else 1)
        signs = np.where([self.mirror_x, self.mirror_y], -1, 1)
        width, height = self.size((stored.width, stored.height))
        fx, fy = [stored.fx, stored.fy][order]
        middle = (np.array([width, height]) - 1) / 2
        cx, cy = middle + signs * ([stored.cx, stored.cy][order] - middle)
        distortion = stored.coefficients.astype(float)
        if not stored.fisheye:
            # The tangential terms (p2, p1) turn as a vector (x, y) does.
            distortion[[3, 2]] = signs * distortion[[3, 2]][order]
        return replace(stored, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, distortion=tuple(distortion))


def resample(image: np.ndarray, size: Size) -> np.ndarray:
    """Halve until within a factor of two, then interpolate. Several times quicker than averaging at an odd ratio."""
    while image.shape[1::-1] != size:
        step = max(size[0], (image.shape[1] + 1) // 2), max(size[1], (image.shape[0] + 1) // 2)
        image = cv2.resize(image, step, interpolation=cv2.INTER_LINEAR)
    return image


def fitted_camera(camera: Camera, size: Size, orientation: Orientation, path: Path) -> Camera:
    """A calibration for an upright picture of this size: rescaled, and turned if it describes the stored pixels."""
    for candidate in (camera, orientation.camera(camera)):
        if candidate.fits(*size):
            return candidate.resized(*size)
    raise InputError(
        f"The calibration is for {camera.width}×{camera.height} images, but {path} is {size[0]}×{size[1]}: it was "
        "cropped, turned or taken with another camera. Calibrate in the mode that you record in."
    )
