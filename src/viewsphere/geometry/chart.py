"""An image redrawn in stereographic projection, at every scale.

The projection keeps angles, so an object looks the same in a corner of a wide-angle or fisheye image as in its
middle, and one template fits everywhere. It also hides the lens from everything that follows.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, Triple
from viewsphere.compute.threads import parallel_map, parallel_parts
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pixels import Frame
from viewsphere.geometry.vectors import turned

LEVELS_PER_OCTAVE = 3
SMALLEST_LEVEL_PX = 12
# The lookup table is exact on a grid this far apart and linear between, which errs by under 0.02 px.
LOOKUP_STEP_PX = 4
# Fewer pixels than this are not worth another thread.
JOB_PIXELS = 100_000


class Chart(NamedTuple):
    """A pyramid in one buffer, so that a kernel can read any level. The ray P is at 2 f (x, y) / (z + |P|) + c."""

    pixels: np.ndarray
    """uint8 (n_pixels, 4): RGB, and 255 where the image has data."""
    layout: np.ndarray
    """Each level's first pixel, width and height (n_levels, 3)."""
    lens: np.ndarray
    """Each level's f, cx and cy (n_levels, 3)."""

    @property
    def is_large(self) -> bool:
        """Whether work on its levels is worth sharing among threads."""
        return len(self.pixels) > 2 * JOB_PIXELS

    def level(self, index: int) -> np.ndarray:
        start, width, height = self.layout[index].tolist()
        return self.pixels[start : start + width * height].reshape(height, width, 4)


class Placement(NamedTuple):
    """A pose, and the level of a chart on which it is compared with the image."""

    pixels: np.ndarray
    level: Frame
    lens: Triple
    step: float
    """The level's pixels for each pixel of the model."""
    radius_px: float
    """The unit sphere's, on the level."""
    rotation: np.ndarray
    translation: np.ndarray


