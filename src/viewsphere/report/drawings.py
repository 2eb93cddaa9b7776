"""Where the overlays of a batch go: one picture, one video, or a folder of both."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from viewsphere.errors import InputError
from viewsphere.formats.files import check_output
from viewsphere.formats.media import Media
from viewsphere.formats.photo import PHOTO_SUFFIXES, write_photo
from viewsphere.formats.video import video_writer
from viewsphere.report.overlay import draw
from viewsphere.workflows.search import Searched

VIDEO_SUFFIXES = {".mp4", ".mov", ".mkv", ".m4v", ".avi", ".webm"}


@contextmanager
def drawings(out: Path, sources: Sequence[Media]) -> Iterator[Callable[[Searched], None]]:
    """Gives a function that draws one result and writes it. Where each goes is settled and checked first."""
    targets = _targets(out, sources)
    rates = {source.path: source.rate for source in sources if not isinstance(source, list)}
    with ExitStack() as current_video:
        writer: Callable[..., None] | None = None

        def write(result: Searched) -> None:
            nonlocal writer
            frame, picture = result.frame, draw(result.image, result.detections)
            if frame.path not in rates:
                write_photo(targets[frame.path], picture)
                return
            if writer is None or frame.index == 0:
                current_video.close()
                writer = current_video.enter_context(video_writer(targets[frame.path], rates[frame.path]))
            writer(picture, frame.time)

        yield write


def _targets(out: Path, sources: Sequence[Media]) -> dict[Path, Path]:
    """The file to write for each file that is read."""
    suffixes: dict[Path, str] = {}
    for source in sources:
        suffixes |= {photo.path: ".jpg" for photo in source} if isinstance(source, list) else {source.path: ".mp4"}
    if out.is_dir() or out.suffix.lower() not in PHOTO_SUFFIXES | VIDEO_SUFFIXES:
        targets, taken = {}, dict[str, int]()
        for path, suffix in suffixes.items():
            count = taken[path.stem.casefold()] = taken.get(path.stem.casefold(), 0) + 1
            targets[path] = out / f"{path.stem}-found{count if count > 1 else ''}{suffix}"
    elif len(suffixes) > 1:
        raise InputError(f"There are {len(suffixes)} files to draw on, so --draw needs a folder, not {out.name}.")
    else:
        targets = dict.fromkeys(suffixes, out)
        if any((suffix == ".mp4") != (out.suffix.lower() in VIDEO_SUFFIXES) for suffix in suffixes.values()):
            raise InputError("--draw needs a name ending in .jpg or .png for a photo, and in .mp4 for a video.")
    inputs = {path.resolve() for path in suffixes}
    for target in targets.values():
        check_output(target, inputs)
    return targets
