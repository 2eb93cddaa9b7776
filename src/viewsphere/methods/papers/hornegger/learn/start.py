"""Where EM starts: from one view as in the paper, or from points triangulated across the views."""

from collections.abc import Sequence

import numpy as np

from viewsphere.errors import CaptureError
from viewsphere.geometry.view import spread_out
from viewsphere.methods.papers.hornegger.density import ObservedPoints, StructureDensity, check_tuple_count
from viewsphere.methods.papers.hornegger.normals import project_points, viewing_directions

# Each point of this many views proposes a feature, at the depth along its ray that the neighbouring views bear out.
PROPOSING_VIEWS = 32
NEIGHBOURS = 10
NEIGHBOUR_ANGLE = np.radians(35)
DEPTH_STEPS = 128
# A point supports a proposal by 1 - (distance / radius)², with the radius this many times the noise.
SUPPORT_RADIUS_PER_NOISE = 4.0
# The best of all depths collects about a fifth of the neighbours' support by chance, among dense points.
MIN_NEIGHBOUR_SUPPORT = 0.3
# The shape may be off by this share of its radius. It only settles what the views leave open.
SURFACE_TOLERANCE = 0.15
SURFACE_SUPPORT = 0.1
COMPARED_VIEWS = 100
MAX_FEATURES = 200
# While EM runs, about this many views share one set of assignment probabilities.
VIEWS_PER_DIRECTION = 16


def paper_start(observations: Sequence[ObservedPoints], projections: np.ndarray, noise: float) -> StructureDensity:
    """Hornegger's section 4.2.4: the first view's points as means, depth zero, and uniform probabilities."""
    means, _ = _rays(observations[0].points, projections[0], np.zeros(3))
    if len(means) < 2:
        raise CaptureError(
            "The paper's start takes its features from the first view. Put a view with all of them first."
        )
    # Wide enough to reach the true depth, which is of the order of the object's width.
    spread = 0.3 * np.sqrt(means.var(0).sum())
    directions = viewing_directions(projections[:1], means.mean(0))
    return _uniform_density(means, spread, directions, means.mean(0), observations[0].arity, projections, noise)


