"""How much of a followed object still shows, and its fit on that part alone."""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.detection.clusters import HIDDEN_SHARES
from viewsphere.detection.pixel_comparison import PixelComparison
from viewsphere.detection.searches import Searches
from viewsphere.detection.visibility import Visibility
from viewsphere.geometry.footprint import Footprint
from viewsphere.imaging.observation import Observation
from viewsphere.methods.interface import Hypothesis

# An object that matches its model less than this share of what it did, when it was last seen clearly, is not there.
LEAST_MATCH_SHARE = 0.25


class Cover(NamedTuple):
    footprint: Footprint
    hidden: np.ndarray
    """The footprint's cells that show something else."""
    share: float
    """Theirs, of those within the image."""
    match: float

    @staticmethod
    def of(finished: Hypothesis, observation: Observation) -> "Cover | None":
        """None if the method has no rendering to compare."""
        if not finished.rendering:
            return None
        footprint = finished.footprint
        comparison = PixelComparison.of(observation.image, footprint, finished.rendering)
        known = np.isfinite(comparison.difference)
        hidden = known & (comparison.showing < 0)
        share = float(hidden.sum() / max(known.sum(), 1))
        return Cover(footprint, hidden, share, Visibility(footprint, comparison).match or 0.0)

    def is_total(self, clear_match: float) -> bool:
        return self.share > HIDDEN_SHARES[1] or self.match < LEAST_MATCH_SHARE * clear_match

    def left_out(self, one: Hypothesis, searches: Searches) -> Hypothesis | None:
        """Fitted again without the hidden pixels. None if those are too few to matter."""
        if self.share < HIDDEN_SHARES[0]:
            return None
        # One cell wider, so that neither the cover's edge nor the outline beneath it is read.
        wider = cv2.dilate(self.hidden.view(np.uint8), np.ones((3, 3), np.uint8))
        return searches.of(one.model).behind(one, [self.footprint.rims(wider)])
