"""Masks that the user supplies: a folder of them, or the photos' own alpha channels."""

import re
from pathlib import Path

from viewsphere.errors import InputError
from viewsphere.io.media.photo import PHOTO_SUFFIXES, photo_paths
from viewsphere.io.media.sources import Media


def mask_paths(folder: Path, media: Media) -> dict[int, Path]:
    """By frame. A photo's mask has the photo's name, and a video frame's has the frame's number."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --masks takes the folder that holds the masks.")
    if isinstance(media, list):
        by_name = {_bare_name(path): path for path in photo_paths(folder)}
        names = {photo.index: photo.path.stem.casefold() for photo in media}
        found = {frame: by_name[name] for frame, name in names.items() if name in by_name}
        example = f"{media[0].path.stem}.png for {media[0].path.name}"
    else:
        numbered = [(re.findall(r"[0-9]+", path.stem), path) for path in photo_paths(folder)]
        found = {int(numbers[-1]): path for numbers, path in numbered if numbers}
        if max(found, default=0) >= len(media):
            raise InputError(f"{found[max(found)]} is past the video's last frame, {len(media) - 1}. Count from 0.")
        example = "000120.png for frame 120"
    if not found:
        raise InputError(f"No mask in {folder} belongs to a frame. Name them like {example}.")
    return found


def _bare_name(mask: Path) -> str:
    """a.png, a.jpg.png and a_mask.png all belong to a.jpg."""
    stem = Path(mask.stem).stem if Path(mask.stem).suffix.lower() in PHOTO_SUFFIXES else mask.stem
    return re.sub(r"[-_.]mask$", "", stem.casefold())
