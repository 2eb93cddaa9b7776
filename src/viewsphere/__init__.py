"""Film an object for a few seconds, then find its 6-DoF pose in any image.

Names are imported on first use, so that the command line can answer `--help` without loading OpenCV and numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from viewsphere.compute.threads import use_threads as use_threads
    from viewsphere.errors import CaptureError as CaptureError
    from viewsphere.errors import InputError as InputError
    from viewsphere.errors import ViewsphereError as ViewsphereError
    from viewsphere.formats.camera_file import read_camera as read_camera
    from viewsphere.formats.media import read_image as read_image
    from viewsphere.formats.model_file import load as load
    from viewsphere.formats.model_file import save as save
    from viewsphere.geometry.camera import Camera as Camera
    from viewsphere.geometry.pose import Pose as Pose
    from viewsphere.geometry.view import View as View
    from viewsphere.model import Model as Model
    from viewsphere.recognition.detection import Detection as Detection
    from viewsphere.recognition.recognizer import Recognizer as Recognizer
    from viewsphere.recognition.relational.arrays import classify_structure as classify_structure
    from viewsphere.recognition.relational.arrays import locate_structure as locate_structure
    from viewsphere.recognition.tracking.fuse import fuse as fuse
    from viewsphere.recognition.tracking.tracker import Tracker as Tracker
    from viewsphere.report.overlay import draw as draw
    from viewsphere.structure.density import Observation as Observation
    from viewsphere.structure.density import StructureDensity as StructureDensity
    from viewsphere.structure.density import log_likelihood as log_likelihood
    from viewsphere.structure.learning import learn_structure as learn_structure
    from viewsphere.structure.normals import affine_projection as affine_projection
    from viewsphere.structure.normals import perspective_projection as perspective_projection
    from viewsphere.structure.normals import undistorted as undistorted
    from viewsphere.workflows.edit import edit as edit
    from viewsphere.workflows.evaluate import evaluate as evaluate
    from viewsphere.workflows.export import export as export
    from viewsphere.workflows.learn import learn as learn

_MODULES = {
    "Camera": "geometry.camera",
    "CaptureError": "errors",
    "Detection": "recognition.detection",
    "InputError": "errors",
    "Model": "model",
    "Pose": "geometry.pose",
    "Recognizer": "recognition.recognizer",
    "Tracker": "recognition.tracking.tracker",
    "View": "geometry.view",
    "ViewsphereError": "errors",
    "draw": "report.overlay",
    "edit": "workflows.edit",
    "fuse": "recognition.tracking.fuse",
    "evaluate": "workflows.evaluate",
    "export": "workflows.export",
    "learn": "workflows.learn",
    "load": "formats.model_file",
    "read_camera": "formats.camera_file",
    "read_image": "formats.media",
    "save": "formats.model_file",
    "use_threads": "compute.threads",
    # The structure density on plain arrays of points and relations.
    "Observation": "structure.density",
    "StructureDensity": "structure.density",
    "log_likelihood": "structure.density",
    "learn_structure": "structure.learning",
    "affine_projection": "structure.normals",
    "perspective_projection": "structure.normals",
    "undistorted": "structure.normals",
    "locate_structure": "recognition.relational.arrays",
    "classify_structure": "recognition.relational.arrays",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
