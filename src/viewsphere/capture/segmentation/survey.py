"""One look at a sphere: its depth maps, the support plane, and the cluster of points that is the object."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.capture.grouping import runs
from viewsphere.capture.segmentation.stereo import measure_depths, unproject
from viewsphere.capture.segmentation.still import still_pixels
from viewsphere.capture.segmentation.support import Plane, cameras_up, find_support
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import CaptureError
from viewsphere.geometry.mesh.grid import Grid, blur, label_parts
from viewsphere.geometry.pose import sphere_directions

CELL_PX = 2.0
"""Points are merged in cells of this size, so that each piece of surface counts once."""
SKIRT_PX = (3.0, 7.0)
"""Lower points belong to the support. The second, for objects tall enough, also clears blurred shadows and creases."""

Interest = Callable[[np.ndarray], np.ndarray]
"""Takes points to weights, 0 where the object cannot be."""

NO_OBJECT = (
    "No object stands out from its surroundings. Stand it on its own on a table or floor, and move around it, "
    "keeping it near the middle of the picture. For a flat thing such as a card or poster, use --flat."
)


class Rival(NamedTuple):
    """The best other cluster that stands on the support."""

    share: float
    """Its interest over the object's."""
    points: np.ndarray


@dataclass(frozen=True, eq=False)
class StereoSurvey:
    """What stereo shows of a sphere around the object."""

    crops: Crops
    images: np.ndarray
    """RGB (n_views, size, size, 3)."""
    known: np.ndarray
    """Where each crop lies within its view (n_views, size, size)."""
    still: np.ndarray
    """Where each crop shows the room behind a turntable (n_views, size, size)."""
    depths: np.ndarray
    """(n_views, size, size), 0 where unknown."""
    points: np.ndarray
    """On the object (n, 3)."""
    fringe: np.ndarray
    """Points (n, 3) that adjoin those on the object, but are low enough to be its shadow."""
    surroundings: np.ndarray
    """All other points (n, 3)."""
    support: Plane | None
    rival: Rival
    reaches_support: bool = False
    """Whether the object is known to go down to the support, however high its lowest point is."""

    @cached_property
    def sphere(self) -> tuple[np.ndarray, float]:
        """Around the object's points, their fringe, and the feet of the lower ones."""
        feet = self._feet()
        drops = np.linalg.norm(self.points - feet, axis=1)
        points = np.r_[self.points, self.fringe, feet[drops <= np.quantile(drops, 0.3)]]
        centre = (points.min(0) + points.max(0)) / 2
        for step in range(1, 30):  # Bădoiu and Clarkson's walk to the smallest enclosing ball.
            centre += (points[((points - centre) ** 2).sum(1).argmax()] - centre) / (step + 4)
        return centre, float(np.linalg.norm(points - centre, axis=1).max()) + self.crops.pixel

    @cached_property
    def extremes(self) -> np.ndarray:
        """Corners (n, 3) of the convex region that the object may well fill."""
        points = np.r_[self.points, self.fringe, self._feet()]
        return points[np.unique((sphere_directions(200) @ points.T).argmax(1))]

    @cached_property
    def contact(self) -> np.ndarray:
        """The object's lowest points (n, 3), dropped onto the support."""
        assert self.support
        heights = self.support.height(self.points)
        low = heights < heights.min() + 4 * self.crops.pixel
        return self.points[low] - heights[low, None] * self.support.normal

    @cached_property
    def beyond_hull(self) -> np.ndarray:
        """How far each pixel (n_views, size, size) is from the extremes' outline, as a share of the crop's width."""
        size, extremes = self.crops.size, self.extremes

        def beyond(index: int) -> np.ndarray:
            corners = cv2.convexHull(np.round(self.crops.project(extremes, index)[0]).astype(np.int32))
            around = cv2.fillConvexPoly(np.ones((size, size), np.uint8), corners, 0)
            return cv2.distanceTransform(around, cv2.DIST_L2, cv2.DIST_MASK_3) / size

        return np.array(parallel_map(beyond, range(len(self.images))))

    def finer(self, size: int) -> "StereoSurvey":
        """With larger crops, and the same depths. Stereo in such crops would need better poses than most have."""
        crops = replace(self.crops, size=size)
        images, known, still = _crop_views(crops, bool(self.still.any()))
        depths = np.array([cv2.resize(one, (size, size), interpolation=cv2.INTER_NEAREST_EXACT) for one in self.depths])
        return replace(self, crops=crops, images=images, known=known, still=still, depths=depths)

    def _feet(self) -> np.ndarray:
        """The points dropped onto the support, if that is near: a plain base has no points, but it must be there."""
        if self.support is None:
            return self.points
        heights = self.support.height(self.points)
        if not self.reaches_support and heights.min() > 0.6 * np.ptp(self.points, axis=0).max():
            return self.points
        return self.points - heights[:, None] * self.support.normal


