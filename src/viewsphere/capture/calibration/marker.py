"""The scale of a capture, from a square ArUco marker of known size that lies in the scene."""

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.compute.opencv_versions import detect_markers
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import CaptureError
from viewsphere.geometry.view import View

# Each family's largest dictionary holds its smaller ones. Our own sheet uses the first.
FAMILIES = "4X4_1000", "5X5_1000", "6X6_1000", "7X7_1000", "ARUCO_ORIGINAL", "APRILTAG_36h11"
MAX_VIEWS, MIN_VIEWS = 48, 4
# Corners are good to about a quarter of a pixel, so a smaller marker could not give 2%.
MIN_SIDE_PX = 20
MIN_PARALLAX_DEG = 10
# The four sides and two diagonals are six measurements of one length. If they differ by more than this, the paper is
# bent or the poses are off.
MAX_DISAGREEMENT = 0.03

_Sighting = tuple[View, np.ndarray]
"""A view, and the unit rays (4, 3) from its camera to the marker's corners."""


def marker_side(views: Sequence[View]) -> float:
    """The side of the marker's black square, in the unit of the views' poses."""
    chosen = list(views[:: -(-len(views) // MAX_VIEWS)])
    sightings: dict[tuple[int, int], list[_Sighting]] = defaultdict(list)
    for view, markers in zip(chosen, parallel_map(_detect, chosen), strict=True):
        for identity, corners in markers.items():
            sightings[identity].append((view, corners))
    measures = [_square_measures(seen) for seen in sightings.values() if len(seen) >= MIN_VIEWS]
    if not measures:
        raise CaptureError(
            f"No marker was seen whole, sharp and at least {MIN_SIDE_PX} px wide in {MIN_VIEWS} views. Lay it flat "
            "beside the object with its white border showing, or give the object's size with --size."
        )
    sides = [float(np.mean(m)) for m in measures if np.abs(m / np.mean(m) - 1).max() < MAX_DISAGREEMENT]
    if not sides:
        raise CaptureError(
            "The marker does not measure as a square. Keep it flat and still, film it from several sides, or give the "
            "object's size with --size."
        )
    if max(sides) > (1 + 3 * MAX_DISAGREEMENT) * min(sides):
        raise CaptureError("There are markers of several sizes in the scene. Leave only those of the size you gave.")
    return float(np.median(sides))


def _detect(view: View) -> dict[tuple[int, int], np.ndarray]:
    """Corner rays by family and id. An id that appears twice cannot be followed from view to view."""
    grey = cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY)
    markers = detect_markers(grey, FAMILIES)
    identities = [identity for identity, _ in markers]
    return {
        identity: _fit_edges(grey, view, corners)
        for identity, corners in markers
        if identities.count(identity) == 1 and cv2.arcLength(corners.astype(np.float32), True) >= 4 * MIN_SIDE_PX
    }


def _fit_edges(grey: np.ndarray, view: View, corners: np.ndarray) -> np.ndarray:
    """The rays (4, 3) where the square's edges meet. Blur rounds a corner off, but leaves an edge in its place."""
    lines = []
    for start, end, next_corner in zip(corners, np.roll(corners, -1, 0), np.roll(corners, -2, 0), strict=True):
        outward = np.array([end[1] - start[1], start[0] - end[0]]) / np.linalg.norm(end - start)
        # The black border is at least a ninth of the marker's width, and the profile must stay within it.
        reach = np.clip(abs((next_corner - end) @ outward) / 9, 1.5, 6)
        offsets, along = np.linspace(-reach, reach, 17), np.linspace(start, end, 16)[2:-2]
        for _ in range(2):
            samples = (along[:, None] + offsets[:, None] * outward).astype(np.float32)
            profiles = cv2.remap(grey, samples[..., 0], samples[..., 1], cv2.INTER_LINEAR).astype(float)
            steps = np.diff(profiles, axis=1) ** 2 + 1e-9
            along = along + (steps @ (offsets[1:] + offsets[:-1]) / 2 / steps.sum(1))[:, None] * outward
        lines.append(np.linalg.svd(view.camera.rays(along), full_matrices=False)[2][-1])
    rays = np.cross(np.roll(lines, 1, 0), lines)
    return rays / (np.linalg.norm(rays, axis=1) * np.sign(rays[:, 2]))[:, None]


def _square_measures(sightings: list[_Sighting]) -> np.ndarray:
    """The side (6,) by each edge and diagonal of the triangulated corners; NaN if there is too little parallax."""
    eyes = np.array([view.T_camera_object.inverse().translation for view, _ in sightings])
    rays = np.array([corners @ view.T_camera_object.rotation for view, corners in sightings])
    if (rays[:, 0] @ rays[:, 0].T).min() > np.cos(np.radians(MIN_PARALLAX_DEG)):
        return np.full(6, np.nan)
    across = np.eye(3) - rays[..., None] * rays[..., None, :]
    weights = np.ones(len(eyes))
    for _ in range(6):
        weighted = across * weights[:, None, None, None]
        corners = np.linalg.solve(weighted.sum(0), (weighted @ eyes[:, None, :, None]).sum(0))[..., 0]
        misses = np.linalg.norm(np.cross(corners - eyes[:, None], rays), axis=2).mean(1)
        weights = 1 / (1 + (misses / (2 * np.median(misses) + 1e-12)) ** 2)
    edges = np.linalg.norm(corners - np.roll(corners, 1, 0), axis=1)
    return np.r_[edges, np.linalg.norm(corners[:2] - corners[2:], axis=1) / np.sqrt(2)]
