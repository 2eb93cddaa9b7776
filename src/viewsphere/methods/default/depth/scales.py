"""Depth says how large a thing in a window is, so only the models of that size are worth trying there."""

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.methods.default.depth.image import DepthImage

# Depth is read in a window's middle and at these places around it, in radii: the middle may be hidden, or a hole.
_PLACES = np.array([[0, 0], [0.3, 0.2], [-0.3, -0.2], [-0.2, 0.3], [0.2, -0.3]])
# An object's surface lies about this many radii in front of its centre.
SURFACE = 0.4
# Up to the first ratio of sizes a window fits, which allows for the step between levels. At the second it does not.
FITTING, MISFITTING = 1.2, 1.45
# Each is paid twice if no model fits. A clear match survives that, so that depth's veto can be explained.
WRONG_SIZE, UNKNOWN_SIZE = 2.0, 0.7


def size_penalties(
    depth: DepthImage, radii_m: np.ndarray, centres: np.ndarray, models: np.ndarray | None
) -> np.ndarray:
    """A `Penalty`. A model without a scale has a radius of 0, and fits at any size."""
    ranges = np.column_stack([radii_m, np.where(radii_m > 0, radii_m, np.inf)])
    if models is None:
        ranges, models = np.array([[ranges.min(), ranges.max()]]), np.zeros(len(centres), np.int64)
    return _misfits(depth, centres, ranges, models, _PLACES)


@kernel
def _misfits(
    depth: DepthImage, centres: np.ndarray, ranges: np.ndarray, models: np.ndarray, places: np.ndarray
) -> np.ndarray:
    (fx, fy, cx, cy), (height, width), misfits = depth.lens, depth.z.shape, np.empty(len(centres), np.float32)
    for n in range(len(centres)):
        best, second, unknown, distance = WRONG_SIZE, WRONG_SIZE, 0, centres[n, 2]
        for k in range(len(places)):
            x = (centres[n, 0] + places[k, 0]) / distance * fx + cx + 0.5
            y = (centres[n, 1] + places[k, 1]) / distance * fy + cy + 0.5
            z = depth.z[int(y), int(x)] if 0 <= x < width and 0 <= y < height and distance > 1 else 0
            radius = z / (distance - SURFACE) + 1e-9
            ratio = max(ranges[models[n], 0] / radius, radius / ranges[models[n], 1])
            misfit = WRONG_SIZE * min(max((ratio - FITTING) / (MISFITTING - FITTING), 0), 1)
            best, second, unknown = min(best, misfit), min(second, max(best, misfit)), unknown + (z == 0)
        misfits[n] = min((best + second) / 2, UNKNOWN_SIZE if 2 * unknown > len(places) else WRONG_SIZE)
    return misfits
