"""A pose for every frame of a video."""

from collections.abc import Iterable

import numpy as np

from viewsphere.capture.frames import Frame
from viewsphere.capture.motion import bundle
from viewsphere.capture.motion.bundle import Bundle, Observations
from viewsphere.capture.motion.mapping import MIN_INLIERS
from viewsphere.capture.motion.scene import MAX_ERROR_PX, NOISE_PX, Scene
from viewsphere.capture.motion.shots import Optics
from viewsphere.capture.motion.tracking import Sighting, Tracker
from viewsphere.geometry.pose import Pose
from viewsphere.progress import Progress

FRAMES_A_BATCH = 128


def track(frames: Iterable[Frame], optics: Optics, progress: Progress) -> Tracker:
    tracker = Tracker(optics)
    for count, frame in enumerate(frames, 1):
        tracker.add(frame)
        progress("Tracking", count, None)
    tracker.finish()
    return tracker


def observations(sightings: list[Sighting], optics: Optics) -> Observations:
    shot = np.repeat(np.arange(len(sightings)), [len(sighting.tracks) for sighting in sightings])
    tracks = np.concatenate([sighting.tracks for sighting in sightings]).astype(np.int64)
    return Observations(shot, tracks, optics.to_plane(np.concatenate([sighting.pixels for sighting in sightings])))


def pose_between(scene: Scene, sightings: list[Sighting]) -> dict[int, Pose]:
    """The poses of the frames that are not keyframes, each solved alone from that of the keyframe before it."""
    keyframes = [shot.frame for shot in scene.shots]
    previous = np.searchsorted(keyframes, [sighting.frame for sighting in sightings]) - 1
    usable = np.flatnonzero(scene.posed[previous])
    poses = {}
    for first in range(0, len(usable), FRAMES_A_BATCH):
        batch = usable[first : first + FRAMES_A_BATCH]
        shots, state = previous[batch], scene.state
        seen = observations([sightings[index] for index in batch], scene.shots[0].optics)
        seen = seen.where(scene.placed[seen.point])
        state = Bundle(
            state.rotations[shots], state.translations[shots], state.lenses, state.lens_of_shot[shots], state.points
        )
        state = bundle.adjust_poses(state, seen, 8 * MAX_ERROR_PX, max_steps=2)
        state = bundle.adjust_poses(state, seen, NOISE_PX, max_steps=4)
        support = np.bincount(seen.shot[bundle.errors_px(state, seen) < MAX_ERROR_PX], minlength=len(batch))
        for index in np.flatnonzero(support >= MIN_INLIERS):
            poses[sightings[batch[index]].frame] = Pose(state.rotations[index], state.translations[index])
    return poses
