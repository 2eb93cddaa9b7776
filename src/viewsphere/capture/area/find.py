"""From a reconstruction to the object's masks and shape."""

from dataclasses import replace

from viewsphere.capture.area.frame import ObjectArea, upright_area
from viewsphere.capture.area.locate import locate_object
from viewsphere.capture.area.outline import trace_outlines
from viewsphere.capture.area.support import cameras_up
from viewsphere.capture.reconstruction import Reconstruction
from viewsphere.compute import parallel_map
from viewsphere.geometry.raster import rasterise
from viewsphere.progress import Progress, silent

STAGE = "Finding the object"


def find_object(reconstruction: Reconstruction, progress: Progress = silent) -> ObjectArea:
    progress(STAGE, 0, 2)
    survey = locate_object(reconstruction.views, reconstruction.points)
    progress(STAGE, 1, 2)
    shape = trace_outlines(survey).shape
    views = parallel_map(
        lambda view: replace(view, mask=rasterise(shape, view.camera, view.T_camera_object).mask), survey.crops.views
    )
    progress(STAGE, 2, 2)
    return upright_area(views, shape, survey.support.normal if survey.support else cameras_up(views))
