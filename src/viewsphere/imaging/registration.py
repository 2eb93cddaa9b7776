"""Depth from a sensor beside the colour camera, as the colour camera would see it."""

from functools import lru_cache

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose

# The result's pixels are this much larger than the sensor's, so that a turn or a slope leaves no gaps between them.
COARSENING = 1.25


def registered(depth: np.ndarray, sensor: Camera, colour: Camera, T_colour_sensor: Pose) -> np.ndarray:
    """It covers the colour camera's view, perhaps with fewer pixels. The nearest point in each counts."""
    zoom = min(sensor.fx / colour.fx / COARSENING, sensor.fy / colour.fy / COARSENING, 1)
    target = colour.resized(max(round(zoom * colour.width), 1), max(round(zoom * colour.height), 1))
    known = np.flatnonzero((depth > 0) & (depth < np.inf))
    points = T_colour_sensor.apply(_rays(sensor).take(known, 0) * depth.take(known)[:, None])
    pixels, in_front = target.project(points)
    x, y = np.rint(pixels).T
    inside = in_front & (x >= 0) & (x < target.width) & (y >= 0) & (y < target.height)
    nearest = np.full(target.height * target.width, np.inf, np.float32)
    np.minimum.at(nearest, (y * target.width + x)[inside].astype(np.intp), points[inside, 2].astype(np.float32))
    return np.where(nearest < np.inf, nearest, np.float32(0)).reshape(target.height, target.width)


@lru_cache(2)
def _rays(camera: Camera) -> np.ndarray:
    return camera.rays(np.indices((camera.height, camera.width))[::-1].reshape(2, -1).T)
