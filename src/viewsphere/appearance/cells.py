"""The default features: edge orientation and colour, pooled on a grid of cells at every level of a pyramid.

They take the place of the paper's two Haar features (eq. 3), which change with the light and the background.
"""

import numpy as np

from viewsphere.compute.kernels import f32, inlined, kernel

CELL_PX = 4
CHANNELS = 10
# The gradient of √intensity at which an edge counts half. It is about four times a phone's noise.
HALF_EDGE = 0.35


def cell_features(image: np.ndarray) -> np.ndarray:
    """Features (rows, columns, CHANNELS) of an image whose fourth channel is 255 where it has data."""
    cells = np.zeros((*-(-np.array(image.shape[:2]) // CELL_PX), CHANNELS), np.float32)
    write_cell_features(image, cells, 0, 0)
    return cells


@kernel
def write_cell_features(image: np.ndarray, cells: np.ndarray, top: int, left: int) -> None:
    """`cell_features` into a part of a larger array.

    Per pixel: the edge direction as doubled and quadrupled angle, the signed brightness gradient, edge strength,
    two chromaticities and brightness. Gradients saturate, so that contrast matters little and no occluder
    dominates. All are about zero on average in clutter, and zero without data.
    """
    height, width = image.shape[0], image.shape[1]
    rows, columns = (height + CELL_PX - 1) // CELL_PX, (width + CELL_PX - 1) // CELL_PX
    flat, roots = image.reshape(-1), np.zeros((3, 4, width), np.float32)
    features = np.zeros((CHANNELS, width), np.float32)
    pooled = np.zeros((2, CHANNELS, (columns + 1) * CELL_PX), np.float32)
    for y in range(-2, (rows + 1) * CELL_PX - CELL_PX // 2):
        if 0 <= y + 1 < height:
            _square_roots(flat[4 * width * (y + 1) :], roots[(y + 1) % 3])
        # Each pixel is shared linearly between the two nearest cells, down the image here and across it below.
        lower, phase = (y + CELL_PX // 2) // CELL_PX, (y + CELL_PX // 2) % CELL_PX
        if 1 <= y < height - 1:
            _pixel_features(roots[(y - 1) % 3], roots[y % 3], roots[(y + 1) % 3], features)
            for row, share in ((lower, (phase + 0.5) / CELL_PX), (lower - 1, 1 - (phase + 0.5) / CELL_PX)):
                for channel in range(CHANNELS):
                    source, target = features[channel], pooled[row % 2, channel, CELL_PX // 2 :]
                    for x in range(width):
                        target[x] += f32(share) * source[x]
        if phase == CELL_PX - 1:
            for channel in range(CHANNELS):
                line = pooled[(lower - 1) % 2, channel]
                for column in range(columns if lower > 0 else 0):
                    total = f32(0)
                    for k in range(2 * CELL_PX):
                        total += f32(CELL_PX - abs(k + 0.5 - CELL_PX)) * line[np.uint64(column * CELL_PX + k)]
                    cells[top + lower - 1, left + column, channel] = total / CELL_PX**3
                for x in range(len(line)):
                    line[x] = 0


@inlined
def _square_roots(row: np.ndarray, roots: np.ndarray) -> None:
    for x in range(roots.shape[1]):
        for channel in range(3):
            roots[channel, x] = np.sqrt(f32(row[4 * x + channel]) + f32(4))
        roots[3, x] = row[4 * x + 3] == 255


@inlined
def _pixel_features(above: np.ndarray, here: np.ndarray, below: np.ndarray, out: np.ndarray) -> None:
    # Short loops over few arrays are what the compiler vectorises.
    for x in range(here.shape[1] - 2):
        rx, gx, bx = here[0, x + 2] - here[0, x], here[1, x + 2] - here[1, x], here[2, x + 2] - here[2, x]
        ry, gy = below[0, x + 1] - above[0, x + 1], below[1, x + 1] - above[1, x + 1]
        by = below[2, x + 1] - above[2, x + 1]
        lx, ly = (rx + gx + bx) * f32(1 / 3), (ry + gy + by) * f32(1 / 3)
        ax, ay = rx - gx, ry - gy
        cx, cy = (rx + gx) * f32(0.5) - bx, (ry + gy) * f32(0.5) - by
        xx, yy = lx * lx + ax * ax + cx * cx, ly * ly + ay * ay + cy * cy
        valid = here[3, x] * here[3, x + 2] * above[3, x + 1] * below[3, x + 1]
        energy = xx + yy + f32(HALF_EDGE**2)
        scale = valid / energy
        cosine, sine = (xx - yy) * scale, f32(2) * (lx * ly + ax * ay + cx * cy) * scale
        out[0, x + 1], out[1, x + 1] = cosine, sine
        out[4, x + 1], out[5, x + 1] = lx * np.sqrt(scale), ly * np.sqrt(scale)
        out[6, x + 1] = (xx + yy) * scale - f32(0.5) * valid
    for x in range(here.shape[1]):
        cosine, sine = out[0, x], out[1, x]
        out[2, x], out[3, x] = cosine * cosine - sine * sine, f32(2) * cosine * sine
    for x in range(here.shape[1]):
        red, green, blue = here[0, x], here[1, x], here[2, x]
        a, b = red - green, (red + green) * f32(0.5) - blue
        scale = here[3, x] / np.sqrt(a * a + b * b + f32(0.005) * (red + green + blue) ** 2)
        out[7, x], out[8, x] = a * scale, b * scale
        out[9, x] = here[3, x] * (red + green + blue - f32(31)) * f32(1 / 24)
