"""The object in a box of one photo, with no poses to help."""

from dataclasses import replace

import cv2
import numpy as np

from viewsphere.capture.segmentation.outline import DARKEST_SHADOW
from viewsphere.capture.segmentation.patches import Patches, enlarged, shrunk
from viewsphere.capture.segmentation.segment import SETTLED, Guess, segment, to_colours
from viewsphere.capture.shape import mask_to_distance
from viewsphere.errors import CaptureError, InputError
from viewsphere.imaging.network import PatchNetwork

WINDOW_PX = 448
MARGIN = 1.45
"""The window's side over the box's longer one. What lies between them shows the background."""
BLOCKS = (3, 9)
"""The last blocks merge a thing with a table of the same print."""
HALO_PX = 6
"""The patches next to an object take on some of its description."""

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""


def cut_out_box(image: np.ndarray, box: Corners, network: PatchNetwork | None) -> np.ndarray:
    """The boolean mask of the thing that fills a box of an RGB image. Without the network, colours alone decide."""
    boxed = box_mask(image.shape, box, "the photo")
    left, top, width, height = cv2.boundingRect(boxed.view(np.uint8))
    scale = WINDOW_PX / (MARGIN * max(width, height))
    size = max(round(scale * image.shape[1]), 1), max(round(scale * image.shape[0]), 1)
    reduced = cv2.resize(image, size, interpolation=cv2.INTER_AREA) if scale < 1 else image
    to_window = np.c_[
        scale * np.eye(2), (WINDOW_PX - 1) / 2 - scale * np.array([left + (width - 1) / 2, top + (height - 1) / 2])
    ]

    def window_of(picture: np.ndarray) -> np.ndarray:
        x, y = image.shape[1] / picture.shape[1], image.shape[0] / picture.shape[0]
        to_image = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
        return cv2.warpAffine(picture, to_window @ to_image, (WINDOW_PX, WINDOW_PX))

    window, known = window_of(reduced), window_of(np.full(image.shape[:2], 255, np.uint8)) == 255
    coverage = _cut(window, known, window_of(boxed.view(np.uint8)) > 0, network)
    mask = cv2.warpAffine(coverage, to_window, image.shape[1::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP) > 0.5
    if mask.sum() < 0.03 * boxed.sum():
        raise CaptureError("Nothing in the box stands out from what is around it. Draw it closely round the object.")
    return mask


def box_mask(shape: tuple[int, ...], box: Corners, picture: str) -> np.ndarray:
    left, top, right, bottom = box
    x, y = np.arange(shape[1]), np.arange(shape[0])[:, None]
    inside = (left <= x) & (x <= right) & (top <= y) & (y <= bottom)
    if inside.sum() < 16:
        raise InputError(f"The box covers nothing of {picture}. Give its left, top, right and bottom in pixels.")
    return inside


def _cut(window: np.ndarray, known: np.ndarray, boxed: np.ndarray, network: PatchNetwork | None) -> np.ndarray:
    colours, depth = to_colours(window), mask_to_distance(boxed)
    distance = depth - 0.4 * depth.max()
    prior = np.clip(distance / depth.max(), -0.3, 0.3)
    if network:
        patches = Patches.of(network, window[None], known[None], BLOCKS)
        patches = replace(patches, plain=patches.late)  # What all of one photo shares says nothing of the object.
        shares = shrunk(boxed[None], patches.size)
        belief = enlarged(patches.standing_out(shares > 0.5, shares < 0.1), boxed.shape)[0]
        distance = mask_to_distance(belief > 0.5) - HALO_PX
        prior = np.clip(distance / 8, -3, 0) + np.clip(distance / 6 - 1, 0, 4)
    for sharpen in (False, False, True):
        inside, far = (distance > 4) & known, known & ~boxed
        outside = known & (distance < -4) & (distance > -30) if network else far
        log_odds = np.where(boxed, prior, -SETTLED).astype(np.float32)
        coverage = segment(colours, Guess(log_odds, inside, outside), known, DARKEST_SHADOW, sharpen=sharpen)
        distance = mask_to_distance(coverage > 0.5)
    return coverage
