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

# A large photo is worked on in bands of this many pixels, whose intermediate copies stay in the processor's cache.
BAND_PIXELS = 2**17


class Orientation(NamedTuple):
    """The steps that make a stored picture upright, in this order."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    def size(self, size: Size) -> Size:
        """The upright size of a stored size, or the reverse."""
        return (size[1], size[0]) if self.transpose else size

    def inverse(self) -> "Orientation":
        """The steps that take an upright picture back to the stored one."""
        return Orientation(True, self.mirror_y, self.mirror_x) if self.transpose else self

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


# By EXIF's number.
ORIENTATIONS = {
    1: Orientation(),
    2: Orientation(mirror_x=True),
    3: Orientation(mirror_x=True, mirror_y=True),
    4: Orientation(mirror_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, mirror_x=True),
    7: Orientation(transpose=True, mirror_x=True, mirror_y=True),
    8: Orientation(transpose=True, mirror_y=True),
}


def bands(width: int, height: int) -> list[slice]:
    """Of about equal height, and of three rows or more if the picture has them."""
    count = max(height // max(BAND_PIXELS // width, 3), 1)
    return [slice(height * n // count, height * (n + 1) // count) for n in range(count)]


def resample(image: np.ndarray, size: Size) -> np.ndarray:
    """Halve until within a factor of two, then interpolate. Several times quicker than averaging at an odd ratio."""
    while image.shape[1::-1] != size:
        step = max(size[0], (image.shape[1] + 1) // 2), max(size[1], (image.shape[0] + 1) // 2)
        image = cv2.resize(image, step, interpolation=cv2.INTER_LINEAR)
    return image


def fitted_camera(
    camera: Camera, size: Size, orientation: Orientation, path: Path, made_in: Orientation | None = None
) -> Camera:
    """A calibration, turned and rescaled for an upright picture of this size and orientation.

    It describes upright pictures whose orientation was `made_in`, or this very one if that is None. A lens stays with
    the stored pixels, however the camera is held.
    """
    stored = made_in.inverse().camera(camera) if made_in and made_in != ORIENTATIONS[1] else camera
    turned = orientation.camera(stored)
    for candidate in (camera, turned) if made_in in (None, orientation) else (turned, camera):
        if candidate.fits(*size):
            return candidate.resized(*size)
    raise InputError(
        f"The calibration is for {camera.width}×{camera.height} images, but {path} is {size[0]}×{size[1]}: it was "
        "cropped, turned or taken with another camera. Calibrate in the mode that you record in."
    )
