"""Shots: the frames that take part in bundle adjustment, and the pictures kept of some of them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.frames import ArrayFrame, Frame, at_most
from viewsphere.geometry.camera import Camera

VIEW_PIXELS = 1280 * 800
KEPT_PIXELS = 1920 * 1088
MAX_PICTURES = 100


@dataclass(frozen=True)
class Optics:
    """A full-size camera as first known, and the size at which features are measured.

    The geometry works in plane coordinates: working pixels from the principal point, with whatever distortion is
    already known taken out. A lens is then just a focal length and one radial coefficient.
    """

    camera: Camera
    size: tuple[int, int]

    @property
    def focal_px(self) -> float:
        return self.camera.fx * self.size[0] / self.camera.width

    @property
    def fixed(self) -> bool:
        return self.camera.origin == "given"

    @property
    def lens_key(self) -> tuple[float, ...]:
        """Equal for pictures that share a lens, whether they were taken upright or on their side."""
        return *sorted((self.camera.width, self.camera.height)), round(self.camera.fx, 1), self.fixed

    def to_plane(self, pixels: np.ndarray) -> np.ndarray:
        return self.camera.resized(*self.size).rays(pixels)[..., :2] * self.focal_px

    def with_lens(self, lens: np.ndarray) -> Camera:
        """The full-size camera with an estimated (focal length, k1)."""
        if self.fixed:
            return self.camera
        zoom = lens[0] / self.focal_px
        fx, fy = self.camera.fx * zoom, self.camera.fy * zoom
        return replace(self.camera, fx=fx, fy=fy, distortion=(lens[1],), origin="estimated", focal_doubt=0)


def optics_of(frame: Frame, camera: Camera | None, size: tuple[int, int]) -> Optics:
    """From the caller's camera, else the frame's own, else a phone's usual lens.

    A camera that is only a starting value loses its distortion, which is estimated afresh. One for pictures of another
    shape, such as those taken with the phone on its side, still gives a starting value.
    """
    width, height = frame.size
    if camera is None or (camera.origin != "given" and frame.camera):
        camera = frame.camera or Camera.assumed(width, height)
    if abs(camera.width * height / (camera.height * width) - 1) > 0.01:
        focal_px = camera.fx * max(frame.size) / max(camera.width, camera.height)
        camera = Camera.centred(width, height, focal_px, "assumed")
    if camera.origin != "given":
        camera = replace(camera, distortion=(), fisheye=False)
    return Optics(camera if frame.size == (camera.width, camera.height) else camera.resized(width, height), size)


class Shot(NamedTuple):
    frame: int
    optics: Optics


class AlbumPicture(NamedTuple):
    frame: Frame
    grey: np.ndarray
    """At the working size."""
    sharpness: float

    @staticmethod
    def of(frame: Frame, grey: np.ndarray) -> "AlbumPicture":
        """Most pictures are never needed in colour, so a frame is converted only if it is too large to keep."""
        if frame.size[0] * frame.size[1] > KEPT_PIXELS:
            frame = ArrayFrame(frame.index, view_of(frame))
        return AlbumPicture(frame, grey, sharpness(grey))


def view_of(frame: Frame) -> np.ndarray:
    return frame.rgb(at_most(frame.size, VIEW_PIXELS))


def sharpness(grey: np.ndarray) -> float:
    """The root mean square of the Laplacian. It compares only between pictures of much the same scene."""
    return cv2.norm(cv2.Laplacian(grey, cv2.CV_16S)) / np.sqrt(grey.size)


def clarity(pictures: dict[int, AlbumPicture], wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The wanted shots that have pictures, and the sharpness of each as a share of the best among its neighbours."""
    shots = np.array([shot for shot in pictures if wanted[shot]], int)
    sharp = np.array([pictures[shot].sharpness for shot in shots]) + 1e-6
    return shots, sharp / np.array([sharp[max(n - 3, 0) : n + 4].max() for n in range(len(shots))])


@dataclass
class Album:
    """Pictures by shot, bounded in number and spread over the whole capture."""

    pictures: dict[int, AlbumPicture] = field(default_factory=dict)

    def add(self, shot: int, picture: AlbumPicture) -> None:
        """When the album is full, the picture that leaves the smallest gap goes, and a blurred one sooner."""
        self.pictures[shot] = picture
        if len(self.pictures) > MAX_PICTURES:
            shots = np.array(list(self.pictures))
            sharp = np.array([picture.sharpness for picture in self.pictures.values()]) + 1e-6
            worth = (shots[2:] - shots[:-2]) * sharp[1:-1] / (sharp[2:] + sharp[:-2])
            del self.pictures[shots[1 + worth.argmin()]]
