"""Flat objects: from one photo or many to posed, masked views and a thin shape.

A plane seen once can be drawn as seen from anywhere. So the photos are registered to the first, which is taken to
be square on, and then warped into views from all over the front of the object.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.flat.cutout import CUTOUT_PX, TOO_THIN, Cutout, cut_out
from viewsphere.capture.flat.register import Reference
from viewsphere.capture.record import Capture, FramePose
from viewsphere.capture.shape import FACE_COUNT, signed_distance
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.grid import Grid
from viewsphere.geometry.mesh.simplify import simplify
from viewsphere.geometry.mesh.surface import extract_surface
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, look_at, rotation_from_vector, sphere_directions
from viewsphere.geometry.view import View

_log = logging.getLogger(__name__)

# Beyond this tilt a real part shows its rim and mirrors other things, and its photo no longer predicts it.
MAX_TILT = np.radians(60)
# 80 views of that cap lie 11° apart.
MIN_VIEWS, MAX_VIEWS = 80, 300
# In diameters.
VIEW_DISTANCE, VIEW_WIDTH, THICKNESS = 4.0, 1.4, 0.004
VIEW_PX = 320
SHAPE_CELLS = 160


class _Placed(NamedTuple):
    photo: int
    cutout: Cutout
    H_cutout_plane: np.ndarray


def capture_flat(photos: Iterable[np.ndarray], cameras: Sequence[Camera | None] | None = None) -> Capture:
    """From uint8 photos: RGB on a plain background, or RGBA. A camera may describe its photo at another size.

    The object lies in the plane z = 0 and faces +z, with x right and y up in the first photo. A photo's position is
    its frame number.
    """
    cutouts = _cut_out_all(photos, cameras)
    first = next(iter(cutouts.values()))
    H_first_plane, reference = _plane_of(first), Reference(first)
    registered = [np.eye(3), *parallel_map(reference.register, list(cutouts.values())[1:])]
    placed = [
        _Placed(photo, cutout, H_cutout_first @ H_first_plane)
        for (photo, cutout), H_cutout_first in zip(cutouts.items(), registered, strict=True)
        if H_cutout_first is not None
    ]
    _log.debug("%d photos were cut out, and %d go on because they match the first", len(cutouts), len(placed))
    if 2 * len(placed) <= len(cutouts):
        raise CaptureError(
            f"Only {len(placed)} of {len(cutouts)} photos match the first. Photograph the same side of one flat "
            "object, whole, with the first photo square on."
        )
    directions = _directions(int(np.clip(len(placed), MIN_VIEWS, MAX_VIEWS)))
    sources = [placed[n * max(len(placed) // MAX_VIEWS, 1) % len(placed)] for n in range(len(directions))]
    views = parallel_map(lambda pair: _view(*pair), zip(sources, directions, strict=True))
    poses = [FramePose(p.photo, _photo_pose(p), p.cutout.photo_camera) for p in placed]
    return Capture(views, _thin_shape(placed), poses)


def _cut_out_all(photos: Iterable[np.ndarray], cameras: Sequence[Camera | None] | None) -> dict[int, Cutout]:
    """A few bad photos among many are left out. One photo at a time is held at its full size."""
    cutouts, failures = {}, []
    for n, photo in enumerate(photos):
        try:
            cutouts[n] = cut_out(photo, cameras[n] if cameras else None)
        except CaptureError as error:
            failures.append(f"Photo {n + 1}: {error}")
            _log.debug("Left out: %s", failures[-1])
    if len(failures) >= len(cutouts):
        raise CaptureError(failures[0] if failures else "There is no photo to learn from.")
    return cutouts


def _plane_of(cutout: Cutout) -> np.ndarray:
    """`H_cutout_plane` that puts the origin in the middle of the object's bounding box, and makes its diameter 1."""
    hull = cv2.convexHull(cv2.findNonZero((cutout.coverage > 127).view(np.uint8))).reshape(-1, 2)
    diameter = np.linalg.norm(hull - hull[:, None], axis=2).max() + 1
    x, y = (hull.min(0) + hull.max(0)) / 2
    return np.array([[diameter, 0, x], [0, -diameter, y], [0, 0, 1]])


def _directions(count: int) -> np.ndarray:
    """The spiral starts at the pole, so its first points cover a cap evenly."""
    return sphere_directions(round(2 * count / (1 - np.cos(MAX_TILT))))[:count]


def _view(placed: _Placed, direction: np.ndarray) -> View:
    camera = Camera.centred(VIEW_PX, VIEW_PX, VIEW_PX * VIEW_DISTANCE / VIEW_WIDTH)
    T_camera_object = look_at(VIEW_DISTANCE * direction, np.zeros(3), up=(0, 1, 0))
    H_view_plane = camera.matrix @ T_camera_object.matrix[:3, [0, 1, 3]]
    # Drawing at twice the size and averaging keeps the foreshortened direction from aliasing.
    H_fine_cutout = (
        np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]) @ H_view_plane @ np.linalg.inv(placed.H_cutout_plane)
    )
    source = np.dstack([placed.cutout.image, placed.cutout.coverage])
    fine = cv2.warpPerspective(source, H_fine_cutout, (2 * VIEW_PX,) * 2, borderMode=cv2.BORDER_REPLICATE)
    both = cv2.resize(fine, (VIEW_PX, VIEW_PX), interpolation=cv2.INTER_AREA)
    return View(np.ascontiguousarray(both[..., :3]), camera, T_camera_object, both[..., 3] > 127, placed.photo)


def _photo_pose(placed: _Placed) -> Pose:
    plane = np.array([(x, y) for x in (-0.35, 0, 0.35) for y in (-0.35, 0, 0.35)])
    pixels = cv2.perspectiveTransform(plane[None], placed.H_cutout_plane)[0]
    _, vector, translation = cv2.solvePnP(np.c_[plane, np.zeros(9)], pixels, placed.cutout.camera.matrix, None)
    return Pose(rotation_from_vector(vector), translation)


def _thin_shape(placed: Sequence[_Placed]) -> Mesh:
    """The mean mask, thickened. It is simplified as a slab, so that its two sides cannot cross."""
    step = 1.1 / SHAPE_CELLS
    grid = Grid(np.array([-0.55, -0.55, -3.5 * step]), step, (SHAPE_CELLS + 1, SHAPE_CELLS + 1, 8))
    # The field's first axis is x, so the map is drawn with x down. Sampling finely and averaging avoids aliasing.
    fine, size = -(-CUTOUT_PX // SHAPE_CELLS), SHAPE_CELLS + 1
    start = -0.55 - step * (fine - 1) / (2 * fine)
    H_plane_map = np.array([[0, step / fine, start], [step / fine, 0, start], [0, 0, 1]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    maps = [
        cv2.warpPerspective(p.cutout.coverage, p.H_cutout_plane @ H_plane_map, (fine * size,) * 2, flags=flags)
        for p in placed[:: -(-len(placed) // 16)]
    ]
    coverage = cv2.resize(np.array(maps, np.float32).mean(0) / 255, (size, size), interpolation=cv2.INTER_AREA)
    distance = signed_distance(coverage, np.ones(coverage.shape, bool))
    if distance.max() <= 0:
        raise CaptureError(TOO_THIN)
    slab = np.minimum(distance[..., None], 3 - np.abs(np.arange(8) - 3.5))
    mesh = simplify(extract_surface(slab, grid), FACE_COUNT)
    return Mesh(mesh.vertices * [1, 1, THICKNESS / (6 * step)], mesh.faces)
