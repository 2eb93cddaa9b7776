"""What depth adds to a capture: its scale, the hollows that no outline shows, and a cut-out that needs no colours."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.capture.record import Capture
from viewsphere.capture.segmentation.frame import upright_capture
from viewsphere.capture.shape import CROP_SIZE, carve_shape, crop_distance, finish_shape, mesh_field, silhouette
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, look_at, sphere_directions
from viewsphere.geometry.view import View, spread_views
from viewsphere.imaging.depth import resized_depth
from viewsphere.imaging.depth_planes import heights_above, largest_plane

log = logging.getLogger(__name__)

# A view speaks of the scale if this share of the object has depth. The views must agree within the second share.
LEAST_KNOWN, MAX_SCATTER = 0.2, 0.05
# Depth shows a hollow if it lies this far behind the shape, in metres and in radii, on this share of the pixels.
HOLLOW_M, HOLLOW_RADII, HOLLOW_SHARE = 0.006, 0.12, 0.02
# A point is carved away if this share of the views, and at least two, see this many metres past it.
WITNESSES, SLACK_M = 0.08, 0.002
# The shape itself is drawn from this many directions, this many radii away.
DIRECTIONS, FAR_RADII = 24, 10
# What stands this share of its distance above the table is no part of it. Depth jumps by the second between things.
ABOVE, JUMP = 0.008, 0.03
# An object covers at least this share of a view.
SMALLEST_SHARE = 0.002


class DepthView(NamedTuple):
    z: np.ndarray
    """float32 metres, and 0 where unknown."""
    camera: Camera
    T_camera_object: Pose


class Ranges(NamedTuple):
    """Distances from each camera, in crops around a shape. They are NaN where unknown."""

    crops: Crops
    metres: np.ndarray
    drawn: np.ndarray
    """Of the shape, in its own unit."""

    @staticmethod
    def of(shape: Mesh, depths: Sequence[DepthView]) -> "Ranges":
        crops = _crops(shape, [View(*depth) for depth in depths])

        def measured(index: int) -> np.ndarray:
            lookup, z = crops.lookup(index), depths[index].z
            ranges = lookup.read(np.where(z > 0, z * _ray_lengths(depths[index].camera), np.float32(np.nan)))
            return np.where(lookup.within, ranges, np.float32(np.nan))

        return Ranges(crops, np.array([measured(index) for index in range(len(depths))]), _drawn(shape, crops))

    def scale(self) -> float | None:
        """The length of the shape's unit, or None if the object gives no depth."""
        ratios = [ratio[np.isfinite(ratio)] for ratio in self.metres / self.drawn]
        areas = np.isfinite(self.drawn).sum((1, 2))
        # A hollow only ever puts depth behind the shape, so the nearer side of the ratios is the truer.
        scales = [np.quantile(r, 0.35) for r, area in zip(ratios, areas, strict=True) if len(r) > LEAST_KNOWN * area]
        if len(scales) < min(3, len(ratios)):
            return None
        scale = float(np.median(scales))
        scatter = float(np.median(np.abs(np.log(np.divide(scales, scale)))))
        log.debug("%d views put the unit at %.4g m, with a scatter of %.1f%%", len(scales), scale, 100 * scatter)
        if scatter > MAX_SCATTER:
            raise CaptureError(
                f"The depth does not fit these frames: the scales that they give differ by {scatter:.0%}. Check that "
                "each depth image is of its own frame and aligned to it, or learn with --no-depth."
            )
        return scale


