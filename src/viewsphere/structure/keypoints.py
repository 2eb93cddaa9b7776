"""Point features with a direction and a descriptor, found at one scale. A pyramid supplies the other scales."""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.compute.kernels import f32, inlined, kernel

BLUR_PX = 1.1
# At most one keypoint in each block this wide: a strong texture cannot crowd out a faint object.
BLOCK_PX = 7
# The least root of the Hessian's determinant, over the brightness. It is just above a phone's noise.
MIN_CONTRAST = 0.022
GRID, SPACING_PX = 9, 1.35
BORDER_PX = 10
DESCRIPTOR_SIZE = 64
_RING = np.array([[x, y] for x in range(-5, 6) for y in range(-5, 6) if 8 <= x * x + y * y <= 26 and (x + y) % 2])


class Keypoints(NamedTuple):
    pixels: np.ndarray
    """(n, 2)"""
    angles: np.ndarray
    """(n,), towards the brighter side."""
    descriptors: np.ndarray
    """float32 (n, DESCRIPTOR_SIZE), of length 1."""


def find_keypoints(image: np.ndarray) -> Keypoints:
    """The blobs, corners and saddles of an RGBA image that lie where its fourth channel is 255."""
    grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGBA2GRAY).astype(np.float32), (5, 5), BLUR_PX)
    pixels = _detect(grey, image)
    return Keypoints(pixels, *_describe(grey, pixels))


@kernel
def _detect(grey: np.ndarray, image: np.ndarray) -> np.ndarray:
    height, width = grey.shape
    response = np.zeros((height, width), np.float32)
    for y in range(2, height - 2):
        top, up, row, down, bottom, out = grey[y - 2], grey[y - 1], grey[y], grey[y + 1], grey[y + 2], response[y]
        for x in range(width - 4):
            here = row[x + 2]
            xx, yy = row[x] + row[x + 4] - here - here, top[x + 2] + bottom[x + 2] - here - here
            xy = up[x + 1] + down[x + 3] - up[x + 3] - down[x + 1]
            # Less a share of the trace, which a straight edge has too.
            out[x + 2] = abs(xx * yy - xy * xy) - f32(0.03) * (xx + yy) * (xx + yy)
    pixels, count = np.empty(((height // BLOCK_PX + 1) * (width // BLOCK_PX + 1), 2)), 0
    for block_y in range(BORDER_PX, height - BORDER_PX, BLOCK_PX):
        for block_x in range(BORDER_PX, width - BORDER_PX, BLOCK_PX):
            best = f32(MIN_CONTRAST * (grey[block_y + BLOCK_PX // 2, block_x + BLOCK_PX // 2] + 40)) ** 2
            found = False
            for y in range(block_y, min(block_y + BLOCK_PX, height - BORDER_PX)):
                for x in range(block_x, min(block_x + BLOCK_PX, width - BORDER_PX)):
                    here = response[np.uint64(y), np.uint64(x)]
                    if here > best and _is_peak(response, x, y) and image[y, x, 3] == 255:
                        best, found = here, True
                        left, right, above, below = (
                            response[y, x - 1],
                            response[y, x + 1],
                            response[y - 1, x],
                            response[y + 1, x],
                        )
                        pixels[count, 0] = x + (right - left) / (2 * (2 * here - left - right))
                        pixels[count, 1] = y + (below - above) / (2 * (2 * here - above - below))
            count += found
    return pixels[:count]


@inlined
def _is_peak(response: np.ndarray, x: int, y: int) -> bool:
    here, above, below = response[y, x], response[y - 1], response[y + 1]
    earlier = max(above[x - 1], above[x], above[x + 1], response[y, x - 1])
    return (here > earlier) & (here >= max(below[x - 1], below[x], below[x + 1], response[y, x + 1]))


@kernel
def _describe(grey: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In each of 4×4 cells of the turned patch, the root of how much brightness rises in each of four directions."""
    angles, descriptors = np.empty(len(pixels)), np.zeros((len(pixels), DESCRIPTOR_SIZE), np.float32)
    patch = np.empty((GRID, GRID), np.float32)
    for n in range(len(pixels)):
        x, y, mx, my = f32(pixels[n, 0]), f32(pixels[n, 1]), f32(0), f32(0)
        for k in range(len(_RING)):
            value = _grey_at(grey, x + f32(_RING[k, 0]), y + f32(_RING[k, 1]))
            mx, my = mx + value * f32(_RING[k, 0]), my + value * f32(_RING[k, 1])
        angles[n], scale = np.arctan2(my, mx), f32(SPACING_PX) / (np.sqrt(mx * mx + my * my) + f32(1e-6))
        mx, my, out, total = mx * scale, my * scale, descriptors[n], f32(1e-6)
        for i in range(GRID):
            for j in range(GRID):
                u, v = f32(j - GRID // 2), f32(i - GRID // 2)
                patch[i, j] = _grey_at(grey, x + u * mx - v * my, y + u * my + v * mx)
        for i in range(GRID - 1):
            for j in range(GRID - 1):
                falling, rising = patch[i + 1, j + 1] - patch[i, j], patch[i, j + 1] - patch[i + 1, j]
                cell, gx, gy = 4 * (i // 2 * 4 + j // 2), falling + rising, falling - rising
                out[cell] += abs(gx) + gx
                out[cell + 1] += abs(gx) - gx
                out[cell + 2] += abs(gy) + gy
                out[cell + 3] += abs(gy) - gy
        for k in range(DESCRIPTOR_SIZE):
            total += out[k]
        for k in range(DESCRIPTOR_SIZE):
            out[k] = np.sqrt(max(out[k], f32(0)) / total)
    return angles, descriptors


@inlined
def _grey_at(grey: np.ndarray, x: float, y: float) -> float:
    column, row, one = np.uint32(x), np.uint32(y), np.uint32(1)
    u, v = x - f32(column), y - f32(row)
    upper = grey[row, column] + u * (grey[row, column + one] - grey[row, column])
    return upper + v * (grey[row + one, column] + u * (grey[row + one, column + one] - grey[row + one, column]) - upper)
