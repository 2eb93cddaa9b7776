"""From the frames of one turn to posed, masked views and a shape."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.capture.frames import Frame
from viewsphere.capture.record import Capture, FramePose
from viewsphere.capture.segmentation import find_object
from viewsphere.capture.segmentation.frame import object_pose, upright_capture
from viewsphere.capture.segmentation.segment import to_colours
from viewsphere.capture.shape import (
    bounding_sphere,
    carve_shape,
    crop_distance,
    hull_field,
    mask_overlap,
    mesh_field,
)
from viewsphere.capture.turntable.backdrop import mask_turning_object
from viewsphere.capture.turntable.orbit import Orbit, outline_corners
from viewsphere.capture.turntable.steps import check_steps
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import CaptureError, InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.surface import vertex_normals
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View
from viewsphere.progress import Progress, silent

_log = logging.getLogger(__name__)

MIN_VIEWS = 6
MAX_VIEWS = 36
SEARCH_VIEWS = 12
STEREO_VIEWS = 18
"""From here on, neighbours are near enough for stereo, which removes a patterned plate or a large shadow."""
MAX_SIDE_PX = 800
ELEVATIONS_DEG = (3, 14, 25, 36, 48, 62)
LEVEL_DEG = 8
"""Below this, the tangents are an outline's top and bottom, which a crop's own scale and shift always fit. So a
level orbit can outdo the true one, and only its shape shows that."""
USUAL_ELEVATION_DEG = 22
"""A plain, round object fits any elevation, and fits steep ones a little better, since less seems to move."""
MAX_FIXED_COST = 1.0
"""Tangents that miss by more than about 2% of the radius mean that the object was moved within the pictures."""
MIN_OVERLAP = 0.85
"""Sound captures give 0.9 or more; half a turn, or pictures out of order, about 0.8 or less."""


def capture_turntable(
    frames: Iterable[Frame],
    camera: Camera | None = None,
    masks: Sequence[np.ndarray | None] | None = None,
    progress: Progress = silent,
) -> Capture:
    """The frames are equal steps over one turn, either way round. Each may be cropped and resized on its own.

    `masks` holds a boolean mask of any resolution, or None, for each frame. The object's z is the axis.
    """
    progress("Reading the turntable", 0, None)
    sizes, views = _read(frames, camera)
    places = np.flatnonzero(np.isin(list(sizes), [view.frame for view in views]))
    if masks is not None and len(masks) != len(sizes):
        raise InputError(f"There are {len(masks)} masks for {len(sizes)} frames.")
    progress("Cutting the object out", 0, None)
    given = [None if masks is None else masks[place] for place in places.tolist()]
    views = _masked(views, given)
    progress("Posing", 0, None)
    if not _tightly_cropped(views):
        check_steps(views)
    turns = 2 * np.pi * np.arange(len(sizes)) / len(sizes)
    orbit, unknowns, sense = _find_orbit(views, turns[places], ELEVATIONS_DEG)
    progress("Carving the shape", 0, None)
    trust_masks = all(mask is not None for mask in given)
    try:
        carved = _shape(_posed(views, orbit, unknowns), orbit.cropped, trust_masks)
    except CaptureError:
        if not orbit.cropped or np.degrees(unknowns[0]) > LEVEL_DEG:
            raise
        orbit, unknowns, sense = _find_orbit(views, turns[places], [e for e in ELEVATIONS_DEG if e > LEVEL_DEG])
        carved = _shape(_posed(views, orbit, unknowns), orbit.cropped, trust_masks)
    _log.debug(
        "%d frames came in, and %d go on as views: %.0f° above the turntable, %s",
        len(sizes),
        len(views),
        np.degrees(unknowns[0]),
        "each cropped on its own" if orbit.cropped else "by a fixed camera",
    )
    numbers = [view.frame for view in views] if orbit.cropped else list(sizes)
    poses = dict(zip(numbers, orbit.poses(unknowns, orbit.angles if orbit.cropped else sense * turns), strict=True))
    assert carved.S_given_capture
    frame_poses = [
        FramePose(frame, object_pose(T_camera_world, carved.S_given_capture), lens.resized(*sizes[frame]))
        for frame, (lens, T_camera_world) in poses.items()
    ]
    return Capture(carved.views, carved.shape, frame_poses)


def _read(frames: Iterable[Frame], camera: Camera | None) -> tuple[dict[int, tuple[int, int]], list[View]]:
    """The size of every frame by its number, and unposed views of a bounded number, evenly spread."""
    sizes: dict[int, tuple[int, int]] = {}
    views, every = [], 1
    for place, frame in enumerate(frames):
        sizes[frame.index] = frame.size
        if place % every == 0:
            width, height = (max(round(side * min(MAX_SIDE_PX / max(frame.size), 1)), 1) for side in frame.size)
            lens = (camera or frame.camera or Camera.assumed(*frame.size)).resized(width, height)
            views.append(View(frame.rgb((width, height)), lens, Pose.identity(), frame=frame.index))
        if len(views) > MAX_VIEWS:
            views, every = views[::2], 2 * every
    if len(views) < MIN_VIEWS:
        raise CaptureError(f"{len(views)} pictures are too few for a turntable. Take 8 or more, in equal steps.")
    if min(min(view.image.shape[:2]) for view in views) < 16:
        raise CaptureError("The pictures are too small to show an object. Use ones of 64 pixels or more.")
    return sizes, views


def _masked(views: list[View], given: list[np.ndarray | None]) -> list[View]:
    found = mask_turning_object([view.image for view in views]) if any(mask is None for mask in given) else given
    masked = []
    for view, mask, own in zip(views, given, found, strict=True):
        marks = np.asarray(own if mask is None else mask, bool) * np.uint8(255)
        marks = cv2.resize(marks, view.image.shape[1::-1], interpolation=cv2.INTER_AREA)
        if (marks > 127).sum() < 20:
            raise InputError(f"The mask of frame {view.frame} is empty. Mark the object in white.")
        masked.append(replace(view, mask=marks > 127))
    return masked


def _find_orbit(views: list[View], turns: np.ndarray, elevations_deg: Sequence[float]) -> tuple[Orbit, np.ndarray, int]:
    """The orbit, its unknowns, and the sense of turning.

    Outlines alone cannot tell the sense for a mirror-symmetric object, nor the elevation for a round one, so each
    candidate is also judged by how well the colours of neighbouring views agree on its hull.
    """
    few = np.unique(np.arange(SEARCH_VIEWS) * len(views) // SEARCH_VIEWS)
    some = [views[index] for index in few]
    starts = [(sense, np.radians(elevation)) for sense in (1, -1) for elevation in elevations_deg]
    for cropped in (True,) if _tightly_cropped(views) else (False, True):
        orbits = {sense: _orbit(some, sense * turns[few], cropped) for sense in (1, -1)}
        fits = [orbits[sense].fit(elevation, np.radians(0.7), max_steps=5) for sense, elevation in starts]
        least = min(cost for _, cost in fits)
        if least < MAX_FIXED_COST:
            break

    def judge(index: int) -> float:
        unknowns, cost = fits[index]
        if cost > 2 * least + 0.7:
            return np.inf
        unusual = (np.degrees(unknowns[0]) - USUAL_ELEVATION_DEG) / 40
        return 0.2 * cost + unusual**2 + _misfit(_posed(some, orbits[starts[index][0]], unknowns))

    scores = parallel_map(judge, range(len(starts)))
    best = int(np.argmin(scores))
    sense, orbit = starts[best][0], _orbit(views, starts[best][0] * turns, cropped)
    return orbit, orbit.fit(fits[best][0][0], np.radians(3), max_steps=12)[0], sense


def _tightly_cropped(views: list[View]) -> bool:
    """Whether the sizes differ, or the object spans most of the pictures from one border to the other."""
    spans = [max(np.divide(cv2.boundingRect(np.asarray(v.mask, np.uint8))[2:], v.image.shape[1::-1])) for v in views]
    return len({view.camera for view in views}) > 1 or bool(np.median(spans) > 0.9)


def _orbit(views: list[View], angles: np.ndarray, cropped: bool) -> Orbit:
    cameras = [Camera.assumed(*view.image.shape[1::-1]) if cropped else view.camera for view in views]
    corners = [outline_corners(np.asarray(view.mask), camera) for view, camera in zip(views, cameras, strict=True)]
    return Orbit(np.array(corners), angles, cameras, cropped)


def _posed(views: list[View], orbit: Orbit, unknowns: np.ndarray) -> list[View]:
    poses = orbit.poses(unknowns, orbit.angles)
    return [replace(view, camera=lens, T_camera_object=T) for view, (lens, T) in zip(views, poses, strict=True)]


def _misfit(views: list[View]) -> float:
    """The share of the masks that their hull leaves uncovered, plus how unlike neighbours' colours are on it."""
    try:
        centre, radius = bounding_sphere(views)
        crops, indices = Crops(views, centre, 1.2 * radius, 64), range(len(views))
        distances = np.array([crop_distance(crops, i) for i in indices])
        hull = mesh_field(hull_field(crops, distances, 0), centre - crops.radius, centre + crops.radius, cells=11)
    except CaptureError:
        return np.inf
    masks = (distances > 0) & (distances < crops.size)
    uncovered = (masks & ~np.array([crops.draw(hull, i).mask for i in indices])).sum() / masks.sum()
    colours = np.array([cv2.GaussianBlur(to_colours(crops.lookup(i).read(views[i].image)), (5, 5), 1) for i in indices])
    seen = np.dstack([crops.sample(np.ascontiguousarray(colours[..., c]), hull.vertices, 0) for c in range(3)])
    facing = np.maximum(vertex_normals(hull) @ crops.directions.T - 0.2, 0)
    weights = facing * np.roll(facing, 1, axis=1)
    unlike = np.log1p(((seen - np.roll(seen, 1, axis=1)) ** 2).sum(2))
    return float(2 * uncovered + (weights * unlike).sum() / max(weights.sum(), 1e-9))