def hollowed(capture: Capture, ranges: Ranges, metres: float) -> Mesh:
    """The shape without what the cameras saw through. One that has no such hollow stays as it is."""
    shape, gaps = capture.shape, ranges.metres / metres - ranges.drawn
    gaps = gaps[np.isfinite(gaps) & (gaps < 2 * shape.radius)]
    share = np.count_nonzero(gaps > max(HOLLOW_M / metres, HOLLOW_RADII * shape.radius)) / max(len(gaps), 1)
    log.debug("Depth lies well behind the shape on %.1f%% of its pixels", 100 * share)
    if share < HOLLOW_SHARE or len(ranges.metres) < 3:
        return shape
    eyes, camera = shape.centre + FAR_RADII * shape.radius * sphere_directions(DIRECTIONS), Camera.centred(1, 1, 1)
    around = _crops(shape, [View(np.zeros(0), camera, look_at(eye, shape.centre)) for eye in eyes])
    solid = np.nan_to_num(_drawn(shape, around), nan=(FAR_RADII + 1) * shape.radius)
    witness, seen = max(int(WITNESSES * len(ranges.metres)), 1), (ranges.metres - SLACK_M) / np.float32(metres)

    def field(points: np.ndarray) -> np.ndarray:
        within = _behind(around, solid, points, (FAR_RADII + 2) * shape.radius).min(1)
        unseen = np.partition(_behind(ranges.crops, seen, points, np.nan), witness)[:, witness]
        return np.fmin(within, unseen).clip(-4 * around.pixel, 4 * around.pixel)

    outlines = _crops(
        shape, spread_views([v for v in capture.views if not v.occluded] or capture.views, shape.centre, 48)
    )
    distances = np.array([crop_distance(outlines, index) for index in range(len(outlines.views))])
    return finish_shape(mesh_field(field, *(shape.bounds + 3 * around.pixel * np.c_[[-1, 1]])), outlines, distances)


def cut_out(views: Sequence[View], depths: Sequence[DepthView]) -> Capture:
    """What stands on the largest plane, nearest the middle of each view. The depths' cameras are those of the views."""
    found = [(view, *one) for view, depth in zip(views, depths, strict=True) if (one := _standing(depth, view.camera))]
    if 2 * len(found) <= len(views):
        raise CaptureError("The depth shows nothing that stands on a plane in the middle of the picture.")
    shape = carve_shape([replace(view, mask=mask) for view, mask, _ in found])
    up = np.median([normal @ view.T_camera_object.rotation for view, _, normal in found], 0)
    masked = [replace(view, mask=silhouette(shape, view)) for view, *_ in found]
    return upright_capture(masked, shape, up / np.linalg.norm(up))


def _standing(depth: DepthView, camera: Camera) -> tuple[np.ndarray, np.ndarray] | None:
    """Its mask at the camera's size, and the plane's upward normal."""
    z = cv2.medianBlur(resized_depth(depth.z, camera.width, camera.height), 5)
    rows, columns = np.nonzero(z[::12, ::12])
    if len(rows) < 3:
        return None
    plane, _ = largest_plane(camera.rays(12 * np.c_[columns, rows]) * z[12 * rows, 12 * columns, None])
    square = np.ones((3, 3), np.uint8)
    above = (z > 0) & (heights_above(plane, z, camera) > ABOVE) & (cv2.dilate(z, square) - z < JUMP * z)
    _, labels, stats, middles = cv2.connectedComponentsWithStats(
        cv2.morphologyEx(above.view(np.uint8), cv2.MORPH_OPEN, square)
    )
    areas = stats[1:, cv2.CC_STAT_AREA]
    off_centre = np.hypot(*(middles[1:] - (camera.cx, camera.cy)).T) / camera.width + (areas < SMALLEST_SHARE * z.size)
    if off_centre.min(initial=1) > 1 / 3:
        return None
    mask = cv2.morphologyEx((labels == off_centre.argmin() + 1).view(np.uint8), cv2.MORPH_CLOSE, square, iterations=2)
    # The pixels at a jump, which kept things apart, are the object's own.
    return cv2.dilate(mask, square) > 0, -plane / np.linalg.norm(plane)


def _crops(shape: Mesh, views: Sequence[View]) -> Crops:
    return Crops(views, shape.centre, 1.15 * shape.radius, CROP_SIZE)


def _ray_lengths(camera: Camera) -> np.ndarray:
    coarse = camera.resized(64, 64).rays(np.indices((64, 64)).T)
    return cv2.resize(np.linalg.norm(coarse, axis=2).astype(np.float32), (camera.width, camera.height))


def _drawn(shape: Mesh, crops: Crops) -> np.ndarray:
    drawn = np.array([crops.draw(shape, n).depth * _ray_lengths(crops.camera(n)) for n in range(len(crops.views))])
    return np.where(np.isfinite(drawn), drawn, np.float32(np.nan))


def _behind(crops: Crops, ranges: np.ndarray, points: np.ndarray, beyond: float) -> np.ndarray:
    """How far points (n, 3) lie behind what each view shows (n, n_views)."""
    return np.linalg.norm(points[:, None] - crops.eyes, axis=2) - crops.sample(ranges, points, beyond)
