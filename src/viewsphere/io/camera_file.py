"""Calibrations: OpenCV's YAML, XML and JSON, ROS's YAML, and numbers typed on the command line."""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io.files import PathLike, read_text, replacing
from viewsphere.io.limits import MAX_CAMERA_FILE_BYTES
from viewsphere.io.media.pixels import fitted_camera
from viewsphere.io.media.sources import MediaFrame

# OpenCV leaves the keys to the caller. These are its samples' and tutorials', and those of ROS and our own output,
# without case or underscores.
_MATRIX_KEYS = ("cameramatrix", "k", "mtx", "intrinsicmatrix", "intrinsics", "camk")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distcoeff", "distortioncoeffs", "distortion", "dist", "d")
_MODELS = {"plumb_bob": False, "rational_polynomial": False, "equidistant": True, "fisheye": True}
_FISHEYE_PREFIX = "fisheye:"
# A real principal point lies within a few percent of the centre. One from another image size lies much further off.
MAX_OFF_CENTRE = 0.12
MAX_SKEW = 0.005


@dataclass(frozen=True)
class Calibration:
    """A camera as the user gave it, perhaps without the size of its images or a principal point."""

    camera: Camera
    sized: bool = True
    centred: bool = False

    def for_frame(self, frame: MediaFrame) -> Camera:
        if self.sized:
            return fitted_camera(self.camera, frame.size, frame.orientation, frame.path)
        if self.centred:
            return Camera.centred(*frame.size, self.camera.fx)
        camera = replace(self.camera, width=frame.size[0], height=frame.size[1])
        if max(abs(camera.cx / camera.width - 0.5), abs(camera.cy / camera.height - 0.5)) > MAX_OFF_CENTRE:
            raise InputError(
                f"The calibration's principal point ({camera.cx:g}, {camera.cy:g}) is far from the centre of "
                f"{frame.path}, which is {camera.width}×{camera.height}. Use a camera file that states "
                "image_width and image_height."
            )
        return camera


def calibration_from(given: Camera | PathLike, folder: Path = Path()) -> Calibration:
    """From a camera, a file, or the text "f", "fx,fy,cx,cy[,k1,k2,p1,p2,…]" or "fisheye:fx,fy,cx,cy,k1,k2,k3,k4"."""
    if isinstance(given, Camera):
        return Calibration(given)
    if isinstance(given, str) and re.fullmatch(rf"({_FISHEYE_PREFIX})?[-+.,eE\d\s]*\d[.\s]*", given):
        return _from_numbers(given)
    path = folder / given
    if path.is_file() and path.stat().st_size > MAX_CAMERA_FILE_BYTES:
        raise InputError(f"{path} is too large to be a camera file.")
    text = read_text(path)
    try:
        return _from_fields({re.sub(r"[\s_-]", "", key).lower(): value for key, value in _parse(text).items()})
    except (ValueError, TypeError, OverflowError, RecursionError, ElementTree.ParseError) as error:
        reason = str(error).rstrip(".")
        raise InputError(f"Cannot use {path} as a camera file: {reason}. `viewsphere calibrate` makes one.") from error


def read_camera(path: PathLike) -> Camera:
    """The camera in a calibration file, which must state the size of its images."""
    calibration = calibration_from(Path(path))
    if not calibration.sized:
        raise InputError(f"{path} does not say what size its images are. Add image_width and image_height to it.")
    return calibration.camera


