"""The relational method on images: learning from posed views, and searching a pyramid of sizes."""

from collections.abc import Sequence
from itertools import cycle

import cv2
import numpy as np

from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.view import View, spread_views
from viewsphere.imaging.observation import Observation
from viewsphere.methods.interface import NO_HINTS, Hints, Hypothesis, Search
from viewsphere.methods.papers.explained import explained_pixels
from viewsphere.methods.papers.hornegger.corners import observe
from viewsphere.methods.papers.hornegger.density import ObservedPoints, StructureDensity
from viewsphere.methods.papers.hornegger.learn.learning import learn_structure
from viewsphere.methods.papers.hornegger.normals import perspective_projection, undistorted
from viewsphere.methods.papers.hornegger.search.localise import Locator, locate_rivals
from viewsphere.methods.papers.hornegger.search.prepared import PreparedObservation
from viewsphere.model import Model

# The paper's number of views; more only cost time. Fewer than the second are each seen at several sizes.
MAX_VIEWS, ENOUGH_VIEWS = 400, 100
# Corners of fine detail come and go with scale. So learning sees the object at these sizes, and an object with more
# than a few corners is also sought in resized copies of the image, one of which shows it at about such a size.
LEARNED_DIAMETERS_PX = (190, 150, 118)
# A long object seen end on is far smaller than its bounding sphere, and may yet fill a picture. So each size is
# measured this far, in proportion, from the sphere's diameter towards the outline's.
OUTLINE_WEIGHTS = (1.0, 0.5, 0.0)
FEW_CORNERS = 14
MAX_IMAGE_PX, MIN_IMAGE_PX, PYRAMID_STEP = 800, 120, 1.6
# An object that is found with these log-odds at one size is left out of the others.
SURE_LOG_ODDS = 4.0
# A mask is seldom exact, and the outline's edges must stay inside it.
MASK_MARGIN_PX = 4
# A learning view keeps its strongest corners, which are those that survive among a query's clutter.
MAX_LEARNED_CORNERS = 100


def learn_relational(views: Sequence[View], shape: Mesh, rng: np.random.Generator) -> StructureDensity:
    """Learning draws no random numbers."""
    views = spread_views(views, shape.centre, MAX_VIEWS)
    repeats = min(-(-ENOUGH_VIEWS // len(views)), len(LEARNED_DIAMETERS_PX))
    sized = zip((view for view in views for _ in range(repeats)), cycle(range(len(LEARNED_DIAMETERS_PX))))
    seen = parallel_map(lambda pair: _observe_object(*pair, shape), sized)
    observations, projections, surface_points = zip(*seen, strict=True)
    return learn_structure(observations, projections, surface_points=surface_points)


class RelationalSearch(Search):
    def __init__(self, models: Sequence[Model], points_only: bool = False) -> None:
        self._models, self._locators = models, [Locator(model.densities, points_only) for model in models]
        self._is_detailed = [np.median(locator.scorer.rates.sum(1)) > FEW_CORNERS for locator in self._locators]

    def find(self, observation: Observation, hints: Hints = NO_HINTS) -> list[Hypothesis]:
        hypotheses: list[Hypothesis] = []
        numbers = list(range(len(self._models)))
        for level in _pyramid(observation.camera):
            free = explained_pixels(hypotheses, SURE_LOG_ODDS, level) == 0
            prepared = PreparedObservation(observe(_resampled(observation.image, level), free), level)
            for n, placements in zip(
                numbers, locate_rivals([self._locators[n] for n in numbers], prepared), strict=True
            ):
                hypotheses += [
                    Hypothesis.in_learned_frame(
                        self._models[n], observation.camera, one.T_camera_object, one.covariance, one.log_odds
                    )
                    for one in placements
                ]
            if not (numbers := [n for n in numbers if self._is_detailed[n]]):
                break
        return hypotheses


def _observe_object(view: View, size: int, shape: Mesh) -> tuple[ObservedPoints, np.ndarray, np.ndarray]:
    """The corners on the object, the view's projection, and where each corner's ray meets the shape.

    `size` is an index of `LEARNED_DIAMETERS_PX`.
    """
    T_camera_object = view.T_camera_object
    sphere_px = 2 * shape.radius * view.camera.fx / np.linalg.norm(T_camera_object.apply(shape.centre))
    outline_px = np.linalg.norm(np.ptp(view.camera.project(T_camera_object.apply(shape.vertices))[0], axis=0))
    diameter_px = sphere_px * min(outline_px / sphere_px, 1) ** OUTLINE_WEIGHTS[size]
    camera = _reduced(view.camera, LEARNED_DIAMETERS_PX[size] / diameter_px)
    raster = rasterise(shape, camera, T_camera_object)
    mask = raster.mask.view(np.uint8) if view.mask is None else _resampled(view.mask * np.uint8(255), camera)
    window = np.ones((2 * MASK_MARGIN_PX + 1,) * 2, np.uint8)
    mask = cv2.dilate(mask, window) > 0
    found = observe(_resampled(view.image, camera), mask)
    found = found.subset(np.arange(min(len(found.points), MAX_LEARNED_CORNERS)))
    x, y = np.clip(found.points.round().astype(int), 0, (camera.width - 1, camera.height - 1)).T

    # A corner on the outline may just miss the shape, so it takes the nearest depth around it.
    depths = cv2.erode(raster.depth, window)[y, x]
    depths = np.where(depths < 1e30, depths, T_camera_object.apply(shape.centre)[2])
    surface_points = T_camera_object.inverse().apply(camera.rays(found.points) * depths[:, None])
    observation = ObservedPoints(undistorted(found.points, camera), found.relation)
    return observation, perspective_projection(camera, T_camera_object), surface_points


def _pyramid(camera: Camera) -> list[Camera]:
    """The image's own size first. A small image is also enlarged, which lets finer corners pass the detector."""
    first = _reduced(camera, MAX_IMAGE_PX / max(camera.width, camera.height))
    levels = [first]
    while max(levels[-1].width, levels[-1].height) >= PYRAMID_STEP * MIN_IMAGE_PX:
        levels.append(_reduced(levels[-1], 1 / PYRAMID_STEP))
    if PYRAMID_STEP * max(first.width, first.height) <= MAX_IMAGE_PX:
        levels.append(first.resized(round(PYRAMID_STEP * first.width), round(PYRAMID_STEP * first.height)))
    return levels


def _reduced(camera: Camera, factor: float) -> Camera:
    factor = min(factor, 1)
    return camera.resized(max(round(factor * camera.width), 1), max(round(factor * camera.height), 1))


def _resampled(image: np.ndarray, camera: Camera) -> np.ndarray:
    interpolation = cv2.INTER_CUBIC if camera.width > image.shape[1] else cv2.INTER_AREA
    return cv2.resize(image, (camera.width, camera.height), interpolation=interpolation)
