"""Where a posed shape lies in an image."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import draw_faces
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose

# The outline's longer side spans up to this many cells, and this many more lie around it.
CELLS, MARGIN_CELLS = 56, 3


@dataclass(frozen=True, eq=False)
class Footprint:
    """It is drawn on a small grid of square cells, which goes on beyond the image's border, and only when needed."""

    shape: Mesh
    camera: Camera
    T_camera_object: Pose
    scale: float = 1.0
    """The length of the shape's unit. Centres, distances and depths are multiplied by it."""

    @property
    def radius(self) -> float:
        return self.scale * self.shape.radius

    @cached_property
    def centre(self) -> np.ndarray:
        """The shape's, in the camera frame."""
        return self.scale * self.T_camera_object.apply(self.shape.centre)

    @cached_property
    def distance(self) -> float:
        return math.hypot(*self.centre)

    @cached_property
    def bounds(self) -> np.ndarray:
        """The outline's lowest and highest x and y (2, 2), up to an image's size beyond the border."""
        pixels, z = self._vertices
        x, y = pixels.T if z.min() > 0 or z.max() <= 0 else pixels[z > 0].T
        size = np.array([self.camera.width, self.camera.height])
        return np.minimum(np.maximum([[x.min(), y.min()], [x.max(), y.max()]], -size), 2 * size)

    @cached_property
    def step(self) -> int:
        """A cell's width in pixels."""
        return int((self.bounds[1] - self.bounds[0]).max() // CELLS) + 1

    @cached_property
    def corner(self) -> np.ndarray:
        """The first pixel (x, y) of the first cell. It is a multiple of `step`."""
        return (self.bounds[0] // self.step - MARGIN_CELLS).astype(int) * self.step

    @cached_property
    def depth(self) -> np.ndarray:
        """z at each cell's centre (rows, columns), infinite outside the outline."""
        columns, rows = (self.bounds[1] - self.corner) // self.step + MARGIN_CELLS + 1
        return self.drawn(self.corner, self.step, int(columns), int(rows))

    @cached_property
    def area(self) -> np.ndarray:
        """The cells within the outline."""
        return np.isfinite(self.depth)

    @cached_property
    def pixels(self) -> np.ndarray:
        """The centres (n, 2) of those cells."""
        # In this order, x and y are each contiguous, and NumPy works on them ten times as fast.
        return self.pixels_at(np.array(self.area.nonzero()[::-1]).T)

    def pixels_at(self, cells: np.ndarray) -> np.ndarray:
        return self.corner - 0.5 + (cells + 0.5) * self.step

    def read(self, values: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """The values (rows, columns) at pixels (n, 2). Beyond the grid, those of its border."""
        columns, rows = ((pixels - (self.corner - 0.5)) / self.step).astype(int).T
        return values.take(np.ravel_multi_index((rows, columns), values.shape, "clip"))

    def drawn(self, corner: np.ndarray, step: int, columns: int, rows: int) -> np.ndarray:
        """The depth on any grid."""
        pixels, z = self._vertices
        cells = np.ascontiguousarray((pixels - (corner - 0.5)) / step - 0.5)
        return draw_faces(cells, z, self.shape.faces, columns, rows, closed=True)[0]

    def rims(self, cells: np.ndarray | None = None) -> list[np.ndarray]:
        """The rays (n, 3) along the outline, or that of other cells of its grid, and along each hole in it."""
        cells = self.area if cells is None else cells
        contours = cv2.findContours(cells.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        return [self.camera.rays(self.pixels_at(contour[:, 0])) for contour in contours]

    def apart_from(self, other: "Footprint") -> float:
        """The angle between the centres, as a share of that at which the bounding spheres touch."""
        extents = self.radius / self.distance + other.radius / other.distance
        return math.dist(self._ray, other._ray) / extents

    def covered_by(self, other: "Footprint") -> np.ndarray:
        """Which of `pixels` lie within the other's outline."""
        return other.read(other.area, self.pixels)

    def gaps_to(self, other: "Footprint") -> np.ndarray:
        """How far the other's surface lies behind this one's, at each of `pixels` that both cover."""
        gaps = other.read(other.depth, self.pixels) - self.depth[self.area]
        return gaps[np.isfinite(gaps)]

    @cached_property
    def _ray(self) -> list[float]:
        return (self.centre / self.distance).tolist()

    @cached_property
    def _vertices(self) -> tuple[np.ndarray, np.ndarray]:
        points = self.T_camera_object.apply(self.shape.vertices)
        return np.asfortranarray(self.camera.project(points)[0]), self.scale * points[:, 2]
