"""Textures at every scale, so that a small picture of a large texture does not alias."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.geometry.mesh.raster import draw_faces

LEVELS = 12
# The map of the texels that faces use is at most this wide.
_USED_PX = 1024


class Mipmaps(NamedTuple):
    texels: np.ndarray
    """RGB (n, 3): every level of every texture, row by row."""
    levels: np.ndarray
    """The first texel, width and height (n_textures, LEVELS, 3) of each level. Each is half the size of the last."""

    @staticmethod
    def of(images: Sequence[np.ndarray], uv: Sequence[np.ndarray]) -> "Mipmaps":
        """`uv` holds, for each image, the corners (n_faces, 3, 2) of the faces that show it."""
        pictures = [level for image, corners in zip(images, uv, strict=True) for level in _halvings(image, corners)]
        sizes = np.array([picture.shape[1::-1] for picture in pictures], np.int64).reshape(-1, 2)
        levels = np.c_[np.cumsum(sizes.prod(1)) - sizes.prod(1), sizes].reshape(-1, LEVELS, 3)
        return Mipmaps(np.concatenate([np.zeros((0, 3), np.uint8), *(p.reshape(-1, 3) for p in pictures)]), levels)


def _halvings(image: np.ndarray, uv: np.ndarray) -> list[np.ndarray]:
    """A scanner packs patches on a blank ground. That would bleed into them, so their own colours replace it first."""
    unused = _unused_texels(uv, min(image.shape[1], _USED_PX), min(image.shape[0], _USED_PX))
    if unused.any() and not unused.all():
        small = cv2.resize(image, unused.shape[::-1], interpolation=cv2.INTER_AREA)
        nearest = cv2.distanceTransformWithLabels(unused, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
        spread, where = (
            cv2.resize(layer, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            for layer in (small[unused == 0].take(nearest - 1, axis=0), unused)
        )
        image = cv2.copyTo(spread, where, image.copy())
    levels = [image]
    while len(levels) < LEVELS:
        height, width = levels[-1].shape[:2]
        levels.append(cv2.resize(levels[-1], (-(-width // 2), -(-height // 2)), interpolation=cv2.INTER_AREA))
    return levels


def _unused_texels(uv: np.ndarray, width: int, height: int) -> np.ndarray:
    """1 where no face lies (height, width). A texture that repeats is used all over."""
    if not len(uv) or uv.min() < -0.01 or uv.max() > 1.01:
        return np.zeros((height, width), np.uint8)
    corners = uv.reshape(-1, 2).astype(np.float64) * (width, height) - 0.5
    faces = np.arange(len(corners), dtype=np.int32).reshape(-1, 3)
    unused = (draw_faces(corners, np.ones(len(corners)), faces, width, height)[1] < 0).astype(np.uint8)
    # A face may be smaller than a texel, as where a palette serves as the texture.
    columns, rows = np.clip(np.rint(corners), 0, (width - 1, height - 1)).astype(int).T
    unused[rows, columns] = 0
    return unused


@inlined
def filtered(
    texels: np.ndarray, levels: np.ndarray, texture: int, u: float, v: float, footprint: float
) -> tuple[float, float, float]:
    """The colour at (u, v), interpolated in the level that suits a sample `footprint` texels wide."""
    level = 0
    while footprint > 1.4 and level < LEVELS - 1:
        level, footprint = level + 1, footprint / 2
    start, width, height = levels[texture, level, 0], levels[texture, level, 1], levels[texture, level, 2]
    # The very edge belongs to this repeat of the texture, not the next.
    u, v = u if 0 <= u <= 1 else u - math.floor(u), v if 0 <= v <= 1 else v - math.floor(v)
    x, y = min(max(u * width - 0.5, 0.0), width - 1.0), min(max(v * height - 0.5, 0.0), height - 1.0)
    left, top = int(x), int(y)
    red = green = blue = 0.0
    for tap in range(4):
        column, row = left + tap % 2, top + tap // 2
        weight = (1 - abs(column - x)) * (1 - abs(row - y))
        texel = start + min(row, height - 1) * width + min(column, width - 1)
        red, green = red + weight * texels[texel, 0], green + weight * texels[texel, 1]
        blue += weight * texels[texel, 2]
    return red, green, blue
