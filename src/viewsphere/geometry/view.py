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
        # Sampling finely and then averaging avoids aliasing without blurring the whole original.
        fine = size * int(np.clip(np.ceil(self.camera.fx / camera.fx - 0.25), 1, 6))
        grid = np.dstack(np.meshgrid(np.arange(fine), np.arange(fine)))
        pixels, in_front = self.camera.project(camera.resized(fine, fine).rays(grid) @ R_original_turned.T)
        lookup = np.where(in_front[..., None], pixels, -9).astype(np.float32)

        def resample(source: np.ndarray, border: int) -> np.ndarray:
            sampled = cv2.remap(source, lookup[..., 0], lookup[..., 1], cv2.INTER_LINEAR, borderMode=border)
            return cv2.resize(sampled, (size, size), interpolation=cv2.INTER_AREA)

        image = resample(self.image, cv2.BORDER_REPLICATE)
        mask = None if self.mask is None else resample(self.mask * np.uint8(255), cv2.BORDER_CONSTANT) > 127
        T_turned_object = Pose(R_original_turned.T, np.zeros(3)) @ self.T_camera_object
        return View(image, camera, T_turned_object, mask, self.frame, self.occluded)


def spread_views(views: Sequence[View], centre: np.ndarray, count: int) -> list[View]:
    """At most `count` of the views, in their order, chosen so that their directions lie far apart."""
    if len(views) <= count:
        return list(views)
    directions = np.array([view.direction(centre) for view in views])
    chosen, closeness = [0], directions @ directions[0]
    while len(chosen) < count:
        closeness[chosen[-1]] = np.inf
        chosen.append(int(closeness.argmin()))
        closeness = np.maximum(closeness, directions @ directions[chosen[-1]])
    return [views[index] for index in sorted(chosen)]
