"""The record of how an object was filmed, which a model keeps for its report."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.capture.frames import evenly
from viewsphere.capture.record import Capture, FramePose
from viewsphere.geometry.view import View, spread_views
from viewsphere.model import CutoutCameras, FrameCaptures, SelfCheck, Survey

# Enough to draw the path and judge the masks in a report, in under 200 kB.
PATH_STEPS, CUTOUTS, CUTOUT_PX = 400, 8, 112


def survey_of(capture: Capture, check: SelfCheck, checked: Sequence[View]) -> Survey:
    steps = capture.poses[:: -(-len(capture.poses) // PATH_STEPS)]
    shape = capture.shape
    crops = Crops(spread_views(capture.views, shape.centre, CUTOUTS), shape.centre, 1.05 * shape.radius, CUTOUT_PX)
    cutouts = [
        np.dstack([image, np.full_like(mask, 255, np.uint8)]) * mask[..., None]
        for image, mask in map(crops.cut_out, range(len(crops.views)))
    ]
    return Survey(
        path=np.array([step.T_camera_object.inverse().translation for step in steps]),
        capture=np.array([step.capture for step in steps]),
        viewpoints=np.array([view.T_camera_object.inverse().translation for view in capture.views]),
        cutouts=np.array(cutouts),
        cutout_frame=np.array([view.frame for view in crops.views]),
        cutout_cameras=CutoutCameras(crops.projections),
        check=check,
        frame_captures=_frame_captures(capture.poses, crops.views, checked),
    )


def _frame_captures(poses: Sequence[FramePose], cut: Sequence[View], checked: Sequence[View]) -> FrameCaptures | None:
    """Each capture counts its frames from 0, so a view is known by its number and its pose together."""

    def capture_of(view: View) -> int:
        numbered = [pose for pose in poses if pose.frame == view.frame] or poses
        gaps = [np.linalg.norm(pose.T_camera_object.matrix - view.T_camera_object.matrix) for pose in numbered]
        return numbered[int(np.argmin(gaps))].capture

    if len({pose.capture for pose in poses}) < 2:
        return None
    return FrameCaptures(*(np.array([capture_of(view) for view in views]) for views in (cut, checked)))


def with_capture(old: Survey, new: Survey) -> Survey:
    """The new one is of a single capture, whose path is numbered already."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(old, name), getattr(new, name)])

    known = old.frame_captures or FrameCaptures(np.zeros(len(old.cutouts)), np.zeros(len(old.check.frame)))
    kept, number = evenly(range(len(old.cutouts) + len(new.cutouts)), 2 * CUTOUTS), new.capture[0]
    cameras = None
    if old.cutout_cameras and new.cutout_cameras:
        cameras = CutoutCameras(np.r_[old.cutout_cameras.projections, new.cutout_cameras.projections][kept])
    return replace(
        old,
        check=SelfCheck(*(np.r_[getattr(old.check, f.name), getattr(new.check, f.name)] for f in fields(SelfCheck))),
        path=joined("path"),
        capture=joined("capture"),
        viewpoints=joined("viewpoints"),
        cutouts=joined("cutouts")[kept],
        cutout_frame=joined("cutout_frame")[kept],
        cutout_cameras=cameras,
        frame_captures=FrameCaptures(
            np.r_[known.cutouts, [number] * len(new.cutouts)][kept], np.r_[known.check, [number] * len(new.check.frame)]
        ),
    )
