"""Whether the views bear the shape out: its outline must run along edges."""

from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np

from viewsphere.capture.segmentation.survey import StereoSurvey
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import CaptureError
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.view import View

PROFILE_PX = 7
"""An outline is on an edge if the steepest of the 13 slopes across it is one of the middle 3: by chance, 23% of it."""
MIN_ON_EDGES = 0.42
"""In the median view. Real captures, among them a blurred object of 75 px, give 0.55 or more."""
MIN_ON_EDGES_ONE_VIEW = 0.28
MIN_CONFIRMED = 0.1
"""The share of a view that shows no outline for which stereo must have found a depth."""
FLAT_SLOPE = 6.0
"""Levels of colour in two pixels: a little more than noise and shading give."""
MAX_FLAT = 0.01
"""Whole shapes give 0.006 or less."""


@dataclass(frozen=True, eq=False)
class ShapeFit:
    """A shape, and how it lies in the crops of its survey."""

    survey: StereoSurvey
    shape: Mesh
    on_edges: np.ndarray
    """The share of each crop's outline (n_views,), or NaN if little of the outline is in the picture."""
    flat: float
    """The share of all outlines that runs through an even colour, as where a plain part was cut off."""
    overflows: bool
    """Whether the cuts reach the border of many crops."""

    @property
    def looks_whole(self) -> bool:
        return not self.overflows and self.flat < MAX_FLAT

    def trusted_views(self) -> list[View]:
        """Those in which the shape lies on the object. Wrong poses, blur and passing hands fail."""
        survey, outlined = self.survey, np.isfinite(self.on_edges)
        if outlined.sum() < 3:
            raise CaptureError("The object's outline is hardly ever in the picture. Step back until all of it is.")
        usual = float(np.median(self.on_edges[outlined]))
        if self.overflows or usual < MIN_ON_EDGES:
            raise CaptureError(
                "The object cannot be told from its surroundings. Film it on its own, sharply, against another "
                "colour and from more directions, or mark it with a box or masks."
            )
        confirmed = (survey.depths > 0).sum((1, 2)) > MIN_CONFIRMED * survey.known.sum((1, 2))
        trusted = np.where(outlined, self.on_edges >= max(MIN_ON_EDGES_ONE_VIEW, usual / 2), confirmed)
        return list(compress(survey.crops.views, trusted))


def assess(survey: StereoSurvey, shape: Mesh, cuts: np.ndarray) -> ShapeFit:
    """`cuts` are the signed distances to each crop's own outline."""
    on_edges, flat = np.array(parallel_map(lambda i: _judge_outline(survey, shape, i), range(len(cuts)))).T
    border = np.ones(cuts.shape[1:], bool)
    border[2:-2, 2:-2] = False
    touching = ((cuts[:, border] > 0) & survey.known[:, border]).sum(1) > len(border) / 8
    return ShapeFit(survey, shape, on_edges, float(flat.mean()), bool(touching.mean() > 0.25))


def _judge_outline(survey: StereoSurvey, shape: Mesh, index: int) -> tuple[float, float]:
    """The shares of the outline within the picture that lie on edges, and on even colour."""
    drawn = survey.crops.draw(shape, index).mask
    outlines = cv2.findContours(drawn.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    if not outlines:
        return np.nan, 0
    pixels = np.concatenate(outlines).reshape(-1, 2)
    seen = survey.known[index][pixels[:, 1], pixels[:, 0]]
    if seen.sum() < len(drawn) // 3:
        return np.nan, 0
    tangents = np.roll(pixels, -3, axis=0) - np.roll(pixels, 3, axis=0)
    outward = tangents[:, ::-1] * (-1, 1) / np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1)
    steps = np.arange(-PROFILE_PX, PROFILE_PX + 1) + 0.5  # The outline passes just outside its pixels.
    lookup = (pixels[seen, None] + steps[:, None] * outward[seen, None]).astype(np.float32)
    profiles = cv2.remap(survey.images[index], lookup, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    slopes = np.linalg.norm(profiles[:, 2:].astype(np.float32) - profiles[:, :-2], axis=2)
    # Averaging along the outline keeps its own edge and washes out those of texture.
    slopes = cv2.blur(np.sqrt(slopes), (1, 21))
    return float((np.abs(slopes.argmax(1) - (PROFILE_PX - 1)) <= 1).mean()), float(
        (slopes.max(1) ** 2 < FLAT_SLOPE).mean()
    )
