"""From frames to their poses."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from operator import length_hint

import numpy as np

from viewsphere.capture.frames import Frame
from viewsphere.capture.sfm import checks, flow
from viewsphere.capture.sfm.corners import new_corners
from viewsphere.capture.sfm.focal import check_focal_length
from viewsphere.capture.sfm.photos import MAX_PHOTOS, map_photos
from viewsphere.capture.sfm.reconstruction import Reconstruction
from viewsphere.capture.sfm.shots import AlbumPicture, clarity, view_of
from viewsphere.capture.sfm.tracking import working_size
from viewsphere.capture.sfm.video import map_video
from viewsphere.capture.sfm.zoom import lenses_between
from viewsphere.compute.blas import serial_blas
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View
from viewsphere.progress import Progress, silent

_log = logging.getLogger(__name__)

MAX_VIEWS = 56
OPENING_FRAMES = 8
MIN_VIDEO_FRAMES = 40
"""Fewer pictures than this are cheap to match, which is safer than tracking."""
MAX_VIDEO_STEP = 0.05
"""As a share of the diagonal: how far features move from frame to frame, apart from their common shift."""
MAX_STRAY_SHARE = 0.05
"""Tracking passes over pictures of another size. That is the lesser loss only where there are too many to match."""


@dataclass(frozen=True, eq=False)
class PosedFrames:
    """Cameras and points in one world frame, of arbitrary origin, orientation and scale."""

    cameras: dict[int, Camera]
    """By frame, for every frame that got a pose, in pixels of the full-size frame."""
    T_camera_world: dict[int, Pose]
    """By frame."""
    views: list[View]
    """A bounded number of sharp frames spread over the path, perhaps reduced, unmasked, and posed in the world."""
    points: np.ndarray
    """(n_points, 3), on the object and around it."""


@serial_blas()
def reconstruct(
    frames: Iterable[Frame], camera: Camera | None, rng: np.random.Generator, progress: Progress = silent
) -> PosedFrames:
    """Pose the frames of a video, in one pass, or a set of photos in any order.

    Grzegorzek's eq. 1 and Grzegorzek's eq. 2 then reduce each pose to two angles. Here all six parameters are kept.
    `camera` is full-size. It is kept if its origin is "given", and is otherwise only a starting value.
    """
    progress("Reading the frames", 0, None)
    total, rest, seed = length_hint(frames) or None, iter(frames), int(rng.integers(2**31))
    opening = list(islice(rest, OPENING_FRAMES))
    checks.enough_frames(len(opening))
    is_video = not (isinstance(frames, Sequence) and _is_mixed(frames)) and _is_video(opening, total)
    frames = _resumed(opening, rest)
    between: dict[int, Pose] = {}
    if is_video:
        reconstruction, pictures, between = map_video(frames, total, camera, seed, progress)
    else:
        reconstruction, pictures = map_photos(frames, total, camera, seed, progress)
    _log.debug(
        "%s frames were %s: %d shots, of which %d got a pose, and %d frames between them; %d points",
        total or "The",
        "tracked as a video" if is_video else "matched as photos",
        len(reconstruction.shots),
        reconstruction.posed.sum(),
        len(between),
        reconstruction.placed.sum(),
    )
    progress("Choosing views", 0, None)
    checks.usable(reconstruction, pictures, is_video)
    check_focal_length(reconstruction)
    return _posed_frames(reconstruction, pictures, between)


def _resumed(opening: list[Frame], rest: Iterator[Frame]) -> Iterator[Frame]:
    """All the frames again, letting go of each opening frame as it passes."""
    return chain((opening.pop(0) for _ in range(len(opening))), rest)


def _is_mixed(frames: Sequence[Frame]) -> bool:
    """Whether these differ in size or lens, as photos do and the frames of a video do not."""
    usual = Counter((frame.size, frame.camera) for frame in frames)[frames[0].size, frames[0].camera]
    return len(frames) - usual > (MAX_STRAY_SHARE * len(frames) if len(frames) > MAX_PHOTOS else 0)


def _is_video(opening: list[Frame], total: int | None) -> bool:
    """Whether these frames follow each other closely enough to track. Those without features have no say."""
    if len(opening) < OPENING_FRAMES or (total or MIN_VIDEO_FRAMES) < MIN_VIDEO_FRAMES:
        return False
    if opening[0].time is not None:
        return True
    if len({frame.size for frame in opening}) > 1:
        return False
    # So many pictures are most likely a video, even if it opens with a jerk.
    enough = 0.2 if (total or 0) > MAX_PHOTOS else 0.5
    size, votes = working_size(opening[0].size), 0
    for before, after in pairwise(flow.pyramid(np.ascontiguousarray(frame.grey(size))) for frame in opening):
        corners = new_corners(before[0], np.empty((0, 2)), 100)
        if len(corners) >= 20:
            found, correlation = flow.follow(before, after, corners, corners)
            steps = np.hypot(*(found - corners - np.median(found - corners, axis=0)).T)
            close = (correlation > 0.8) & (steps < MAX_VIDEO_STEP * np.hypot(*size))
            votes += 1 if close.mean() > enough else -1
    return votes >= 0


def _posed_frames(
    reconstruction: Reconstruction, pictures: dict[int, AlbumPicture], between: dict[int, Pose]
) -> PosedFrames:
    posed = {reconstruction.shots[shot].frame: shot for shot in np.flatnonzero(reconstruction.posed).tolist()}
    cameras = {frame: reconstruction.camera(shot) for frame, shot in posed.items()}
    poses = dict(sorted((between | {frame: reconstruction.pose(shot) for frame, shot in posed.items()}).items()))
    # Frames between keyframes come only from videos, which have one size.
    lenses = lenses_between(reconstruction, list(between))
    cameras |= dict(zip(between, map(reconstruction.shots[0].optics.with_lens, lenses), strict=True))
    chosen, views = _choose_views(reconstruction, pictures), []
    for shot, image in zip(chosen, parallel_map(view_of, [pictures[shot].frame for shot in chosen]), strict=True):
        frame = reconstruction.shots[shot].frame
        views.append(View(image, cameras[frame].resized(image.shape[1], image.shape[0]), poses[frame], frame=frame))
    _log.debug("%d of %d posed frames go on as views, for being sharp and far apart", len(views), len(poses))
    support = np.bincount(reconstruction.seen.point[reconstruction.inlier], minlength=len(reconstruction.placed))
    kept = reconstruction.visibility(chosen).any(0) & (support >= 3)
    cameras = {frame: cameras[frame] for frame in poses}
    return PosedFrames(cameras, poses, views, reconstruction.state.points[kept])


def _choose_views(reconstruction: Reconstruction, pictures: dict[int, AlbumPicture]) -> np.ndarray:
    """Take the shot furthest from all those taken so far, again and again, with a handicap for blur."""
    shots, clear = clarity(pictures, reconstruction.posed)
    centres, distances, chosen = reconstruction.centres()[shots], np.full(len(shots), 1e9), []
    for _ in range(min(MAX_VIEWS, len(shots))):
        chosen.append((distances * clear**2).argmax())
        distances = np.minimum(distances, np.linalg.norm(centres - centres[chosen[-1]], axis=1))
    return shots[np.unique(chosen)]
