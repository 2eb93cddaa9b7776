"""Deciding which pixels within an outline show the object, and which show something in front of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.appearance.colour import colour_bin, colour_density, log_colour, minus, plus, rgb_of, three
from viewsphere.compute.kernels import kernel
from viewsphere.recognition.footprint import Footprint
from viewsphere.recognition.hypothesis import Portrait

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


def pixel_evidence(image: np.ndarray, footprint: Footprint, portrait: Portrait) -> np.ndarray:
    """The log-odds of object against occluder in each of the footprint's cells.

    The object's colour density is set against the occluder's, which is taken from the surroundings: whatever hides
    an object goes on beyond its outline. Neighbouring cells are mostly alike, so each also hears those around it.
    """
    seen, expected = _cells_of_image(image, footprint), _cells_of_portrait(portrait, footprint)
    terms = _cell_terms(seen, expected, portrait.light, colour_density(seen * (expected[..., 3:] == 0)))
    sums = (WEIGHTS.T @ terms.reshape(-1, 4).T).reshape(2, *seen.shape[:2])
    near, far = (cv2.GaussianBlur(part, (0, 0), sigma) for part, sigma in zip(sums, SIGMAS, strict=True))
    return near + far + np.float32(PRIOR_LOG_ODDS)


@kernel
def _cell_terms(seen: np.ndarray, expected: np.ndarray, light: np.ndarray, surroundings: np.ndarray) -> np.ndarray:
    """What WEIGHTS lists (rows, columns, 4), and zeros wherever either picture is unknown."""
    rows, columns = seen.shape[:2]
    terms = np.zeros((rows, columns, 4), np.float32)
    for y in range(1, rows - 1):
        for x in range(1, columns - 1):
            if seen[y, x, 3] & expected[y, x, 3] != 255:
                continue
            slope = seen_slope = product = 0.0
            for axis in range(2):
                before, after = (y - axis, x - 1 + axis), (y + axis, x + 1 - axis)
                if seen[before][3] & seen[after][3] & expected[before][3] & expected[after][3] == 255:
                    a = minus(log_colour(rgb_of(expected[after])), log_colour(rgb_of(expected[before])))
                    b = minus(log_colour(rgb_of(seen[after])), log_colour(rgb_of(seen[before])))
                    for k in range(3):
                        slope, seen_slope, product = slope + a[k] ** 2, seen_slope + b[k] ** 2, product + a[k] * b[k]
            colour, wanted = log_colour(rgb_of(seen[y, x])), log_colour(rgb_of(expected[y, x]))
            error = minus(colour, plus(wanted, three(light, 0)))
            brightness = BRIGHTNESS_DEVIATION**2 + slope / 4
            hue = HUE_DEVIATION**2 + HUE_SHARE**2 * (wanted[1] ** 2 + wanted[2] ** 2) + slope / 16
            agreement = (1 + (error[0] ** 2 / brightness + (error[1] ** 2 + error[2] ** 2) / hue) / 6) ** -3
            density = agreement / ((2 * np.pi) ** 1.5 * np.sqrt(brightness) * hue)
            terms[y, x, 0], terms[y, x, 1] = 1, np.log(agreement + 0.02)
            terms[y, x, 2] = np.log((density + 0.1) / (surroundings[colour_bin(colour)] + 0.1))
            terms[y, x, 3] = (3 * product - slope) / (slope + seen_slope + 0.05)
    return terms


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


def _cells_of_portrait(portrait: Portrait, footprint: Footprint) -> np.ndarray:
    """RGBA. Across one object, a lens departs little from a homography."""
    rows, columns = footprint.area.shape
    corners = np.array([[1, 1], [5, 1], [5, 5], [1, 5]]) * (columns / 6, rows / 6)
    targets = footprint.camera.rays(footprint.pixels_at(corners)) @ portrait.homography.T
    targets = targets[:, :2] / targets[:, 2:]
    warp = cv2.getPerspectiveTransform(corners.astype(np.float32), targets.astype(np.float32))
    return cv2.warpPerspective(portrait.picture, warp, (columns, rows), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
