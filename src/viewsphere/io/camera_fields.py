"""The text of a camera file, and the camera among its many ways of naming things."""

import json
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io.files import read_text
from viewsphere.io.lens_names import LensKind, lens_kind
from viewsphere.io.limits import MAX_CAMERA_FILE_BYTES
from viewsphere.io.quantities import decimal, split_numbers

# OpenCV leaves the keys to the caller. These are those of its samples and tutorials, of ROS, Kalibr and our own
# output, without case or underscores.
_MATRIX_KEYS = ("cameramatrix", "k", "mtx", "intrinsicmatrix", "intrinsics", "camk")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distcoeff", "distortioncoeffs", "distortion", "dist", "d")
_SIZE_KEYS = ("imagesize", "resolution", "cameraresolution", "imageresolution", "imgsize", "framesize")
# The last of these may also hold a product's name.
_MODEL_KEYS = ("distortionmodel", "distortiontype", "cameramodel", "cameratype", "lensmodel", "modeltype", "model")
_FISHEYE_FLAGS = ("fisheyemodel", "fisheye", "isfisheye", "usefisheye")
MAX_SKEW = 0.005


class Fields:
    """Named values, whose leaves may be text. Whatever is wrong with them is a ValueError that gives the cause."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = {_plain(key): value for key, value in values.items()}

    def chain(self) -> dict[str, "Fields"]:
        """The cameras of a Kalibr file, by name."""
        parts = {key: value for key, value in self.values.items() if re.fullmatch("cam[0-9]+", key)}
        return {key: Fields(value) for key, value in parts.items() if isinstance(value, dict)}

    def words(self, *keys: str) -> list[str]:
        """All that stands under the first of these keys that is there."""
        value: Any = next((self.values[key] for key in keys if key in self.values), [])
        if isinstance(value, dict):
            value = [value.get("width"), value.get("height")] if "width" in value else value.get("data")
        rows: list[Any] = value if isinstance(value, list) else [value]
        return [str(entry) for row in rows for entry in (row if isinstance(row, list) else [row])]

    def numbers(self, *keys: str, counts: Container[int] = (1,)) -> list[float]:
        key = next((key for key in keys if key in self.values), None)
        try:
            found = list(map(decimal, self.words(*keys)))
        except ValueError as error:
            raise ValueError(f"in its {key}, {error}") from None
        if key and len(found) not in counts:
            raise ValueError(f"its {key} holds {len(found)} numbers. Write any decimals with a point")
        return found


@contextmanager
def camera_fields(path: Path) -> Iterator[Fields]:
    """Whatever is found wrong with them within the block is reported as the file's fault."""
    if path.is_file() and path.stat().st_size > MAX_CAMERA_FILE_BYTES:
        raise InputError(f"{path} is too large to be a camera file.")
    text = read_text(path)
    try:
        yield parse_fields(text)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        reason = str(error).rstrip(".")
        raise InputError(f"Cannot use {path} as a camera file: {reason}. `viewsphere calibrate` makes one.") from error


def parse_fields(text: str) -> Fields:
    # OpenCV writes comments into its JSON.
    uncommented = re.sub(r"(?m)^[ \t]*//.*$", "", text)
    if text.lstrip().startswith("<"):
        try:
            values = _xml_value(ElementTree.fromstring(text.lstrip()))
        except ElementTree.ParseError as error:
            raise ValueError(str(error)) from error
    elif len(words := text.split()) == 9 and re.fullmatch(r"[-+.eE0-9\s]+", text):
        # As NumPy saves a matrix.
        values = {"camera_matrix": words}
    elif uncommented.lstrip().startswith("{"):
        values = json.loads(uncommented)
    else:
        values = _yaml_value(text)
    if not isinstance(values, dict):
        raise ValueError("it holds no named values")
    return Fields(values)


def camera_of(fields: Fields) -> tuple[Camera, bool]:
    """And whether the size of its images is stated. If not, that is 1×1."""
    fisheye = _is_fisheye(fields)
    lens, distortion = _focal_and_centre(fields), _distortion(fields, fisheye)
    size = _size(fields)
    (width, height), (fx, fy, cx, cy) = map(int, size or (1, 1)), lens
    camera = Camera(width, height, fx, fy, cx, cy, tuple(distortion), fisheye)
    return _as_read_out(camera, fields) if size else camera, bool(size)


def check_coefficients(words: list[str]) -> None:
    """No calibration gives a whole number but 0, whereas the two halves of 0,337 are both whole."""
    if whole := [word for word in words if re.fullmatch(r"[-+]?0*[1-9][0-9]*", word)]:
        raise ValueError(
            f"the distortion coefficient {whole[0][:20]} looks like part of a number with a decimal comma. Write "
            f"decimals with a point, or {whole[0][:20]}.0 if that is meant"
        )


def _plain(name: object) -> str:
    return re.sub(r"[\s_-]", "", str(name)).lower()


def _xml_value(element: ElementTree.Element) -> Any:
    if len(element):
        return {child.tag: _xml_value(child) for child in element}
    words = (element.text or "").split()
    return words[0] if len(words) == 1 else words


