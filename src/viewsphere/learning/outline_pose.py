"""Posing a cut-out that shows mostly a side that was never filmed.

Its outline proposes poses, but cannot choose among them, because the shape is too full from such directions. The strip
of surface that the cut-out shares with the stored views chooses.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.shape import intersection_over_union, mask_to_distance
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, look_at, rotation_from_vector, sphere_directions
from viewsphere.geometry.view import View
from viewsphere.learning.join import vertex_colours
from viewsphere.model import unit_mesh

# Directions 9° apart, and rolls 6° apart, in small pictures whose outline is centred and covers a fixed area.
DIRECTIONS, ROLLS, SMALL_PX, AREA_PX = 500, 60, 48, 400
# This many of the best are tried, each turned at least this far from those before it.
TRIED, DISTINCT_ANGLE = 64, np.radians(10)
# The best few of those are then tilted by each of these angles, for as long as their colours agree better.
TILTED, TILTS = 4, np.radians([4, 4, 2, 2])
ROUNDS = 3
# A step of one radius or radian costs as much as this gap at every point. An outline holds the tilt only weakly.
DAMPING_PX, TILT_DAMPING_PX = 4.0, 30.0
MIN_SHARED_VERTICES = 20


class Placing(NamedTuple):
    agreement: float
    """Of the shared surface's colours: Fisher's z of their correlation, as if the vertices were independent."""
    overlap: float
    T_camera_unit: Pose


def placings(shape: Mesh, stored: Sequence[View], close: View) -> list[Placing]:
    """Of a shape with its masked views, in a pinhole view that looks at the middle of its own mask."""
    mask, mesh, known = np.asarray(close.mask), unit_mesh(shape), vertex_colours(stored, shape)
    distances = mask_to_distance(mask)

    def fitted(pose: Pose) -> Placing:
        for _ in range(ROUNDS):
            pose = _stepped(mesh, close.camera, distances, pose)
        agreement = _agreement(known, vertex_colours([replace(close, T_camera_object=pose)], mesh))
        return Placing(agreement, intersection_over_union(mask, rasterise(mesh, close.camera, pose).mask), pose)

    def tilted(best: Placing) -> Placing:
        for tilt in TILTS:
            twists = tilt * np.r_[np.eye(6)[3:5], -np.eye(6)[3:5]]
            best = max([best, *(fitted(best.T_camera_unit.moved(twist)) for twist in twists)], key=_merit)
        return best

    rough = sorted(parallel_map(fitted, _rough_poses(mesh, close.camera, mask)), key=_merit, reverse=True)
    return parallel_map(tilted, rough[:TILTED]) + rough[TILTED:]


def _merit(placing: Placing) -> float:
    return placing.agreement


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Of two sets of the vertices' colours (n, 3), which are NaN where unseen. Brightness counts half."""
    shared = np.isfinite(first + second).all(1)
    if shared.sum() < MIN_SHARED_VERTICES:
        return 0.0
    logs = np.log(np.array([first[shared], second[shared]]) + 10)
    logs -= 0.5 * logs.mean(2, keepdims=True)
    a, b = logs - logs.mean(1, keepdims=True)
    return float(np.arctanh((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum() + 1e-6)) * np.sqrt(shared.sum()))


def _rough_poses(shape: Mesh, camera: Camera, mask: np.ndarray) -> list[Pose]:
    middle, width = _middle_and_width(mask)
    # Perspective needs only a rough distance: that at which the unit sphere holds the mask.
    distance = max(camera.fx / np.linalg.norm(np.argwhere(mask)[:, ::-1] - middle, axis=1).max(), 1.5)
    small, rolls = Camera.centred(96, 96, 36 * distance), np.arange(ROLLS) * 2 * np.pi / ROLLS
    poses = [look_at(distance * direction, np.zeros(3)) for direction in sphere_directions(DIRECTIONS)]
    outlines = parallel_map(lambda pose: rasterise(shape, small, pose).mask, poses)
    shared = np.array([_normalised(outline, 0) for outline in outlines]) @ np.transpose(
        [_normalised(mask, r) for r in rolls]
    )
    chosen: list[Pose] = []
    for view, roll in zip(*np.unravel_index(np.argsort(-shared, axis=None)[: 40 * TRIED], shared.shape), strict=True):
        turn, (own_middle, own_width) = rotation_from_vector((0, 0, rolls[roll])), _middle_and_width(outlines[view])
        z = distance * own_width / small.fx * camera.fx / width
        offset = turn @ np.r_[(own_middle - (small.cx, small.cy)) * distance / small.fx, 0]
        pose = Pose(turn @ poses[view].rotation, z * camera.rays(middle) - offset)
        if len(chosen) < TRIED and all(pose.angle_to(other) > DISTINCT_ANGLE for other in chosen):
            chosen.append(pose)
    return chosen


def _middle_and_width(mask: np.ndarray) -> tuple[np.ndarray, float]:
    """The width is that of a square of its area."""
    moments = cv2.moments(mask.view(np.uint8), True)
    area = max(moments["m00"], 1)
    return np.array([moments["m10"], moments["m01"]]) / area, area**0.5


def _normalised(mask: np.ndarray, roll: float) -> np.ndarray:
    """Flattened, and turned back by the roll."""
    middle, width = _middle_and_width(mask)
    axes = width / AREA_PX**0.5 * rotation_from_vector((0, 0, roll))[:2, :2]
    to_mask = np.c_[axes, middle - axes.sum(1) * (SMALL_PX - 1) / 2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(mask.astype(np.float32), to_mask, (SMALL_PX, SMALL_PX), flags=flags).ravel()


def _stepped(shape: Mesh, camera: Camera, distances: np.ndarray, pose: Pose) -> Pose:
    """One damped Gauss-Newton step that takes the shape's rim to the mask's. Rim pixels lie half a pixel inside."""
    drawn = rasterise(shape, camera, pose)
    rows, columns = np.nonzero(drawn.mask & (cv2.erode(drawn.mask.view(np.uint8), np.ones((3, 3), np.uint8)) == 0))
    if len(rows) < 12:
        return pose
    points = camera.rays(np.c_[columns, rows]) * drawn.depth[rows, columns, None]
    gaps, (down, across) = distances[rows, columns] - 0.5, (slope[rows, columns] for slope in np.gradient(distances))
    x, y, z = points.T
    by_point = camera.fx / z[:, None] * np.c_[across, down, -(across * x + down * y) / z]
    jacobian = np.c_[by_point, np.cross(points - pose.translation, by_point)]
    weighted = jacobian.T / (1 + (gaps / 3) ** 2) / len(gaps)
    damping = np.diag(np.r_[DAMPING_PX / np.array([1, 1, pose.translation[2]]), [TILT_DAMPING_PX] * 2, DAMPING_PX] ** 2)
    return pose.moved(-np.linalg.solve(weighted @ jacobian + damping, weighted @ gaps))
