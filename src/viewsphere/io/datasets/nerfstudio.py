"""nerfstudio's transforms.json, and the Instant NGP and Blender files that it grew from.

Its matrices take the camera to the world, and its camera has y up and looks along -z.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from viewsphere.capture.frames import evenly
from viewsphere.errors import InputError
from viewsphere.io.datasets.nerfstudio_lens import Lens, frame_camera
from viewsphere.io.datasets.posed import PosedPhoto, PosedPhotos, checked_pose
from viewsphere.io.files import read_json
from viewsphere.io.media.photo import PHOTO_SUFFIXES, Photo, natural_order

# Phones work out their matrices in single precision, so the last row is not exact.
LAST_ROW_TOLERANCE = 1e-4
# Enough to see whether masks follow an outline.
COMPARED_MASKS, COMPARED_SIZE = 8, (96, 96)
# A keep-out mask that also blanks passers-by still holds this share of what any frame's holds.
STEADY_SHARE = 0.8

_FROM_OPENCV_AXES = np.diag([1.0, -1.0, -1.0])
_Row = tuple[float, float, float, float]
_Path = Annotated[str, msgspec.Meta(min_length=1, max_length=1000, pattern="^[^\0]*$")]


class _Frame(Lens):
    file_path: _Path
    transform_matrix: Annotated[list[_Row], msgspec.Meta(min_length=3, max_length=4)]
    mask_path: _Path | None = None


class _Transforms(Lens):
    frames: Annotated[list[_Frame], msgspec.Meta(min_length=1)]


def find_transforms(path: Path) -> Path | None:
    candidates = [path / "transforms.json", path / "transforms_train.json"] if path.is_dir() else [path]
    return next((file for file in candidates if file.suffix.lower() == ".json" and file.is_file()), None)


def read_poses(path: Path, images: Path | None = None) -> PosedPhotos:
    """Frames are numbered in the natural order of their names. Masks are kept only if they mark the object."""
    transforms, files = read_json(path, _Transforms), _Files(path, images)
    photos = []
    for index, frame in enumerate(sorted(transforms.frames, key=lambda frame: natural_order(frame.file_path))):
        where = f"{frame.file_path} in {path}"
        matrix = np.array(frame.transform_matrix)
        if not np.allclose(matrix[3:], (0, 0, 0, 1), rtol=0, atol=LAST_ROW_TOLERANCE):
            raise InputError(f"The transform_matrix of {where} must end in the row 0, 0, 0, 1. Is it transposed?")
        T_world_camera = checked_pose(matrix[:3, :3] @ _FROM_OPENCV_AXES, matrix[:3, 3], where)
        photo = Photo(index, files.image(frame.file_path), as_stored=True)
        mask = Photo(index, files.mask(frame.mask_path), as_stored=True) if frame.mask_path else None
        photos.append(PosedPhoto(photo, frame_camera(frame, transforms, photo, where), T_world_camera.inverse(), mask))
    if _are_keep_out([posed.mask for posed in photos if posed.mask]):
        photos = [replace(posed, mask=None) for posed in photos]
    return PosedPhotos(photos, metres=False)


class _Files:
    """Finds the files that the frames name, also when the paths are those of another folder or machine."""

    def __init__(self, transforms: Path, images: Path | None) -> None:
        self._transforms, self._images = transforms, images
        self._stated_as: dict[Path, Path] = {}

    def image(self, name: str) -> Path:
        here = self._transforms.parent
        folders = [self._images] if self._images else [here, here / "images"]
        if found := self._find(name, folders, as_stated=not self._images):
            return found
        raise InputError(f"Cannot find {name}, an image of {self._transforms}. Give its folder with --images.")

    def mask(self, name: str) -> Path:
        here = self._transforms.parent
        if found := self._find(name, [here, here / "masks"], as_stated=True):
            return found
        raise InputError(f"Cannot find {name}, a mask of {self._transforms}. Put it in {here / 'masks'}.")

    def _find(self, name: str, folders: Sequence[Path], as_stated: bool) -> Path | None:
        """Where the path leads, or else the longest end of it that one of the folders holds."""
        stated = Path(name.replace("\\", "/"))
        parts = stated.relative_to(stated.anchor).parts
        places = [self._transforms.parent / stated] if as_stated else []
        places += [folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders]
        # Blender's files leave the suffix out.
        suffixes = [""] if stated.suffix.lower() in PHOTO_SUFFIXES else [".png", ".jpg"]
        for file in (Path(f"{place}{suffix}") for place in places for suffix in suffixes):
            with suppress(OSError):
                if file.is_file():
                    return self._claimed(file, stated)
        return None

    def _claimed(self, file: Path, stated: Path) -> Path:
        if (other := self._stated_as.setdefault(file, stated)) != stated:
            raise InputError(
                f"{other} and {stated} in {self._transforms} would both be {file}. Keep each in a folder of the name "
                "that its path gives."
            )
        return file


def _are_keep_out(masks: Sequence[Photo]) -> bool:
    """Whether masks say which pixels are usable, as within a fisheye's circle, rather than which are the object's.

    An outline changes from view to view. Keep-out masks repeat, or span the picture and change little.
    """
    if len(masks) < 2:
        return False
    if 2 * len({mask.path for mask in masks}) <= len(masks):
        return True
    kept = np.array([mask.coverage(COMPARED_SIZE) > 127 for mask in evenly(masks, COMPARED_MASKS)])
    ever = np.asarray(kept.any(0))
    # A circle only grazes the border, so the outermost pixels do not count.
    spans = ever[:, 1:-1].any(0).all() or ever[1:-1].any(1).all()
    return bool((kept == ever).all() or (spans and np.median(kept.sum((1, 2))) > STEADY_SHARE * ever.sum()))
