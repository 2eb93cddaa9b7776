"""Choosing corners to track."""

import cv2
import numpy as np

from viewsphere.capture.sfm import patches

CELLS = 8
"""A grid of this many cells a side spreads the corners over the picture."""
SPACINGS_PER_DIAGONAL = 110
# In OpenCV's unit, in which the noise of a compressed blank wall stays below about half of this.
MIN_STRENGTH = 6e-5


def new_corners(grey: np.ndarray, taken: np.ndarray, count: int, within: np.ndarray | None = None) -> np.ndarray:
    """Up to `count` Shi-Tomasi corners (n, 2) away from the pixels `taken` (m, 2), perhaps `within` a mask."""
    height, width = grey.shape
    # In a picture with little to track, such as a small object on a plain table, corners may crowd together.
    spacing = 4 if 0 < len(taken) < count else max(4, round(np.hypot(width, height) / SPACINGS_PER_DIAGONAL))
    occupied = np.zeros_like(grey)
    occupied[taken[:, 1].astype(int), taken[:, 0].astype(int)] = 1
    free = cv2.dilate(occupied, np.ones((2 * spacing - 1,) * 2, np.uint8)) == 0
    strength = cv2.cornerMinEigenVal(grey, 5)
    peaks = (strength >= cv2.dilate(strength, np.ones((spacing | 1,) * 2, np.uint8))) & (strength > MIN_STRENGTH)
    if within is not None:
        peaks &= within
    rows, columns = np.divmod(np.flatnonzero(peaks & free), width)
    pixels = np.c_[columns, rows].astype(np.float64)
    usable = patches.inside(pixels, grey)
    return pixels[usable][spread(pixels[usable], strength[rows, columns][usable], taken, grey.shape)[: max(count, 0)]]


def spread(pixels: np.ndarray, strengths: np.ndarray, taken: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The order (n,) in which to take features (n, 2), whose strengths go with the square of their contrast.

    Cells take turns to give their strongest feature, so that one busy region cannot use up the count. Central cells
    get more turns, because the object is usually there.
    """
    cells, taken_cells = (
        (x * CELLS / shape[1]).astype(int) + CELLS * (y * CELLS / shape[0]).astype(int) for x, y in (pixels.T, taken.T)
    )
    strongest = np.argsort(-strengths)
    # A stable sort of bytes takes one pass.
    order = strongest[np.argsort(cells[strongest].astype(np.uint8), kind="stable")]
    counts = np.bincount(cells, minlength=CELLS**2)
    turn = np.empty(len(pixels))
    turn[order] = np.arange(len(pixels)) - np.repeat(np.cumsum(counts) - counts, counts)
    turn += 1 + np.bincount(taken_cells, minlength=CELLS**2)[cells]
    off_centre = np.sqrt((pixels[:, 0] / shape[1] - 0.5) ** 2 + (pixels[:, 1] / shape[0] - 0.5) ** 2)
    return np.argsort(turn * (0.3 + off_centre) / np.sqrt(np.sqrt(strengths)))