def _shape(views: list[View], cropped: bool, trust_masks: bool) -> Capture:
    if len(views) >= STEREO_VIEWS and not cropped and not trust_masks:
        unmasked = [replace(view, mask=None) for view in views]
        with suppress(CaptureError):
            found = find_object(unmasked)
            assert found.S_given_capture
            moved = [replace(v, T_camera_object=object_pose(v.T_camera_object, found.S_given_capture)) for v in views]
            if mask_overlap(found.shape, moved) < MIN_OVERLAP:  # Otherwise the backdrop's masks are the sharper.
                _log.debug("The shape comes from stereo, since the backdrop's masks hold more than the object")
                return found
    shape = carve_shape([_padded(view) for view in views] if cropped else views)
    if mask_overlap(shape, views) < MIN_OVERLAP:
        raise CaptureError(
            "The outlines do not fit one object turning in equal steps. Check that the pictures are in order and "
            "cover exactly one turn, and that the object stands out from the backdrop."
        )
    return upright_capture(views, shape, np.array([0.0, 0, 1]))


def _padded(view: View) -> View:
    """A crop holds the whole object, so what lies beyond its border is known to be empty."""
    camera, pad = view.camera, max(view.camera.width, view.camera.height) // 2
    wider = camera.cropped(-pad, -pad, camera.width + 2 * pad, camera.height + 2 * pad)
    return replace(view, camera=wider, mask=np.pad(np.asarray(view.mask), pad))
