"""Deciding which pixels within an outline show the object, and which show something in front of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.detection.packed import PackedPlane, PackedVisibility
from viewsphere.detection.pixel_comparison import PixelComparison
from viewsphere.geometry.footprint import Footprint


@dataclass(frozen=True, eq=False)
class Visibility:
    footprint: Footprint
    comparison: PixelComparison | None = None
    """On the footprint's cells, if the method has a rendering."""
    occluders: Sequence[Footprint] = ()
    """Of other detections that are in front."""

    @property
    def bounds(self) -> np.ndarray:
        return self.footprint.bounds

    @cached_property
    def fraction(self) -> float:
        footprint = self.footprint
        pixels, size = footprint.pixels, (footprint.camera.width, footprint.camera.height)
        shows = ((pixels > -0.5) & (pixels + 0.5 < size)).all(1)
        if self.comparison:
            shows &= self.comparison.showing[footprint.area] > 0
        for occluder in self.occluders:
            shows &= ~footprint.covered_by(occluder)
        return np.count_nonzero(shows) / max(len(shows), 1)

    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The pixels (height, width) within the outline that show the object, and those that do not."""
        footprint, camera = self.footprint, self.footprint.camera
        masks = np.zeros((2, camera.height, camera.width), bool)
        low, high = self._corners
        if (high > low).all():
            columns, rows = (high - low).tolist()
            area = np.isfinite(footprint.drawn(low, 1, columns, rows))
            shows = area.copy()
            if self.comparison:
                shows &= self._enlarged(self.comparison.showing, cv2.INTER_LINEAR) > 0
            for occluder in self.occluders:
                shows &= np.isinf(occluder.drawn(low, 1, columns, rows))
            masks[:, low[1] : high[1], low[0] : high[0]] = shows, area & ~shows
        return masks[0], masks[1]

    @cached_property
    def match(self) -> float | None:
        if not self.comparison:
            return None
        known = self.comparison.difference[np.isfinite(self.comparison.difference)]
        return float(1 - known.mean()) if len(known) else 0.0

    def difference(self) -> np.ndarray | None:
        """float32 (height, width), and NaN beyond the outline."""
        if not self.comparison:
            return None
        (left, top), (right, bottom) = self._corners
        difference = np.full((self.footprint.camera.height, self.footprint.camera.width), np.nan, np.float32)
        if right > left and bottom > top:
            difference[top:bottom, left:right] = self._enlarged(self.comparison.difference, cv2.INTER_NEAREST)
        return difference

    def packed(self) -> PackedVisibility:
        (shown, hidden), difference, camera = self.masks(), self.difference(), self.footprint.camera
        parts = PackedPlane.of(shown + hidden * np.uint8(2))
        differences = None if difference is None else PackedPlane.of(difference)
        return PackedVisibility(
            (camera.width, camera.height), self.bounds, self.fraction, self.match, parts, differences
        )

    @property
    def _corners(self) -> np.ndarray:
        """The first pixel of the outline's box, and the one after its last (2, 2)."""
        camera = self.footprint.camera
        return (np.floor(self.footprint.bounds).astype(int) + np.c_[[0, 1]]).clip(0, (camera.width, camera.height))

    def _enlarged(self, cells: np.ndarray, interpolation: int) -> np.ndarray:
        """On the pixels of the box."""
        footprint, (low, high) = self.footprint, self._corners
        to_cells = np.c_[np.eye(2), low - footprint.corner + (1 - footprint.step) / 2] / footprint.step
        return cv2.warpAffine(cells, to_cells, (high - low).tolist(), flags=interpolation | cv2.WARP_INVERSE_MAP)