def _yaml_value(text: str) -> Any:
    import yaml

    # YAML would split a list at its decimal commas too.
    text = re.sub(r"\[([-+,;eE0-9\s]+)\]", _quoted_if_decimal, text)
    try:
        # OpenCV's first line is not YAML. The base loader builds no objects, and skips OpenCV's tags.
        return next(filter(None, yaml.load_all(re.sub(r"(?m)^%YAML[: ]*[0-9.,]*", "", text), yaml.BaseLoader)), None)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        detail = f" at line {mark.line + 1} ({getattr(error, 'problem', '')})" if mark else ""
        raise ValueError(f"it is not valid YAML{detail}") from error


def _quoted_if_decimal(listed: re.Match[str]) -> str:
    words = split_numbers(listed[1], least=3)
    return json.dumps(words) if any("," in word for word in words) else listed[0]


def _focal_and_centre(fields: Fields) -> list[float]:
    # Kalibr lists just these four.
    if len(fields.words("intrinsics")) == 4:
        return fields.numbers("intrinsics", counts=(4,))
    if matrix := fields.numbers(*_MATRIX_KEYS, counts=(9,)):
        # Open3D lists its matrix column by column.
        if "intrinsicmatrix" in fields.values and matrix[2] == matrix[5] == 0:
            matrix = [*matrix[::3], *matrix[1::3], *matrix[2::3]]
        fx, skew, cx, zero, fy, cy, *last_row = matrix
        if [zero, *last_row] != [0, 0, 0, 1] or abs(skew) > MAX_SKEW * abs(fx):
            raise ValueError("its camera matrix is not [fx, 0, cx, 0, fy, cy, 0, 0, 1]")
        return [fx, fy, cx, cy]
    # The second are RealSense's names.
    for keys in (("fx", "fy", "cx", "cy"), ("fx", "fy", "ppx", "ppy")):
        if all(key in fields.values for key in keys):
            return [fields.numbers(key)[0] for key in keys]
    raise ValueError("it has no camera_matrix")


def _size(fields: Fields) -> list[float]:
    # The shortest names may mean other things, so they count only if they hold what a size does.
    pair = *_SIZE_KEYS, *(key for key in ("dim", "size") if len(fields.words(key)) == 2)
    size = fields.numbers(*pair, counts=(2,))
    size = size or fields.numbers("imagewidth", "width") + fields.numbers("imageheight", "height")
    if len(size) == 1:
        raise ValueError("it states only one of image_width and image_height")
    has_initials = len(fields.words("w")) == len(fields.words("h")) == 1
    return fields.numbers("w") + fields.numbers("h") if has_initials and not size else size


def _distortion(fields: Fields, fisheye: bool) -> list[float]:
    check_coefficients(fields.words(*_DISTORTION_KEYS))
    if listed := fields.numbers(*_DISTORTION_KEYS, counts=range(15)):
        return listed
    # A fisheye's tangential terms come last, so that a camera that has any is refused.
    order = ("k1", "k2", "k3", "k4", "p1", "p2") if fisheye else ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
    if any(key in fields.values for key in order):
        return [sum(fields.numbers(key)) for key in order]
    # Ignoring a lens that is stated under another name would bend every pose.
    known = (*_DISTORTION_KEYS, *_MODEL_KEYS)
    if other := [key for key in fields.values if re.search("distor|coef", key) and key not in known]:
        raise ValueError(
            f"its {other[0][:40]} must be named distortion_coefficients, in the order {', '.join(order[: 5 - fisheye])}"
        )
    return []


def _is_fisheye(fields: Fields) -> bool:
    kinds = {key: lens_kind(fields.values[key]) for key in _MODEL_KEYS if fields.values.get(key)}
    for key, kind in kinds.items():
        if kind is LensKind.FOREIGN or (kind is None and key.startswith("distortion")):
            raise ValueError(
                f"its lens model {str(fields.values[key])[:40]!r} is neither OpenCV's pinhole nor its fisheye. "
                "The distortion_model must be plumb_bob, rational_polynomial, radtan or equidistant"
            )
    flagged = any(_plain(fields.values.get(key)) in ("1", "1.0", "true", "yes") for key in _FISHEYE_FLAGS)
    is_named = LensKind.FISHEYE in kinds.values()
    if is_named and kinds.get("distortionmodel") in (LensKind.RADIAL, LensKind.RATIONAL):
        raise ValueError("it names a fisheye, but a pinhole's distortion_model. Remove the one that is wrong")
    return flagged or is_named


def _as_read_out(camera: Camera, fields: Fields) -> Camera:
    """ROS calibrates the whole sensor. Its images are a region of that, whose pixels may then be binned."""
    # OpenCV's scripts save a list of this name, which is of the undistorted picture.
    region = Fields(roi if isinstance(roi := fields.values.get("roi"), dict) else {})
    left, top, width, height = (int(sum(region.numbers(key))) for key in ("xoffset", "yoffset", "width", "height"))
    width, height = width or camera.width, height or camera.height
    if min(left, top) < 0 or left + width > camera.width or top + height > camera.height:
        raise ValueError(f"its roi does not lie within its {camera.width}×{camera.height} pixels")
    across, down = (int(sum(fields.numbers(key))) or 1 for key in ("binningx", "binningy"))
    columns, rows = width // across, height // down
    camera = camera.cropped(left, top, columns * across, rows * down)
    return camera if across == down == 1 else camera.resized(columns, rows)
