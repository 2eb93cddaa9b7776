"""The cameras of a transforms.json. Its top-left pixel's centre is (0.5, 0.5)."""

import math
from typing import Any

import msgspec

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io.lens_names import LensKind, lens_kind
from viewsphere.io.media.photo import Photo

# The coefficients of each kind of lens, in OpenCV's order. Only FULL_OPENCV has its rational terms: nerfstudio's k4
# of a perspective lens multiplies r⁸.
_FISHEYE = "k1", "k2", "k3", "k4"
_PERSPECTIVE = "k1", "k2", "p1", "p2", "k3"
_RATIONAL = *_PERSPECTIVE, "k4", "k5", "k6"
_DISTORTION_PARAMS = "k1", "k2", "k3", "k4", "p1", "p2"


class Lens(msgspec.Struct, kw_only=True):
    """Stated for the whole file, or for one frame, which wins."""

    fl_x: float | None = None
    fl_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    w: float | None = None
    h: float | None = None
    camera_angle_x: float | None = None
    k1: float | None = None
    k2: float | None = None
    k3: float | None = None
    k4: float | None = None
    k5: float | None = None
    k6: float | None = None
    p1: float | None = None
    p2: float | None = None
    distortion_params: list[float] | None = None
    camera_model: str | None = None
    distortion_model: str | None = None
    camera_type: Any = None
    model: Any = None
    """This and `camera_type` may be about something else, such as the camera's make."""
    is_fisheye: bool | None = None
    fisheye: bool | None = None
    # Instant NGP's marks of lenses that OpenCV lacks.
    ftheta_p0: Any = None
    latlong: Any = None
    equirectangular: Any = None


def frame_camera(frame: Lens, shared: Lens, photo: Photo, where: str) -> Camera:
    lens = Lens(**_stated(shared, where) | _stated(frame, where))
    width, height = (lens.w, lens.h) if lens.w and lens.h else photo.size
    fx = lens.fl_x or (0 < (lens.camera_angle_x or 0) < 3.1 and width / 2 / math.tan((lens.camera_angle_x or 0) / 2))
    if not (fx and 1 <= width < 2**31 and 1 <= height < 2**31):
        raise InputError(f"The camera of {where} needs fl_x, fl_y, cx, cy, w and h.")
    kind = _kind(lens, where)
    if foreign := [name for name in _RATIONAL if name not in kind and getattr(lens, name)]:
        raise InputError(
            f"The camera of {where} has {foreign[0]}, which {'OPENCV_FISHEYE' if kind == _FISHEYE else 'OPENCV'} "
            "lenses lack. Correct its camera_model, or undistort the images."
        )
    cx, cy = width / 2 if lens.cx is None else lens.cx, height / 2 if lens.cy is None else lens.cy
    coefficients = tuple(getattr(lens, name) or 0.0 for name in kind)
    return Camera(int(width), int(height), fx, lens.fl_y or fx, cx - 0.5, cy - 0.5, coefficients, kind == _FISHEYE)


def _stated(lens: Lens, where: str) -> dict[str, Any]:
    """The fields that are given. As in nerfstudio, `distortion_params` replaces the single coefficients beside it."""
    fields = {name: value for name in Lens.__struct_fields__ if (value := getattr(lens, name)) is not None}
    listed = lens.distortion_params or []
    if len(listed) == len(_DISTORTION_PARAMS):
        return fields | dict(zip(_DISTORTION_PARAMS, listed, strict=True))
    if any(listed):
        raise InputError(
            f"The distortion_params of {where} must be the six numbers {', '.join(_DISTORTION_PARAMS)}, not "
            f"{len(listed)}. Reorder them, or undistort the images."
        )
    return fields


def _kind(lens: Lens, where: str) -> tuple[str, ...]:
    """The names of the lens's coefficients."""
    names = [name for name in (lens.camera_model, lens.distortion_model) if name]
    names += [name for name in (lens.camera_type, lens.model) if isinstance(name, str) and lens_kind(name)]
    names += ["fisheye"] * bool(lens.is_fisheye or lens.fisheye)
    names += ["f-theta"] * (lens.ftheta_p0 is not None) + ["equirectangular"] * bool(
        lens.latlong or lens.equirectangular
    )
    if unknown := [name for name in names if lens_kind(name) in (None, LensKind.FOREIGN)]:
        raise InputError(
            f"The camera of {where} is {unknown[0][:40]}, and must be OPENCV or OPENCV_FISHEYE. Undistort the images."
        )
    kinds = set(map(lens_kind, names))
    return _FISHEYE if LensKind.FISHEYE in kinds else _RATIONAL if LensKind.RATIONAL in kinds else _PERSPECTIVE
