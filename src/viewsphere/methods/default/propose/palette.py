"""How much likelier each colour is on the object than in the image at hand.

Templates weigh colour against clutter in general. This weighs it against one image, in which the object's colour may
be the only patch of its kind, and it does not care which part of the object shows.
"""

import cv2
import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import WIDTH, gather, gather_pairs, ints, log, numbers, store, total, where
from viewsphere.compute.products import STEPS
from viewsphere.methods.default.propose.cells import CHANNELS, cell_features
from viewsphere.methods.default.rendering import NEAREST_DEPTH, ViewBank

# Bins of a cell's last three features: two chromaticities and brightness. One more is for cells with no data.
HUES, SHADES = 16, 8
BINS = HUES * HUES * SHADES
# The brightness feature of black, and its range up to white.
DARKEST, BRIGHTNESS_RANGE = -1.05, 1.8
# The blur of a histogram over its two chromaticities, in bins.
BLUR_BINS = 0.7
PALETTE_VIEWS = 24
# The exposures under which the object's colours are collected.
GAINS = (0.55, 0.75, 1.0, 1.3)
# The chance that a cell near the object's centre shows something else, and the most that one colour can say.
HIDDEN, MAX_RATIO = 0.25, 30
# No colour is rarer in an image than this share of an even spread.
RAREST = 0.1
# A cell is the object's if the mean of its mask is above this, of 255.
MOSTLY_INSIDE = 200


def learn_palette(bank: ViewBank) -> np.ndarray:
    """The share (BINS,) of the object's cells in each bin."""
    strip = np.concatenate(bank.halved.crops[:: len(bank.crops) // PALETTE_VIEWS + 1])
    area = (strip[..., 3] >= NEAREST_DEPTH) * np.uint8(255)
    pictures = [cv2.convertScaleAbs(strip, alpha=gain) for gain in GAINS]
    for picture in pictures:
        picture[..., 3] = area
    cells = np.array([cell_features(picture) for picture in pictures])
    inside = cv2.resize(area, cells.shape[2:0:-1], interpolation=cv2.INTER_AREA) > MOSTLY_INSIDE
    return colour_bins(np.ascontiguousarray(cells[:, inside]))[1]


def colour_bins(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's bin (rows, columns), and the smoothed share of the cells in each bin (BINS,)."""
    bins, counts = _bins(cells)
    counts = counts[:BINS].reshape(HUES, HUES, SHADES)
    shares = cv2.GaussianBlur(counts, (3, 3), BLUR_BINS).ravel() / max(float(counts.sum()), 1.0)
    return bins[: cells.size // CHANNELS].reshape(cells.shape[:2]), shares


@kernel
def mean_log_ratios(
    palettes: np.ndarray, models: np.ndarray, bins: np.ndarray, image_shares: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """Of each model's palette against the image, over the 4×4 cells from each of these flat positions."""
    means, square = np.empty(len(corners), np.float32), (numbers() >> 2) * bins.shape[1] + (numbers() & 3)
    for n in range(len(corners)):
        colour = gather(bins, square + corners[n], True)
        known = colour < BINS
        ratio = gather(palettes[models[n]], colour, known) / (gather(image_shares, colour, known) + RAREST / BINS)
        means[n] = total(where(known, log(HIDDEN + (1 - HIDDEN) * min(ratio, MAX_RATIO)), 0.0)) / WIDTH
    return means


@kernel
def _bins(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = cells.size // CHANNELS
    bins, counts = np.empty(size + WIDTH, np.int32), np.zeros(BINS + 1, np.float32)
    for start in range(0, size, WIDTH):
        # The last two words of a cell hold its last four features.
        first, second = gather_pairs(cells, (numbers() + (start + 1)) * (CHANNELS // 2) - 2, numbers() < size - start)
        a, b, brightness = (first >> 16) * (1 / STEPS), (second << 16 >> 16) * (1 / STEPS), (second >> 16) * (1 / STEPS)
        hue = min(ints((a + 1) * (HUES / 2)), HUES - 1) * HUES + min(ints((b + 1) * (HUES / 2)), HUES - 1)
        shade = min(max(ints((brightness - DARKEST) * (SHADES / BRIGHTNESS_RANGE)), 0), SHADES - 1)
        store(bins, start, where(second != 0, hue * SHADES + shade, BINS))
    for n in range(size):
        if bins[n] < BINS:
            counts[np.uint32(bins[n])] += 1
    return bins, counts
