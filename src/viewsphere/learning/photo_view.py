"""One photo of a learned object as a posed, masked view, also where a search misses the object."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.segmentation.photo import cut_out_box
from viewsphere.capture.shape import contrasting_level, intersection_over_union, mask_cone, silhouette
from viewsphere.detection.detection import Detection
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View
from viewsphere.imaging.observation import Observation
from viewsphere.learning.outline_pose import placings
from viewsphere.learning.self_check import MARGIN, PICTURE_PX
from viewsphere.methods.interface import Hints
from viewsphere.model import Model, unit_frame

_log = logging.getLogger(__name__)

# A view that is wrongly posed harms the model for good, so without a box the search must be surer than usual.
MIN_PROBABILITY = 0.8
# One small picture can afford far more poses than a search.
EFFORT = 12
# A pose must fill the cut-out this well. The shape is too full from directions that were never filmed.
MIN_OVERLAP = 0.78
# But cut-outs err too, so one that is more likely than not in the photo itself needs only this.
MIN_SURE_OVERLAP = 0.55
# In log-odds, for the whole range of overlap. The outline outweighs colours that may be guesses.
OVERLAP_WEIGHT = 20
# A pose that is turned this far from the best one must trail it by these log-odds.
DISTINCT_ANGLE, MIN_LEAD = np.radians(30), 1.0

# Where the search fails, the outline proposes. On rendered toys, wrong poses then agreed by up to about 5.
MIN_AGREEMENT = 7


class _Offer(NamedTuple):
    score: float
    T_close_unit: Pose


def found_view(recognizer: Recognizer, image: np.ndarray, camera: Camera) -> View:
    """In the learned frame of the recognizer's one model."""
    found = recognizer.find(image, camera, MIN_PROBABILITY, max_count=1)
    if not found:
        raise CaptureError("the object was not found in it for sure. Add it alone, and mark the object with --box")
    return _detected_view(recognizer, image, found[0])


def boxed_view(
    recognizer: Recognizer,
    stored: Sequence[View],
    image: np.ndarray,
    camera: Camera,
    box: tuple[float, float, float, float],
) -> View:
    """The same for what is in a box. A cut-out can fail in clutter where a search does not."""
    try:
        return masked_view(recognizer, stored, image, camera, cut_out_box(image, box, recognizer.searches.network))
    except CaptureError:
        left, top, right, bottom = box
        for found in recognizer.find(image, camera, MIN_PROBABILITY):
            x, y = np.reshape(found.box, (2, 2)).mean(0)
            if left < x < right and top < y < bottom:
                return _detected_view(recognizer, image, found)
        raise


def _detected_view(recognizer: Recognizer, image: np.ndarray, found: Detection) -> View:
    mask = found.mask
    # A side that is new to the model looks like an occluder, and is just what it should learn.
    with suppress(CaptureError):
        mask |= cut_out_box(image, found.box, recognizer.searches.network)
    T_camera_learned = recognizer.models[0].S_object_learned.inverse().pose(found.T_camera_object)
    return View(image, found.camera, T_camera_learned, mask)


def masked_view(
    recognizer: Recognizer, stored: Sequence[View], image: np.ndarray, camera: Camera, mask: np.ndarray
) -> View:
    """The same, with the pose that best explains a mask of the object. `stored` are the model's own views."""
    model, view = recognizer.models[0], View(image, camera, Pose.identity(), mask)
    rays = mask_cone(view)
    middle = rays.mean(0) / np.linalg.norm(rays.mean(0))
    close = view.facing(middle, MARGIN * np.tan(np.arccos((rays @ middle).min())), PICTURE_PX)
    offers = _offers(recognizer, close) or _offers_by_outline(model, stored, close)
    if not offers:
        raise CaptureError(
            "what is marked shares too little with the model. First add a photo of the whole object from nearer a "
            "direction that was filmed, and go round it in steps. Or add a clip"
        )
    best = max(offers, key=lambda offer: offer.score)
    if any(other.score > best.score - MIN_LEAD and _are_distinct(model, other, best) for other in offers):
        raise CaptureError(
            "the model fits it in more than one way. Use a photo that also shows a side that was filmed, or add a clip"
        )
    T_close_learned = unit_frame(model.learned_shape).pose(best.T_close_unit)
    return replace(view, T_camera_object=close.T_camera_object.inverse() @ T_close_learned)


def _offers(recognizer: Recognizer, close: View) -> list[_Offer]:
    """From the picture and from the cut-out alone. Both also in grey, since it may be the light that was missed."""
    mask, searches, offers = np.asarray(close.mask), recognizer.searches, []
    alone = np.where(mask[..., None], close.image, np.uint8(contrasting_level(close.image[mask])))
    for picture in (close.image, alone):
        for shown in (picture, cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)):
            for one in searches.find(Observation(shown, close.camera), close.camera, Hints(effort=EFFORT)):
                pose = searches.finished(one).T_camera_unit
                outline = silhouette(one.model.unit_shape, replace(close, T_camera_object=pose))
                overlap = intersection_over_union(mask, outline)
                if one.evidence > 0 and overlap >= (MIN_SURE_OVERLAP if picture is close.image else MIN_OVERLAP):
                    offers.append(_Offer(one.evidence + OVERLAP_WEIGHT * overlap, pose))
    _log.debug("%d poses fill the mask", len(offers))
    return offers


def _offers_by_outline(model: Model, stored: Sequence[View], close: View) -> list[_Offer]:
    found = [one for one in placings(model.learned_shape, stored, close) if one.overlap >= MIN_OVERLAP]
    _log.debug("%d poses fit the outline, with an agreement of up to %.1f", len(found), max(found, default=[0])[0])
    return [_Offer(one.agreement, one.T_camera_unit) for one in found if one.agreement >= MIN_AGREEMENT]


def _are_distinct(model: Model, first: _Offer, second: _Offer) -> bool:
    twin = model.unit_symmetry.nearest_twin(first.T_close_unit, second.T_close_unit)
    return twin.angle_to(second.T_close_unit) > DISTINCT_ANGLE
