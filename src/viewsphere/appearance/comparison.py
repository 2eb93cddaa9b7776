"""Comparing a whole expectation with an image, cell by cell (Grzegorzek's eq. 7)."""

import numpy as np

from viewsphere.appearance.colour import log_colour, minus
from viewsphere.appearance.matching import agreement, lit, precisions, three
from viewsphere.compute import kernel
from viewsphere.geometry.chart import level_for, project_posed, sample

CELLS = 10


@kernel
def compare_cells(
    pixels: np.ndarray,
    layout: np.ndarray,
    lens: np.ndarray,
    mean: np.ndarray,
    depth: np.ndarray,
    expected_rotation: np.ndarray,
    distance: float,
    radius_px: float,
    rotation: np.ndarray,
    translation: np.ndarray,
    light: np.ndarray,
    T: np.ndarray,
) -> np.ndarray:
    size, focal, middle = len(mean), radius_px * distance, (len(mean) - 1) / 2
    index, _ = level_for(lens, translation, radius_px)
    level, turn = (layout[index, 0], layout[index, 1], layout[index, 2]), np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            for k in range(3):
                turn[i, j] += rotation[i, k] * expected_rotation[j, k]
    colours = np.zeros((size, size, 7), np.float32)
    for y in range(size):
        for x in range(size):
            if mean[y, x, 3]:
                z = depth[y, x]
                u, v, _, _ = project_posed(turn, translation, lens[index], (x - middle) / focal * z, (y - middle) / focal * z, z - distance)
                red, green, blue = sample(pixels, level, u, v)
                if red >= 0:
                    here = colours[y, x]
                    here[0], here[1], here[2] = log_colour(red, green, blue)
                    here[3], here[4], here[5] = log_colour(np.float32(mean[y, x, 0]), np.float32(mean[y, x, 1]), np.float32(mean[y, x, 2]))
                    here[6] = 1
    cells = np.zeros((CELLS, CELLS, 5))
    for y in range(2, size - 2):
        for x in range(2, size - 2):
            if colours[y, x - 2, 6] * colours[y, x + 2, 6] * colours[y - 2, x, 6] * colours[y + 2, x, 6] * colours[y, x, 6] == 0:
                continue
            cell, slope = cells[y * CELLS // size, x * CELLS // size], 0.0
            for axis in range(2):
                before, after = colours[y - axis, x - 1 + axis], colours[y + axis, x + 1 - axis]
                for k in range(3):
                    seen, expected = after[k] - before[k], after[k + 3] - before[k + 3]
                    cell[2] += seen * seen
                    cell[3] += expected * expected
                    cell[4] += seen * expected
                    slope += expected * expected
            expected_colour, slope = three(colours[y, x], 3), np.sqrt(slope) / 2
            precision = precisions(expected_colour, (slope, slope / 2, slope / 2), T)
            cell[0] += 1
            cell[1] += agreement(three(colours[y, x], 0), lit(expected_colour, three(light, 0)), precision)
    return cells
