"""The object area and the normal density of its colours, as functions of the viewing direction.

These are Grzegorzek's eq. 5 and Grzegorzek's eq. 6. The paper interpolates each cell over two angles with trigonometric
functions, which blurs whatever moves between views. Here the nearest views are first carried through the shape.

Everything in this package is in the unit frame: the object's axes, with its bounding sphere as the unit sphere.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numba.extending import register_jitable

from viewsphere.arrays import ArrayRecord, array
from viewsphere.compute.kernels import brief_kernel, inlined, kernel
from viewsphere.compute.lanes import WIDTH, Lanes, Triple, full, greatest, load_words, numbers, store, where
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import InputError
from viewsphere.geometry.mesh.raster import draw_faces
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.vectors import plus, times, turned
from viewsphere.geometry.view import View, spread_views
from viewsphere.imaging.sampling import alpha_of, corners_around, interpolated, pixel_of
from viewsphere.model import unit_mesh

# A crop's half width over the object's radius: room for perspective, and for a gradient at the outline.
MARGIN = 1.125
CROP_SIZES_PX = (72, 144)
# Keeps the stored views near 2.5 MB.
MAX_PIXELS = 2_000_000
BLENDED_VIEWS = 4
# A view is not read where it would add less than this share to the weight of the nearer ones.
FAINT_VIEW = 0.1
# The fourth channel of a crop: no data, a colour spread from nearby, or from here up the depth in the unit sphere.
EMPTY, SPREAD, NEAREST_DEPTH = 0, 1, 2
DEPTH_STEPS = 126
# Colours are spread this far beyond the object, for a shape that is a little too large.
SPREAD_PX = 5
# A point is hidden in a view if it lies this many radii behind the surface there. Its colour then has this weight.
HIDDEN_DEPTH, HIDDEN_WEIGHT = 0.12, 0.02
# The squared angle at which a view counts half, so that those within about 5 degrees count alike.
HALF_GAP = 0.01
# A rendering that is smaller than this share of the crops is drawn from halved ones.
HALVED_BELOW = 0.7


@dataclass(frozen=True, eq=False)
class ViewBank(ArrayRecord):
    """Masked crops by cameras that look at the object's centre."""

    crops: np.ndarray = array("uint8", "views", "size", "size", 4)
    rotations: np.ndarray = array("float64", "views", 3, 3)
    distances: np.ndarray = array("float64", "views")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size < 8 or self.size % 2:
            raise InputError("An appearance density needs views of an even size, from 8 pixels up.")
        if not len(self.crops) or self.distances.min() <= 0:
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
        """For renderings that are much smaller than the crops, which would otherwise alias."""
        strip = self.crops.reshape(-1, self.size, 4)
        small = cv2.resize(strip, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        codes = [strip[row::2, column::2, 3] for row in (0, 1) for column in (0, 1)]
        small[..., 3] = np.where(np.minimum.reduce(codes) == EMPTY, EMPTY, np.maximum.reduce(codes))
        return ViewBank(small.reshape(-1, self.size // 2, self.size // 2, 4), self.rotations, self.distances)


class Rendering(NamedTuple):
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
        x, y, z = point_at(pixels[:, 0], pixels[:, 1], self.depth[rows, columns], len(self.depth), self.distance)
        return np.column_stack([x, y, z]) @ self.rotation


@register_jitable
def radius_px(size: int) -> float:
    """The unit sphere's radius in a crop of this size."""
    return size / 2 / MARGIN


def close_ups(views: Sequence[View], shape: Mesh, size: int | None = None) -> tuple[list[View], int]:
    """As many views as a bank can hold, cropped around the object with room to spare, and the size of its crops."""
    native_px = 2 * MARGIN * np.median([view.camera.fx / _distance(view, shape) for view in views])
    size = size or int(np.clip(8 * round(native_px / 8), *CROP_SIZES_PX))
    views = spread_views(views, shape.centre, MAX_PIXELS // size**2)
    crops = parallel_map(lambda view: view.facing(shape.centre, 1.25 * MARGIN * shape.radius, size * 5 // 4), views)
    return crops, size


def learn_view_bank(views: Sequence[View], shape: Mesh, size: int) -> ViewBank:
    mesh, distances = unit_mesh(shape), np.array([_distance(view, shape) for view in views])
    faced = parallel_map(lambda view: view.facing(shape.centre, MARGIN * shape.radius, size), views)
    crops = parallel_map(lambda view: _masked_crop(view, mesh, _distance(view, shape)), faced)
    return ViewBank(np.array(crops), np.array([view.T_camera_object.rotation for view in faced]), distances)


def render(
    bank: ViewBank, mesh: Mesh, rotation: np.ndarray, distance: float, size: int, without: int = -1
) -> Rendering:
    """The density at one pose of the unit mesh. View number `without` is used only where no other sees."""
    bank = bank.halved if size < HALVED_BELOW * bank.size else bank
    rotation, distance = np.ascontiguousarray(rotation), float(distance)
    depth = _depth_map(mesh, rotation, distance, size)
    views, turns, weights = _nearest_views(bank.rotations, rotation, without)
    mean, deviation = _blend(depth, distance, bank.crops, bank.distances, views, turns, weights)
    mean, deviation = mean[: size**2].view(np.uint8).reshape(size, size, 4), deviation[: size**2].reshape(size, size)
    return Rendering(mean, deviation, depth, rotation, distance)


@register_jitable(forceinline=True)
def point_at(x: Lanes, y: Lanes, depth: Lanes, size: int, distance: float) -> Triple:
    """What a pixel of a rendering shows: from the object's centre, in the axes of the camera."""
    zoom, middle = depth * (1 / (radius_px(size) * distance)), (size - 1) / 2
    return (x - middle) * zoom, (y - middle) * zoom, depth - distance


def _distance(view: View, shape: Mesh) -> float:
    return float(np.linalg.norm(view.T_camera_object.apply(shape.centre)) / shape.radius)


def _depth_map(mesh: Mesh, rotation: np.ndarray, distance: float, size: int) -> np.ndarray:
    pixels, z = _projected(mesh.vertices, rotation, distance, radius_px(size) * distance, (size - 1) / 2)
    return draw_faces(pixels, z, mesh.faces, size, size, closed=True)[0]


@brief_kernel
def _projected(
    vertices: np.ndarray, rotation: np.ndarray, distance: float, focal_px: float, middle: float
) -> tuple[np.ndarray, np.ndarray]:
    pixels, depths = np.empty((len(vertices), 2)), np.empty(len(vertices))
    for n in range(len(vertices)):
        x, y, z = turned(rotation, (vertices[n, 0], vertices[n, 1], vertices[n, 2]))
        depths[n] = z + distance
        pixels[n, 0], pixels[n, 1] = x * focal_px / depths[n] + middle, y * focal_px / depths[n] + middle
    return pixels, depths


@brief_kernel
def _nearest_views(
    rotations: np.ndarray, rotation: np.ndarray, without: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their numbers, the turns from this camera's axes to theirs, and their weights."""
    count, gaps = min(BLENDED_VIEWS, len(rotations)), np.zeros(len(rotations))
    views, turns, weights = np.zeros(count, np.int64), np.zeros((count, 3, 3)), np.zeros(count)
    for view in range(len(gaps)):
        for axis in range(3):
            gaps[view] += 1e3 if view == without else (rotations[view, 2, axis] - rotation[2, axis]) ** 2
    for n in range(count):
        for view in range(len(gaps)):
            views[n] = view if gaps[view] < gaps[views[n]] else views[n]
        weights[n], gaps[views[n]] = HALF_GAP / (HALF_GAP + gaps[views[n]]), np.inf
        for j in range(3):
            turns[n, 0, j], turns[n, 1, j], turns[n, 2, j] = turned(
                rotations[views[n]], (rotation[j, 0], rotation[j, 1], rotation[j, 2])
            )
    return views, turns, weights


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
    return crop * (gap < SPREAD_PX)[..., None]


@kernel
def _blend(
    depth: np.ndarray,
    distance: float,
    crops: np.ndarray,
    distances: np.ndarray,
    views: np.ndarray,
    turns: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and deviation, over these views, of the colour of each surface point. Both come flattened."""
    size, zero = len(depth), full(0.0)
    mean, deviation = np.zeros(size**2 + WIDTH, np.int32), np.zeros(size**2 + WIDTH, np.float32)
    for y in range(size):
        for x in range(0, size, WIDTH):
            z = load_words(depth, y * size + x, numbers() < size - x)
            shows = (z > 0) & (z < np.inf)
            if not greatest(shows):
                continue
            point = point_at(numbers() + x, y, where(shows, z, distance), size, distance)
            colours, squares, total = (zero, zero, zero), zero, zero + 1e-20
            for n in range(len(views)):
                if not greatest(shows & (total * FAINT_VIEW < weights[n])):
                    break
                colour, trust = _seen_in_view(crops[views[n]], distances[views[n]], turned(turns[n], point))
                weight, grey = shows * trust * weights[n], (colour[0] + colour[1] + colour[2]) * (1 / 3)
                colours = plus(colours, times(weight, colour))
                squares += weight * grey * grey
                total += weight
            red, green, blue = times(1 / total, colours)
            grey = (red + green + blue) * (1 / 3)
            store(mean, y * size + x, pixel_of((red, green, blue), total > 1e-19))
            store(deviation, y * size + x, math.sqrt(max(squares / total - grey * grey, 0.0)))
    return mean, deviation


@inlined
def _seen_in_view(crop: np.ndarray, distance: float, point: Triple) -> tuple[Triple, Lanes]:
    """The colour of a point in the view's axes, and its weight: 0 with no data, and little if the point is hidden."""
    size, (x, y, z) = len(crop), point
    zoom, middle = radius_px(size) * distance / (z + distance), (size - 1) / 2
    corners, u, v = corners_around(crop, (0, size, size), x * zoom + middle, y * zoom + middle)
    a, b, c, d = alpha_of(corners[0]), alpha_of(corners[1]), alpha_of(corners[2]), alpha_of(corners[3])
    hidden = z + 1 > (max(a, d) - NEAREST_DEPTH) * (1 / DEPTH_STEPS) + HIDDEN_DEPTH
    is_empty = min(min(a, b), min(c, d)) == EMPTY
    return interpolated(corners, u, v), where(is_empty, 0.0, where(hidden, HIDDEN_WEIGHT, 1.0))
