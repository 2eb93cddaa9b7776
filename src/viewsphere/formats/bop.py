"""Scenes in the BOP format. Its axes and pixel centres are ours; its lengths are millimetres."""

from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from viewsphere.errors import InputError
from viewsphere.formats.files import read_json
from viewsphere.formats.photo import Photo, photo_paths
from viewsphere.formats.posed import PosedPhoto, PosedPhotos, checked_pose
from viewsphere.geometry.camera import Camera

# Masks rendered from a mesh lose a few percent to depth noise even when nothing hides the object.
UNOCCLUDED_SHARE = 0.95
# Views that show less of the object than this are learned from only if fewer than ENOUGH_VIEWS show more.
WELL_VISIBLE_SHARE = 0.5
ENOUGH_VIEWS = 20

_Matrix = Annotated[list[float], msgspec.Meta(min_length=9, max_length=9)]


class _Camera(msgspec.Struct):
    cam_K: _Matrix


class _Instance(msgspec.Struct):
    obj_id: int
    cam_R_m2c: _Matrix
    cam_t_m2c: tuple[float, float, float]


class _Visibility(msgspec.Struct):
    visib_fract: float


class _ScenePhoto(Photo):
    """BOP's cameras state no image size, so it is taken from each image when that is opened."""

    @property
    def camera(self) -> Camera:
        assert self.calibration
        return Camera.from_matrix(self.calibration.matrix, *self.size)


def is_scene(folder: Path) -> bool:
    return (folder / "scene_camera.json").is_file()


def has_poses(folder: Path) -> bool:
    return is_scene(folder) and (folder / "scene_gt.json").is_file()


def read_images(scene: Path) -> list[Photo]:
    """The scene's images, numbered by their ids, each with its own camera."""
    cameras = read_json(scene / "scene_camera.json", dict[int, _Camera])
    folder = next((scene / name for name in ("rgb", "gray") if (scene / name).is_dir()), None)
    paths = {int(path.stem): path for path in (photo_paths(folder) if folder else []) if path.stem.isdecimal()}
    if not paths:
        raise InputError(f"The BOP scene {scene} has no images. They belong in rgb/ or gray/, named by their ids.")
    if missing := sorted(paths.keys() - cameras.keys()):
        raise InputError(f"{scene / 'scene_camera.json'} has no camera for image {missing[0]}.")
    return [_ScenePhoto(n, path, Camera.from_matrix(cameras[n].cam_K, 1, 1)) for n, path in paths.items()]


def read_poses(scene: Path, object_id: int | None = None) -> PosedPhotos:
    """One object's poses and masks. Of several copies in an image, the most visible is taken."""
    truth = read_json(scene / "scene_gt.json", dict[int, list[_Instance]])
    info_path = scene / "scene_gt_info.json"
    info = read_json(info_path, dict[int, list[_Visibility]]) if info_path.is_file() else {}
    object_id = _chosen_object(scene, truth, object_id)
    masks = _mask_paths(scene)
    found = []
    for photo in read_images(scene):
        instances = truth.get(photo.index, [])
        shares = [entry.visib_fract for entry in info.get(photo.index, [])]
        if len(shares) != len(instances):
            # With no record of it, any other object may be in the way.
            shares = [1.0 if len(instances) == 1 else WELL_VISIBLE_SHARE] * len(instances)
        if copies := [n for n, instance in enumerate(instances) if instance.obj_id == object_id and shares[n] > 0]:
            n = max(copies, key=shares.__getitem__)
            where = f"image {photo.index} in {scene}"
            pose = checked_pose(np.array(instances[n].cam_R_m2c), np.array(instances[n].cam_t_m2c) / 1000, where)
            mask = masks.get(f"{photo.index:06}_{n:06}") or masks.get(f"{photo.index:06}")
            assert photo.camera
            found.append((shares[n], PosedPhoto(photo, photo.camera, pose, mask, shares[n] < UNOCCLUDED_SHARE)))
    if not found:
        raise InputError(f"No image of {scene} shows object {object_id}.")
    least = min(WELL_VISIBLE_SHARE, sorted((share for share, _ in found), reverse=True)[:ENOUGH_VIEWS][-1])
    return PosedPhotos([posed for share, posed in found if share >= least], metres=True)


def _chosen_object(scene: Path, truth: dict[int, list[_Instance]], object_id: int | None) -> int:
    present = sorted({instance.obj_id for instances in truth.values() for instance in instances})
    if object_id in present or (object_id is None and len(present) == 1):
        return present[0] if object_id is None else object_id
    if not present:
        raise InputError(f"{scene / 'scene_gt.json'} holds no poses.")
    raise InputError(f"{scene} holds the objects {', '.join(map(str, present))}. Choose one with --object-id.")


def _mask_paths(scene: Path) -> dict[str, Path]:
    """By stem. The visible part's mask wins over the whole outline's."""
    folders = [scene / name for name in ("mask", "mask_visib") if (scene / name).is_dir()]
    return {path.stem: path for folder in folders for path in photo_paths(folder)}
