"""The two Haar features of a grid cell, and the images that they are read from."""

import math

import cv2
import numpy as np

from viewsphere.compute.kernels import inlined, kernel

# In grey levels. Below these, the logarithms would magnify sensor noise.
BRIGHTNESS_FLOOR = 16.0
DETAIL_FLOOR = 4.0
LEVELS_PER_OCTAVE = 4
OUTSIDE = -1e6
"""The value of what is hidden or beyond the image. It makes every mean that it enters negative."""
UNSEEN = -99.0
"""The features of such a cell. No object explains them, so they take the background density."""


@inlined
def cell_features(top_left: float, top_right: float, bottom_left: float, bottom_right: float) -> tuple[float, float]:
    """Grzegorzek's eq. 3: c = (ln 2⁻ˢ|b|, ln 2⁻ˢ(|d₀| + |d₁| + |d₂|)) after s Haar steps.

    The first s - 1 steps only average, so the features follow from the means of the cell's four quadrants.
    """
    top, bottom, top_step, bottom_step = (
        top_left + top_right,
        bottom_left + bottom_right,
        top_left - top_right,
        bottom_left - bottom_right,
    )
    detail = abs(top - bottom) + abs(top_step + bottom_step) + abs(top_step - bottom_step)
    if min(top_left, top_right, bottom_left, bottom_right) < 0:
        return UNSEEN, UNSEEN
    return np.log(max((top + bottom) / 4, BRIGHTNESS_FLOOR)), np.log(max(detail / 4, DETAIL_FLOOR))


@kernel
def grid_features(quadrants: np.ndarray, stride: int) -> np.ndarray:
    """The features (2, rows, columns) of cells that start every `stride` quadrants: 2 tiles them, 1 overlaps them."""
    rows, columns = (quadrants.shape[0] - 2) // stride + 1, (quadrants.shape[1] - 2) // stride + 1
    features = np.empty((2, rows, columns), np.float32)
    for row in range(rows):
        for column in range(columns):
            y, x = row * stride, column * stride
            features[0, row, column], features[1, row, column] = cell_features(
                quadrants[y, x], quadrants[y, x + 1], quadrants[y + 1, x], quadrants[y + 1, x + 1]
            )
    return features


class MeanPyramid:
    """A grey image's local means over squares of any width. Levels are made when they are first needed."""

    def __init__(self, grey: np.ndarray) -> None:
        self._octaves = [grey]
        self._levels: dict[int, np.ndarray] = {}
        self.size = np.array(grey.shape[::-1])

    def means(self, width_px: float) -> np.ndarray:
        """The means over squares of about this width, at about half that spacing, and at most one a pixel."""
        level = max(round(LEVELS_PER_OCTAVE * math.log2(width_px)), 0)
        if level not in self._levels:
            width = 2 ** (level / LEVELS_PER_OCTAVE)
            spacing = max(width / 2, 1)
            side = (width / spacing - 1) / 2
            box = np.array([side, 1, side]) / (1 + 2 * side)
            self._levels[level] = cv2.sepFilter2D(self._reduced(spacing), cv2.CV_32F, box, box)
        return self._levels[level]

    def sample(self, corners_px: np.ndarray, count: int) -> np.ndarray:
        """The means (count, count) of equal squares that tile a quadrilateral (4, 2), clockwise from its top left."""
        (ax, ay), (bx, by) = (corners_px[2:] - corners_px[:2]).tolist()
        means = self.means(min(max(math.sqrt(abs(ax * by - ay * bx) / 2) / count, 1), 1e4))
        corners = (corners_px + 0.5) * (means.shape[::-1] / self.size) - 0.5
        end = count - 0.5
        square = np.array([[-0.5, -0.5], [end, -0.5], [end, end], [-0.5, end]], np.float32)
        warp = cv2.getPerspectiveTransform(square, corners.astype(np.float32))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(means, warp, (count, count), flags=flags, borderValue=OUTSIDE)

    def _reduced(self, spacing: float) -> np.ndarray:
        # Starting from an octave at least twice as fine keeps the blur of the two reductions near that of one.
        octave = max(int(math.log2(spacing)) - 1, 0)
        while len(self._octaves) <= octave:
            self._octaves.append(self._resized(self._octaves[-1], 2 ** len(self._octaves)))
        return self._resized(self._octaves[octave], spacing)

    def _resized(self, image: np.ndarray, spacing: float) -> np.ndarray:
        width, height = np.maximum(np.rint(self.size / spacing), 1).astype(int).tolist()
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
