"""nerfstudio's transforms.json, and the Instant NGP and Blender files that it grew from.

Its matrices take the camera to the world, its camera has y up and looks along -z, and its top-left pixel's centre is
(0.5, 0.5).
"""

import math
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io.datasets.posed import PosedPhoto, PosedPhotos, checked_pose
from viewsphere.io.files import read_json
from viewsphere.io.media.photo import PHOTO_SUFFIXES, Photo, natural_order

_FROM_OPENCV_AXES = np.diag([1.0, -1.0, -1.0])
_PERSPECTIVE = {"OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"}
_Row = tuple[float, float, float, float]
_Path = Annotated[str, msgspec.Meta(min_length=1, max_length=250, pattern="^[^\0]*$")]


class _Lens(msgspec.Struct, kw_only=True):
    """Stated for the whole file, or for one frame, which wins."""

    fl_x: float | None = None
    fl_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    w: float | None = None
    h: float | None = None
    camera_angle_x: float | None = None
    camera_model: str | None = None
    is_fisheye: bool | None = None
    k1: float | None = None
    k2: float | None = None
    k3: float | None = None
    k4: float | None = None
    p1: float | None = None
    p2: float | None = None


class _Frame(_Lens):
    file_path: _Path
    transform_matrix: Annotated[list[_Row], msgspec.Meta(min_length=3, max_length=4)]
    mask_path: _Path | None = None


class _Transforms(_Lens):
    frames: Annotated[list[_Frame], msgspec.Meta(min_length=1)]


def find_transforms(path: Path) -> Path | None:
    candidates = [path / "transforms.json", path / "transforms_train.json"] if path.is_dir() else [path]
    return next((file for file in candidates if file.suffix.lower() == ".json" and file.is_file()), None)


def read_poses(path: Path, images: Path | None = None) -> PosedPhotos:
    """Frames are numbered in the natural order of their names."""
    transforms = read_json(path, _Transforms)
    photos = []
    for index, frame in enumerate(sorted(transforms.frames, key=lambda frame: natural_order(frame.file_path))):
        where = f"{frame.file_path} in {path}"
        if frame.transform_matrix[3:] not in ([], [(0, 0, 0, 1)]):
            raise InputError(f"The transform_matrix of {where} must end in the row 0, 0, 0, 1. Is it transposed?")
        matrix = np.array(frame.transform_matrix)
        T_world_camera = checked_pose(matrix[:3, :3] @ _FROM_OPENCV_AXES, matrix[:3, 3], where)
        photo = Photo(index, _image_path(path, frame.file_path, images), as_stored=True)
        camera = _camera(frame, transforms, photo, where)
        mask = Photo(index, path.parent / frame.mask_path.replace("\\", "/")) if frame.mask_path else None
        photos.append(PosedPhoto(photo, camera, T_world_camera.inverse(), mask))
    return PosedPhotos(photos, metres=False)


def _image_path(transforms: Path, name: str, images: Path | None) -> Path:
    path = transforms.parent / name.replace("\\", "/")
    path = images / path.name if images else path
    # Blender's files leave the suffix out.
    for candidate in [path] if path.suffix.lower() in PHOTO_SUFFIXES else [Path(f"{path}.png"), Path(f"{path}.jpg")]:
        if candidate.is_file():
            return candidate
    raise InputError(f"Cannot find {path}, an image of {transforms}. Give its folder with --images.")


def _camera(frame: _Lens, shared: _Lens, photo: Photo, where: str) -> Camera:
    own = {name: getattr(frame, name) for name in _Lens.__struct_fields__}
    lens = _Lens(**{name: getattr(shared, name) if value is None else value for name, value in own.items()})
    width, height = (lens.w, lens.h) if lens.w and lens.h else photo.size
    fx = lens.fl_x or (0 < (lens.camera_angle_x or 0) < 3.1 and width / 2 / math.tan((lens.camera_angle_x or 0) / 2))
    if not (fx and 1 <= width < 2**31 and 1 <= height < 2**31):
        raise InputError(f"The camera of {where} needs fl_x, fl_y, cx, cy, w and h.")
    fisheye = lens.camera_model == "OPENCV_FISHEYE" or bool(lens.is_fisheye)
    # nerfstudio's k4 of a perspective lens multiplies r⁸, which is not what OpenCV's does.
    if not fisheye and ((lens.camera_model or "OPENCV") not in _PERSPECTIVE or lens.k4):
        raise InputError(f"The camera of {where} must be OPENCV without k4, or OPENCV_FISHEYE. Undistort the images.")
    distortion = (lens.k1, lens.k2, lens.k3, lens.k4) if fisheye else (lens.k1, lens.k2, lens.p1, lens.p2, lens.k3)
    cx, cy = width / 2 if lens.cx is None else lens.cx, height / 2 if lens.cy is None else lens.cy
    coefficients = tuple(k or 0.0 for k in distortion)
    return Camera(int(width), int(height), fx, lens.fl_y or fx, cx - 0.5, cy - 0.5, coefficients, fisheye)
