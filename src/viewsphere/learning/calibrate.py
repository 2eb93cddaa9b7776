"""A camera from a clip or photos of the printed board."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import cv2
import numpy as np

from viewsphere.capture.calibration.board import BoardFit, calibrate_camera
from viewsphere.capture.frames import Frame
from viewsphere.compute.blas import serial_blas
from viewsphere.errors import InputError
from viewsphere.io.files import PathLike
from viewsphere.io.media.pixels import Orientation, Size
from viewsphere.io.media.sources import MediaFrame, open_media
from viewsphere.progress import Progress, silent

# More views than this improve a calibration very little.
MAX_FRAMES = 48


@dataclass(frozen=True)
class _Turned:
    """A frame as it would be shown if it had another orientation tag."""

    frame: MediaFrame
    orientation: Orientation
    index = 0
    camera = time = None

    @property
    def size(self) -> Size:
        return self.orientation.size(self.frame.orientation.size(self.frame.size))

    def grey(self, size: Size) -> np.ndarray:
        return cv2.cvtColor(self.rgb(size), cv2.COLOR_RGB2GRAY)

    def rgb(self, size: Size) -> np.ndarray:
        own = self.frame.orientation
        return self.orientation.image(own.inverse().image(self.frame.rgb(own.size(self.orientation.size(size)))))


@serial_blas()
def calibrate(
    sources: Sequence[PathLike], fisheye: bool = False, progress: Progress = silent
) -> tuple[BoardFit, Orientation]:
    """The camera of the first frame, upright, and that frame's orientation."""
    media = [open_media(source) for source in sources]
    total = sum(map(len, media))
    frames = islice(chain[MediaFrame](*media), 0, None, -(-total // MAX_FRAMES))
    first = next(frames)

    def checked_frames() -> Iterator[Frame]:
        for done, frame in enumerate(chain([first], frames)):
            turned = frame if frame.orientation == first.orientation else _Turned(frame, first.orientation)
            if first.size not in (turned.size, frame.size):
                raise InputError(f"{frame.path} is not the size of {first.path}. Use one camera in one mode.")
            progress("Finding the board", done, min(total, MAX_FRAMES))
            yield turned if turned.size == first.size else frame

    return calibrate_camera(checked_frames(), first.size, fisheye), first.orientation
