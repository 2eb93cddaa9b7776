"""What the capture stage needs of a frame, wherever it came from, and how it bounds their number and size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera

Item = TypeVar("Item")


class Frame(Protocol):
    """One upright picture. Pixels are converted on demand, because most frames of a video are only needed grey."""

    @property
    def index(self) -> int: ...

    @property
    def size(self) -> tuple[int, int]:
        """The full width and height."""

    @property
    def camera(self) -> Camera | None:
        """The full-size camera that its file gives, such as by EXIF."""

    @property
    def time(self) -> float | None:
        """Seconds into its video, or None if it is not known to come from one."""

    def grey(self, size: tuple[int, int]) -> np.ndarray:
        """uint8 (height, width), resampled to this width and height."""

    def rgb(self, size: tuple[int, int]) -> np.ndarray:
        """uint8 (height, width, 3), resampled to this width and height."""


@dataclass(frozen=True, eq=False)
class ArrayFrame:
    """A frame that is already an RGB array."""

    index: int
    image: np.ndarray
    camera: Camera | None = None
    time: float | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    def grey(self, size: tuple[int, int]) -> np.ndarray:
        return cv2.cvtColor(self.rgb(size), cv2.COLOR_RGB2GRAY)

    def rgb(self, size: tuple[int, int]) -> np.ndarray:
        return self.image if size == self.size else cv2.resize(self.image, size, interpolation=cv2.INTER_AREA)


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of the items, from the first to the last."""
    return [items[n] for n in np.linspace(0, len(items) - 1, min(len(items), count)).round().astype(int)]


def at_most(size: tuple[int, int], pixels: float) -> tuple[int, int]:
    """The same proportions within a number of pixels."""
    scale = min(1.0, (pixels / (size[0] * size[1])) ** 0.5)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
