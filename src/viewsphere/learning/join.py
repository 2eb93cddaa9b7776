"""Several captures of one object, brought into the frame of the first."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.capture.record import Capture
from viewsphere.capture.shape import FACE_COUNT, mask_overlap, mesh_field
from viewsphere.capture.symmetry import find_symmetry
from viewsphere.compute.threads import parallel_map
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import CaptureError
from viewsphere.geometry.mesh.grid import Field
from viewsphere.geometry.mesh.simplify import simplify
from viewsphere.geometry.mesh.surface import face_normals, vertex_normals
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.solver import NormalEquations, cauchy, minimise
from viewsphere.geometry.symmetry import Symmetry
from viewsphere.geometry.view import View, spread_views
from viewsphere.learning.options import LearnOptions
from viewsphere.learning.self_check import MARGIN, PICTURE_PX, on_plain_background
from viewsphere.methods.registry import method_named
from viewsphere.model import Model
from viewsphere.progress import Progress

_log = logging.getLogger(__name__)

SEARCHED_VIEWS, SHARED_VIEWS = 24, 8
# Sightings agree if they imply rotations between the two frames that are this close.
AGREEMENT_DEG = 12
# A group of agreeing sightings needs this many. One with this many times the size of any other has no rival.
MIN_AGREEING, MIN_LEAD = 4, 2
# In right joins of rendered and real clips, each shape overlapped the other's masks by 0.88 or more, and colours
# correlated by 0.84 or more. Half a turn off, objects that are not symmetric correlated by 0.4 at most.
MIN_OVERLAP, MIN_CORRELATION = 0.85, 0.6
# A surface is compared where it faces a camera within 60°.
MIN_FACING = 0.5
MIN_SHARED_VERTICES = 50
# In radii: how far two captures' surfaces lie apart where both saw the object.
SHAPE_ERROR = 0.01
# A sighting's errors are one pose's, repeated at every point, while the surface's are independent.
SURFACE_WEIGHT = 3

_Sighting = tuple[Pose, Pose]
"""One camera's `T_camera_joined` as the search found it, and its `T_camera_capture`."""


def join_captures(
    captures: Sequence[Capture], labels: Sequence[str], options: LearnOptions, progress: Progress
) -> Capture:
    """Learn what is joined so far, find it in the other captures, and add those that fit, until none is left."""
    joined, waiting = captures[0], dict(enumerate(captures[1:], 1))
    while waiting:
        progress("Joining the captures", len(captures) - len(waiting), len(captures))
        densities = method_named(options.method).learn(joined, np.random.default_rng(options.seed))
        recognizer = Recognizer([Model("joined", options.method, "diameter", joined.shape, densities)], fast=True)
        outcomes = {number: placed_capture(capture, joined, recognizer) for number, capture in waiting.items()}
        placed = {number: outcome for number, outcome in outcomes.items() if isinstance(outcome, Capture)}
        for number, outcome in outcomes.items():
            _log.debug("%s %s", labels[number], "is joined" if number in placed else f"has no place yet: {outcome}")
        if not placed:
            number = min(waiting)
            raise CaptureError(
                f"{labels[number]} cannot be joined to {labels[0]}: {outcomes[number]}. Film the same object in both, "
                "and let them share many directions: lay it on its side rather than upside down."
            )
        joined = _merged(joined, list(placed.values()))
        waiting = {number: capture for number, capture in waiting.items() if number not in placed}
    return joined


def placed_capture(capture: Capture, joined: Capture, recognizer: Recognizer) -> Capture | str:
    """The capture in the joined frame, or the reason why it has no place there."""
    groups = _likely_groups(_sightings(capture, recognizer), joined)
    if not groups:
        return "the object was not recognised in enough of its views"
    placings = [capture.moved(_fit_similarity(group, joined.shape, capture.shape).inverse()) for group in groups]
    overlaps = [min(_shared_overlap(joined, moved), _shared_overlap(moved, joined)) for moved in placings]
    _log.debug("Each place's shapes and masks overlap by %s", np.round(overlaps, 2).tolist())
    placings = [moved for moved, overlap in zip(placings, overlaps, strict=True) if overlap >= MIN_OVERLAP]
    if not placings:
        return "the two shapes differ"
    correlations = [_colour_correlation(joined.views, moved.views, joined.shape) for moved in placings]
    _log.debug("The colours of the places that fit the shape correlate by %s", np.round(correlations, 2).tolist())
    return placings[np.argmax(correlations)] if max(correlations) >= MIN_CORRELATION else "the two surfaces differ"


def _likely_groups(sightings: list[_Sighting], joined: Capture) -> list[list[_Sighting]]:
    """One for each place that the capture may have. Of a symmetric object's places, any is as good as the others."""
    agreeing, rivals = largest_groups(sightings)
    _log.debug("%d sightings agree on the capture's place, and %d on another", len(agreeing), len(rivals))
    if len(agreeing) >= max(MIN_AGREEING, MIN_LEAD * len(rivals)):
        return [agreeing]
    if len(sightings) < MIN_AGREEING:
        return []
    # Shading can hide a symmetry of the colours, so the shape alone proposes. The colours then choose.
    symmetry = find_symmetry(joined.views, joined.shape, colour_known=False)
    groups = [_twins_near(group[0], sightings, symmetry) for group in (agreeing, rivals) if group]
    return [group for group in groups if len(group) >= MIN_AGREEING]


