"""An image redrawn in stereographic projection, at every scale.

The projection keeps angles, so an object looks the same in a corner of a wide-angle or fisheye image as in its
middle, and one template fits everywhere. It also hides the lens from everything that follows.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from viewsphere.compute.kernels import f32, inlined, kernel
from viewsphere.compute.lanes import WIDTH, Lanes, Triple, full, gather_pairs, ints, numbers, store_words
from viewsphere.compute.threads import parallel_map, parallel_parts
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.vectors import turned
from viewsphere.imaging.sampling import Frame, resampled

LEVELS_PER_OCTAVE = 3
SMALLEST_LEVEL_PX = 12
# The lookup table is exact on a grid this far apart and linear between, which errs by under 0.02 px.
LOOKUP_STEP_PX = 4
# No real lens needs a pyramid this many times as wide as its image's diagonal.
MAX_STRETCH = 4
# Fewer pixels than this are not worth another thread.
JOB_PIXELS = 100_000
_NINTHS, _HALF_PIXEL = np.indices((9, 9)).reshape(2, -1).T / 8, np.array([0, 0.5, 0.5])


class RectifiedPyramid(NamedTuple):
    """A pyramid in one buffer, so that a kernel can read any level. The ray P is at 2 f (x, y) / (z + |P|) + c."""

    pixels: np.ndarray
    """int32 (n_pixels,): RGBA, with alpha 255 where the image has data."""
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
        return self.pixels[start : start + width * height].view(np.uint8).reshape(height, width, 4)


class PosedLevel(NamedTuple):
    """A pose, and the level of a pyramid on which it is compared with the image."""

    pixels: np.ndarray
    level: Frame
    lens: Triple
    step: float
    """The level's pixels for each pixel of the model."""
    radius_px: float
    """The unit sphere's, on the level."""
    rotation: np.ndarray
    translation: np.ndarray


def rectified_pyramid(image: np.ndarray, camera: Camera) -> RectifiedPyramid:
    lookup, layout, lens = _plan(camera)
    pyramid = RectifiedPyramid(np.empty(layout[-1, 0] + layout[-1, 1] * layout[-1, 2], np.int32), layout, lens)
    opaque, (_, width, height) = _opaque(image.reshape(-1)), layout[0].tolist()
    frame = 0, image.shape[1], image.shape[0]
    parallel_parts(
        lambda rows: _redraw(opaque, frame, lookup, pyramid, rows.start, rows.stop), height, JOB_PIXELS // width + 1
    )
    parallel_map(lambda first: _shrink(pyramid, first), range(1, LEVELS_PER_OCTAVE + 1), pyramid.is_large)
    return pyramid


