"""From posed views to the object's masks and shape."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from viewsphere.capture.record import Capture
from viewsphere.capture.segmentation.check import ShapeFit, assess
from viewsphere.capture.segmentation.frame import upright_capture
from viewsphere.capture.segmentation.locate import locate_object
from viewsphere.capture.segmentation.outline import trace_outlines
from viewsphere.capture.segmentation.photo import Corners, box_mask
from viewsphere.capture.segmentation.support import cameras_up
from viewsphere.capture.segmentation.survey import StereoSurvey
from viewsphere.capture.shape import carve_shape, finish_shape, mask_overlap, silhouette
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import CaptureError, InputError
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.view import View
from viewsphere.progress import Progress, silent

_log = logging.getLogger(__name__)

NO_POINTS = np.zeros((0, 3))
MIN_VIEWS = 4
"""Stereo needs a pair and two witnesses."""
MARGINS = (1.25, 1.9)
"""The crops' radius over that of the object's points. The second serves when large plain parts had no points."""
MIN_MASK_IOU = 0.9
"""A shape from stereo that fits given masks worse than this has missed a part."""

Box = tuple[int, Corners]
"""A view's frame number, and the left, top, right and bottom of the object in that view's pixels."""


def find_object(
    views: list[View], points: np.ndarray = NO_POINTS, progress: Progress = silent, box: Box | None = None
) -> Capture:
    """The masks and shape of the thing that the cameras stay on, without its support or shadow.

    This takes the place of Grzegorzek's eq. 4, whose threshold on brightness needs a black background. Points (n, 3)
    in the views' world are optional help, and so are a box and any view that already has a mask.
    """
    hints = [view for view in views if view.mask is not None and view.mask.any() and not view.occluded]
    if box:
        hints = [_boxed(views, box), *hints]
    find = _from_masks if all(view.mask is not None for view in views) else _from_pixels
    capture = upright_capture(*find(views, points, hints, progress))
    _log.debug(
        "%d views came in, %d with a hint; %d go on, in which the shape lies on the object",
        len(views),
        len(hints),
        len(capture.views),
    )
    return capture


def _from_pixels(
    views: list[View], points: np.ndarray, hints: list[View], progress: Progress
) -> tuple[list[View], Mesh, np.ndarray]:
    """The trusted views with their masks, the shape, and which way is up, all in the world's frame."""
    if len(views) < MIN_VIEWS:
        raise CaptureError(f"Only {len(views)} views have a pose. Take 30 or more, in small steps around the object.")

    def located(margin: float) -> StereoSurvey:
        progress("Finding the object", 0, None)
        return locate_object(views, points, hints, margin)

    fit = _fit_shape(located(MARGINS[0]), progress)
    if not fit.looks_whole:
        _log.debug("The shape looks cut off, so it is grown again: %.1f%% of its outline has no edge", 100 * fit.flat)
        with suppress(CaptureError):  # Then the first fit stands or falls on its own.
            fit = _regrow(fit, located(MARGINS[1]), progress)
    up = fit.survey.support.normal if fit.survey.support else cameras_up(views)
    return parallel_map(lambda view: _masked(view, fit.shape), fit.trusted_views()), fit.shape, up


def _fit_shape(survey: StereoSurvey, progress: Progress) -> ShapeFit:
    progress("Cutting the object out", 0, None)
    cuts, volume = trace_outlines(survey)
    progress("Carving the shape", 0, None)
    return assess(survey, finish_shape(volume.carve(cuts, survey.crops.size // 6), survey.crops, cuts), cuts)


def _masked(view: View, shape: Mesh) -> View:
    return view if view.mask is not None else replace(view, mask=silhouette(shape, view))


def _regrow(first: ShapeFit, wider: StereoSurvey, progress: Progress) -> ShapeFit:
    """Start again from the whole of the first shape, whose colours lead on into the plain part that it cut off."""
    shape = first.shape
    surface = np.r_[shape.vertices, shape.vertices[shape.faces].mean(1)]
    second = _fit_shape(replace(wider, points=np.r_[wider.points, surface]), progress)
    return second if first.overflows or (second.flat < first.flat / 2 and not second.overflows) else first


def _from_masks(
    views: list[View], points: np.ndarray, hints: list[View], progress: Progress
) -> tuple[list[View], Mesh, np.ndarray]:
    """Stereo adds hollows, the support and a back to a one-sided capture. Where it fails, the masks are enough."""
    try:
        _, shape, up = _from_pixels(views, points, hints, progress)
    except CaptureError as error:
        _log.debug("Stereo failed, so the masks alone give the shape: %s", error)
        return views, carve_shape(views), cameras_up(views)
    return views, shape if mask_overlap(shape, views) >= MIN_MASK_IOU else carve_shape(views), up


def _boxed(views: list[View], box: Box) -> View:
    frame, corners = box
    view = next((view for view in views if view.frame == frame), None)
    if view is None:
        raise InputError(f"The box is in frame {frame}, which has no pose. Mark the object in another frame.")
    return replace(view, mask=box_mask(view.image.shape, corners, f"frame {frame}"))