def _twins_near(leader: _Sighting, sightings: list[_Sighting], symmetry: Symmetry) -> list[_Sighting]:
    """Those that agree with the leader once each is turned to its nearest twin."""
    T_capture_joined = leader[1].inverse() @ leader[0]
    twins = [(symmetry.nearest_twin(found, T @ T_capture_joined), T) for found, T in sightings]
    return [(twin, T) for twin, T in twins if twin.angle_to(T @ T_capture_joined) < np.radians(AGREEMENT_DEG)]


def _merged(joined: Capture, others: list[Capture]) -> Capture:
    views = [view for capture in (joined, *others) for view in capture.views]
    poses = sorted((pose for capture in (joined, *others) for pose in capture.poses), key=lambda pose: pose.capture)
    metres = next((capture.metres for capture in (joined, *others) if capture.metres), None)
    return replace(
        joined, views=views, shape=common_shape([c.shape for c in (joined, *others)]), poses=poses, metres=metres
    )


def common_shape(shapes: list[Mesh]) -> Mesh:
    """Each is too full where its capture could not see, so keep what all hold. Small gaps are errors, and are split."""
    fields, first = [_depth_inside(shape) for shape in shapes], shapes[0]

    def common(points: np.ndarray) -> np.ndarray:
        depths = np.array([field(points) for field in fields])
        return np.minimum(depths.mean(0), depths.min(0) + SHAPE_ERROR * first.radius)

    return simplify(mesh_field(common, first.centre - first.radius, first.centre + first.radius), FACE_COUNT)


def _depth_inside(shape: Mesh) -> Field:
    """The distance below the planes of the nearest faces, which is exact near the surface and rough far from it."""
    from scipy.spatial import KDTree

    middles, normals = shape.vertices[shape.faces].mean(1), face_normals(shape)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    tree, spacing = KDTree(middles), 0.05 * shape.radius

    def depth(points: np.ndarray) -> np.ndarray:
        distances, nearest = tree.query(points, 4)
        weights = 1 / (distances**2 + (0.1 * spacing) ** 2)
        below = (((middles[nearest] - points[:, None]) * normals[nearest]).sum(2) * weights).sum(1) / weights.sum(1)
        return np.copysign(np.maximum(np.abs(below), distances[:, 0] - 2 * spacing), below)

    return depth


