"""Things that stand before the object, such as a neighbour or a hand. A cut says nothing of what is behind them."""

import cv2
import numpy as np

from viewsphere.capture.segmentation.survey import SKIRT_PX, StereoSurvey
from viewsphere.capture.shape import convex_hull, signed_distance
from viewsphere.geometry.mesh.triangles import Mesh

CLEAR_OF_CUT = 1 / 48
"""Of the crop's width. Depths nearer to the cut than this may be those of its own outline."""
SPREAD = 1 / 12
"""How far a depth speaks for the plain pixels around it, as a share of the crop's width."""
MIN_SEEDS = 0.004
"""Of the cut's area."""
MIN_COVERED = 0.03
"""Of the shape's area. Less is more often a highlight or a shadow that the cut lost than something in front."""


def without_occluders(survey: StereoSurvey, index: int, cut: np.ndarray, hand: np.ndarray) -> np.ndarray:
    """A crop's signed distances, made unknown at a hand, and where stereo saw something raised in front."""
    crops, depth = survey.crops, survey.depths[index]
    front = float(np.quantile(crops.project(survey.points, index)[1], 0.15))
    seeds = (depth > 0) & (depth < front) & (cut < -CLEAR_OF_CUT * crops.size)
    seeds &= survey.beyond_hull[index] < SPREAD / 2
    if support := survey.support:
        heights = float(support.height(crops.eyes[index])) + depth * crops.along_rays(index, support.normal)
        seeds &= heights > 2 * SKIRT_PX[1] * crops.pixel
    known = survey.known[index]
    coverage, unknown = np.clip(cut + 0.5, 0, 1), np.zeros_like(known)
    if hand.any():
        # The hand hides the object only between its visible parts. Elsewhere it shows where the object is not.
        spanned = convex_hull((cut > 0) & known & ~hand)
        coverage, unknown = coverage * (cv2.dilate(spanned.view(np.uint8), np.ones((5, 5))) > 0), hand & spanned
    if seeds.sum() >= MIN_SEEDS * ((cut > 0) & known).sum() and not hand.any():
        reach = cv2.distanceTransform((~seeds).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
        unknown = (reach < SPREAD * crops.size) & (cut <= 0)
    return signed_distance(coverage, known & ~unknown) if unknown.any() else cut


def covered(survey: StereoSurvey, shape: Mesh, index: int, cut: np.ndarray, disbelieved: np.ndarray) -> np.ndarray:
    """The pixels of the shape that a crop's cut or the network rejects, where they reach far in from the outline."""
    drawn, known = survey.crops.draw(shape, index).mask, survey.known[index]
    rejected = ((cut < 0) | disbelieved) & known
    labels = cv2.connectedComponents(rejected.view(np.uint8), connectivity=4)[1]
    rejected &= np.isin(labels, labels[~drawn])
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (len(drawn) // 32 | 1,) * 2)
    thick = cv2.morphologyEx((rejected & drawn).view(np.uint8), cv2.MORPH_OPEN, disc)
    return (cv2.dilate(thick, disc) > 0) & (thick.sum() > MIN_COVERED * drawn.sum())
