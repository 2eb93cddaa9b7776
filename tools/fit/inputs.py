"""What the fit is given, checked before any time is spent on it."""

import zlib
from collections import Counter
from collections.abc import Sequence, Sized
from pathlib import Path

import cv2

from viewsphere import InputError
from viewsphere.io.media.photo import photo_paths
from viewsphere.io.mesh_file import MESH_SUFFIXES


def named_meshes(folders: Sequence[Path]) -> dict[str, Path]:
    """Models are kept under these names, so meshes that would share one, as in */meshes/model.obj, are told apart."""
    paths = sorted({path for folder in folders for path in _meshes_in(folder)})
    names = [f"{path.parent.name}-{path.stem}" for path in paths]
    counts = Counter(name.casefold() for name in names)
    return {
        name if counts[name.casefold()] == 1 else f"{name}-{zlib.crc32(bytes(path.resolve())):08x}": path
        for name, path in zip(names, paths, strict=True)
    }


def readable_photos(folders: Sequence[Path]) -> list[Path]:
    """Scenes read them at random, so a damaged one would otherwise end the fit at any time."""
    photos = []
    for folder in folders:
        if not (paths := photo_paths(folder)):
            raise InputError(f"{folder} holds no photos. Name the folders that hold them.")
        photos += paths
    for path in photos:
        if cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) is None:
            raise InputError(f"Cannot read {path}. Remove it, or save it as JPEG or PNG.")
    return photos


def check_recordings(folders: Sequence[Path]) -> None:
    """Their objects are named after them."""
    for name, count in Counter(folder.name.casefold() for folder in folders).items():
        if count > 1:
            raise InputError(f"Several folders of BOP scenes are named {name!r}. Give each its own name, or a link.")


def check_enough(found: Sized, what: str) -> None:
    if not len(found):
        raise InputError(f"The scenes gave no {what} to fit on. Ask for more with --scenes.")


def _meshes_in(folder: Path) -> list[Path]:
    paths = [path for path in folder.rglob("[!.]*") if path.suffix.lower() in MESH_SUFFIXES and path.is_file()]
    if not paths:
        raise InputError(f"{folder} holds no meshes. They end in {', '.join(MESH_SUFFIXES)}.")
    return paths