def _sightings(capture: Capture, recognizer: Recognizer) -> list[_Sighting]:
    """Where the captures share few directions, more views are searched around those that showed the object."""
    shape = capture.shape

    def search(views: list[View]) -> dict[View, _Sighting]:
        crops = Crops(views, shape.centre, MARGIN * shape.radius, PICTURE_PX)
        found = parallel_map(
            lambda n: recognizer.find(on_plain_background(crops, n), crops.camera(n)), range(len(views))
        )
        return {views[n]: (best[0].T_camera_object, crops.pose(n)) for n, best in enumerate(found) if best}

    searched = spread_views(capture.views, shape.centre, SEARCHED_VIEWS)
    sightings, rest = search(searched), [view for view in capture.views if view not in searched]
    if rest and 0 < len(sightings) < 2 * MIN_AGREEING:
        sightings |= search(nearest_views(rest, list(sightings), shape.centre, SEARCHED_VIEWS // 2))
    return list(sightings.values())


def nearest_views(views: Sequence[View], others: Sequence[View], centre: np.ndarray, count: int) -> list[View]:
    """Those whose directions come closest to any of the others'."""
    own, theirs = (np.array([view.direction(centre) for view in some]) for some in (views, others))
    return [views[n] for n in np.argsort(-(own @ theirs.T).max(1), kind="stable")[:count]]


def _shared_overlap(first: Capture, second: Capture) -> float:
    """Of the first's shape with the second's masks, where their directions are nearest.

    Beyond its own views a shape is too full, so what it covers beyond the masks counts half.
    """
    views = nearest_views(second.views, first.views, first.shape.centre, SHARED_VIEWS)
    return (
        mask_overlap(first.shape, views) + mask_overlap(first.shape, [replace(v, occluded=True) for v in views])
    ) / 2


def largest_groups(sightings: list[_Sighting]) -> tuple[list[_Sighting], list[_Sighting]]:
    """The largest group that agrees, and the largest that clearly disagrees with it. Each starts with its middle."""
    if not sightings:
        return [], []
    rotations = np.array([(T_capture.rotation.T @ T_joined.rotation).ravel() for T_joined, T_capture in sightings])
    angles_deg = np.degrees(np.arccos(np.clip((rotations @ rotations.T - 1) / 2, -1, 1)))
    agree = angles_deg < AGREEMENT_DEG
    leader = agree.sum(1).argmax()
    apart = angles_deg[leader] > 2.5 * AGREEMENT_DEG
    rivals = agree & apart & apart[:, None]

    def group(leader: np.intp, members: np.ndarray) -> list[_Sighting]:
        return [sightings[n] for n in sorted(np.flatnonzero(members[leader]), key=lambda n: n != leader)]

    return group(leader, agree), group(rivals.sum(1).argmax(), rivals)


def _fit_similarity(sightings: list[_Sighting], shape: Mesh, capture_shape: Mesh) -> Similarity:
    """`S_capture_joined` that puts the shape where the search saw it, and its surface on the capture's own."""
    middle, depth_inside, surface = capture_shape.centre, _depth_inside(capture_shape), shape.vertices[::3]
    points = shape.vertices[:: len(shape.vertices) // 40 + 1]
    targets = np.array([T_joined.apply(points) for T_joined, _ in sightings])
    # In radii of the object, as it appears in each view.
    weights = np.linalg.norm(targets.mean(1), axis=1)[:, None, None] / shape.radius

    def errors(S: Similarity) -> np.ndarray:
        seen = np.array([T_capture.apply(S.apply(points)) for _, T_capture in sightings])
        shifts = weights * (seen[..., :2] / seen[..., 2:] - targets[..., :2] / targets[..., 2:])
        return np.r_[shifts.ravel(), SURFACE_WEIGHT * depth_inside(S.apply(surface)) / capture_shape.radius]

    def move(S: Similarity, step: np.ndarray) -> Similarity:
        """Shift, turn and grow about the shape's centre."""
        scale, rotation = S.scale * np.exp(np.clip(step[6], -1, 1)), rotation_from_vector(step[3:6]) @ S.rotation
        centre = S.apply(shape.centre) + step[:3] * S.scale * shape.radius
        return Similarity(scale, rotation, centre - scale * rotation @ shape.centre)

    def linearise(S: Similarity) -> NormalEquations:
        here = errors(S)
        jacobian = np.array([(errors(move(S, step)) - here) / 1e-6 for step in 1e-6 * np.eye(7)])
        costs, trust = cauchy(here**2, 0.03)
        return NormalEquations(costs.sum(), jacobian @ (trust * here), jacobian * trust @ jacobian.T)

    # The two shapes have nearly the same middle, and a camera's distances from it give the scale.
    scale = np.median(
        [np.linalg.norm(T.apply(middle)) / np.linalg.norm(found.apply(shape.centre)) for found, T in sightings]
    )
    rotation = sightings[0][1].rotation.T @ sightings[0][0].rotation
    return minimise(Similarity(float(scale), rotation, middle - scale * rotation @ shape.centre), linearise, move)


def _colour_correlation(first: Sequence[View], second: Sequence[View], shape: Mesh) -> float:
    """Between the colours that two sets of views give the parts of the surface that both saw."""
    colours = np.array([vertex_colours(views, shape) for views in (first, second)])
    shared = np.isfinite(colours).all((0, 2))
    if shared.sum() < MIN_SHARED_VERTICES:
        return 0.0
    # The light falls differently on an object that has been turned over. So brightness counts less than hue, and
    # what the normals explain of it does not count at all.
    logs, normals = np.log(colours[:, shared] + 10), np.c_[vertex_normals(shape)[shared], np.ones(shared.sum())]
    brightness = logs.mean(2).T
    shading = normals @ np.linalg.lstsq(normals, brightness, rcond=None)[0]
    a, b = logs - (0.75 * brightness + 0.25 * shading).T[..., None]
    a, b = a - a.mean(0), b - b.mean(0)
    # Two plain surfaces agree: variation below this floor is shading and noise.
    floor = a.size * 0.04**2
    return float(((a * b).sum() + floor) / np.sqrt(((a * a).sum() + floor) * ((b * b).sum() + floor)))


def vertex_colours(views: Sequence[View], shape: Mesh) -> np.ndarray:
    """The mean RGB (n_vertices, 3) over the views that face each vertex, or NaN."""
    crops = Crops(spread_views(views, shape.centre, SEARCHED_VIEWS), shape.centre, 1.1 * shape.radius, 64)
    normals, totals = vertex_normals(shape), np.zeros((len(shape.vertices), 4))
    for index in range(len(crops.views)):
        image, mask = crops.cut_out(index)
        points = crops.pose(index).apply(shape.vertices)
        x, y = np.clip(np.round(crops.camera(index).project(points)[0]), 0, crops.size - 1).astype(int).T
        seen = mask[y, x] & (points[:, 2] < crops.draw(shape, index).depth[y, x] + 3 * crops.pixel)
        seen &= normals @ crops.directions[index] > MIN_FACING
        totals += seen[:, None] * np.c_[image[y, x], np.ones(len(x))]
    return totals[:, :3] / np.where(totals[:, 3:], totals[:, 3:], np.nan)
