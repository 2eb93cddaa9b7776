"""The pixels that sure objects explain, which the later steps of a search can leave out."""

from collections.abc import Iterable

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.methods.interface import Hypothesis

# An object's outline gives detail and corners this far beyond its shape, as a share of the image's shorter side.
OUTLINE_SHARE = 0.035


def explained_pixels(hypotheses: Iterable[Hypothesis], sure_evidence: float, camera: Camera) -> np.ndarray:
    """A uint8 mask of the objects with more than this evidence. A weaker one in their place would lose to them."""
    mask = np.zeros((camera.height, camera.width), np.uint8)
    for sure in (hypothesis for hypothesis in hypotheses if hypothesis.evidence > sure_evidence):
        mask |= rasterise(sure.model.unit_shape, camera, sure.T_camera_unit).mask
    width = 2 * round(OUTLINE_SHARE * min(mask.shape)) + 1
    return cv2.dilate(mask, np.ones((width, width), np.uint8))
