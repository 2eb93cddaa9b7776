"""Where the object is: the cluster of points that stands on the support plane and stays in the middle of the views."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.capture.area.stereo import measure_depths, unproject
from viewsphere.capture.area.support import Plane, cameras_up, find_support
from viewsphere.capture.crops import Crops, spread_views
from viewsphere.capture.surface import Grid, blur, label_parts, sum_at
from viewsphere.compute import parallel_map
from viewsphere.errors import CaptureError
from viewsphere.geometry.view import View

WIDE_VIEWS = 28
CLOSE_VIEWS = 48
CROP_SIZE = 192
MARGIN = 1.3
"""The crops' radius over that of the object's points, which may miss plain parts."""
CELL_PX = 2.0
"""Points are merged in cells of this size, so that each piece of surface counts once."""

NO_OBJECT = (
    "No object stands out from its surroundings. Stand it on its own on a table or floor, and move around it, "
    "keeping it near the middle of the picture. For a flat thing such as a card or poster, use --flat."
)


@dataclass(frozen=True, eq=False)
class Survey:
    """What stereo shows of a sphere around the object."""

    crops: Crops
    images: np.ndarray
    """RGB (n_views, size, size, 3)."""
    known: np.ndarray
    """Where each crop lies within its view (n_views, size, size)."""
    depths: np.ndarray
    """(n_views, size, size), 0 where unknown."""
    points: np.ndarray
    """On the object (n, 3)."""
    surroundings: np.ndarray
    """All other points (n, 3)."""
    support: Plane | None

    @property
    def sphere(self) -> tuple[np.ndarray, float]:
        """Around the object's points, and down to the support if that is near."""
        centre = (self.points.min(0) + self.points.max(0)) / 2
        for step in range(1, 40):  # Bădoiu and Clarkson's walk to the smallest enclosing ball.
            centre += (self.points[((self.points - centre) ** 2).sum(1).argmax()] - centre) / (step + 4)
        return centre, float(np.linalg.norm(self.points - centre, axis=1).max()) + 2 * self.crops.pixel


def locate_object(views: Sequence[View], points: np.ndarray) -> Survey:
    """Survey all that the views have in common, then close in on the object. `points` (n, 3) may be empty."""
    centre, radius = _common_sphere(views, points)
    survey = _survey(Crops(spread_views(views, centre, WIDE_VIEWS), centre, radius, CROP_SIZE), points)
    for _ in range(2):
        centre, radius = survey.sphere
        native = np.median([view.camera.fx / view.T_camera_object.apply(centre)[2] for view in views])
        size = int(np.clip(1.3 * native * 2 * MARGIN * radius, 96, CROP_SIZE)) // 16 * 16
        crops = Crops(spread_views(views, centre, CLOSE_VIEWS), centre, MARGIN * radius, size)
        survey = _survey(crops, points, survey)
        found_centre, found_radius = survey.sphere
        if found_radius > 0.6 * radius and np.linalg.norm(found_centre - centre) + found_radius < crops.radius:
            break
    return survey


def _common_sphere(views: Sequence[View], points: np.ndarray) -> tuple[np.ndarray, float]:
    """Around where the optical axes come closest. Where they hardly converge, the points set the depth."""
    eyes = np.array([view.T_camera_object.inverse().translation for view in views])
    axes = np.array([view.T_camera_object.rotation[2] for view in views])
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    matrix, vector = across.mean(0), np.einsum("nij,nj->i", across, eyes) / len(views)
    weights = centrality(views, points) ** 4
    if weights.sum() > 0:
        order = np.argsort(points, axis=0)
        middle = (np.cumsum(weights[order], axis=0) < weights.sum() / 2).sum(0)
        trust = np.radians(5) ** 2
        matrix, vector = matrix + trust * np.eye(3), vector + trust * points[order[middle, range(3)], range(3)]
    centre = np.linalg.lstsq(matrix, vector)[0]
    if centrality(views, centre[None])[0] < 0.15:
        raise CaptureError("The camera does not stay on one object. Move around it, and keep it in the picture.")
    fields = [min(np.sqrt(view.camera.width * view.camera.height) / 2 / view.camera.fx, 0.65) for view in views]
    return centre, float(np.median(np.linalg.norm(eyes - centre, axis=1) * fields))


