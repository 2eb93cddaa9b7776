"""Every kind of source, brought to the same posed, masked views."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from viewsphere.capture.shape import carve_shape
from viewsphere.errors import InputError
from viewsphere.formats import bop
from viewsphere.formats.camera_file import calibration_from
from viewsphere.formats.limits import MAX_LEARNING_FRAMES
from viewsphere.formats.media import open_media
from viewsphere.formats.posed import PosedPhotos, load_views
from viewsphere.formats.results import FramePose
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.view import View
from viewsphere.model import Unit
from viewsphere.progress import Progress
from viewsphere.workflows.options import LearnOptions


@dataclass(frozen=True, eq=False)
class Capture:
    """Everything is in the object's frame and unit."""

    views: list[View]
    shape: Mesh
    poses: list[FramePose]
    unit: Unit


def capture_source(path: Path, options: LearnOptions, progress: Progress) -> Capture:
    if bop.has_poses(path):
        return _from_known_poses(bop.read_poses(path, options.object_id), progress)
    return _from_motion(path, options, progress)


def _from_known_poses(posed: PosedPhotos, progress: Progress) -> Capture:
    progress("Reading the views", 0, None)
    views = load_views(posed.photos)
    progress("Carving the shape", 0, None)
    poses = [FramePose(p.photo.index, p.T_camera_world, p.camera) for p in posed.photos]
    return Capture(views, carve_shape(views), poses, "m")


def _from_motion(path: Path, options: LearnOptions, progress: Progress) -> Capture:
    from viewsphere.capture.area import find_object
    from viewsphere.capture.motion import reconstruct

    media = open_media(path)
    if len(media) > MAX_LEARNING_FRAMES:
        raise InputError(f"{path} has {len(media)} frames, over the limit of {MAX_LEARNING_FRAMES}. Trim it first.")
    first = media[0] if isinstance(media, list) else next(iter(media))
    camera = calibration_from(options.camera).for_frame(first) if options.camera else None
    reconstruction = reconstruct(media, camera, np.random.default_rng(options.seed), progress)
    area = find_object(reconstruction, progress)
    poses = [
        FramePose(frame, area.to_object(T_camera_world), reconstruction.cameras[frame])
        for frame, T_camera_world in sorted(reconstruction.T_camera_world.items())
    ]
    return Capture(area.views, area.shape, poses, "diameter")
