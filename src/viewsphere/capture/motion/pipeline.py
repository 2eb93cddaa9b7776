"""From frames to a reconstruction."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from viewsphere.capture.frames import Frame
from viewsphere.capture.motion import video
from viewsphere.capture.motion.loops import close_loops
from viewsphere.capture.motion.mapping import map_shots
from viewsphere.capture.motion.scene import Scene
from viewsphere.capture.motion.shots import Picture, optics_of
from viewsphere.capture.motion.tracking import working_size
from viewsphere.capture.reconstruction import Reconstruction
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View
from viewsphere.progress import Progress, silent

MAX_VIEWS = 64


def reconstruct(
    frames: Iterable[Frame], camera: Camera | None, rng: np.random.Generator, progress: Progress = silent
) -> Reconstruction:
    frames = iter(frames)
    first = next(frames)
    optics = optics_of(first, camera, working_size(first.size))
    tracker = video.track(chain([first], frames), optics, progress)
    scene = map_shots(tracker.shots, video.observations(tracker.keyframes, optics), progress)
    if not scene.posed.any():
        raise CaptureError("No parallax. Walk around the object.")
    scene.adjust_all(4)
    close_loops(scene, tracker.album.pictures)
    scene.adjust_all(8)
    return _reconstruction(scene, tracker.album.pictures, video.pose_between(scene, tracker.between))


def _reconstruction(scene: Scene, pictures: dict[int, Picture], between: dict[int, Pose]) -> Reconstruction:
    posed = np.flatnonzero(scene.posed)
    poses = between | {scene.shots[shot].frame: scene.pose(shot) for shot in posed}
    cameras = dict.fromkeys(between, scene.camera(posed[0])) | {scene.shots[s].frame: scene.camera(s) for s in posed}
    chosen = _choose_views(scene, pictures)
    views, seen = [], np.zeros((len(chosen), len(scene.placed)), bool)
    for row, shot in enumerate(chosen):
        image = pictures[shot].rgb
        camera = scene.camera(shot).resized(image.shape[1], image.shape[0])
        views.append(View(image, camera, scene.pose(shot), frame=scene.shots[shot].frame))
        seen[row, scene.inliers_of_shot(shot).point] = True
    support = np.bincount(scene.seen.point[scene.inlier], minlength=len(scene.placed))
    kept = (support >= 3) & seen.any(0)
    return Reconstruction(
        dict(sorted(cameras.items())),
        dict(sorted(poses.items())),
        views,
        scene.state.points[kept],
        seen[:, kept],
        scene.start,
    )


def _choose_views(scene: Scene, pictures: dict[int, Picture]) -> list[int]:
    """Take the shot furthest from all those taken so far, again and again, with a handicap for blur."""
    shots = np.array([shot for shot in pictures if scene.posed[shot]])
    sharp = np.array([pictures[shot].sharpness for shot in shots]) + 1e-6
    nearby = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(sharp, 3, "edge"), 7), axis=1)
    merit, centres = np.minimum(sharp / nearby, 1.2) ** 2, scene.centres()[shots]
    distances, chosen = np.full(len(shots), 1e9), set()
    for _ in range(min(MAX_VIEWS, len(shots))):
        best = (distances * merit).argmax()
        chosen.add(int(shots[best]))
        distances = np.minimum(distances, np.linalg.norm(centres - centres[best], axis=1))
    return sorted(chosen)
