"""Roughly where the thing is that a capture is of, by the network: the one in a box, or the one the camera stays on."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.capture.segmentation.locate import common_sphere
from viewsphere.capture.segmentation.look import Look
from viewsphere.capture.segmentation.patches import grown
from viewsphere.capture.shape import mask_cone
from viewsphere.geometry.view import View, spread_views
from viewsphere.imaging.network import PatchNetwork

_log = logging.getLogger(__name__)

VIEWS, PATCHES = 8, 20
MIN_LIKENESS = 0.3
"""Of the far parts of an object to its middle."""
MARGIN = 1.5
"""A look's radius over the object's. It needs the surroundings to tell the object from."""


class Subject(NamedTuple):
    look: Look
    belief: np.ndarray
    region: np.ndarray
    centre: np.ndarray
    radius: float


def find_subject(views: Sequence[View], points: np.ndarray, hints: Sequence[View], network: PatchNetwork) -> Subject:
    """First in crops as wide as the pictures, and again in others if those turn out too wide or too narrow."""
    centre, radius = common_sphere(views, points, hints)

    def crops_of(centre: np.ndarray, radius: float) -> Crops:
        marked = spread_views(hints, centre, VIEWS // 2)
        facing = [view for view in views if view.T_camera_object.apply(centre)[2] > 0.5 * radius] or views
        others = [view for view in facing if all(view.frame != hint.frame for hint in marked)]
        return Crops([*marked, *spread_views(others, centre, VIEWS - len(marked))], centre, radius, PATCHES)

    if hints:
        look = Look.at(network, crops_of(centre, min(1.2 * radius, 2 * _reach(hints, centre))), hints)
        belief, anchor = look.like_hints, look.space[look.allowed]
    else:
        look = Look.at(network, crops_of(centre, 1.1 * radius))
        belief, anchor = _most_watched(look)
    region = look.region(belief, anchor)
    centre, radius = look.sphere(belief, region)
    for _ in range(2):
        radius = max(radius, 0.8 * _reach(hints, centre)) if hints else radius
        look = Look.at(network, crops_of(centre, MARGIN * radius), hints)
        belief, region = look.settle(region) if hints else _whole(look, region)
        centre, radius = look.sphere(belief, region)
        if 1.05 * radius + np.linalg.norm(centre - look.crops.centre) < look.crops.radius < 1.6 * MARGIN * radius:
            break
    return Subject(look, belief, region, centre, max(radius, 0.7 * _reach(hints, centre)) if hints else radius)


def _whole(look: Look, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All the parts of one thing have something in common, which their mean keeps."""
    patches, marked = look.patches, look.drawn(region) & look.patches.known
    attended = patches.attended
    chosen = marked & (attended >= np.median(attended[marked]))
    for _ in range(3):
        belief = np.clip(patches.likeness(chosen) + 0.5 - MIN_LIKENESS, 0, 1)
        chosen = (belief > 0.6) & grown(marked, 4) & patches.known
    return belief, look.region(belief, region)


def _reach(hints: Sequence[View], centre: np.ndarray) -> float:
    """How far from a point the hints' masks reach, at its distance."""
    offsets = [centre - hint.T_camera_object.inverse().translation for hint in hints]
    return max(
        np.linalg.norm(np.cross(mask_cone(hint), offset), axis=1).max()
        for hint, offset in zip(hints, offsets, strict=True)
    )


def _most_watched(look: Look) -> tuple[np.ndarray, np.ndarray]:
    """What resembles the place whose kind of patch is nearest the middle of the views, and draws the most attention."""
    patches = look.patches
    squared = ((np.indices(patches.known.shape[1:]) + 0.5) / PATCHES * 2 - 1) ** 2
    middle = np.broadcast_to(np.exp(-2.8 * squared.sum(0)), patches.known.shape)
    central = patches.spread(patches.spread(middle, from_others=True), from_others=True)
    interest = central**2 * np.sqrt(patches.attended)
    scores = np.nan_to_num(look.seen(interest, look.space)).mean(1)
    peak = look.space[scores >= 0.85 * scores.max()]
    seeds = look.drawn(peak) & patches.known
    return patches.likeness(seeds & (interest >= 0.7 * np.median(interest[seeds]))) + 0.5 - MIN_LIKENESS, peak
