"""A tracked source saved as a video, with its objects drawn on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from viewsphere.batch.track import Source, TrackedFrame, is_live
from viewsphere.drawing.overlay import draw
from viewsphere.errors import InputError
from viewsphere.io.media.drawn import check_drawing, drawing_writer
from viewsphere.io.media.video import Video
from viewsphere.io.ros.bag import Bag


@contextmanager
def recording(out: Path, source: Source) -> Iterator[Callable[[TrackedFrame], None]]:
    """A live source cannot be played again, so its recording is kept however it ends."""

    check_drawing(out, {source.path.resolve()} if isinstance(source, Video | Bag) else set())
    ending, origin, written = None, None, False

    def output(result: TrackedFrame) -> None:
        nonlocal origin, written
        moment = result.frame.time
        origin = moment if origin is None else origin
        write(draw(result.image, result.detections), None if moment is None or origin is None else moment - origin)
        written = True

    with drawing_writer(out, source.rate if isinstance(source, Video | Bag) else 30) as write:
        try:
            yield output
        except (KeyboardInterrupt, SystemExit, BrokenPipeError, InputError) as error:
            if not (written and is_live(source)):
                raise
            ending = error
    if ending:
        raise ending
