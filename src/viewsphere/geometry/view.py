"""Posed, masked views: what every capture ends in and every density learns from."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, turn_towards


@dataclass(frozen=True, eq=False)
class View:
    """An RGB uint8 image, and the boolean mask (height, width) of the object's visible pixels if it is known.

    `frame` is the view's number in its source. `occluded` says that something hides part of the object, so that a
    pixel outside the mask need not be outside the object's outline.
    """

    image: np.ndarray
    camera: Camera
    T_camera_object: Pose
    mask: np.ndarray | None = None
    frame: int = 0
    occluded: bool = False

    def direction(self, centre: np.ndarray) -> np.ndarray:
        """The unit vector from a point of the object to the camera, in the object's frame."""
        offset = self.T_camera_object.inverse().translation - centre
        return offset / np.linalg.norm(offset)

    def facing(self, centre: np.ndarray, radius: float, size: int) -> "View":
        """The square view of a pinhole camera turned to look at `centre`, with `radius` filling half its width.

        Appearance in it depends on the viewing direction alone. The mask is false beyond the original's border.
        """
        ray = self.T_camera_object.apply(centre)
        camera = Camera.centred(size, size, size / 2 * np.linalg.norm(ray) / radius)
        R_original_turned = turn_towards(ray)
        image, within = resample_turned(self.image, self.camera, R_original_turned, camera)
        mask = None
        if self.mask is not None:
            soft, _ = resample_turned(self.mask * np.uint8(255), self.camera, R_original_turned, camera)
            mask = within & (soft > 127)
        T_turned_object = Pose(R_original_turned.T, np.zeros(3)) @ self.T_camera_object
        return View(image, camera, T_turned_object, mask, self.frame, self.occluded)


def resample_turned(
    source: np.ndarray, original: Camera, R_original_turned: np.ndarray, turned: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """A picture as a turned pinhole camera in the same place sees it, and where that lies within the picture."""
    # Halving first avoids aliasing, and costs less than sampling finely.
    while original.fx > 1.6 * turned.fx and min(original.width, original.height) > 16:
        even = original.cropped(0, 0, original.width // 2 * 2, original.height // 2 * 2)
        original = even.resized(even.width // 2, even.height // 2)
        size = original.width, original.height
        source = cv2.resize(source[: even.height, : even.width], size, interpolation=cv2.INTER_AREA)
    rectify = cv2.fisheye.initUndistortRectifyMap if original.fisheye else cv2.initUndistortRectifyMap
    lens = original.matrix, original.coefficients
    x, y = rectify(*lens, R_original_turned.T, turned.matrix, (turned.width, turned.height), cv2.CV_32FC1)
    within = (x > -0.5) & (x < original.width - 0.5) & (y > -0.5) & (y < original.height - 0.5)
    return cv2.remap(source, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), within


def spread_views(views: Sequence[View], centre: np.ndarray, count: int) -> list[View]:
    """At most `count` of the views, in their order, chosen so that their directions lie far apart."""
    if len(views) <= count:
        return list(views)
    chosen = spread_out(np.array([view.direction(centre) for view in views]), count)
    return [views[index] for index in sorted(chosen)]


def spread_out(directions: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` unit vectors (n, 3), each the farthest from those before it."""
    chosen, closeness = [0], directions @ directions[0]
    while len(chosen) < min(count, len(directions)):
        closeness[chosen[-1]] = np.inf
        chosen.append(int(closeness.argmin()))
        closeness = np.maximum(closeness, directions @ directions[chosen[-1]])
    return np.array(chosen)
