"""Pyramidal Lucas-Kanade from one frame to the next, blind to changes of gain and offset."""

import cv2
import numpy as np

from viewsphere.compute.kernels import inlined, kernel

WINDOW = 9
SMALLEST_LEVEL_PX = 30
SCOUTS = 32
# A window that has locked on to the right place in a neighbouring frame nearly always correlates better than this.
SURE_CORRELATION = 0.9


def pyramid(grey: np.ndarray) -> list[np.ndarray]:
    levels = [grey]
    while min(levels[-1].shape) >= 2 * SMALLEST_LEVEL_PX:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def follow(
    before: list[np.ndarray], after: list[np.ndarray], pixels: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where pixels (n, 2) of one pyramid went in another, and how well their windows correlate there.

    A few scouts descend the whole pyramid to measure the jolt that all guesses share. Most pixels then need only the
    two finest levels, and only those that fail are sought again from the top.
    """
    scouts = slice(None, None, max(1, len(pixels) // SCOUTS))
    found, correlation = descend(before, after, pixels[scouts], guesses[scouts])
    jolts = (found - guesses[scouts])[correlation > min(SURE_CORRELATION, correlation.mean())]
    jolt = np.sort(jolts, axis=0)[len(jolts) // 2] if len(jolts) else 0
    found, correlation = descend(before[:2], after[:2], pixels, guesses + jolt)
    unsure = np.flatnonzero(correlation < SURE_CORRELATION)
    again, correlation_again = descend(before, after, pixels[unsure], guesses[unsure] + jolt)
    better = correlation_again > correlation[unsure] + 0.02
    found[unsure[better]], correlation[unsure[better]] = again[better], correlation_again[better]
    return found, correlation


def descend(
    before: list[np.ndarray], after: list[np.ndarray], pixels: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Improve the guesses at every level, from coarse to fine."""
    pixels, found, correlation = np.ascontiguousarray(pixels), guesses.copy(), np.empty(len(pixels))
    for level in reversed(range(len(before))):
        _shift_windows(before[level], after[level], 0.5**level, pixels, found, correlation)
    return found, correlation


@inlined
def _sample(image: np.ndarray, left: float, top: float, side: int, window: np.ndarray) -> None:
    """Fill `window` with a square of the image, row by row. Unsigned indices spare the test for negative ones."""
    a, b = np.float32(left - int(left)), np.float32(top - int(top))
    for row in range(side):
        y, below = np.uint64(int(top) + row), np.uint64(int(top) + row + 1)
        x = np.uint64(int(left))
        last = np.float32(image[y, x]) + b * (np.float32(image[below, x]) - np.float32(image[y, x]))
        for column in range(side):
            x = np.uint64(int(left) + column + 1)
            here = np.float32(image[y, x]) + b * (np.float32(image[below, x]) - np.float32(image[y, x]))
            window[np.uint64(row * side + column)] = last + a * (here - last)
            last = here


@kernel
def _shift_windows(
    before: np.ndarray, after: np.ndarray, scale: float, pixels: np.ndarray, found: np.ndarray, correlation: np.ndarray
) -> None:
    """Update `found` and `correlation` at the level of this scale."""
    half, area, wide = WINDOW // 2, WINDOW * WINDOW, WINDOW + 2
    right, bottom = before.shape[1] - half - 2.01, before.shape[0] - half - 2.01
    rim, window = np.empty(wide * wide, np.float32), np.empty(area, np.float32)
    template, dx, dy = np.empty(area, np.float32), np.empty(area, np.float32), np.empty(area, np.float32)
    for n in range(len(pixels)):
        correlation[n] = -1.0
        u, v = (found[n, 0] - pixels[n, 0]) * scale, (found[n, 1] - pixels[n, 1]) * scale
        # Near the border, a window further inside stands in for the pixel's own.
        x = min(max(pixels[n, 0] * scale, half + 2 - min(u, 0.0)), right - 1 - max(u, 0.0))
        y = min(max(pixels[n, 1] * scale, half + 2 - min(v, 0.0)), bottom - 1 - max(v, 0.0))
        if not (x >= half + 1 and y >= half + 1):
            continue
        _sample(before, x - half - 1, y - half - 1, wide, rim)
        for row in range(WINDOW):
            for column in range(WINDOW):
                i, j = row * WINDOW + column, (row + 1) * wide + column + 1
                template[i], dx[i], dy[i] = rim[j], rim[j + 1] - rim[j - 1], rim[j + wide] - rim[j - wide]
        mean_t = mean_x = mean_y = tt = xx = xy = yy = xt = yt = np.float32(0)
        for i in range(area):
            mean_t, mean_x, mean_y = mean_t + template[i], mean_x + dx[i], mean_y + dy[i]
        for i in range(area):
            t = template[i] - mean_t / np.float32(area)
            gx, gy = dx[i] - mean_x / np.float32(area), dy[i] - mean_y / np.float32(area)
            template[i], dx[i], dy[i] = t, gx, gy
            tt, xx, xy, yy, xt, yt = tt + t * t, xx + gx * gx, xy + gx * gy, yy + gy * gy, xt + gx * t, yt + gy * t
        # Damping keeps a window on a straight edge, or on nothing, where it was guessed.
        damping = 0.01 * (xx + yy) + 0.5 * area
        hxx, hyy = xx + damping, yy + damping
        for _ in range(8):
            if not (half <= x + u <= right and half <= y + v <= bottom):
                correlation[n] = -1.0
                break
            _sample(after, x + u - half, y + v - half, WINDOW, window)
            total = ww = wt = wx = wy = np.float32(0)
            for i in range(area):
                w = window[i] - window[area // 2]
                total, ww, wt, wx, wy = total + w, ww + w * w, wt + w * template[i], wx + w * dx[i], wy + w * dy[i]
            spread = abs(ww - total * total / area) + 1.0
            correlation[n] = wt / np.sqrt(spread * (tt + 1.0))
            gain = min(max(np.sqrt((tt + 1.0) / spread), 0.5), 2.0)
            ex, ey = gain * wx - xt, gain * wy - yt
            step = 2 / (hxx * hyy - xy * xy)
            du, dv = step * (hyy * ex - xy * ey), step * (hxx * ey - xy * ex)
            u, v = u - du, v - dv
            if du * du + dv * dv < (0.003 if scale == 1 else 0.04):
                break
        if scale == 1 or correlation[n] > 0.5:
            found[n, 0], found[n, 1] = pixels[n, 0] + u / scale, pixels[n, 1] + v / scale
