"""The public entry to recognition."""

from collections.abc import Iterable, Mapping

import numpy as np

from viewsphere.compute import serial_blas
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.model import Model
from viewsphere.recognition.decide import decide
from viewsphere.recognition.detection import Detection
from viewsphere.recognition.hypothesis import Hypothesis
from viewsphere.recognition.methods import method_named

# Nearer than this, perspective shapes the picture, and a wrongly assumed lens spoils the fit. Such a picture is as
# likely a crop or a zoomed photo, so a lens this many times longer is tried too.
CLOSE_UP_RADII, LONG_LENS = 3.5, 4


class Recognizer:
    """Finds any of its models in an image.

    `priors` says, by name, how many times likelier than usual an object is to appear. Names left out have 1.
    """

    @serial_blas()
    def __init__(self, models: Iterable[Model], priors: Mapping[str, float] | None = None) -> None:
        self.models = tuple(models)
        names = [model.name for model in self.models]
        if not names:
            raise InputError("A Recognizer needs at least one model.")
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"Several models are named {repeated[0]!r}. Give each its own name.")
        self._log_priors = _log_priors(priors or {}, names)
        self._searches = []
        for method in dict.fromkeys(model.method for model in self.models):
            members = [n for n, model in enumerate(self.models) if model.method == method]
            self._searches.append((members, method_named(method).search([self.models[n].as_learned() for n in members])))

    @serial_blas()
    def find(self, image: np.ndarray, camera: Camera | np.ndarray | None = None, min_probability: float = 0.5) -> list[Detection]:
        """The objects in an RGB uint8 image, most probable first.

        `camera` is a Camera or OpenCV's 3×3 matrix. With none, a focal length is assumed.
        """
        image = _checked_image(image)
        height, width = image.shape[:2]
        camera = Camera.assumed(width, height) if camera is None else _checked_camera(camera, width, height)
        hypotheses = self._search(image, camera)
        if camera.origin == "assumed" and any(map(self._is_close_up, hypotheses)):
            long_lens = Camera.centred(width, height, LONG_LENS * camera.fx, "assumed")
            if _best_log_odds(rivals := self._search(image, long_lens)) > _best_log_odds(hypotheses):
                camera, hypotheses = long_lens, rivals
        detections = decide(hypotheses, self.models, self._log_priors, camera)
        return [detection for detection in detections if detection.probability >= min_probability]

    def _search(self, image: np.ndarray, camera: Camera) -> list[Hypothesis]:
        return [
            self._in_object_frame(hypothesis, members[hypothesis.model])
            for members, search in self._searches
            for hypothesis in search(image, camera)
        ]

    def _is_close_up(self, hypothesis: Hypothesis) -> bool:
        shape = self.models[hypothesis.model].shape
        return bool(np.linalg.norm(hypothesis.T_camera_object.apply(shape.centre)) < CLOSE_UP_RADII * shape.radius)

    def _in_object_frame(self, learned: Hypothesis, model: int) -> Hypothesis:
        S, T = self.models[model].S_object_learned, learned.T_camera_object
        return Hypothesis(model, S.pose(T), S.covariance(T, learned.covariance), learned.log_odds)


def _best_log_odds(hypotheses: list[Hypothesis]) -> float:
    return max((hypothesis.log_odds for hypothesis in hypotheses), default=-np.inf)


def _checked_camera(camera: Camera | np.ndarray, width: int, height: int) -> Camera:
    if isinstance(camera, Camera):
        if not camera.fits(width, height):
            raise InputError(
                f"The camera is for {camera.width}×{camera.height} images, and this one is {width}×{height}. "
                "If it was cropped, pass `camera.cropped(...)`."
            )
        return camera.resized(width, height)
    if np.shape(camera) != (3, 3):
        raise InputError(f"Pass a Camera or a 3×3 camera matrix, not {camera!r}.")
    return Camera.from_matrix(camera, width, height)


def _log_priors(priors: Mapping[str, float], names: list[str]) -> np.ndarray:
    for name, prior in priors.items():
        if name not in names:
            raise InputError(f"The prior for {name!r} names no loaded model. The models are {', '.join(names)}.")
        if not 0 <= prior < np.inf:
            raise InputError(f"The prior for {name!r} must be a number from 0 up, not {prior}.")
    with np.errstate(divide="ignore"):
        return np.log([priors.get(name, 1.0) for name in names])


def _checked_image(image: np.ndarray) -> np.ndarray:
    image = np.asarray(image)
    if image.ndim == 2:
        image = np.dstack([image] * 3)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise InputError(f"Pass an RGB uint8 image of shape (height, width, 3), not {image.dtype} {image.shape}.")
    return np.ascontiguousarray(image)