def stereographic_rays(pixels: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """The unit rays (..., 3) of pyramid pixels (..., 2), under one lens (3,) or one each (..., 3)."""
    x, y = (pixels[..., 0] - lens[..., 1]) / lens[..., 0], (pixels[..., 1] - lens[..., 2]) / lens[..., 0]
    scale = 4 / (4 + x * x + y * y)
    return np.stack([x * scale, y * scale, 2 * scale - 1], axis=-1)


def spheres_at(pixels: np.ndarray, lens: np.ndarray, radius_px: np.ndarray | float) -> np.ndarray:
    """The centres (n, 3) of the unit spheres that appear at pyramid pixels (n, 2) with this radius."""
    rays = stereographic_rays(pixels, lens)
    return rays * 2 * lens[..., :1] / (1 + rays[..., 2:]) / radius_px


@register_jitable
def apparent_radius(centre: np.ndarray) -> float:
    """Of the unit sphere here, on a level whose f is 1."""
    return 2 / (centre[2] + math.sqrt(centre[0] ** 2 + centre[1] ** 2 + centre[2] ** 2))


def stereographic_pixels(points_camera: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """The inverse of `stereographic_rays`."""
    depth = points_camera[..., 2:] + np.linalg.norm(points_camera, axis=-1, keepdims=True)
    return 2 * lens[..., :1] * points_camera[..., :2] / depth + lens[..., 1:]


@lru_cache(maxsize=8)
def _plan(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The image's x and y (2, rows, columns) on a grid over the first level, and the pyramid's layout and lenses."""
    focal = math.sqrt(camera.fx * camera.fy)
    with np.errstate(all="ignore"):
        reach = stereographic_pixels(
            camera.rays(_NINTHS * (camera.width - 1, camera.height - 1)), np.array([focal, 0, 0])
        )
    lens, size = np.array([focal, *-reach.min(0)]), np.ceil(np.ptp(reach, axis=0)) + 1
    if not size.max() < MAX_STRETCH * math.hypot(camera.width, camera.height):
        raise InputError(
            "The camera's distortion folds its picture over itself. Check the numbers, or calibrate again."
        )
    grid = LOOKUP_STEP_PX * np.indices((size[::-1] // LOOKUP_STEP_PX + 2).astype(int), np.float64)[::-1].transpose(
        1, 2, 0
    )
    pixels, in_front = camera.project(stereographic_rays(grid, lens))
    pixels[~in_front] = -1e4
    count = int(math.log2(max(size.min() / SMALLEST_LEVEL_PX, 1)) * LEVELS_PER_OCTAVE) + 1
    scales = 2 ** (-np.arange(count)[:, None] / LEVELS_PER_OCTAVE)
    sizes = np.rint(scales * size).astype(np.int64)
    layout = np.column_stack([sizes.prod(1).cumsum() - sizes.prod(1), sizes])
    return pixels.transpose(2, 0, 1).astype(np.float32, "C"), layout, scales * (lens + _HALF_PIXEL) - _HALF_PIXEL


@kernel
def _opaque(rgb: np.ndarray) -> np.ndarray:
    pixels = np.empty(len(rgb) // 3, np.int32)
    for n in range(len(pixels)):
        pixels[n] = rgb[3 * n] | rgb[3 * n + 1] << 8 | rgb[3 * n + 2] << 16 | -1 << 24
    return pixels


@kernel
def _redraw(
    image: np.ndarray, frame: Frame, lookup: np.ndarray, pyramid: RectifiedPyramid, top: int, bottom: int
) -> tuple[()]:
    """These rows of the first level."""
    width, line, steps = pyramid.layout[0, 1], np.empty((2, lookup.shape[2]), np.float32), 1 / LOOKUP_STEP_PX
    for y in range(top, bottom):
        row, share = y // LOOKUP_STEP_PX, f32(y % LOOKUP_STEP_PX * steps)
        for axis in range(2):
            for x in range(lookup.shape[2]):
                line[axis, x] = lookup[axis, row, x] + share * (lookup[axis, row + 1, x] - lookup[axis, row, x])
        for x in range(0, width, WIDTH):
            place, inside = (numbers() + x) * steps, numbers() < width - x
            (a, b), (c, d) = (
                gather_pairs(line, ints(place), inside),
                gather_pairs(line, ints(place) + line.shape[1], inside),
            )
            place -= ints(place)
            store_words(
                pyramid.pixels, y * width + x, resampled(image, frame, a + place * (b - a), c + place * (d - c)), inside
            )
    return ()


@kernel
def _shrink(pyramid: RectifiedPyramid, first: int) -> None:
    """This level and those whole octaves below it."""
    for index in range(first, len(pyramid.layout), LEVELS_PER_OCTAVE):
        # Shrinking by at most half keeps linear interpolation from aliasing, and from blurring time after time.
        source = max(index - LEVELS_PER_OCTAVE, 0)
        ratio, frame = pyramid.lens[source, 0] / pyramid.lens[index, 0], _frame(pyramid, source)
        start, width, height = _frame(pyramid, index)
        for y in range(height):
            for x in range(0, width, WIDTH):
                pixels = resampled(
                    pyramid.pixels, frame, (numbers() + (x + 0.5)) * ratio - 0.5, full((y + 0.5) * ratio - 0.5)
                )
                store_words(pyramid.pixels, start + y * width + x, pixels, numbers() < width - x)


@inlined
def _frame(pyramid: RectifiedPyramid, index: int) -> Frame:
    return pyramid.layout[index, 0], pyramid.layout[index, 1], pyramid.layout[index, 2]


@inlined
def posed_level(
    pyramid: RectifiedPyramid, rotation: np.ndarray, translation: np.ndarray, radius_px: float
) -> PosedLevel:
    """On the level at which a unit sphere at this pose has about this radius."""
    zoom = apparent_radius(translation) / radius_px
    index = min(max(int(np.log2(zoom * pyramid.lens[0, 0]) * LEVELS_PER_OCTAVE + 0.5), 0), len(pyramid.lens) - 1)
    step = zoom * pyramid.lens[index, 0]
    lens = pyramid.lens[index, 0], pyramid.lens[index, 1], pyramid.lens[index, 2]
    return PosedLevel(pyramid.pixels, _frame(pyramid, index), lens, step, step * radius_px, rotation, translation)


@inlined
def project_posed(
    rotation: np.ndarray, translation: np.ndarray, lens: Triple, point: Triple
) -> tuple[Lanes, Lanes, tuple, tuple]:
    """The pyramid pixel of an object's point, and the derivatives of its x and y by the twist of `Pose.moved`."""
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
