"""The object area and the normal density of its colours, as functions of the viewing direction.

These are Grzegorzek's eqs. 5 and 6. The paper interpolates each cell over two angles with trigonometric functions,
which blurs whatever moves between views. Here the nearest views are first carried through the shape.

Everything in this package is in the unit frame: the object's axes, with its bounding sphere as the unit sphere.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.compute.kernels import kernel
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.raster import rasterise
from viewsphere.geometry.view import View, spread_views

# A crop's half width over the object's radius: room for perspective, and for a gradient at the outline.
MARGIN = 1.125
CROP_SIZES_PX = (72, 144)
# Keeps the stored views near 2.5 MB.
MAX_PIXELS = 2_000_000
BLENDED_VIEWS = 4
# The fourth channel of a crop: no data, a colour spread from nearby, or from here up the depth in the unit sphere.
EMPTY, SPREAD, NEAREST_DEPTH = 0, 1, 2
DEPTH_STEPS = 126


@dataclass(frozen=True, eq=False)
class ViewBank(ArrayRecord):
    """Masked crops by cameras that look at the object's centre."""

    crops: np.ndarray = array("uint8", "views", "size", "size", 4)
    rotations: np.ndarray = array("float64", "views", 3, 3)
    distances: np.ndarray = array("float64", "views")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.crops) or self.size < 8 or self.distances.min() <= 0:
            raise InputError("An appearance density needs at least one view, taken from outside the object.")

    @property
    def size(self) -> int:
        return self.crops.shape[1]

    @property
    def directions(self) -> np.ndarray:
        """From the object to each camera (n_views, 3)."""
        return -self.rotations[:, 2]

    @cached_property
    def halved(self) -> "ViewBank":
        """For expectations that are much smaller than the crops, which would otherwise alias."""
        strip = self.crops.reshape(-1, self.size, 4)
        small = cv2.resize(strip, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        codes = [strip[row::2, column::2, 3] for row in (0, 1) for column in (0, 1)]
        small[..., 3] = np.where(np.minimum.reduce(codes) == EMPTY, EMPTY, np.maximum.reduce(codes))
        return ViewBank(small.reshape(-1, self.size // 2, self.size // 2, 4), self.rotations, self.distances)


class Expectation(NamedTuple):
    """What a camera that looks at the object's centre should see."""

    mean: np.ndarray
    """uint8 (size, size, 4): RGB, and 255 where some view saw the object."""
    deviation: np.ndarray
    """The standard deviation of brightness among the views (size, size)."""
    depth: np.ndarray
    """(size, size), infinite outside the object area."""
    rotation: np.ndarray
    distance: float

    @property
    def focal_px(self) -> float:
        return radius_px(len(self.depth)) * self.distance

    def lift(self, pixels: np.ndarray) -> np.ndarray:
        """The points (n, 3) of the shape at pixels (n, 2) in the object area."""
        columns, rows = pixels.round().astype(int).T
        depth = self.depth[rows, columns, None]
        return (
            np.c_[(pixels - (len(self.depth) - 1) / 2) / self.focal_px * depth, depth - self.distance] @ self.rotation
        )


def radius_px(size: int) -> float:
    """The unit sphere's radius in a crop of this size."""
    return size / 2 / MARGIN


def unit_mesh(shape: Mesh) -> Mesh:
    return Mesh((shape.vertices - shape.centre) / shape.radius, shape.faces)


def close_ups(views: Sequence[View], shape: Mesh) -> tuple[list[View], int]:
    """As many views as a bank can hold, cropped around the object with room to spare, and the size of its crops."""
    native_px = 2 * MARGIN * np.median([view.camera.fx / _distance(view, shape) for view in views])
    size = int(np.clip(8 * round(native_px / 8), *CROP_SIZES_PX))
    views = spread_views(views, shape.centre, MAX_PIXELS // size**2)
    return parallel_map(
        lambda view: view.facing(shape.centre, 1.25 * MARGIN * shape.radius, size * 5 // 4), views
    ), size


def learn_view_bank(views: Sequence[View], shape: Mesh, size: int) -> ViewBank:
    mesh, distances = unit_mesh(shape), np.array([_distance(view, shape) for view in views])
    faced = parallel_map(lambda view: view.facing(shape.centre, MARGIN * shape.radius, size), views)
    crops = parallel_map(lambda view: _masked_crop(view, mesh, _distance(view, shape)), faced)
    return ViewBank(np.array(crops), np.array([view.T_camera_object.rotation for view in faced]), distances)


def expect(
    bank: ViewBank, mesh: Mesh, rotation: np.ndarray, distance: float, size: int, without: int = -1
) -> Expectation:
    """The density at one pose of the unit mesh. View number `without` is used only where no other sees."""
    bank = bank.halved if size < 0.7 * bank.size else bank
    depth = _depth_map(mesh, rotation, distance, size)
    mean, deviation = _blend(depth, rotation, distance, bank.crops, bank.rotations, bank.distances, without)
    return Expectation(mean, deviation, depth, rotation, distance)


def _distance(view: View, shape: Mesh) -> float:
    return float(np.linalg.norm(view.T_camera_object.apply(shape.centre)) / shape.radius)


def _depth_map(mesh: Mesh, rotation: np.ndarray, distance: float, size: int) -> np.ndarray:
    camera = Camera.centred(size, size, radius_px(size) * distance)
    return rasterise(mesh, camera, Pose(rotation, np.array([0, 0, distance]))).depth


def _masked_crop(view: View, mesh: Mesh, distance: float) -> np.ndarray:
    """Only pixels safely on the object are kept, so nothing of the room enters the model."""
    size = len(view.image)
    depth = _depth_map(mesh, view.T_camera_object.rotation, distance, size)
    area = np.isfinite(depth) if view.mask is None else np.isfinite(depth) & view.mask
    core = cv2.erode(area.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    if not core.any():
        return np.zeros((size, size, 4), np.uint8)
    gap, nearest = cv2.distanceTransformWithLabels(1 - core, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    code = NEAREST_DEPTH + DEPTH_STEPS * np.clip(depth - distance + 1, 0, 2)
    crop = np.dstack(
        [view.image[core > 0][nearest.astype(int) - 1], np.where(core, code.round(), SPREAD).astype(np.uint8)]
    )
    return crop * (gap < 5)[..., None]


@kernel
def _blend(
    depth: np.ndarray,
    rotation: np.ndarray,
    distance: float,
    crops: np.ndarray,
    rotations: np.ndarray,
    distances: np.ndarray,
    without: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and deviation, over the nearest views, of the colour of each surface point."""
    size, crop_size = len(depth), crops.shape[1]
    focal, middle, crop_middle = size / 2 / MARGIN * distance, (size - 1) / 2, (crop_size - 1) / 2
    gaps = np.zeros(len(crops))
    for view in range(len(crops)):
        for axis in range(3):
            gaps[view] += (rotations[view, 2, axis] - rotation[2, axis]) ** 2
    if without >= 0:
        gaps[without] = 1e3
    sums = np.zeros((size, size, 5), np.float32)
    turn = np.empty((3, 3))
    for _ in range(min(BLENDED_VIEWS, len(crops))):
        view = int(gaps.argmin())
        # Views within about 5 degrees count alike.
        view_weight, gaps[view] = 0.01 / (0.01 + gaps[view]), np.inf
        for i in range(3):
            for j in range(3):
                row = rotations[view, i]
                turn[i, j] = row[0] * rotation[j, 0] + row[1] * rotation[j, 1] + row[2] * rotation[j, 2]
        crop, crop_focal = crops[view], crop_size / 2 / MARGIN * distances[view]
        for y in range(size):
            for x in range(size):
                if depth[y, x] == np.inf:
                    continue
                px, py, pz = (
                    (x - middle) / focal * depth[y, x],
                    (y - middle) / focal * depth[y, x],
                    depth[y, x] - distance,
                )
                z = turn[2, 0] * px + turn[2, 1] * py + turn[2, 2] * pz
                zoom = crop_focal / (z + distances[view])
                u = (turn[0, 0] * px + turn[0, 1] * py + turn[0, 2] * pz) * zoom + crop_middle
                v = (turn[1, 0] * px + turn[1, 1] * py + turn[1, 2] * pz) * zoom + crop_middle
                if not (0 <= u < crop_size - 1 and 0 <= v < crop_size - 1):
                    continue
                left, top = int(u), int(v)
                a, b, c, d = crop[top, left], crop[top, left + 1], crop[top + 1, left], crop[top + 1, left + 1]
                if min(a[3], b[3], c[3], d[3]) == EMPTY:
                    continue
                hidden = z + 1 > (max(a[3], d[3]) - NEAREST_DEPTH) / DEPTH_STEPS + 0.12
                weight = view_weight * (0.02 if hidden else 1.0)
                u, v, grey = u - left, v - top, 0.0
                for k in range(3):
                    colour = (1 - v) * ((1 - u) * a[k] + u * b[k]) + v * ((1 - u) * c[k] + u * d[k])
                    sums[y, x, k] += weight * colour
                    grey += colour / 3
                sums[y, x, 3] += weight * grey * grey
                sums[y, x, 4] += weight
    mean, deviation = np.zeros((size, size, 4), np.uint8), np.zeros((size, size), np.float32)
    for y in range(size):
        for x in range(size):
            total = sums[y, x]
            if total[4] > 0:
                for k in range(3):
                    mean[y, x, k] = total[k] / total[4] + 0.5
                mean[y, x, 3] = 255
                variance = total[3] / total[4] - ((total[0] + total[1] + total[2]) / 3 / total[4]) ** 2
                deviation[y, x] = np.sqrt(max(variance, 0.0))
    return mean, deviation
