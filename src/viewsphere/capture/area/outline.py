"""Masks and shape in turn: each crop is cut on its own, and the vote of all in 3-D guides the next cut."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from viewsphere.capture.area.segment import MAX_EVIDENCE, SETTLED, Backdrop, Guess, segment, to_colours, unlike_object
from viewsphere.capture.area.stereo import unproject
from viewsphere.capture.area.survey import Survey
from viewsphere.capture.area.volume import Volume
from viewsphere.capture.shape import mask_distance, signed_distance
from viewsphere.compute import parallel_map
from viewsphere.geometry.mesh import Mesh

BLEED_PX = 3.0
"""Stereo gives both sides of an edge the nearer depth, so the points cover about this much too much."""
REACH = 0.18
"""How far a plain part may reach beyond the points, as a share of the crop's width."""
BANDS = (0.045, 0.025)
"""How far each further cut may move the outline, as a share of the crop's width."""
SHAPE_LOG_ODDS = 1.0
"""The weight of the other views' vote. Beyond about 2, a view could no longer correct it."""
PLANE_NEIGHBOURS = (1, 2, 3, 5, 7, 10, 14)
"""By rank of nearness. Near views look alike, but only far ones see behind the object's foot."""


def trace_outlines(survey: Survey, volume: Volume) -> np.ndarray:
    """Signed distances (n_views, size, size) to each crop's last cut."""
    indices = range(len(survey.images))
    colours = np.array(parallel_map(to_colours, survey.images))
    dotted = parallel_map(partial(_draw_points, survey), indices)
    past = parallel_map(partial(_seen_past, survey), indices)
    cuts = _cut_all(
        survey,
        colours,
        past,
        parallel_map(partial(_guess_from_points, survey, colours, dotted), indices),
        sharpen=False,
    )
    for band in BANDS:
        shape = volume.rough(cuts)
        guess = partial(_guess_from_shape, survey, shape, dotted, cuts, band * survey.crops.size)
        cuts = _cut_all(survey, colours, past, parallel_map(guess, indices), sharpen=band == BANDS[-1])
    return cuts


def _draw_points(survey: Survey, index: int) -> np.ndarray:
    """Signed distances to the patch that the object's points cover, hidden or not."""
    size = survey.crops.size
    x, y = np.clip(survey.crops.project(survey.points, index)[0] + 0.5, 0, size - 1).astype(int).T
    dots = np.zeros((size, size), np.uint8)
    dots[y, x] = 1
    patch = cv2.morphologyEx(dots, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    return signed_distance(patch.astype(np.float32), np.ones_like(patch, bool))


def _seen_past(survey: Survey, index: int) -> np.ndarray:
    """Log-odds against the object where stereo found the support, or something far behind the object."""
    depth, crops = survey.depths[index], survey.crops
    past = depth > crops.project(survey.extremes, index)[1].max() + 0.3 * crops.radius
    if survey.support:
        past[depth > 0] |= survey.support.height(unproject(crops, index, depth)) < 2 * crops.pixel
    return -MAX_EVIDENCE * np.maximum(cv2.blur(2 * past.astype(np.float32) - (depth > 0), (5, 5)), 0)


def _core(distance: np.ndarray, depth: float) -> np.ndarray:
    """The pixels at least this far inside, and the middles of thinner parts."""
    return (distance > depth) | ((distance > 0.8) & (distance > cv2.dilate(distance, np.ones((5, 5))) - 0.5))


def _guess_from_points(survey: Survey, colours: np.ndarray, dotted: list[np.ndarray], index: int) -> Guess:
    """The object holds the points, and may reach somewhat beyond their convex hull and down to the support."""
    pixels, _ = survey.crops.project(survey.extremes, index)
    corners = cv2.convexHull(np.round(pixels).astype(np.int32))
    convex = cv2.fillConvexPoly(np.zeros(dotted[index].shape, np.uint8), corners, 1)
    beyond = cv2.distanceTransform(1 - convex, cv2.DIST_L2, cv2.DIST_MASK_3) / len(convex)
    log_odds = np.where(beyond > REACH, -SETTLED, np.clip(dotted[index] - 2, 0, 2) - np.minimum(15 * beyond, 1))
    log_odds[dotted[index] > 2 * BLEED_PX] = SETTLED
    known = survey.known[index]
    inside, clear = _core(dotted[index], BLEED_PX + 0.5) & known, (beyond > 0.025) & known
    far = known & (beyond >= min(REACH, 0.7 * beyond[known].max(initial=0))) & clear
    return Guess(log_odds, inside, unlike_object(colours[index], inside, clear & ~far, far), clear)


def _guess_from_shape(
    survey: Survey, shape: Mesh, dotted: list[np.ndarray], cuts: np.ndarray, band: float, index: int
) -> Guess:
    """Colours are sampled, and pixels settled, only where the shape and the crop's own last cut agree."""
    known, raster = survey.known[index], survey.crops.draw(shape, index)
    voted = np.maximum(signed_distance(raster.mask.astype(np.float32), np.ones_like(known)), dotted[index] - BLEED_PX)
    own = np.where(known, np.maximum(cuts[index], dotted[index] - BLEED_PX), voted)
    least, most = np.minimum(voted, own), np.maximum(voted, own)
    log_odds = SHAPE_LOG_ODDS * np.clip(voted / band, -1, 1)
    log_odds[least > band], log_odds[most < -band] = SETTLED, -SETTLED
    inside = _core(least, band / 2.5) & known
    if survey.support:  # A shadow that was cut out with the object must not teach its colour.
        raised = survey.support.height(shape.vertices)[shape.faces[:, 0]] > 6 * survey.crops.pixel
        inside &= raised[raster.face] | (dotted[index] > BLEED_PX)
    clear = (most < -band / 2.5) & known
    return Guess(log_odds, inside, clear & (most > -2 * band), clear)


def _cut_all(
    survey: Survey, colours: np.ndarray, past: list[np.ndarray], guesses: list[Guess], sharpen: bool
) -> np.ndarray:
    backdrop = Backdrop(np.array([guess.clear for guess in guesses]), partial(_plane_homographies, survey))

    def cut(index: int) -> np.ndarray:
        if survey.crops.views[index].mask is not None:
            return mask_distance(survey.crops, index)
        known, odds = survey.known[index], guesses[index].log_odds
        guess = replace(guesses[index], log_odds=np.where(np.abs(odds) < SETTLED, odds + past[index], odds))
        return signed_distance(segment(colours, guess, known, backdrop, index, sharpen), known)

    return np.array(parallel_map(cut, range(len(guesses))))


def _plane_homographies(survey: Survey, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Some other crops, and the maps (n, 3, 3) into them of this crop's pixels, were they on the support plane."""
    crops, plane = survey.crops, survey.support
    ranks = [rank for rank in PLANE_NEIGHBOURS if rank < len(crops.views) and plane]
    others = np.argsort(-crops.directions @ crops.directions[index], kind="stable")[ranks]
    if plane is None:
        return others, np.empty((0, 3, 3))
    eye = crops.eyes[index]
    # A ray r meets the plane at eye - r height / (n·r). Above the horizon, the weight -n·r turns negative.
    onto_plane = np.r_[plane.height(eye) * np.eye(3) - np.outer(eye, plane.normal), -plane.normal[None]]
    return others, crops.projections[others] @ onto_plane @ np.linalg.inv(crops.projections[index, :, :3])
