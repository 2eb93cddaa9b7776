"""Whether a turntable's steps are equal. Outlines hardly tell, but the object's own corners do."""

from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.errors import CaptureError
from viewsphere.geometry.view import View

# Corners can be followed over steps of up to 20°.
MIN_VIEWS, CORNERS, MIN_CORNERS = 18, 40, 10
# Over equal steps, a corner that faces the camera moves as far into a view as out of it.
UNEVEN_RATIO, MAX_UNEVEN_SHARE = 1.5, 0.125


def check_steps(views: Sequence[View]) -> None:
    """The masked views come from one fixed camera. Too few views or corners are no evidence, and pass."""
    if len(views) >= MIN_VIEWS and uneven_share(views) > MAX_UNEVEN_SHARE:
        raise CaptureError("The object turns further between some pictures than between others.")


def uneven_share(views: Sequence[View]) -> float:
    """Of the steps, those that are longer than both neighbours or shorter than both.

    Corners on one side of a long object speed up or slow down for several views, so one neighbour proves nothing.
    """
    changes = _changes(views)
    return float((changes[1:] * changes[:-1] < 0).mean())


def _changes(views: Sequence[View]) -> np.ndarray:
    """For each inner view: 1 if three corners in four move clearly further out of it than into it, -1 if less far."""
    greys = [cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY) for view in views]
    changes = np.zeros(len(views) - 2)
    for n, view in enumerate(views[1:-1]):
        before, grey, after = greys[n : n + 3]
        corners = cv2.goodFeaturesToTrack(grey, CORNERS, 0.05, 5, mask=np.asarray(view.mask, np.uint8))
        if corners is not None:
            logs = np.log(_distances(grey, after, corners) / _distances(grey, before, corners))
            if np.isfinite(logs).sum() >= MIN_CORNERS:
                low, high = np.nanquantile(logs, (0.25, 0.75))
                changes[n] = int(low > np.log(UNEVEN_RATIO)) - int(high < -np.log(UNEVEN_RATIO))
    return changes


def _distances(grey: np.ndarray, other: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """How far each corner moves (n,). NaN if it stays still, or does not come back to its place."""
    there = cv2.calcOpticalFlowPyrLK(grey, other, corners, corners.copy(), winSize=(15, 15))[0]
    back = cv2.calcOpticalFlowPyrLK(other, grey, there, there.copy(), winSize=(15, 15))[0]
    moved, missed = (np.linalg.norm(points - corners, axis=2).ravel() for points in (there, back))
    return np.where((moved > 1) & (missed < 1), moved, np.nan)