def write_camera(path: Path, camera: Camera) -> None:
    """In OpenCV's format, as YAML, XML or JSON by the suffix."""
    storage = cv2.FileStorage(checked_camera_suffix(path), cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("image_width", camera.width)
    storage.write("image_height", camera.height)
    storage.write("camera_matrix", camera.matrix)
    storage.write("fisheye_model", int(camera.fisheye))
    count = 4 if camera.fisheye else 5 if len(camera.distortion) <= 5 else 8
    storage.write("distortion_coefficients", camera.coefficients[None, :count].astype(float))
    with replacing(path) as file:
        file.write(storage.releaseAndGetString().encode())


def checked_camera_suffix(path: Path) -> str:
    if path.suffix.lower() not in (".yml", ".yaml", ".xml", ".json"):
        raise InputError(f"Cannot write a camera file named {path.name}. End its name with .yml, .xml or .json.")
    return path.suffix.lower()


def camera_json(camera: Camera) -> dict[str, Any]:
    """As results state it. Saved alone, this is a camera file too."""
    return asdict(camera)


def _from_numbers(text: str) -> Calibration:
    fisheye = text.startswith(_FISHEYE_PREFIX)
    try:
        numbers = [float(word) for word in re.split(r"\s*,\s*|\s+", text.removeprefix(_FISHEYE_PREFIX).strip())]
    except ValueError:
        numbers = []
    if len(numbers) == 1 and not fisheye and numbers[0] >= 100:
        return Calibration(Camera.centred(1, 1, numbers[0]), sized=False, centred=True)
    if len(numbers) == 1 and not fisheye and numbers[0] > 0:
        raise InputError(
            f"The focal length {text} looks like millimetres, and the camera needs pixels. Leave it out, or multiply a "
            "35 mm equivalent by the image's diagonal in pixels and divide by 43.3."
        )
    if len(numbers) < 4 or not 0.25 < numbers[0] / (numbers[1] or np.inf) < 4:
        raise InputError(
            f"Cannot read the camera {text!r}. Give a file, a focal length in pixels, or fx,fy,cx,cy and then any "
            "distortion coefficients."
        )
    fx, fy, cx, cy, *distortion = numbers
    return Calibration(Camera(1, 1, fx, fy, cx, cy, tuple(distortion), fisheye), sized=False)


def _parse(text: str) -> dict[str, Any]:
    """Nested dictionaries and lists, whose leaves may be text."""
    if text.lstrip().startswith("<"):
        fields = _xml_value(ElementTree.fromstring(text.lstrip()))
    elif text.lstrip().startswith("{"):
        # OpenCV writes comments into its JSON.
        fields = json.loads(re.sub(r"(?m)^[ \t]*//.*$", "", text))
    else:
        import yaml

        try:
            # OpenCV's first line is not YAML. The base loader builds no objects, and skips OpenCV's tags.
            fields = next(
                filter(None, yaml.load_all(re.sub(r"(?m)^%YAML[: ]*[0-9.]*", "", text), yaml.BaseLoader)), None
            )
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            detail = f" at line {mark.line + 1} ({getattr(error, 'problem', '')})" if mark else ""
            raise ValueError(f"it is not valid YAML{detail}") from error
    if not isinstance(fields, dict):
        raise ValueError("it holds no named values")
    return fields


def _xml_value(element: ElementTree.Element) -> Any:
    if len(element):
        return {child.tag: _xml_value(child) for child in element}
    words = (element.text or "").split()
    return words[0] if len(words) == 1 else words


def _from_fields(fields: dict[str, Any]) -> Calibration:
    def numbers(*keys: str, counts: range | tuple[int, ...] = (1,)) -> list[float]:
        key = next((key for key in keys if key in fields), None)
        value = fields[key] if key else []
        value = value.get("data") if isinstance(value, dict) else value
        rows: list[Any] = value if isinstance(value, list) else [value]
        try:
            found = [float(entry) for row in rows for entry in (row if isinstance(row, list) else [row])]
        except (TypeError, ValueError):
            raise ValueError(f"its {key} holds something that is not a number") from None
        if key and len(found) not in counts:
            raise ValueError(f"its {key} holds {len(found)} numbers")
        return found

    if matrix := numbers(*_MATRIX_KEYS, counts=(9,)):
        fx, skew, cx, zero, fy, cy, *last_row = matrix
        if [zero, *last_row] != [0, 0, 0, 1] or abs(skew) > MAX_SKEW * abs(fx):
            raise ValueError("its camera matrix is not [fx, 0, cx, 0, fy, cy, 0, 0, 1]")
    elif all(key in fields for key in ("fx", "fy", "cx", "cy")):
        fx, fy, cx, cy = (numbers(key)[0] for key in ("fx", "fy", "cx", "cy"))
    else:
        raise ValueError("it has no camera_matrix")
    distortion = numbers(*_DISTORTION_KEYS, counts=range(15))
    if not distortion and "k1" in fields:
        order = ("k1", "k2", "k3", "k4") if _is_fisheye(fields) else ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
        distortion = [sum(numbers(key)) for key in order]
    # Ignoring a lens that is stated under another name would bend every pose.
    known = (*_DISTORTION_KEYS, "distortionmodel")
    if not distortion and (other := [key for key in fields if re.search("distor|coef", key) and key not in known]):
        raise ValueError(f"its {other[0][:40]} must be named distortion_coefficients")
    size = numbers("imagesize", "resolution", counts=(2,))
    size = size or numbers("imagewidth", "width") + numbers("imageheight", "height")
    if len(size) == 1:
        raise ValueError("it states only one of image_width and image_height")
    width, height = map(int, size or (1, 1))
    return Calibration(Camera(width, height, fx, fy, cx, cy, tuple(distortion), _is_fisheye(fields)), bool(size))


def _is_fisheye(fields: dict[str, Any]) -> bool:
    model = str(fields.get("distortionmodel") or "plumb_bob").strip().lower()
    if model not in _MODELS:
        raise ValueError(f"its distortion_model {model[:40]!r} is none of {', '.join(_MODELS)}")
    flags = (str(fields.get(key)).strip().lower() for key in ("fisheyemodel", "fisheye"))
    return _MODELS[model] or any(flag in ("1", "true", "yes") for flag in flags)
