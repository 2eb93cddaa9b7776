"""Deciding which pixels within an outline show the object, and which show something in front of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import WIDTH, full, gather, load_words, log, numbers, store, where
from viewsphere.geometry.footprint import Footprint
from viewsphere.geometry.matches import bell
from viewsphere.geometry.vectors import dot, minus
from viewsphere.imaging.colour import colour_bin, colour_density, log_colour
from viewsphere.imaging.sampling import alpha_of, rgb_of
from viewsphere.methods.interface import LitRendering

# Deviations of log colour, a little tighter than the search's, since the pose and the light are known by now.
BRIGHTNESS_DEVIATION, HUE_DEVIATION, HUE_SHARE = 0.35, 0.07, 0.15
# Each term is averaged over two neighbourhoods, in cells. docs/uncertainty.md says what the weights were fitted on.
SIGMAS = 1.2, 3.5
WEIGHTS = np.array(
    [
        [1.02, 0.75],  # both pictures are known here
        [0.24, 1.15],  # log agreement of the colours
        [1.72, -0.49],  # log ratio of the object's colour density to its surroundings'
        [1.07, 0.05],  # the expected gradient is there
    ],
    np.float32,
)
PRIOR_LOG_ODDS = 0.86


@dataclass(frozen=True, eq=False)
class Visibility:
    footprint: Footprint
    evidence: np.ndarray | None = None
    """The log-odds of object against occluder in each of the footprint's cells, if the method can tell."""
    occluders: Sequence[Footprint] = ()
    """Of other detections that are in front."""

    @cached_property
    def fraction(self) -> float:
        footprint = self.footprint
        pixels, size = footprint.pixels, (footprint.camera.width, footprint.camera.height)
        shows = ((pixels > -0.5) & (pixels + 0.5 < size)).all(1)
        if self.evidence is not None:
            shows &= self.evidence[footprint.area] > 0
        for occluder in self.occluders:
            shows &= ~footprint.covered_by(occluder)
        return np.count_nonzero(shows) / max(len(shows), 1)

    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The pixels (height, width) within the outline that show the object, and those that do not."""
        footprint, camera = self.footprint, self.footprint.camera
        masks = np.zeros((2, camera.height, camera.width), bool)
        low, high = (np.floor(footprint.bounds).astype(int) + np.c_[[0, 1]]).clip(0, (camera.width, camera.height))
        if (high > low).all():
            columns, rows = (high - low).tolist()
            area = np.isfinite(footprint.drawn(low, 1, columns, rows))
            shows = area.copy()
            if self.evidence is not None:
                to_cells = np.c_[np.eye(2), low - footprint.corner + (1 - footprint.step) / 2] / footprint.step
                flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                shows &= cv2.warpAffine(self.evidence, to_cells, (columns, rows), flags=flags) > 0
            for occluder in self.occluders:
                shows &= np.isinf(occluder.drawn(low, 1, columns, rows))
            masks[:, low[1] : high[1], low[0] : high[0]] = shows, area & ~shows
        return masks[0], masks[1]


def pixel_evidence(image: np.ndarray, footprint: Footprint, rendering: LitRendering) -> np.ndarray:
    """The log-odds of object against occluder in each of the footprint's cells.

    The object's colour density is set against the occluder's, which is taken from the surroundings: whatever hides
    an object goes on beyond its outline. Neighbouring cells are mostly alike, so each also hears those around it.
    """
    seen, expected = _cells_of_image(image, footprint), _cells_of_rendering(rendering, footprint)
    surroundings = colour_density((seen.view(np.uint32) * (expected[..., 3:] == 0)).view(np.uint8))
    sums = _weighted_terms(seen, expected, rendering.light, surroundings)[..., : seen.shape[1]]
    near, far = (cv2.GaussianBlur(part, (0, 0), sigma) for part, sigma in zip(sums, SIGMAS, strict=True))
    return near + far + np.float32(PRIOR_LOG_ODDS)


@kernel
def _weighted_terms(seen: np.ndarray, expected: np.ndarray, light: np.ndarray, surroundings: np.ndarray) -> np.ndarray:
    """The sums (2, rows, columns and more) under WEIGHTS, and zeros wherever either picture is unknown."""
    rows, columns = seen.shape[:2]
    sums = np.zeros((2, rows, columns + WIDTH), np.float32)
    for y in range(1, rows - 1):
        for x in range(1, columns - 1, WIDTH):
            n, inside = y * columns + x, numbers() < columns - 1 - x
            slope = seen_slope = product = full(0.0)
            for step in (1, columns):
                a, b = load_words(expected, n + step, inside), load_words(expected, n - step, inside)
                c, d = load_words(seen, n + step, inside), load_words(seen, n - step, inside)
                known = alpha_of(a & b & c & d) == 255
                wanted = minus(log_colour(rgb_of(a)), log_colour(rgb_of(b)))
                found = minus(log_colour(rgb_of(c)), log_colour(rgb_of(d)))
                slope, seen_slope = slope + known * dot(wanted, wanted), seen_slope + known * dot(found, found)
                product += known * dot(wanted, found)
            a, c = load_words(expected, n, inside), load_words(seen, n, inside)
            colour, wanted = log_colour(rgb_of(c)), log_colour(rgb_of(a))
            u, v, w = minus(minus(colour, wanted), (light[0], light[1], light[2]))
            brightness = BRIGHTNESS_DEVIATION**2 + slope / 4
            hue = HUE_DEVIATION**2 + HUE_SHARE**2 * (wanted[1] * wanted[1] + wanted[2] * wanted[2]) + slope / 16
            agreement = bell(u * u / brightness + (v * v + w * w) / hue)
            density = agreement / ((2 * np.pi) ** 1.5 * math.sqrt(brightness) * hue)
            ratio = (density + 0.1) / (gather(surroundings, colour_bin(colour), inside) + 0.1)
            gradient = (3 * product - slope) / (slope + seen_slope + 0.05)
            for k in range(2):
                value = WEIGHTS[0, k] + WEIGHTS[1, k] * log(agreement + 0.02) + WEIGHTS[2, k] * log(ratio)
                store(sums, (k, y, x), where(alpha_of(a & c) == 255, value + WEIGHTS[3, k] * gradient, 0.0))
    return sums


def _cells_of_image(image: np.ndarray, footprint: Footprint) -> np.ndarray:
    """RGBA, with alpha 0 beyond the border."""
    step, first = footprint.step, footprint.corner[::-1] // footprint.step
    cells = np.zeros((*footprint.area.shape, 4), np.uint8)
    (top, left), (bottom, right) = np.clip([first, first + cells.shape[:2]], 0, np.array(image.shape[:2]) // step)
    if bottom > top and right > left:
        window = image[top * step : bottom * step, left * step : right * step]
        small = cv2.resize(window, (right - left, bottom - top), interpolation=cv2.INTER_AREA)
        cells[top - first[0] : bottom - first[0], left - first[1] : right - first[1]] = cv2.cvtColor(
            small, cv2.COLOR_RGB2RGBA
        )
    return cells


def _cells_of_rendering(rendering: LitRendering, footprint: Footprint) -> np.ndarray:
    """RGBA. Across one object, a lens departs little from a homography."""
    rows, columns = footprint.area.shape
    corners = np.array([[1, 1], [5, 1], [5, 5], [1, 5]]) * (columns / 6, rows / 6)
    targets = footprint.camera.rays(footprint.pixels_at(corners)) @ rendering.homography.T
    targets = targets[:, :2] / targets[:, 2:]
    warp = cv2.getPerspectiveTransform(corners.astype(np.float32), targets.astype(np.float32))
    return cv2.warpPerspective(rendering.picture, warp, (columns, rows), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
