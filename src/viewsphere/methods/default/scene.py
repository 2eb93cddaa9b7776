"""An image, ready to be searched."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.imaging.colour import colour_density
from viewsphere.imaging.pyramid import Chart, apparent_radius, chart_pixels, draw_chart
from viewsphere.methods.default.cues.keypoint_matches import NO_MATCHES, keypoint_rays

HISTOGRAM_PIXELS = 20_000
# A fit reads the image up to this many radii from its centre.
SURROUNDINGS = 2


class Scene(NamedTuple):
    chart: Chart
    background: np.ndarray
    """The density of its colours."""
    matches: np.ndarray = NO_MATCHES
    """Of its keypoints, once they have been sought."""

    @staticmethod
    def of(image: np.ndarray, camera: Camera) -> "Scene":
        chart = draw_chart(image, camera)
        small = np.abs(np.log(chart.layout[:, 1] * chart.layout[:, 2] / HISTOGRAM_PIXELS)).argmin()
        return Scene(chart, colour_density(chart.level(int(small))))

    def around(self, centre: np.ndarray) -> "Scene":
        """A copy with data only near the unit sphere here. Untouched zeros take no memory, as a large image needs."""
        chart = self.chart
        near = chart._replace(pixels=np.zeros(len(chart.pixels), np.int32))
        reach_px = SURROUNDINGS * chart.lens[:, :1] * apparent_radius(centre)
        middles = chart_pixels(centre, chart.lens)
        windows = np.hstack([middles - reach_px, middles + reach_px + 1]).clip(0, len(chart.pixels)).astype(int)
        for index, (left, top, right, bottom) in enumerate(windows.tolist()):
            near.level(index)[top:bottom, left:right] = chart.level(index)[top:bottom, left:right]
        return self._replace(chart=near)

    def erased(self, outlines: Sequence[list[np.ndarray]]) -> "Scene":
        """With no data within the outlines, so that they count neither for an object nor against it. In place."""
        if not outlines:
            return self
        chart = self.chart
        for rims in outlines:
            polygons = [chart_pixels(rim, chart.lens[:, None]).round().astype(np.int32) for rim in rims]
            for index in range(len(chart.lens)):
                cv2.fillPoly(chart.level(index), [polygon[index] for polygon in polygons], (0, 0, 0, 0))
        alpha = chart.level(0)[..., 3]
        pixels = (
            chart_pixels(keypoint_rays(self.matches), chart.lens[0]).clip(0, np.array(alpha.T.shape) - 1).astype(int)
        )
        return self._replace(matches=self.matches * (alpha[pixels[..., 1], pixels[..., 0]] > 0)[:, None])
