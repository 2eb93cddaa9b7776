"""How much likelier each colour is on the object than in the image at hand.

Templates weigh colour against clutter in general. This weighs it against one image, in which the object's colour may
be the only patch of its kind, and it does not care which part of the object shows.
"""

import cv2
import numpy as np

from viewsphere.appearance.cells import cell_features
from viewsphere.appearance.views import NEAREST_DEPTH, ViewBank
from viewsphere.compute.kernels import kernel

# Bins of a cell's last three features: two chromaticities and brightness. One more is for cells with no data.
HUES, SHADES = 16, 8
BINS = HUES * HUES * SHADES
PALETTE_VIEWS = 24
# The exposures under which the object's colours are collected.
GAINS = (0.55, 0.75, 1.0, 1.3)
# The chance that a cell near the object's centre shows something else, and the most that one colour can say.
HIDDEN, MAX_RATIO = 0.25, 30


def learn_palette(bank: ViewBank) -> np.ndarray:
    """The share (BINS,) of the object's cells in each bin."""
    strip = np.concatenate(bank.halved.crops[:: len(bank.crops) // PALETTE_VIEWS + 1])
    area = (strip[..., 3] >= NEAREST_DEPTH) * np.uint8(255)
    pictures = [cv2.convertScaleAbs(strip, alpha=gain) for gain in GAINS]
    for picture in pictures:
        picture[..., 3] = area
    cells = np.array([cell_features(picture) for picture in pictures])
    inside = cv2.resize(area, cells.shape[2:0:-1], interpolation=cv2.INTER_AREA) > 200
    return colour_shares(colour_bins(np.ascontiguousarray(cells[:, inside])))


def colour_shares(bins: np.ndarray) -> np.ndarray:
    counts = np.bincount(bins.ravel(), minlength=BINS + 1)[:BINS].reshape(HUES, HUES, SHADES).astype(np.float32)
    return cv2.GaussianBlur(counts, (3, 3), 0.7).ravel() / max(float(counts.sum()), 1.0)


def log_ratios(palettes: np.ndarray, image_bins: np.ndarray) -> np.ndarray:
    """For each palette and bin (n_palettes, BINS + 1), against the image."""
    ratios = np.minimum(palettes / (colour_shares(image_bins) + np.float32(0.1 / BINS)), MAX_RATIO)
    return np.pad(np.log(np.float32(HIDDEN) + np.float32(1 - HIDDEN) * ratios), ((0, 0), (0, 1)))


@kernel
def colour_bins(cells: np.ndarray) -> np.ndarray:
    bins = np.full(cells.shape[:2], BINS, np.int64)
    for y in range(cells.shape[0]):
        for x in range(cells.shape[1]):
            a, b, brightness = cells[y, x, -3], cells[y, x, -2], cells[y, x, -1]
            if brightness != 0:
                hue = min(int((a + 1) * HUES / 2), HUES - 1) * HUES + min(int((b + 1) * HUES / 2), HUES - 1)
                bins[y, x] = hue * SHADES + min(max(int((brightness + 1.05) * SHADES / 1.8), 0), SHADES - 1)
    return bins
