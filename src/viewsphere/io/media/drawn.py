"""The pictures and videos that we draw. Each carries a mark, and only a file with that mark is ever replaced."""

from collections.abc import Callable, Container
from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path

import numpy as np

from viewsphere.errors import InputError
from viewsphere.io.files import check_output
from viewsphere.io.media.photo import photo_software, write_photo
from viewsphere.io.media.video import video_comment, video_writer

MARK = "Drawn by viewsphere"
# x264's CRF. It keeps about 42 dB, which the eye does not tell from the source.
VIDEO_QUALITY = 21
PICTURE_SUFFIXES, VIDEO_SUFFIXES = (".jpg", ".jpeg", ".png"), (".mp4", ".m4v", ".mov", ".mkv")


def check_drawing(path: Path, inputs: Container[Path] = ()) -> None:
    """`check_output`, which also refuses to replace what someone else made."""
    check_output(path, inputs)
    if path.is_file() and path.stat().st_size and not _is_marked(path):
        raise InputError(
            f"{path} exists and was not drawn by viewsphere, so it is left alone. Choose another name, or delete it."
        )


def write_drawing(path: Path, rgb: np.ndarray) -> None:
    check_drawing(path)
    write_photo(path, rgb, MARK)


def drawing_writer(path: Path, rate: Fraction | int) -> AbstractContextManager[Callable[..., None]]:
    """As `video_writer`."""
    check_drawing(path)
    return video_writer(path, rate, VIDEO_QUALITY, MARK, quick=True)


def _is_marked(path: Path) -> bool:
    try:
        return (video_comment if path.suffix.lower() in VIDEO_SUFFIXES else photo_software)(path) == MARK
    except InputError:
        return False