def triangulated_start(
    observations: Sequence[ObservedPoints],
    projections: np.ndarray,
    noise: float,
    surface_points: Sequence[np.ndarray] | None = None,
) -> StructureDensity:
    """As many features as the views bear out. `surface_points` says where each point's ray meets the shape."""
    centre, radius, scale = _extent(observations, projections)
    directions = viewing_directions(projections, centre)
    proposals = [
        _proposals(view, observations, projections, directions, centre, radius, noise, surface_points)
        for view in spread_out(directions, PROPOSING_VIEWS)
    ]
    compared = spread_out(directions, COMPARED_VIEWS)
    means = _select(np.concatenate(proposals), [observations[n] for n in compared], projections[compared], noise)
    if len(means) < 3:
        raise CaptureError(
            "Fewer than three corners keep their place on the object from view to view. The relational method needs "
            "corners and accurate poses; learn this object with the default method."
        )
    shared = directions[spread_out(directions, max(len(directions) // VIEWS_PER_DIRECTION, 1))]
    centre = (means.min(0) + means.max(0)) / 2
    return _uniform_density(means, 1.5 * noise / scale, shared, centre, observations[0].arity, projections, noise)


def _uniform_density(
    means: np.ndarray,
    spread: float,
    directions: np.ndarray,
    centre: np.ndarray,
    arity: int,
    projections: np.ndarray,
    noise: float,
) -> StructureDensity:
    check_tuple_count(len(means), arity)
    inverse_depths = np.linalg.norm(projections[:, 2, :3], axis=1) / (projections[:, 2] @ [*centre, 1])
    return StructureDensity(
        means=means,
        covariances=np.tile(spread**2 * np.eye(3), (len(means), 1, 1)),
        directions=directions,
        rates=np.ones((len(directions), len(means) + 1)),
        relations=np.full((len(means) + 1) ** arity, 0.5),
        centre=centre,
        noise=np.array(noise),
        reach=np.array(np.pi),
        nearness=np.median(inverse_depths),
    )


def _planes(points: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """The two planes (n, 2, 4) that meet in each point's ray."""
    return projection[:2] - points[..., None] * projection[2]


def _rays(points: np.ndarray, projection: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each point's ray passes closest to `centre`, and its unit direction."""
    planes = _planes(points, projection)
    closest = centre - (np.linalg.pinv(planes[..., :3]) @ (planes @ [*centre, 1])[..., None])[..., 0]
    along = np.cross(planes[:, 0, :3], planes[:, 1, :3])
    return closest, along / np.linalg.norm(along, axis=1, keepdims=True)


def _extent(observations: Sequence[ObservedPoints], projections: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The object's rough centre and radius, and the usual length in the image of one unit."""
    middles = [(o.points.min(0) + o.points.max(0)) / 2 for o in observations]
    planes = np.concatenate([_planes(m[None], P)[0] for m, P in zip(middles, projections, strict=True)])
    planes /= np.linalg.norm(planes[:, :3], axis=1, keepdims=True)
    # Views with under about 6° of parallax leave the depth at zero.
    centre = np.linalg.lstsq(planes[:, :3], -planes[:, 3], rcond=0.05)[0]
    images, jacobians, _ = project_points(centre[None], projections)
    scales = np.linalg.norm(jacobians[:, 0], 2, axis=(1, 2))
    spans = [np.linalg.norm(o.points - image, axis=1).max() for o, image in zip(observations, images, strict=True)]
    return centre, 1.2 * float(np.percentile(spans / scales, 90)), float(np.median(scales))


def _proposals(
    view: int,
    observations: Sequence[ObservedPoints],
    projections: np.ndarray,
    directions: np.ndarray,
    centre: np.ndarray,
    radius: float,
    noise: float,
    surface_points: Sequence[np.ndarray] | None,
) -> np.ndarray:
    """The view's points that its neighbours see too, each at its best depth (n, 3)."""
    closest, along = _rays(observations[view].points, projections[view], centre)
    expected = np.zeros(len(along)) if surface_points is None else ((surface_points[view] - closest) * along).sum(1)
    depths = np.c_[expected, np.tile(np.linspace(-radius, radius, DEPTH_STEPS), (len(along), 1))]
    candidates = closest[:, None] + depths[..., None] * along[:, None]

    angles = np.arccos((directions @ directions[view]).clip(-1, 1))
    others = np.setdiff1d(np.arange(len(angles)), view)
    others = others[angles[others].argsort(kind="stable")][: max((angles < NEIGHBOUR_ANGLE).sum() - 1, NEIGHBOURS // 2)]
    if not len(others):
        return candidates[:, 0]
    neighbours = others[np.unique(np.linspace(0, len(others) - 1, NEIGHBOURS).round().astype(int))]
    support = np.mean([_support(candidates, observations[n], projections[n], noise)[0] for n in neighbours], axis=0)
    prior = SURFACE_SUPPORT / (1 + ((depths - expected[:, None]) / (SURFACE_TOLERANCE * radius)) ** 2)
    best = np.arange(len(along)), (support + prior).argmax(1)
    return candidates[best][support[best] >= MIN_NEIGHBOUR_SUPPORT]


def _support(
    candidates: np.ndarray, observation: ObservedPoints, projection: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """How well the nearest point bears out each candidate (..., 3), and its index, or the number of points if none."""
    from scipy.spatial import KDTree

    homogeneous = candidates @ projection[:, :3].T + projection[:, 3]
    images = homogeneous[..., :2] / np.maximum(homogeneous[..., 2:], 1e-12)
    limit = SUPPORT_RADIUS_PER_NOISE * noise
    distances, nearest = KDTree(observation.points).query(images, distance_upper_bound=limit)
    return 1 - np.minimum(distances / limit, 1) ** 2, nearest


def _select(
    proposals: np.ndarray, observations: Sequence[ObservedPoints], projections: np.ndarray, noise: float
) -> np.ndarray:
    """Take the proposal with most support from points that no feature has claimed, until none has enough."""
    by_view = [_support(proposals, o, P, noise) for o, P in zip(observations, projections, strict=True)]
    support, nearest = (np.array(column).T for column in zip(*by_view, strict=True))
    enough = max(min(0.6 * len(observations), 2.5), 0.05 * len(observations))
    chosen: list[int] = []
    while len(proposals) and len(chosen) < MAX_FEATURES:
        totals = support.sum(1)
        best = int(totals.argmax())
        if totals[best] < enough:
            break
        chosen.append(best)
        support[nearest == nearest[best]] = 0
    return proposals[chosen]
