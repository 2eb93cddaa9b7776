"""The room behind a turntable, which stays still in the pictures while the poses say that the camera moves.

Stereo would place it on the axis, inside or above the object.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.geometry.view import View

MIN_CONTRAST = 8
"""Grey levels within 3 pixels. Flatter patches look still whether they move or not."""
MIN_STILL_SHARE = 0.2
"""Of the pixels with contrast. A camera in the hand leaves next to none."""
MIN_TURN_DEG = 12.0


def camera_is_fixed(views: Sequence[View]) -> bool:
    if len({view.image.shape for view in views}) > 1:
        return False
    step = 1 + max(views[0].image.shape) // 400
    some = [views[index] for index in np.linspace(0, len(views) - 1, 7).astype(int)]
    greys = np.sort([cv2.blur(np.ascontiguousarray(view.image[::step, ::step, 1]), (3, 3)) for view in some], axis=0)
    contrast = _contrast(greys[3])
    # Five of the seven must agree, since the object hides the room at times.
    still = (greys[4:] - greys[:3]).min(0) < contrast // 4
    return bool((still & (contrast > MIN_CONTRAST)).sum() > MIN_STILL_SHARE * (contrast > MIN_CONTRAST).sum())


def still_pixels(crops: Crops, index: int, image: np.ndarray) -> np.ndarray:
    """Where a crop has contrast, and a view from some way further round shows the same at the same pixels."""
    turns = np.degrees(np.arccos(np.clip(crops.directions @ crops.directions[index], -1, 1)))
    others = [other for other in np.argsort(turns, kind="stable") if turns[other] > MIN_TURN_DEG][:2]
    contrast = _contrast(image).max(2)
    still, lookup = np.zeros(contrast.shape, bool), crops.lookup(index)
    for other in others:
        change = cv2.absdiff(image, lookup.read(crops.views[other].image)).max(2)
        still |= cv2.blur(change, (3, 3)) < 2 + contrast // 8
    return still & (contrast > MIN_CONTRAST)


def _contrast(image: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
