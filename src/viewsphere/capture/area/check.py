"""Whether the views bear the shape out: its outline must run along edges."""

import cv2
import numpy as np

from viewsphere.capture.area.survey import Survey
from viewsphere.compute import parallel_map
from viewsphere.errors import CaptureError
from viewsphere.geometry.mesh import Mesh

PROFILE_PX = 7
"""An outline is on an edge if the steepest of the 13 slopes across it is one of the middle 3: by chance, 23% of it."""
MIN_ON_EDGES = 0.42
"""In the median view. Real captures, among them a blurred object of 75 px, give 0.6 or more."""
MIN_ON_EDGES_ONE_VIEW = 0.28
MIN_CONFIRMED = 0.1
"""The share of a view that shows no outline for which stereo must have found a depth."""

ENTANGLED = (
    "The object cannot be told from its surroundings. Film it on its own, sharply, against another colour, "
    "or mark it with a box or masks."
)


def overflows(survey: Survey, cuts: np.ndarray) -> bool:
    """Whether the object, given as signed distances, reaches the border of many crops."""
    border = np.ones(cuts.shape[1:], bool)
    border[2:-2, 2:-2] = False
    return bool((((cuts[:, border] > 0) & survey.known[:, border]).sum(1) > len(border) / 8).mean() > 0.25)


def trusted_views(survey: Survey, shape: Mesh) -> list[int]:
    """The crops in which the shape lies on the object. Wrong poses, blur and passing hands fail."""
    on_edges = np.array(parallel_map(lambda i: _share_on_edges(survey, shape, i), range(len(survey.images))))
    outlined = on_edges[np.isfinite(on_edges)]
    if len(outlined) < 3:
        raise CaptureError("The object's outline is hardly ever in the picture. Step back until all of it is.")
    if np.median(outlined) < MIN_ON_EDGES:
        raise CaptureError(ENTANGLED)
    confirmed = (survey.depths > 0).sum((1, 2)) > MIN_CONFIRMED * survey.known.sum((1, 2))
    needed = max(MIN_ON_EDGES_ONE_VIEW, 0.5 * float(np.median(outlined)))
    return np.flatnonzero(np.where(np.isfinite(on_edges), on_edges >= needed, confirmed)).tolist()


def _share_on_edges(survey: Survey, shape: Mesh, index: int) -> float:
    """Of the outline that is in the picture, or NaN if little is."""
    drawn = survey.crops.draw(shape, index).mask
    outlines = cv2.findContours(drawn.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    if not outlines:
        return np.nan
    pixels = np.concatenate(outlines).reshape(-1, 2)
    seen = survey.known[index][pixels[:, 1], pixels[:, 0]]
    if seen.sum() < len(drawn) // 3:
        return np.nan
    tangents = np.roll(pixels, -3, axis=0) - np.roll(pixels, 3, axis=0)
    outward = tangents[:, ::-1] * (-1, 1) / np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1)
    steps = np.arange(-PROFILE_PX, PROFILE_PX + 1) + 0.5  # The outline passes just outside its pixels.
    lookup = (pixels[seen, None] + steps[:, None] * outward[seen, None]).astype(np.float32)
    profiles = cv2.remap(survey.images[index], lookup, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    slopes = np.linalg.norm(profiles[:, 2:].astype(np.float32) - profiles[:, :-2], axis=2)
    # Averaging along the outline keeps its own edge and washes out those of texture.
    slopes = cv2.blur(np.sqrt(slopes), (1, 21))
    return float((np.abs(slopes.argmax(1) - (PROFILE_PX - 1)) <= 1).mean())
