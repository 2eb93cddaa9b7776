"""What the capture stage needs of a frame, wherever it came from."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np


class Frame(Protocol):
    """One upright picture. Pixels are converted on demand, because most frames of a video are only needed grey."""

    @property
    def index(self) -> int: ...

    @property
    def size(self) -> tuple[int, int]:
        """The full width and height."""

    def grey(self, size: tuple[int, int]) -> np.ndarray:
        """uint8 (height, width), resampled to this width and height."""

    def rgb(self, size: tuple[int, int]) -> np.ndarray:
        """uint8 (height, width, 3), resampled to this width and height."""


@dataclass(frozen=True, eq=False)
class ArrayFrame:
    """A frame that is already an RGB array."""

    index: int
    image: np.ndarray

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    def grey(self, size: tuple[int, int]) -> np.ndarray:
        return cv2.cvtColor(self.rgb(size), cv2.COLOR_RGB2GRAY)

    def rgb(self, size: tuple[int, int]) -> np.ndarray:
        return self.image if size == self.size else cv2.resize(self.image, size, interpolation=cv2.INTER_AREA)
