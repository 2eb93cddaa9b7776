"""The background density: what cell features look like where the object is not.

The paper's is a constant. Ours is normal, with the covariance of generated clutter, so that whatever is common
anywhere, such as a long straight edge or a patch of one colour, is weak evidence.
"""

from functools import cache

import cv2
import numpy as np


@cache
def standard_clutter() -> np.ndarray:
    """One RGBA picture, the same for every model."""
    return cv2.cvtColor(clutter(np.random.default_rng(0), 640, 480), cv2.COLOR_RGB2RGBA)


def clutter(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """An RGB image of shaded ellipses, boxes and bars of every size that hide each other, as things in rooms do."""
    image = np.full((height, width, 3), 128, np.uint8)
    count = width * height // 150
    # A density of 1 / size³ gives the same statistics at every scale.
    sizes = 1 / np.sqrt(rng.uniform(1 / 200**2, 1 / 5**2, count))
    stretches = np.exp(np.abs(rng.normal(0, 0.7, count)))
    centres, angles_deg = rng.uniform(0, (width, height), (count, 2)), rng.uniform(0, 180, count)
    tints = np.exp(rng.normal(0, 1, (count, 3)) * rng.exponential(0.2, (count, 1)))
    colours = np.clip(rng.uniform(20, 230, (count, 1)) * tints, 0, 255).tolist()
    for n in np.argsort(-sizes * np.exp(rng.normal(0, 1, count))):
        box = (tuple(centres[n]), (sizes[n] * stretches[n], sizes[n] / stretches[n]), angles_deg[n])
        if n % 3:
            cv2.fillConvexPoly(image, (cv2.boxPoints(box) * 16).astype(np.int32), colours[n], cv2.LINE_AA, 4)
        else:
            cv2.ellipse(image, box, colours[n], -1, cv2.LINE_AA)
    light = rng.normal(1, 0.12, (height // 40 + 2, width // 40 + 2, 1)) + rng.normal(0, 0.03, (1, 1, 3))
    shaded = image * cv2.resize(light.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    noisy = cv2.GaussianBlur(shaded, (0, 0), 0.6) + 1.5 * rng.standard_normal((height, width, 1), np.float32)
    return np.clip(noisy, 0, 255).astype(np.uint8)
