"""The relational method: Hornegger's structure density on corners and edges, with his own search."""

from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.compute import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.raster import rasterise
from viewsphere.geometry.view import View, spread_views
from viewsphere.model import Model
from viewsphere.recognition.hypothesis import Hypothesis, Search
from viewsphere.recognition.relational_scene import Scene
from viewsphere.recognition.relational_search import Locator
from viewsphere.structure.corners import observe
from viewsphere.structure.density import Observation, StructureDensity
from viewsphere.structure.learning import learn_structure
from viewsphere.structure.normals import perspective_projection, undistorted

# The paper's number of views. More only cost time.
MAX_VIEWS = 400
# Images are reduced to this longer side, in learning and in search, so that both see corners of the same fineness.
MAX_IMAGE_PX = 800
# A mask is seldom exact, and the outline's edges must stay inside it.
MASK_MARGIN_PX = 4
# A learning view keeps its strongest corners, which are those that survive among a query's clutter.
MAX_LEARNED_CORNERS = 100


def learn_relational(views: Sequence[View], shape: Mesh, rng: np.random.Generator) -> StructureDensity:
    """Learning draws no random numbers."""
    seen = parallel_map(lambda view: _observe_object(view, shape), spread_views(views, shape.centre, MAX_VIEWS))
    observations, projections, surface_points = zip(*seen, strict=True)
    return learn_structure(observations, projections, surface_points=surface_points)


def search_relational(models: Sequence[Model], points_only: bool = False) -> Search:
    locators = [Locator(model.densities, points_only) for model in models]

    def search(image: np.ndarray, camera: Camera) -> list[Hypothesis]:
        camera = _reduced(camera)
        scene = Scene(observe(_resampled(image, camera)), camera)
        return [
            Hypothesis(model, placement.T_camera_object, placement.covariance, placement.log_odds)
            for model, placements in enumerate(parallel_map(lambda locator: locator.locate(scene), locators))
            for placement in placements
        ]

    return search


def search_points_only(models: Sequence[Model]) -> Search:
    return search_relational(models, points_only=True)


def _observe_object(view: View, shape: Mesh) -> tuple[Observation, np.ndarray, np.ndarray]:
    """The corners on the object, the view's projection, and where each corner's ray meets the shape."""
    camera, T_camera_object = _reduced(view.camera), view.T_camera_object
    raster = rasterise(shape, camera, T_camera_object)
    mask = raster.mask.view(np.uint8) if view.mask is None else _resampled(view.mask.astype(np.uint8), camera)
    window = np.ones((2 * MASK_MARGIN_PX + 1,) * 2, np.uint8)
    mask = cv2.dilate(mask, window) > 0
    found = observe(_resampled(view.image, camera), mask)
    x, y = np.clip(found.points.round().astype(int), 0, (camera.width - 1, camera.height - 1)).T
    kept = np.flatnonzero(mask[y, x])[:MAX_LEARNED_CORNERS]
    found = found.subset(kept)

    # A corner on the outline may just miss the shape, so it takes the nearest depth around it.
    depths = cv2.erode(raster.depth, window)[y[kept], x[kept]]
    depths = np.where(depths < 1e30, depths, T_camera_object.apply(shape.centre)[2])
    surface_points = T_camera_object.inverse().apply(camera.rays(found.points) * depths[:, None])
    observation = Observation(undistorted(found.points, camera), found.relation)
    return observation, perspective_projection(camera, T_camera_object), surface_points


def _reduced(camera: Camera) -> Camera:
    factor = min(MAX_IMAGE_PX / max(camera.width, camera.height), 1)
    return camera.resized(max(round(factor * camera.width), 1), max(round(factor * camera.height), 1))


def _resampled(image: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