def survey_sphere(
    crops: Crops, sparse: np.ndarray, interest: Interest, fixed_camera: bool, believed: bool = False
) -> StereoSurvey:
    """Measure the sphere, and pick the cluster above the support that has the most interest.

    `sparse` (n, 3) are points that are already known. If the interest is `believed`, it is of the object alone.
    """
    images, known, still = _crop_views(crops, fixed_camera)
    depths = measure_depths(crops, images, known & ~still)
    points = _surface_points(crops, depths, sparse)
    nearness = 1 / (1 + ((points - crops.centre) ** 2).sum(1) / crops.radius**2) ** 2
    support = find_support(points, nearness, crops.eyes, cameras_up(crops.views), 2 * crops.pixel)
    if support and believed:
        own = interest(points) > 0
        if (support.height(points[own]) > SKIRT_PX[0] * crops.pixel).sum() < 0.3 * own.sum():  # A flat top, then.
            support = find_support(points, nearness * ~own, crops.eyes, cameras_up(crops.views), 2 * crops.pixel)
    if support and not _seen_beneath(support, points, nearness, crops, known):
        support = None
    heights = support.height(points) / crops.pixel if support else np.full(len(points), np.inf)
    chosen = (np.abs(points - crops.centre).max(1) < 1.2 * crops.radius) & (heights > SKIRT_PX[0])
    weights = np.zeros(len(points))
    weights[chosen] = (nearness[chosen] * interest(points[chosen])) ** 3
    chosen &= weights > 0
    chosen[chosen], rival = _main_cluster(points[chosen], weights[chosen], heights[chosen], crops)
    sure = chosen & (heights > min(SKIRT_PX[1], 0.3 * heights[chosen].max()))
    sure[sure], _ = _main_cluster(points[sure], weights[sure], heights[sure], crops)
    apart = np.linalg.norm(points - points[sure].mean(0), axis=1)
    fringe = chosen & ~sure & (apart < 1.5 * apart[sure].max())
    return StereoSurvey(
        crops, images, known, still, depths, points[sure], points[fringe], points[~chosen], support, rival
    )


def _seen_beneath(plane: Plane, points: np.ndarray, weights: np.ndarray, crops: Crops, known: np.ndarray) -> bool:
    """Where the pictures' border cuts off an object, its lowest points only look like a plane with nothing beneath."""
    on = np.flatnonzero(np.abs(plane.height(points)) < 2 * crops.pixel)
    on = on[:: 1 + len(on) // 300]
    framed = known.astype(np.float32)
    at, beneath = (crops.sample(framed, points[on] - drop * plane.normal, 0) for drop in (0, 0.15 * crops.radius))
    return bool(weights[on] @ beneath.mean(1) > 0.5 * weights[on] @ at.mean(1))


def _crop_views(crops: Crops, fixed_camera: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`images`, `known` and `still` of a survey."""
    shape = len(crops.views), crops.size, crops.size
    images, (known, still) = np.empty((*shape, 3), np.uint8), np.zeros((2, *shape), bool)

    def crop(index: int) -> None:
        lookup = crops.lookup(index)
        images[index], known[index] = lookup.read(crops.views[index].image), lookup.within
        if fixed_camera:
            still[index] = still_pixels(crops, index, images[index])

    parallel_map(crop, range(len(images)))
    return images, known, still


def _surface_points(crops: Crops, depths: np.ndarray, sparse: np.ndarray) -> np.ndarray:
    """The mean point of each cell near the sphere that holds a sparse point or several dense ones."""

    def in_cells(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = offsets / np.float32(CELL_PX * crops.pixel) + 256
        near = np.flatnonzero(((places >= 0) & (places < 512)).all(0))
        x, y, z = places.take(near, 1).astype(np.int32)
        return x << 18 | y << 9 | z, offsets.take(near, 1)

    needed = 3 if len(crops.views) > 40 else 2  # More views make more stray points meet.
    parts = parallel_map(lambda i: in_cells(unproject(crops, i, depths[i])), range(len(depths)))
    parts += needed * [in_cells((sparse - crops.centre).T.astype(np.float32))]
    cells, offsets = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    if len(cells) < 50:
        raise CaptureError(NO_OBJECT)
    order, starts = runs(cells)
    counts = np.diff(starts, append=len(cells))
    sums = np.array(parallel_map(lambda along: np.add.reduceat(along.take(order), starts), offsets))
    return crops.centre + (sums / counts).T[counts >= needed]


def _main_cluster(
    points: np.ndarray, weights: np.ndarray, heights: np.ndarray, crops: Crops
) -> tuple[np.ndarray, Rival]:
    """Which points belong to the weightiest cluster, or hang beside it as its plain parts' edges do; and `rival`."""
    if len(points) < 10:
        raise CaptureError(NO_OBJECT)
    grid = Grid.spanning(crops.centre - 1.25 * crops.radius, crops.centre + 1.25 * crops.radius, 72**3)
    cells = tuple(np.round((points - grid.origin) / grid.step).astype(int).T)
    # Only the box that holds points is looked at, with room for the blur.
    cells = tuple(along - along.min() + 2 for along in cells)
    counts = np.zeros([along.max() + 3 for along in cells], np.float32)
    np.add.at(counts, cells, np.float32(1))
    density = blur(counts)
    labels = label_parts(density > 0.1)[cells] * (density[cells] > 0.3)
    scores = np.bincount(labels, weights)
    scores[0] = 0
    chosen = labels == scores.argmax()
    if not scores.any() or chosen.sum() < 10:
        raise CaptureError(NO_OBJECT)
    main = points[chosen][:: 1 + chosen.sum() // 300]
    extent = np.linalg.norm(main - main.mean(0), axis=1).max()
    rival = Rival(0.0, points[:0])
    for label in np.argsort(-scores, kind="stable")[1:30]:
        part = labels == label
        if not scores[label] or part.sum() < 6 or heights[part].max() < 12:
            continue
        gap = np.linalg.norm(points[part][:: 1 + part.sum() // 30, None] - main, axis=2).min()
        standing = heights[part].min() < 9  # Then it may be another object, so it must be much nearer.
        if gap < (0.15 if standing else 0.4) * extent and part.sum() < 2 * chosen.sum():
            chosen |= part
        elif standing and not rival.share:
            rival = Rival(scores[label], points[part])
    return chosen, rival._replace(share=rival.share / weights[chosen].sum())
