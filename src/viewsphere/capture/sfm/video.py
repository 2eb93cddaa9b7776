"""A pose for every frame of a video."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from viewsphere.capture.frames import Frame
from viewsphere.capture.sfm import adjustment
from viewsphere.capture.sfm.bundle import Bundle, Observations, errors_px
from viewsphere.capture.sfm.gaps import bridge_gaps
from viewsphere.capture.sfm.loops import close_loops
from viewsphere.capture.sfm.mapping import grow, largest_reconstruction
from viewsphere.capture.sfm.reconstruction import MAX_ERROR_PX, MIN_INLIERS, NOISE_PX, Reconstruction
from viewsphere.capture.sfm.shots import AlbumPicture, Optics, optics_of
from viewsphere.capture.sfm.tracking import STILL_PX, CornerTracker, Sighting, working_size
from viewsphere.capture.sfm.zoom import follow_zoom, lenses_between
from viewsphere.compute.threads import parallel_map, prefetched, streamed_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.progress import Progress

FRAMES_AHEAD, FRAMES_A_BATCH = 8, 64
FIXED_SHARE, SLOW_SHARE = 0.3, 0.3


def map_video(
    frames: Iterator[Frame], total: int | None, camera: Camera | None, seed: int, progress: Progress
) -> tuple[Reconstruction, dict[int, AlbumPicture], dict[int, Pose]]:
    """The keyframes' reconstruction and pictures, and the poses of the other frames."""
    tracker = track_corners(frames, total, camera, progress)
    progress("Posing", 0, len(tracker.shots))
    pictures, tracked = tracker.album.pictures, _moving(_observations(tracker.keyframes, tracker.optics))
    reconstruction = largest_reconstruction(tracker.shots, tracked, seed, partial(grow, progress=progress))
    reconstruction = bridge_gaps(reconstruction, pictures, progress)
    if reconstruction.posed.any():
        progress("Closing loops", 0, None)
        reconstruction.adjust_all(2)
        if follow_zoom(reconstruction):
            grow(reconstruction, progress)
        close_loops(reconstruction, pictures)
    progress("Adjusting", 0, None)
    reconstruction.polish()
    return reconstruction, pictures, pose_between(reconstruction, tracker.between)


def track_corners(
    frames: Iterator[Frame], total: int | None, camera: Camera | None, progress: Progress
) -> CornerTracker:
    """A stray picture of another size in a folder of frames is passed over."""
    progress("Tracking", 0, total)
    first = next(frames)
    size, tracker = first.size, CornerTracker(optics_of(first, camera, working_size(first.size)))
    decoded = prefetched((frame for frame in chain([first], frames) if frame.size == size), FRAMES_AHEAD)
    greyed = streamed_map(lambda frame: (frame, frame.grey(tracker.optics.size)), decoded)
    for count, (frame, grey) in enumerate(greyed, 1):
        tracker.add(frame, grey)
        progress("Tracking", count, total)
    tracker.finish()
    return tracker


def _observations(sightings: list[Sighting], optics: Optics) -> Observations:
    shot = np.repeat(np.arange(len(sightings)), [len(sighting.tracks) for sighting in sightings])
    tracks = np.concatenate([sighting.tracks for sighting in sightings]).astype(np.int64)
    return Observations(shot, tracks, optics.to_plane(np.concatenate([sighting.pixels for sighting in sightings])))


def _moving(seen: Observations) -> Observations:
    """Without the tracks that mostly stand still: the room behind a turntable, or a caption.

    If those are many, the camera is fixed. Slow tracks then go too: they are on a hand or a shadow, or are being
    dragged along by the object's outline.
    """
    seen = seen.where(np.lexsort((seen.shot, seen.point)))
    continued = np.flatnonzero(np.diff(seen.point) == 0)
    shot, track, steps = seen.shot[continued], seen.point[continued], np.hypot(*np.diff(seen.xy, axis=0)[continued].T)
    least = np.full(len(steps), STILL_PX)
    if (steps < STILL_PX).sum() > FIXED_SHARE * len(steps):
        # Weighting each step by its length gives about the pace of the faster tracks.
        pace = np.bincount(shot, np.minimum(steps, 30) ** 2) / (np.bincount(shot, np.minimum(steps, 30)) + 1e-9)
        least = np.maximum(least, SLOW_SHARE * pace[shot])
    votes = np.bincount(track, (steps > least) - 0.5, minlength=seen.point.max(initial=0) + 1)
    return seen.where(votes[seen.point] > 0)


def pose_between(reconstruction: Reconstruction, sightings: list[Sighting]) -> dict[int, Pose]:
    """The poses of the frames that are not keyframes, each solved alone from that of the keyframe before it."""
    keyframes = [shot.frame for shot in reconstruction.shots]
    previous = np.searchsorted(keyframes, [sighting.frame for sighting in sightings]) - 1
    usable = np.flatnonzero(reconstruction.posed[previous])

    def pose_batch(batch: np.ndarray) -> dict[int, Pose]:
        shots, (rotations, translations, _, _, points) = previous[batch], reconstruction.state
        lenses = lenses_between(reconstruction, [sightings[index].frame for index in batch])
        seen = _observations([sightings[index] for index in batch], reconstruction.shots[0].optics)
        seen = seen.where(seen.point < len(points))
        seen = seen.where(reconstruction.placed[seen.point])
        state = Bundle(rotations[shots], translations[shots], lenses, np.arange(len(batch)), points)
        state = adjustment.adjust_poses(state, seen, 8 * MAX_ERROR_PX, max_steps=2)
        state = adjustment.adjust_poses(state, seen, NOISE_PX, max_steps=4)
        support = np.bincount(seen.shot[errors_px(state, seen) < MAX_ERROR_PX], minlength=len(batch))
        posed = np.flatnonzero(support >= MIN_INLIERS)
        return {sightings[batch[n]].frame: Pose(state.rotations[n], state.translations[n]) for n in posed}

    batches = [usable[first : first + FRAMES_A_BATCH] for first in range(0, len(usable), FRAMES_A_BATCH)]
    return {frame: pose for poses in parallel_map(pose_batch, batches) for frame, pose in poses.items()}
