"""Photos whose poses are known: what the BOP, COLMAP and nerfstudio readers return."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from viewsphere.capture.frames import at_most
from viewsphere.compute.threads import batched_map
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View
from viewsphere.io.media.photo import Photo
from viewsphere.io.media.pixels import fitted_camera, resample
from viewsphere.io.media.video import VideoFrame
from viewsphere.io.ros.frames import RosFrame

# Together these keep the views of one capture under 600 MB.
MAX_VIEWS = 200
MAX_VIEW_PIXELS = 750_000
# Rotations printed with four decimals are off by less than this; a scaled or sheared matrix is off by more.
ROTATION_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class PosedPhoto:
    photo: Photo | VideoFrame | RosFrame
    camera: Camera
    T_camera_world: Pose
    mask: Photo | None = None
    """An image to read as a mask, which may be the photo itself."""
    occluded: bool = False
    capture: int = 0

    @property
    def fitted_camera(self) -> Camera:
        """Rescaled, if the photo has been reduced since it was posed."""
        return fitted_camera(self.camera, self.photo.size, self.photo.orientation, self.photo.path)


@dataclass(frozen=True, eq=False)
class PosedPhotos:
    photos: list[PosedPhoto]
    metres: bool
    """Whether the format fixes the unit. If it does, its frame is the object's own, too."""
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    """(n_points, 3) in the world, if the format has any."""


def checked_pose(rotation: np.ndarray, translation: np.ndarray, where: str) -> Pose:
    """A pose from outside, with the rounding of its rotation removed."""
    rotation = np.reshape(rotation, (3, 3))
    if not (np.isfinite(translation).all() and np.abs(translation).max() < 1e12 and np.abs(rotation).max() < 2):
        raise InputError(f"The pose of {where} holds numbers that no rotation and translation have.")
    u, stretches, vt = np.linalg.svd(rotation)
    if np.abs(stretches - 1).max() > ROTATION_TOLERANCE or np.linalg.det(rotation) < 0:
        raise InputError(f"The pose of {where} is not rigid: its rotation is scaled, sheared or mirrored.")
    return Pose(u @ vt, translation)


def load_views(photos: Iterable[PosedPhoto]) -> list[View]:
    """Views of bounded size, without those whose mask is empty."""
    return [view for view in batched_map(_load_view, photos) if view.mask is None or view.mask.any()]


def mask_coverage(mask: Photo, photo: Photo | VideoFrame | RosFrame, size: tuple[int, int]) -> np.ndarray:
    """How much of each pixel is the object's, from 0 to 255."""
    if not Camera.assumed(*photo.size).fits(*mask.size):
        sizes = ["{}×{}".format(*picture.size) for picture in (mask, photo)]
        raise InputError(f"The mask {mask.path} is {sizes[0]}, which does not fit {photo.path} at {sizes[1]}.")
    return mask.coverage(size)


def _load_view(posed: PosedPhoto) -> View:
    photo = posed.photo
    # A mask says where to crop, so more pixels can be kept on the object.
    size = at_most(photo.size, MAX_VIEW_PIXELS * (4 if posed.mask else 1))
    mask = mask_coverage(posed.mask, photo, size) > 127 if posed.mask else None
    camera = posed.fitted_camera.resized(*size)
    return _bounded(View(photo.rgb(size), camera, posed.T_camera_world, mask, photo.index, posed.occluded))


def _bounded(view: View) -> View:
    """Cropped to the object's surroundings, then reduced, if it has too many pixels."""
    if view.camera.width * view.camera.height <= MAX_VIEW_PIXELS * 1.01:
        return view
    image, mask, camera = view.image, view.mask, view.camera
    if mask is not None and mask.any():
        rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
        margin = max(np.ptp(rows), np.ptp(columns)) // 2 + 8
        top, left = max(rows[0] - margin, 0), max(columns[0] - margin, 0)
        window = np.s_[top : rows[-1] + margin, left : columns[-1] + margin]
        image, mask = image[window].copy(), mask[window]
        camera = camera.cropped(left, top, *image.shape[1::-1])
    size = at_most((camera.width, camera.height), MAX_VIEW_PIXELS)
    mask = None if mask is None else resample(mask * np.uint8(255), size) > 127
    return replace(view, image=resample(image, size), mask=mask, camera=camera.resized(*size))
