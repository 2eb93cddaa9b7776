"""The parts of a frame that tracking looks at, so that its time does not grow with the frame."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.imaging.observation import Observation

# A frame of up to this many pixels is searched whole. A larger one is searched in tiles of about this size.
WHOLE_PIXELS, TILE_PX = 420_000, 600
# An object that is too wide to lie within any one tile is wide enough to be found at half the size.
OVERLAP_PX = 130
# A window reaches this many radii from an object's centre, which leaves it room to move and some background.
REACH = 1.6
# A window is shrunk for as long as the object keeps this radius, which is the most that a model holds.
FULL_RADIUS_PX = 64
# Windows end on a grid, so that one serves for many frames, and with it the table that undoes the lens.
GRID_PX, SMALLEST_PX = 16, 24
_AROUND = np.array([(x, y, z) for x, y, z in product((-1, 0, 1), repeat=3) if x or y or z])
_AROUND = _AROUND / np.linalg.norm(_AROUND, axis=1, keepdims=True)


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int
    shrink: int

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    def cut(self, observation: Observation) -> Observation:
        left, top, right, bottom, shrink = self
        return observation.cropped(
            left, top, max((right - left) // shrink, 1), max((bottom - top) // shrink, 1), shrink
        )


def window_around(centre: np.ndarray, camera: Camera) -> Window | None:
    """For a unit sphere with this centre in the camera frame, or None if that is out of view."""
    if centre[2] <= 0 or not _projects_truly(centre, camera):
        return None
    points, size = centre + REACH * _AROUND, (camera.width, camera.height)
    points[:, 2] = np.maximum(points[:, 2], 0.1 * centre[2])
    pixels, shrink = camera.project(points)[0], max(int(camera.fx / np.linalg.norm(centre) / FULL_RADIUS_PX), 1)
    corners = np.round(np.array([pixels.min(0), pixels.max(0)]) / (GRID_PX * shrink)) * GRID_PX * shrink
    left, top, right, bottom = corners.clip(0, size).astype(int).ravel().tolist()
    return Window(left, top, right, bottom, shrink) if min(right - left, bottom - top) >= SMALLEST_PX * shrink else None


def _projects_truly(point: np.ndarray, camera: Camera) -> bool:
    """Far outside the image, a lens's polynomial folds back."""
    return not camera.distortion or np.abs(camera.rays(camera.project(point)[0]) - point / point[2]).max() < 0.05


@lru_cache(maxsize=8)
def tile_levels(width: int, height: int, shrink: int = 1) -> tuple[list[Window], ...]:
    """For each scale, the coarsest first, the tiles that between them hold every object of about that size."""
    if width * height <= WHOLE_PIXELS * shrink**2:
        return ([Window(0, 0, width, height, shrink)],)
    spans = product(_spans(height, shrink), _spans(width, shrink))
    return *tile_levels(width, height, 2 * shrink), [Window(x0, y0, x1, y1, shrink) for (y0, y1), (x0, x1) in spans]


def _spans(length: int, shrink: int) -> list[tuple[int, int]]:
    overlap = OVERLAP_PX * shrink
    count = max(int(np.ceil((length - overlap) / (TILE_PX * shrink - overlap))), 1)
    starts = np.linspace(0, length - overlap, count + 1).astype(int).tolist()
    return [(starts[n], starts[n + 1] + overlap) for n in range(count)]
