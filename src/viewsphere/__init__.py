"""Film an object for a few seconds, then find its 6-DoF pose in any image.

Names are imported on first use, so that the command line can answer `--help` without loading OpenCV and numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from viewsphere.compute.threads import use_threads as use_threads
    from viewsphere.detection.detection import Detection as Detection
    from viewsphere.detection.explain import Explainer as Explainer
    from viewsphere.detection.recognizer import Recognizer as Recognizer
    from viewsphere.detection.refit import Refit as Refit
    from viewsphere.drawing.overlay import draw as draw
    from viewsphere.errors import CaptureError as CaptureError
    from viewsphere.errors import InputError as InputError
    from viewsphere.errors import ViewsphereError as ViewsphereError
    from viewsphere.evaluation.evaluate import evaluate as evaluate
    from viewsphere.fusion import fuse as fuse
    from viewsphere.geometry.camera import Camera as Camera
    from viewsphere.geometry.pose import Pose as Pose
    from viewsphere.geometry.view import View as View
    from viewsphere.io.camera_file import read_camera as read_camera
    from viewsphere.io.media.sources import read_image as read_image
    from viewsphere.io.model_file import load as load
    from viewsphere.io.model_file import load_for_search as load_for_search
    from viewsphere.io.model_file import save as save
    from viewsphere.io.refit_file import load_refit as load_refit
    from viewsphere.io.refit_file import save_refit as save_refit
    from viewsphere.learning.edit import edit as edit
    from viewsphere.learning.export import export as export
    from viewsphere.learning.learn import learn as learn
    from viewsphere.methods.papers.hornegger.arrays import classify_structure as classify_structure
    from viewsphere.methods.papers.hornegger.arrays import locate_structure as locate_structure
    from viewsphere.methods.papers.hornegger.density import ObservedPoints
    from viewsphere.methods.papers.hornegger.density import StructureDensity as StructureDensity
    from viewsphere.methods.papers.hornegger.density import log_likelihood as log_likelihood
    from viewsphere.methods.papers.hornegger.learn.learning import learn_structure as learn_structure
    from viewsphere.methods.papers.hornegger.normals import affine_projection as affine_projection
    from viewsphere.methods.papers.hornegger.normals import perspective_projection as perspective_projection
    from viewsphere.methods.papers.hornegger.normals import undistorted as undistorted
    from viewsphere.model import Model as Model
    from viewsphere.preparation import prepare as prepare
    from viewsphere.tracking.tracker import Tracker as Tracker

    Observation = ObservedPoints

_MODULES = {
    "Camera": "geometry.camera",
    "CaptureError": "errors",
    "Detection": "detection.detection",
    "Explainer": "detection.explain",
    "InputError": "errors",
    "Model": "model",
    "Pose": "geometry.pose",
    "Recognizer": "detection.recognizer",
    "Refit": "detection.refit",
    "Tracker": "tracking.tracker",
    "View": "geometry.view",
    "ViewsphereError": "errors",
    "draw": "drawing.overlay",
    "edit": "learning.edit",
    "fuse": "fusion",
    "evaluate": "evaluation.evaluate",
    "export": "learning.export",
    "learn": "learning.learn",
    "load": "io.model_file",
    "load_for_search": "io.model_file",
    "load_refit": "io.refit_file",
    "prepare": "preparation",
    "read_camera": "io.camera_file",
    "read_image": "io.media.sources",
    "save": "io.model_file",
    "save_refit": "io.refit_file",
    "use_threads": "compute.threads",
    # The structure density on plain arrays of points and relations.
    "Observation": "methods.papers.hornegger.density",
    "StructureDensity": "methods.papers.hornegger.density",
    "log_likelihood": "methods.papers.hornegger.density",
    "learn_structure": "methods.papers.hornegger.learn.learning",
    "affine_projection": "methods.papers.hornegger.normals",
    "perspective_projection": "methods.papers.hornegger.normals",
    "undistorted": "methods.papers.hornegger.normals",
    "locate_structure": "methods.papers.hornegger.arrays",
    "classify_structure": "methods.papers.hornegger.arrays",
}
__all__ = list(_MODULES)
# Within the package, an `Observation` is an image with its camera.
_NAMES_INSIDE = {"Observation": "ObservedPoints"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), _NAMES_INSIDE.get(name, name))
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
