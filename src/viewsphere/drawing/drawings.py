"""Where the overlays of a batch go: one picture, one video, or a folder of both."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from viewsphere.batch.search import Searched
from viewsphere.drawing.explanation import MAX_ROWS, with_misses
from viewsphere.drawing.overlay import draw
from viewsphere.errors import InputError
from viewsphere.io.media.drawn import PICTURE_SUFFIXES, VIDEO_SUFFIXES, check_drawing, drawing_writer, write_drawing
from viewsphere.io.media.sources import Media
from viewsphere.io.ros.frames import RosFrame

# A name that ends like this is meant as a file, unless such a folder exists.
_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{2,3}", re.IGNORECASE)
# The limit of the common file systems.
MAX_NAME_BYTES = 255


@contextmanager
def drawings(out: Path, sources: Sequence[Media], differences: bool = False) -> Iterator[Callable[[Searched], None]]:
    """Gives a function that draws one result and writes it. Where each goes is settled and checked first."""
    targets = _targets(out, sources)
    rates = {source.path: source.rate for source in sources if not isinstance(source, list)}
    with ExitStack() as current_video:
        writer: Callable[..., None] | None = None
        start = 0.0

        def write(result: Searched) -> None:
            nonlocal writer, start
            shown = [replace(found, camera=found.camera.resized(*result.picture_size)) for found in result.detections]
            frame, picture = result.frame, draw(result.picture, shown, differences=differences)
            if result.misses is not None:
                # A video's frames keep one size.
                rows = len(result.misses) + len({found.object for found in shown}) * (frame.path in rates)
                picture = with_misses(picture, result.picture, result.misses, min(rows, MAX_ROWS)) if rows else picture
            if frame.path not in rates:
                write_drawing(targets[frame.path], picture)
                return
            if writer is None or frame.index == 0:
                current_video.close()
                # A bag's clock counts from 1970.
                start = frame.time if isinstance(frame, RosFrame) else 0.0
                writer = current_video.enter_context(drawing_writer(targets[frame.path], rates[frame.path]))
            writer(picture, None if frame.time is None else frame.time - start)

        yield write


def _targets(out: Path, sources: Sequence[Media]) -> dict[Path, Path]:
    """The file to write for each file that is read."""
    suffixes: dict[Path, str] = {}
    for source in sources:
        suffixes |= {photo.path: ".jpg" for photo in source} if isinstance(source, list) else {source.path: ".mp4"}
    if out.is_dir() or not _FILE_SUFFIX.fullmatch(out.suffix):
        targets = {path: out / name for path, name in zip(suffixes, _names(suffixes.items()), strict=True)}
    elif len(suffixes) > 1:
        raise InputError(f"There are {len(suffixes)} files to draw on, so --draw needs a folder, not {out.name}.")
    else:
        targets = dict.fromkeys(suffixes, out)
        if out.suffix.lower() not in (VIDEO_SUFFIXES if ".mp4" in suffixes.values() else PICTURE_SUFFIXES) and suffixes:
            raise InputError(
                f"Cannot draw to {out.name}. --draw needs a name ending in .jpg or .png for a photo, or in .mp4, .mov "
                "or .mkv for a video, or a folder."
            )
    inputs = {path.resolve() for path in suffixes}
    for target in targets.values():
        check_drawing(target, inputs)
    return targets


def _names(files: Iterable[tuple[Path, str]]) -> Iterator[str]:
    """For each file and new suffix, a name that is short enough, and that no file system takes for an earlier one."""
    numbers: dict[str, Iterator[int]] = {}
    taken = set[str]()
    for path, suffix in files:
        for number in numbers.setdefault(_folded(path.stem), count(1)):
            stem, ending = path.stem, f"-found{number if number > 1 else ''}{suffix}"
            while len(os.fsencode(stem + ending)) > MAX_NAME_BYTES:
                stem = stem[:-1]
            if _folded(stem + ending) not in taken:
                break
        taken.add(_folded(stem + ending))
        yield stem + ending


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
