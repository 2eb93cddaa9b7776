"""Frames that show nothing but what the user's masks mark, so that the room has no say in the poses."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.io.datasets.posed import mask_coverage
from viewsphere.io.media.photo import Photo
from viewsphere.io.media.sources import MediaFrame
from viewsphere.learning.sources import Unposed

BLANK = 128


@dataclass(frozen=True, eq=False)
class _MaskedFrame:
    frame: MediaFrame
    mask: Photo

    @property
    def index(self) -> int:
        return self.frame.index

    @property
    def size(self) -> tuple[int, int]:
        return self.frame.size

    @property
    def camera(self) -> Camera | None:
        return self.frame.camera

    @property
    def time(self) -> float | None:
        return self.frame.time

    def grey(self, size: tuple[int, int]) -> np.ndarray:
        return cv2.cvtColor(self.rgb(size), cv2.COLOR_RGB2GRAY)

    def rgb(self, size: tuple[int, int]) -> np.ndarray:
        marked = mask_coverage(self.mask, self.frame, size) > 127
        return np.where(marked[..., None], self.frame.rgb(size), np.uint8(BLANK))


@dataclass(frozen=True, eq=False)
class MaskedFrames:
    """Those of a source's frames that have a mask."""

    source: Unposed

    def __len__(self) -> int:
        return len(self.source.masks)

    def __iter__(self) -> Iterator[_MaskedFrame]:
        masks = self.source.masks
        return (_MaskedFrame(frame, masks[frame.index]) for frame in self.source.media if frame.index in masks)
