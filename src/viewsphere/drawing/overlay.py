"""Detections drawn over their image: outline, bounding box, axes and label."""

import itertools
from collections.abc import Iterable

import cv2
import numpy as np

from viewsphere.capture.frames import at_most
from viewsphere.detection.checks import checked_image
from viewsphere.detection.detection import Detection
from viewsphere.detection.packed import ModelSummary
from viewsphere.drawing.lettering import line_width, shortened, write_line
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.footprint import Footprint
from viewsphere.geometry.pose import Pose
from viewsphere.model import Model
from viewsphere.tracking.tracker import TrackedDetection

OUTLINE, BOX, TEXT, LABEL = (255, 214, 10), (255, 255, 255), (255, 255, 255), (24, 24, 24)
AXES = (255, 69, 58), (48, 209, 88), (64, 156, 255)
DIFFERENT = (255, 0, 200)
# The tint grows between these differences, up to this share, through which the image still shows.
TINTED_DIFFERENCES, FULLEST_TINT = (0.4, 0.9), 0.7
# In a larger picture, the line is wider than a pixel of an outline traced at this size.
OUTLINE_PIXELS = 2_100_000
# OpenCV draws at sixteenths of a pixel if coordinates are shifted by this many bits.
_SHIFT = 4
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_EDGES = np.array([(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1])


def draw(image: np.ndarray, detections: Iterable[Detection], *, differences: bool = False) -> np.ndarray:
    """A copy of an RGB image with each detection drawn on it. The axes x, y and z are red, green and blue.

    With `differences`, the box and axes make way: the object is grey where it is like its model, and magenta where not.
    """
    image = checked_image(image)
    canvas = image.copy()
    width = max(1, round(max(canvas.shape[:2]) / 900))
    ordered = sorted(detections, key=lambda detection: detection.probability)
    for detection in ordered:
        if (size := (detection.camera.width, detection.camera.height)) != canvas.shape[1::-1]:
            raise InputError(f"Draw on the image that was searched, which is {size[0]}×{size[1]}.")
        if differences:
            tint_differences(canvas, image, detection)
            _draw_own_outline(canvas, detection, width)
            continue
        shape = detection.model.shape
        _draw_segments(canvas, detection, shape.bounds[_CORNERS, range(3)][_EDGES], BOX, width)
        _draw_own_outline(canvas, detection, width)
        for axis, colour in zip(np.eye(3) * 0.7 * shape.radius, AXES, strict=True):
            _draw_segments(canvas, detection, np.array([[np.zeros(3), axis]]), colour, width + 1)
    for detection in ordered:
        _draw_label(canvas, detection, differences)
    return canvas


def draw_outline(
    canvas: np.ndarray, model: Model, camera: Camera, T_camera_object: Pose, colour: tuple[int, int, int], width: int
) -> None:
    full_size = canvas.shape[1], canvas.shape[0]
    size = at_most(full_size, OUTLINE_PIXELS)
    footprint = Footprint(model.unit_shape, camera.resized(*size), model.S_object_unit.inverse().pose(T_camera_object))
    corner, end = (np.floor(footprint.bounds).astype(int) + np.c_[[0, 1]]).clip(0, size)
    if (end <= corner).any():
        return
    mask = np.isfinite(footprint.drawn(corner, 1, *(end - corner).tolist()))
    _trace(canvas, mask, corner, np.divide(full_size, size), colour, width)


def _draw_own_outline(canvas: np.ndarray, detection: Detection, width: int) -> None:
    if isinstance(detection.model, ModelSummary):
        _trace(canvas, detection.mask | detection.hidden_mask, np.zeros(2), np.ones(2), OUTLINE, width)
    else:
        draw_outline(canvas, detection.model, detection.camera, detection.T_camera_object, OUTLINE, width)


def _trace(
    canvas: np.ndarray, mask: np.ndarray, corner: np.ndarray, zoom: np.ndarray, colour: tuple[int, int, int], width: int
) -> None:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    lines = [_fixed_point((contour + corner + 0.5) * zoom - 0.5) for contour in contours]
    cv2.polylines(canvas, lines, True, colour, width, cv2.LINE_AA, _SHIFT)


def tint_differences(canvas: np.ndarray, image: np.ndarray, detection: Detection) -> None:
    """Over grey, so that the object's own colours are not taken for the tint."""
    if (difference := detection.difference) is None:
        return
    # A very large picture is drawn at a smaller size than the detection's.
    difference = cv2.resize(difference, canvas.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    known = np.isfinite(difference)
    share = np.interp(difference[known], TINTED_DIFFERENCES, (0, FULLEST_TINT))[:, None]
    canvas[known] = (1 - share) * image[known].mean(1, keepdims=True) + share * DIFFERENT


def _fixed_point(pixels: np.ndarray) -> np.ndarray:
    return np.round(pixels * 2**_SHIFT).astype(np.int32)


def _draw_segments(
    canvas: np.ndarray, detection: Detection, segments: np.ndarray, colour: tuple[int, int, int], width: int
) -> None:
    """Segments (n, 2, 3) in the object's frame, cut into pieces so that they bend as the lens does."""
    points = np.linspace(segments[:, 0], segments[:, 1], 12, axis=1)
    pixels, in_front = detection.camera.project(detection.T_camera_object.apply(points))
    usable = in_front & (np.abs(pixels).max(-1) < 4 * max(canvas.shape))
    lines = [_fixed_point(line[keep]) for line, keep in zip(pixels, usable, strict=True)]
    cv2.polylines(canvas, [line for line in lines if len(line) > 1], False, colour, width, cv2.LINE_AA, _SHIFT)


def _draw_label(canvas: np.ndarray, detection: Detection, with_match: bool) -> None:
    """Above the box, and inside the image."""
    corners = detection.model.shape.bounds[_CORNERS, range(3)]
    pixels, _ = detection.camera.project(detection.T_camera_object.apply(corners))
    number = f" #{detection.id}" if isinstance(detection, TrackedDetection) else ""
    match = f", match {detection.match:.2f}" if with_match and detection.match is not None else ""
    rest, size = f"{number} {detection.probability:.2f}{match}", max(11, round(max(canvas.shape) / 48))
    name = shortened(detection.object, rest, size, canvas.shape[1] - size // 2)
    width, height = line_width(name, rest, size) + size // 2, size * 3 // 2
    left = int(max(min(pixels[:, 0].mean() - width / 2, canvas.shape[1] - width), 0))
    top = int(max(min(pixels[:, 1].min() - height - 2, canvas.shape[0] - height), 0))
    cv2.rectangle(canvas, (left, top), (left + width, top + height), LABEL, cv2.FILLED)
    write_line(canvas, name, rest, (left + size // 4, top + size * 11 // 10), size, TEXT)
