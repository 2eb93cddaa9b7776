"""Searching an image of any size in bounded memory: a reduced copy is searched, and the answer restated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from viewsphere.detection.checks import checked_camera, checked_image
from viewsphere.detection.detection import Detection
from viewsphere.detection.limits import Limits
from viewsphere.detection.packed import PackedVisibility
from viewsphere.detection.visibility import Visibility
from viewsphere.geometry.camera import Camera
from viewsphere.imaging.observation import Observation
from viewsphere.imaging.reduction import reduced_in_bands, size_within

# A search takes about 24 bytes a pixel. This leaves the 24 megapixels of many cameras whole.
MAX_SEARCHED_PIXELS = 25_000_000
# An image of which only a region is searched keeps more of its detail.
MAX_HELD_PIXELS = 64_000_000

Size = tuple[int, int]
Find = Callable[..., list[Detection]]
"""`Recognizer.find`, with its options. It still takes an image, a camera and a `region`."""


def held_size(size: Size, region: Sequence[float] | None = None) -> Size:
    return size_within(size, MAX_SEARCHED_PIXELS if region is None else MAX_HELD_PIXELS)


def is_large(image: Any, region: Sequence[float] | None) -> bool:
    if not (isinstance(image, np.ndarray) and image.ndim >= 2 and image.size):
        return False
    size = image.shape[1], image.shape[0]
    return held_size(size, region) != size


def find_in_large_array(
    find: Find, image: np.ndarray, camera: Camera | np.ndarray | None, region: Sequence[float] | None
) -> list[Detection]:
    """The array is never copied whole, even if it is grey or a view with its colours reversed."""
    height, width = image.shape[:2]
    whole = checked_camera(camera, width, height)
    small = reduced_in_bands(lambda rows: checked_image(image[rows]), height, held_size((width, height), region))
    return find_in_reduced(find, small, whole, region)


def find_in_reduced(find: Find, small: np.ndarray, whole: Camera, region: Sequence[float] | None) -> list[Detection]:
    """`small` is the picture of the camera `whole`, in whose pixels the region and the detections are."""
    height, width = small.shape[:2]
    if region is not None:
        # So that a region outside the picture is refused in the user's own numbers.
        Limits(region).window(whole)
        scales = np.tile([width / whole.width, height / whole.height], 2)
        region = ((np.ravel(region) + 0.5) * scales - 0.5).tolist()
    return [_enlarged(detection, whole) for detection in find(small, whole.resized(width, height), region=region)]


def searchable(observation: Observation) -> Observation:
    """What a method is handed. Its hypotheses are in rays and poses, which hold at any size."""
    image, camera = observation.image, observation.camera
    if not is_large(image, None):
        return observation
    size = held_size((camera.width, camera.height))
    return observation.with_image(reduced_in_bands(image.__getitem__, camera.height, size))


def _enlarged(detection: Detection, whole: Camera) -> Detection:
    # The search may have chosen another lens.
    is_same = detection.camera == whole.resized(detection.camera.width, detection.camera.height)
    camera = whole if is_same else detection.camera.resized(whole.width, whole.height)
    footprint = detection.model.footprint(camera, detection.T_camera_object)
    visibility = detection.visibility and _EnlargedVisibility(footprint, searched=detection.visibility)
    return replace(detection, camera=camera, visibility=visibility)


@dataclass(frozen=True, eq=False)
class _EnlargedVisibility(Visibility):
    searched: Visibility | PackedVisibility = field(kw_only=True)

    @cached_property
    def fraction(self) -> float:
        return self.searched.fraction

    @cached_property
    def match(self) -> float | None:
        return self.searched.match

    def difference(self) -> np.ndarray | None:
        small = self.searched.difference()
        return None if small is None else self._at_full_size(small)

    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        shown, hidden = (self._at_full_size(mask.view(np.uint8)).view(bool) for mask in self.searched.masks())
        return shown, hidden

    def packed(self) -> PackedVisibility:
        camera = self.footprint.camera
        return self.searched.packed()._replace(size=(camera.width, camera.height), bounds=self.bounds)

    def _at_full_size(self, small: np.ndarray) -> np.ndarray:
        camera = self.footprint.camera
        return cv2.resize(small, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