def draw_chart(image: np.ndarray, camera: Camera) -> Chart:
    lookup, layout, lens = _plan(camera)
    chart = Chart(np.empty((layout[-1, 0] + layout[-1, 1] * layout[-1, 2], 4), np.uint8), layout, lens)
    levels, opaque = [chart.level(index) for index in range(len(layout))], cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)

    def redraw(rows: slice) -> tuple[()]:
        cv2.remap(opaque, lookup[rows], None, cv2.INTER_LINEAR, levels[0][rows])
        return ()

    def shrink(first: int) -> None:
        for index in range(first, len(levels), LEVELS_PER_OCTAVE):
            source, factor = _source_of(index)
            cv2.resize(levels[source], None, levels[index], factor, factor)

    parallel_parts(redraw, len(lookup), JOB_PIXELS // lookup.shape[1] + 1)
    parallel_map(shrink, range(1, LEVELS_PER_OCTAVE + 1), chart.is_large)
    return chart


def _source_of(index: int) -> tuple[int, float]:
    """The level that this one is shrunk from, and by what factor.

    Shrinking by at most half keeps linear interpolation from aliasing, and from blurring time after time.
    """
    source = max(index - LEVELS_PER_OCTAVE, 0)
    return source, 2 ** ((source - index) / LEVELS_PER_OCTAVE)


def chart_rays(pixels: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """The unit rays (..., 3) of chart pixels (..., 2), under one lens (3,) or one each (..., 3)."""
    plane = (pixels - lens[..., 1:]) / (2 * lens[..., :1])
    squared = (plane**2).sum(-1, keepdims=True)
    return np.concatenate([2 * plane, 1 - squared], axis=-1) / (1 + squared)


def spheres_at(pixels: np.ndarray, lens: np.ndarray, radius_px: np.ndarray | float) -> np.ndarray:
    """The centres (n, 3) of the unit spheres that appear at chart pixels (n, 2) with this radius."""
    rays = chart_rays(pixels, lens)
    return rays * 2 * lens[..., :1] / (1 + rays[..., 2:]) / radius_px


def chart_pixels(points_camera: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """The inverse of `chart_rays`."""
    depth = points_camera[..., 2:] + np.linalg.norm(points_camera, axis=-1, keepdims=True)
    return 2 * lens[..., :1] * points_camera[..., :2] / depth + lens[..., 1:]


@lru_cache(maxsize=2)
def _plan(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first level's lookup table, and the chart's layout and lenses."""
    lookup, lens = _lookup(camera)
    sizes = [lookup.shape[1::-1]]
    for index in range(1, int(math.log2(max(min(sizes[0]) / SMALLEST_LEVEL_PX, 1)) * LEVELS_PER_OCTAVE) + 1):
        source, factor = _source_of(index)
        # Python rounds halves to even, as OpenCV does.
        sizes.append((round(sizes[source][0] * factor), round(sizes[source][1] * factor)))
    areas, scales = np.prod(sizes, 1), 2 ** (-np.arange(len(sizes)) / LEVELS_PER_OCTAVE)
    lenses = scales[:, None] * (lens + np.array([0, 0.5, 0.5])) - (0, 0.5, 0.5)
    return lookup, np.column_stack([areas.cumsum() - areas, sizes]), lenses


def _lookup(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """The image pixel of each chart pixel (height, width, 2), and the chart's lens."""
    focal = np.sqrt(camera.fx * camera.fy)
    grid = np.dstack(np.meshgrid(np.linspace(0, camera.width - 1, 9), np.linspace(0, camera.height - 1, 9)))
    reach = chart_pixels(camera.rays(grid), np.array([focal, 0, 0])).reshape(-1, 2)
    lens = np.r_[focal, -reach.min(0)]
    width, height = np.ceil(np.ptp(reach, axis=0)).astype(int) + 1
    step = LOOKUP_STEP_PX
    columns, rows = ((np.arange(-1, length // step + 2) + 0.5) * step - 0.5 for length in (width, height))
    pixels, in_front = camera.project(chart_rays(np.dstack(np.meshgrid(columns, rows)), lens))
    coarse = np.where(in_front[..., None], pixels, -1e4).astype(np.float32)
    lookup = cv2.resize(coarse, None, fx=step, fy=step)[step : step + height, step : step + width]
    return np.ascontiguousarray(lookup), lens


@inlined
def placement(chart: Chart, rotation: np.ndarray, translation: np.ndarray, radius_px: float) -> Placement:
    """On the level at which a unit sphere at this pose has about this radius."""
    distance = np.sqrt(translation[0] ** 2 + translation[1] ** 2 + translation[2] ** 2)
    zoom = 2 / (translation[2] + distance) / radius_px
    index = min(max(int(np.log2(zoom * chart.lens[0, 0]) * LEVELS_PER_OCTAVE + 0.5), 0), len(chart.lens) - 1)
    level = chart.layout[index, 0], chart.layout[index, 1], chart.layout[index, 2]
    step = zoom * chart.lens[index, 0]
    lens = chart.lens[index, 0], chart.lens[index, 1], chart.lens[index, 2]
    return Placement(chart.pixels, level, lens, step, step * radius_px, rotation, translation)


@inlined
def project_posed(
    rotation: np.ndarray, translation: np.ndarray, lens: Triple, point: Triple
) -> tuple[Lanes, Lanes, tuple, tuple]:
    """The chart pixel of an object's point, and the derivatives of its x and y by the twist of `Pose.moved`."""
    ax, ay, az = turned(rotation, point)
    x, y, z = ax + translation[0], ay + translation[1], az + translation[2]
    distance = math.sqrt(x * x + y * y + z * z)
    u, v, scale = x / (z + distance), y / (z + distance), 2 * lens[0] / (z + distance)
    dx, dy, dz = x / distance, y / distance, z / distance + 1
    ux, uy, uz = scale * (1 - u * dx), -scale * u * dy, -scale * u * dz
    vx, vy, vz = -scale * v * dx, scale * (1 - v * dy), -scale * v * dz
    return (
        2 * lens[0] * u + lens[1],
        2 * lens[0] * v + lens[2],
        (ux, uy, uz, ay * uz - az * uy, az * ux - ax * uz, ax * uy - ay * ux),
        (vx, vy, vz, ay * vz - az * vy, az * vx - ax * vz, ax * vy - ay * vx),
    )
