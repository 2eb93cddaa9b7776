"""Learning, from a source to a checked model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from viewsphere.capture.crops import Crops, spread_views
from viewsphere.compute import serial_blas
from viewsphere.formats.files import PathLike
from viewsphere.formats.results import FramePose
from viewsphere.geometry.view import View
from viewsphere.model import Model, SelfCheck, Survey
from viewsphere.progress import Progress, silent
from viewsphere.recognition.methods import method_named
from viewsphere.workflows.capture import Capture, capture_source
from viewsphere.workflows.options import LearnOptions
from viewsphere.workflows.self_check import check_masks, check_model, cut_out, plan_trial

# Enough to draw the path and judge the masks in a report, in under 200 kB.
PATH_STEPS, CUTOUTS, CUTOUT_PX = 400, 8, 112


class Learned(NamedTuple):
    model: Model
    poses: list[FramePose]
    """For every frame that got a pose, in the model's frame and unit."""


def learn(source: PathLike, *, progress: Progress = silent, **options: Any) -> Model:
    """Learn an object from a video, a folder of photos or a posed scene. `LearnOptions` lists the keywords.

    Raises `InputError` for a source that cannot be read, and `CaptureError` for one that gives no sound model.
    """
    return learn_with_poses([source], LearnOptions(**options), progress).model


@serial_blas()
def learn_with_poses(
    sources: Sequence[PathLike], options: LearnOptions | None = None, progress: Progress = silent
) -> Learned:
    options = options or LearnOptions()
    capture = capture_source(Path(sources[0]), options, progress)
    model = checked_model(capture, Path(sources[0]).stem, options, progress)
    return Learned(model.renamed(options.name) if options.name else model, capture.poses)


def checked_model(capture: Capture, name: str, options: LearnOptions, progress: Progress) -> Model:
    """Learn without a few views, test on those, and learn again with them only if they would be missed."""

    def learn_from(views: Sequence[View]) -> Model:
        progress("Learning its appearance", 0, None)
        densities = method_named(options.method).learn(views, capture.shape, np.random.default_rng(options.seed))
        return Model(name, options.method, capture.unit, capture.shape, densities)

    mask_overlap = check_masks(capture.views, capture.shape)
    trial = plan_trial(capture.views, capture.shape)
    model = learn_from(trial.learning)
    progress("Checking the model", 0, None)
    check = check_model(model, trial)
    if not trial.spare:
        model = learn_from(capture.views)
    return replace(model, survey=_survey(capture, mask_overlap, check))


def _survey(capture: Capture, mask_overlap: float, check: SelfCheck) -> Survey:
    steps = capture.poses[:: -(-len(capture.poses) // PATH_STEPS)]
    shape = capture.shape
    crops = Crops(spread_views(capture.views, shape.centre, CUTOUTS), shape.centre, 1.05 * shape.radius, CUTOUT_PX)
    cutouts = [
        np.dstack([image, np.full_like(mask, 255, np.uint8)]) * mask[..., None]
        for image, mask, _ in (cut_out(crops, index) for index in range(len(crops.views)))
    ]
    return Survey(
        path=np.array([step.T_camera_object.inverse().translation for step in steps]),
        capture=np.array([step.capture for step in steps]),
        viewpoints=np.array([view.T_camera_object.inverse().translation for view in capture.views]),
        cutouts=np.array(cutouts),
        cutout_frame=np.array([view.frame for view in crops.views]),
        mask_overlap=np.array(mask_overlap),
        check=check,
    )
