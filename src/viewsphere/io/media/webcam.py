"""A camera that is plugged into this computer."""

import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from pathlib import Path

import cv2

from viewsphere.errors import InputError
from viewsphere.io.media.live import newest, stamp
from viewsphere.io.media.pixels import Size
from viewsphere.io.media.video import VideoFrame

# Uncompressed, USB 2 carries 30 frames a second only up to about this size.
UNCOMPRESSED_PIXELS = 640 * 480


@dataclass(frozen=True)
class Webcam:
    number: int
    size: Size | None = None
    """The mode to ask for. A device that lacks it gives another."""
    exact: bool = False
    """Whether another mode is refused."""

    @property
    def name(self) -> str:
        return f"webcam {self.number}"

    def __iter__(self) -> Iterator[VideoFrame]:
        # Opened on the caller's thread, because macOS asks the user's permission only from the main one.
        device = cv2.VideoCapture(self.number)
        if self.size:
            # Other systems choose the encoding to suit the size.
            if sys.platform == "linux" and self.size[0] * self.size[1] > UNCOMPRESSED_PIXELS:
                device.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            device.set(cv2.CAP_PROP_FRAME_WIDTH, self.size[0])
            device.set(cv2.CAP_PROP_FRAME_HEIGHT, self.size[1])
        return newest(self._frames(device))

    def _frames(self, device: cv2.VideoCapture) -> Generator[VideoFrame]:
        import av

        started = None
        try:
            for index in count():
                delivered, pixels = device.read()
                if not delivered:
                    raise InputError(
                        f"No picture comes from {self.name}. Check that it is plugged in, that no other program "
                        "uses it, and that this terminal may use the camera. If you have just allowed that, run again."
                    )
                if self.size and self.exact and pixels.shape[1::-1] != self.size:
                    raise InputError(
                        f"Asked for {self.size[0]}x{self.size[1]}, {self.name} gives {pixels.shape[1]}x"
                        f"{pixels.shape[0]}. Choose a resolution that it has."
                    )
                started = started or time.monotonic()
                frame = av.VideoFrame.from_ndarray(pixels, "bgr24")  # type: ignore[arg-type]
                stamp(frame, started)
                yield VideoFrame(Path(self.name), index, frame, Fraction(1))
        finally:
            device.release()