def centrality(views: Sequence[View], points: np.ndarray) -> np.ndarray:
    """1 for a point in the middle of every view, 0.5 if halfway to their borders, and 0 if it is in none."""
    total = np.zeros(len(points))
    for view in views[:: 1 + len(views) // 24]:
        camera, (x, y, z) = view.camera, view.T_camera_object.apply(points).T
        squared = (2 * x * camera.fx / camera.width) ** 2 + (2 * y * camera.fy / camera.height) ** 2
        total += (z > 0) * np.exp(-2.8 * squared / np.maximum(z * z, 1e-30))
    return total / len(views[:: 1 + len(views) // 24])


def _survey(crops: Crops, sparse: np.ndarray, earlier: Survey | None = None) -> Survey:
    cropped = parallel_map(lambda i: crops.resample(i, crops.views[i].image), range(len(crops.views)))
    images, known = (np.array(part) for part in zip(*cropped, strict=True))
    depths = measure_depths(crops, images, known)
    dense = np.concatenate(parallel_map(lambda i: unproject(crops, i, depths[i]), range(len(depths))))
    points = _merge_cells(dense, sparse, crops)
    if earlier:  # A plain table may show only its rim, far from the object.
        beyond = np.linalg.norm(earlier.surroundings - crops.centre, axis=1) > crops.radius
        points = np.r_[points, earlier.surroundings[beyond]]
    nearness = 1 / (1 + ((points - crops.centre) ** 2).sum(1) / crops.radius**2) ** 2
    weights = nearness * (nearness if earlier else centrality(crops.views, points))
    support = find_support(points, weights, crops.eyes, cameras_up(crops.views), 2 * crops.pixel)
    raised = np.abs(points - crops.centre).max(1) < 1.2 * crops.radius
    if support:
        raised &= support.height(points) > max(3 * crops.pixel, 3.5 * support.roughness)
    chosen = np.zeros(len(points), bool)
    chosen[raised] = _main_cluster(points[raised], weights[raised] ** 3, crops, support)
    return Survey(crops, images, known, depths, points[chosen], points[~chosen], support)


def _merge_cells(dense: np.ndarray, sparse: np.ndarray, crops: Crops) -> np.ndarray:
    """The mean point of each cell near the sphere that holds a sparse point or several dense ones."""
    points = np.r_[dense, sparse, sparse]
    cells = np.floor((points - crops.centre) / (CELL_PX * crops.pixel)).astype(np.int64) + 128
    near = ((cells >= 0) & (cells < 256)).all(1)
    if near.sum() < 50:
        raise CaptureError(NO_OBJECT)
    _, groups, counts = np.unique(cells[near] @ (1 << 16, 1 << 8, 1), return_inverse=True, return_counts=True)
    return (sum_at(groups[:, None], points[near]) / counts[:, None])[counts >= 2]


def _main_cluster(points: np.ndarray, weights: np.ndarray, crops: Crops, support: Plane | None) -> np.ndarray:
    """Which points belong to the weightiest cluster, or hang in the air beside it as its plain parts' edges do."""
    if len(points) < 10:
        raise CaptureError(NO_OBJECT)
    grid = Grid.spanning(crops.centre - 1.25 * crops.radius, crops.centre + 1.25 * crops.radius, 72**3)
    cells = tuple(np.round((points - grid.origin) / grid.step).astype(int).T)
    counts = np.zeros(grid.shape, np.float32)
    np.add.at(counts, cells, np.float32(1))
    density = blur(counts)
    labels = label_parts(density > 0.1)[cells] * (density[cells] > 0.3)
    scores = np.bincount(labels, weights)
    scores[0] = 0
    chosen = labels == scores.argmax()
    if not scores.any() or chosen.sum() < 10:
        raise CaptureError(NO_OBJECT)
    main = points[chosen][:: 1 + chosen.sum() // 400]
    extent = np.linalg.norm(main - main.mean(0), axis=1).max()
    for label in np.argsort(-scores, kind="stable")[1:30]:
        part = points[labels == label]
        if scores[label] < 0.003 * scores.max():
            break
        gap = np.linalg.norm(part[:: 1 + len(part) // 50, None] - main, axis=2).min()
        heights = support.height(part) / crops.pixel if support else np.array([np.inf])
        if heights.max() > 10 and gap < (0.15 if heights.min() < 6 else 0.5) * extent and len(part) < 2 * chosen.sum():
            chosen |= labels == label
    return chosen
