"""A camera from a clip or photos of the printed board."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from viewsphere.capture.calibration.board import BoardFit, calibrate_camera
from viewsphere.compute.blas import serial_blas
from viewsphere.errors import InputError
from viewsphere.io.files import PathLike
from viewsphere.io.media.sources import MediaFrame, open_media
from viewsphere.progress import Progress, silent

# More views than this improve a calibration very little.
MAX_FRAMES = 48


@serial_blas()
def calibrate(sources: Sequence[PathLike], fisheye: bool = False, progress: Progress = silent) -> BoardFit:
    media = [open_media(source) for source in sources]
    total = sum(map(len, media))
    frames = islice(chain[MediaFrame](*media), 0, None, -(-total // MAX_FRAMES))
    first = next(frames)

    def checked_frames() -> Iterator[MediaFrame]:
        for done, frame in enumerate(chain([first], frames)):
            if frame.size != first.size:
                raise InputError(f"{frame.path} is not the size of {first.path}. Hold the camera the same way up.")
            progress("Finding the board", done, min(total, MAX_FRAMES))
            yield frame

    return calibrate_camera(checked_frames(), first.size, fisheye)
