"""Masks and shape in turn: each crop is cut on its own, and the vote of all in 3-D guides the next cut."""

from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.capture.area.locate import Survey
from viewsphere.capture.area.segment import MAX_EVIDENCE, Guess, colour_evidence, compare_on_plane, cut, to_colours
from viewsphere.capture.area.solid import Solid
from viewsphere.capture.shape import finish_shape, signed_distance
from viewsphere.compute import parallel_map
from viewsphere.geometry.mesh import Mesh

SETTLED = np.float32(4 * MAX_EVIDENCE)
PLANE_NEIGHBOURS = (1, 2, 3, 5, 7, 10, 14)
"""By rank of nearness. Near views look alike, but only far ones see behind the object's foot."""


@dataclass(frozen=True, eq=False)
class Outlines:
    shape: Mesh
    masks: np.ndarray
    """Each crop's own cut (n_views, size, size)."""


def trace_outlines(survey: Survey) -> Outlines:
    crops, solid = survey.crops, Solid(survey)
    indices = range(len(crops.views))
    colours = np.array(parallel_map(to_colours, survey.images))
    dotted = parallel_map(lambda i: _draw_points(survey, i), indices)
    guesses = parallel_map(lambda i: _guess_from_points(dotted[i], survey.known[i]), indices)
    distances = _cut_all(survey, colours, guesses)
    for forgiven, band in ((0.25, 0.05), (0.15, 0.03)):
        shape = solid.rough(distances, forgiven)
        guesses = parallel_map(
            lambda i: _guess_from_shape(crops.draw(shape, i).mask, dotted[i], survey.known[i], band * crops.size),
            indices,
        )
        distances = _cut_all(survey, colours, guesses)
    shape = finish_shape(solid.fine(distances), crops, distances)
    return Outlines(shape, (distances > 0) & survey.known)


def _draw_points(survey: Survey, index: int) -> np.ndarray:
    """Signed distances to the patch that the object's points cover. Hidden points lie within the outline too."""
    size, P = survey.crops.size, survey.crops.projections[index]
    projected = survey.points @ P[:, :3].T + P[:, 3]
    x, y = np.clip(np.round(projected[:, :2] / projected[:, 2:]), 0, size - 1).astype(int).T
    dots = np.zeros((size, size), np.uint8)
    dots[y, x] = 1
    patch = cv2.morphologyEx(dots, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    return signed_distance(patch.astype(np.float32), np.ones_like(patch, bool))


def _core(distance: np.ndarray, depth: float) -> np.ndarray:
    """The pixels at least this far inside, and the middles of thinner parts."""
    return (distance > depth) | ((distance > 0.8) & (distance > cv2.dilate(distance, np.ones((5, 5))) - 0.5))


def _guess_from_points(dotted: np.ndarray, known: np.ndarray) -> Guess:
    """The object holds the points, and may reach somewhat beyond their convex hull."""
    convex = np.zeros(dotted.shape, np.uint8)
    outlines = cv2.findContours((dotted > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if outlines:
        cv2.fillConvexPoly(convex, cv2.convexHull(np.concatenate(outlines)), 1)
    beyond = cv2.distanceTransform(1 - convex, cv2.DIST_L2, cv2.DIST_MASK_3) / len(convex)
    log_odds = np.where(beyond > 0.08, -SETTLED, np.clip(dotted - 1.5, 0, 2) - 15 * beyond)
    log_odds[dotted > 5] = SETTLED
    return Guess(log_odds, _core(dotted, 3) & known, (beyond > 0.025) & (beyond < 0.15) & known)


def _guess_from_shape(drawn: np.ndarray, dotted: np.ndarray, known: np.ndarray, band: float) -> Guess:
    distance = signed_distance(drawn.astype(np.float32), np.ones_like(drawn))
    either = np.maximum(distance, dotted - 1.5)
    log_odds = np.where(np.abs(either) > band, np.copysign(SETTLED, either), either * np.float32(2 / band))
    return Guess(log_odds, _core(either, band / 2.5) & known, (either < -band / 2.5) & (either > -2 * band) & known)


def _cut_all(survey: Survey, colours: np.ndarray, guesses: list[Guess]) -> np.ndarray:
    """Signed distances (n_views, size, size) to each crop's cut."""
    clear = np.array([guess.outside | (guess.log_odds <= -SETTLED) for guess in guesses]) & survey.known

    def cut_one(index: int) -> np.ndarray:
        guess, known = guesses[index], survey.known[index]
        y, x = np.nonzero((np.abs(guess.log_odds) < SETTLED) & known)
        pixels = np.c_[x, y].astype(np.int32)
        on_plane = compare_on_plane(colours, clear, index, *_plane_homographies(survey, index), pixels)
        log_odds = guess.log_odds.copy()
        log_odds[y, x] += colour_evidence(colours[index], guess, pixels, on_plane)
        coverage = cut(colours[index], log_odds)
        return signed_distance(coverage, known)

    return np.array(parallel_map(cut_one, range(len(guesses))))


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
