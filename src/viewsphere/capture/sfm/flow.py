"""Pyramidal Lucas-Kanade from one frame to the next, blind to changes of gain and offset."""

import cv2
import numpy as np

from viewsphere.compute.kernels import f32, inlined, kernel
from viewsphere.compute.lanes import WIDTH, floats, full, load, numbers, store, total, where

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
def _sample(image: np.ndarray, left: float, top: float, rows: int, window: np.ndarray) -> None:
    """Fill the first rows of `window` (n, WIDTH) from the image, bilinearly."""
    x, y, above = int(left), int(top), full(0.0)
    for row in range(rows + 1):
        here = floats(load(image, (y + row, x)))
        here += (left - x) * (load(image, (y + row, x + 1)) - here)
        if row:
            store(window, row - 1, above + (top - y) * (here - above))
        above = here


@kernel
def _shift_windows(
    before: np.ndarray, after: np.ndarray, scale: float, pixels: np.ndarray, found: np.ndarray, correlation: np.ndarray
) -> None:
    """Update `found` and `correlation` at the level of this scale. A window's row takes the first of the lanes."""
    half, area, within = WINDOW // 2, WINDOW * WINDOW, numbers() < WINDOW
    # This keeps off the image's last row, so the spare lanes never read beyond its end.
    right, bottom = before.shape[1] - half - 2.01, before.shape[0] - half - 2.01
    scratch = np.zeros((4, WINDOW + 3, WIDTH), np.float32)
    template, dx, dy, window = scratch[0], scratch[1], scratch[2], scratch[3]
    for n in range(len(pixels)):
        correlation[n] = -1.0
        u, v = (found[n, 0] - pixels[n, 0]) * scale, (found[n, 1] - pixels[n, 1]) * scale
        # Near the border, a window further inside stands in for the pixel's own.
        x = min(max(pixels[n, 0] * scale, half + 2 - min(u, 0.0)), right - 1 - max(u, 0.0))
        y = min(max(pixels[n, 1] * scale, half + 2 - min(v, 0.0)), bottom - 1 - max(v, 0.0))
        if not (x >= half + 1 and y >= half + 1):
            continue
        _sample(before, x - half - 1, y - half - 1, WINDOW + 2, window)
        st = sx = sy = stt = sxx = sxy = syy = sxt = syt = full(0.0)
        for row in range(WINDOW):
            t = where(within, load(window, (row + 1, 1)) - window[half + 1, half + 1], 0)
            gx = where(within, load(window, (row + 1, 2)) - load(window, row + 1), 0)
            gy = where(within, load(window, (row + 2, 1)) - load(window, (row, 1)), 0)
            store(template, row, t)
            store(dx, row, gx)
            store(dy, row, gy)
            st, sx, sy, stt, sxt, syt = st + t, sx + gx, sy + gy, stt + t * t, sxt + gx * t, syt + gy * t
            sxx, sxy, syy = sxx + gx * gx, sxy + gx * gy, syy + gy * gy
        mean_t, mean_x, mean_y = total(st) / area, total(sx) / area, total(sy) / area
        tt, xx, yy = total(stt - mean_t * st), total(sxx - mean_x * sx), total(syy - mean_y * sy)
        xy, xt, yt = total(sxy - mean_x * sy), total(sxt - mean_x * st), total(syt - mean_y * st)
        # Damping keeps a window on a straight edge, or on nothing, where it was guessed.
        damping = 0.01 * (xx + yy) + 0.5 * area
        hxx, hyy = xx + damping, yy + damping
        for _ in range(8):
            if not (half <= x + u <= right and half <= y + v <= bottom):
                correlation[n] = -1.0
                break
            _sample(after, x + u - half, y + v - half, WINDOW, window)
            sw = ww = wt = wx = wy = full(0.0)
            for row in range(WINDOW):
                w = where(within, load(window, row) - window[half, half], 0)
                sw, ww, wt = sw + w, ww + w * w, wt + w * load(template, row)
                wx, wy = wx + w * load(dx, row), wy + w * load(dy, row)
            spread = abs(total(ww) - total(sw) ** 2 / f32(area)) + 1.0
            correlation[n] = total(wt - mean_t * sw) / np.sqrt(spread * (tt + 1.0))
            gain = min(max(np.sqrt((tt + 1.0) / spread), 0.5), 2.0)
            ex, ey = gain * total(wx - mean_x * sw) - xt, gain * total(wy - mean_y * sw) - yt
            step = 2 / (hxx * hyy - xy * xy)
            du, dv = step * (hyy * ex - xy * ey), step * (hxx * ey - xy * ex)
            u, v = u - du, v - dv
            if du * du + dv * dv < (0.003 if scale == 1 else 0.04):
                break
        if scale == 1 or correlation[n] > 0.5:
            found[n, 0], found[n, 1] = pixels[n, 0] + u / scale, pixels[n, 1] + v / scale
