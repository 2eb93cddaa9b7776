"""Comparing a whole expectation with an image, on a grid of cells."""

from typing import NamedTuple

import numpy as np

from viewsphere.appearance.colour import log_colour, rgb_of, three
from viewsphere.appearance.matching import agreement, lit, spread_of
from viewsphere.appearance.views import Expectation, radius_px
from viewsphere.compute.kernels import kernel
from viewsphere.geometry.chart import Chart, placement, project_posed, sample
from viewsphere.geometry.pose import Pose

CELLS = 10
# The gradient of log colour that noise and compression cause.
NOISE = 0.03


class Cells(NamedTuple):
    """Each field is (CELLS, CELLS), over the expectation's picture."""

    share: np.ndarray
    """Of the object area. What lies outside the image is in no cell, so a sliver does not speak for the whole."""
    colour: np.ndarray
    """The agreement of colours, from 0 to 1."""
    correlation: np.ndarray
    """Of the gradients."""
    best_correlation: np.ndarray
    """What noise leaves of a perfect correlation: 0 where the object is plain."""
    log_contrast: np.ndarray
    """The log ratio of the image's gradients to the expected ones."""


def compare(chart: Chart, expectation: Expectation, T_camera_unit: Pose, light: np.ndarray) -> Cells:
    rotation = T_camera_unit.rotation @ expectation.rotation.T
    colours = _paired_colours(
        chart, expectation.mean, expectation.depth, expectation.distance, radius_px(len(expectation.mean)),
        rotation, T_camera_unit.translation, np.r_[light[:3], expectation.rotation @ light[3:]],
    )  # fmt: skip
    count, agreeing, seen, expected, product = _cell_sums(colours)
    with_data = colours[..., 6].sum() / max(np.count_nonzero(expectation.mean[..., 3]), 1)
    noise = NOISE**2 * count + 1e-9
    seen, expected = seen + noise, expected + noise
    return Cells(
        count / (count.sum() + 1) * with_data, agreeing / (count + 1e-9), product / np.sqrt(seen * expected),
        1 - noise / expected, np.log(seen / expected) / 2,
    )  # fmt: skip


@kernel
def _paired_colours(
    chart: Chart,
    mean: np.ndarray,
    depth: np.ndarray,
    distance: float,
    radius_px: float,
    rotation: np.ndarray,
    translation: np.ndarray,
    light: np.ndarray,
) -> np.ndarray:
    """For each pixel of the expectation: the log colour seen, that expected in this light, and 1 if both exist."""
    size, middle, at = len(mean), (len(mean) - 1) / 2, placement(chart, rotation, translation, radius_px)
    colours = np.zeros((size, size, 7), np.float32)
    for y in range(size):
        for x in range(size):
            if mean[y, x, 3]:
                zoom = depth[y, x] / (radius_px * distance)
                point = (x - middle) * zoom, (y - middle) * zoom, depth[y, x] - distance
                u, v, _, _ = project_posed(rotation, translation, at.lens, point)
                seen, out = sample(at.pixels, at.level, u, v), colours[y, x]
                if seen[0] >= 0:
                    out[0], out[1], out[2] = log_colour(seen)
                    out[3], out[4], out[5] = lit(
                        log_colour(rgb_of(mean[y, x])), point, (three(light, 0), three(light, 3))
                    )
                    out[6] = 1
    return colours


@kernel
def _cell_sums(colours: np.ndarray) -> np.ndarray:
    """Over each cell's pixels clear of the outline: 1, colour agreement, and the gradients' squares and product."""
    size, sums, known = len(colours), np.zeros((5, CELLS, CELLS)), colours[:, :, 6]
    for y in range(2, size - 2):
        for x in range(2, size - 2):
            if known[y, x] * known[y, x - 2] * known[y, x + 2] * known[y - 2, x] * known[y + 2, x] == 0:
                continue
            seen_squared = expected_squared = product = 0.0
            for axis in range(2):
                before, after = colours[y - axis, x - 1 + axis], colours[y + axis, x + 1 - axis]
                for k in range(3):
                    seen, expected = after[k] - before[k], after[k + 3] - before[k + 3]
                    seen_squared, expected_squared = seen_squared + seen * seen, expected_squared + expected * expected
                    product += seen * expected
            colour, slope = three(colours[y, x], 3), np.sqrt(expected_squared) / 2
            spread = spread_of(colour, (slope, slope / 2, slope / 2))
            agrees = agreement(three(colours[y, x], 0), colour, spread)
            for k, value in enumerate((1.0, agrees, seen_squared, expected_squared, product)):
                sums[k, y * CELLS // size, x * CELLS // size] += value
    return sums
