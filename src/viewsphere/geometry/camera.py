"""The camera: x right, y down, z forward, and pixel centres at integers."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike

from viewsphere.errors import InputError

CameraOrigin = Literal["given", "exif", "estimated", "assumed"]

# A phone's main lens: 28 mm on the 43.3 mm diagonal of 35 mm film.
ASSUMED_FOCAL_PER_DIAGONAL = 0.65


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels of an image of this size.

    `distortion` is OpenCV's (k1, k2, p1, p2, k3, k4, k5, k6), or (k1, k2, k3, k4) of its fisheye model. Trailing
    zeros may be left out. `origin` says where the numbers came from.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    origin: CameraOrigin = "given"

    def __post_init__(self) -> None:
        for name, kind in {"width": int, "height": int, "fx": float, "fy": float, "cx": float, "cy": float}.items():
            object.__setattr__(self, name, kind(getattr(self, name)))
        distortion = np.ravel(self.distortion).astype(float).tolist()
        while distortion and not distortion[-1]:
            distortion.pop()
        object.__setattr__(self, "distortion", tuple(distortion))
        numbers = [self.width, self.height, self.fx, self.fy, self.cx, self.cy, *self.distortion]
        if not all(map(math.isfinite, numbers)) or min(numbers[:4]) <= 0:
            raise InputError(f"A camera needs finite numbers and a positive size and focal length, not {self}.")
        if len(self.distortion) > (4 if self.fisheye else 8):
            raise InputError("Calibrate with at most 8 distortion coefficients, or 4 for a fisheye lens.")

    @staticmethod
    def from_matrix(matrix: ArrayLike, width: int, height: int, distortion: ArrayLike = ()) -> "Camera":
        """From OpenCV's camera matrix (3, 3)."""
        K = np.asarray(matrix, np.float64).reshape(3, 3)
        return Camera(width, height, K[0, 0], K[1, 1], K[0, 2], K[1, 2], tuple(np.ravel(distortion)))

    @staticmethod
    def centred(width: int, height: int, focal_px: float, origin: CameraOrigin = "given") -> "Camera":
        return Camera(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2, origin=origin)

    @staticmethod
    def assumed(width: int, height: int) -> "Camera":
        return Camera.centred(width, height, ASSUMED_FOCAL_PER_DIAGONAL * np.hypot(width, height), "assumed")

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def coefficients(self) -> np.ndarray:
        """The distortion, padded to the length that OpenCV takes."""
        return np.array(self.distortion + (0.0,) * ((4 if self.fisheye else 8) - len(self.distortion)))

    def resized(self, width: int, height: int) -> "Camera":
        """The camera of the same picture, resampled to another size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)

    def fits(self, width: int, height: int) -> bool:
        """Whether an image of this size can be this camera's picture, resampled and rounded to whole pixels."""
        return abs(width * self.height / (height * self.width) - 1) <= 2 / min(width, height, self.width, self.height)

    def cropped(self, left: int, top: int, width: int, height: int) -> "Camera":
        return replace(self, width=width, height=height, cx=self.cx - left, cy=self.cy - top)

    def project(self, points_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels (..., 2) of points (..., 3), and whether each point is in front of the camera."""
        in_front = points_camera[..., 2] > 1e-12
        plane = points_camera[..., :2] / np.where(in_front, points_camera[..., 2], 1)[..., None]
        if self.distortion or self.fisheye:
            plane = self._distort(plane)
        return plane * (self.fx, self.fy) + (self.cx, self.cy), in_front

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """The points (..., 3) at z = 1 that project to pixels (..., 2)."""
        pixels = np.asarray(pixels, np.float64)
        if pixels.size and (self.distortion or self.fisheye):
            undistort = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
            until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-8)
            flat = np.ascontiguousarray(pixels).reshape(-1, 1, 2)
            plane = undistort(flat, self.matrix, self.coefficients, criteria=until).reshape(pixels.shape)
        else:
            plane = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        return np.concatenate([plane, np.ones_like(plane[..., :1])], axis=-1)

    def _distort(self, plane: np.ndarray) -> np.ndarray:
        x, y = plane[..., 0], plane[..., 1]
        r2 = x * x + y * y
        if self.fisheye:
            radius = np.sqrt(np.maximum(r2, 1e-24))
            angle = np.arctan(radius)
            return plane * (angle * np.polyval([*self.coefficients[::-1], 1], angle**2) / radius)[..., None]
        k1, k2, p1, p2, k3, k4, k5, k6 = self.coefficients
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        tangential_x, tangential_y = 2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
        return np.stack([x * radial + tangential_x, y * radial + tangential_y], axis=-1)
