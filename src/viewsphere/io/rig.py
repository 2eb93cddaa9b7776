"""The file that says where several cameras stand. docs/several-cameras.md describes it."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from viewsphere.errors import InputError
from viewsphere.fusion import rigid_pose
from viewsphere.geometry.pose import Pose
from viewsphere.io.camera_file import Calibration, calibration_from
from viewsphere.io.files import read_text


class _Entry(msgspec.Struct):
    camera: str
    T_camera_rig: list[list[float]]


class _File(msgspec.Struct):
    cameras: list[_Entry]


class RigCamera(NamedTuple):
    calibration: Calibration
    T_camera_rig: Pose


def read_rig(path: Path) -> list[RigCamera]:
    try:
        entries = msgspec.json.decode(read_text(path), type=_File).cameras
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is not a rig file: {error}. "
            'Write {"cameras": [{"camera": "left.yml", "T_camera_rig": 4×4}, …]}.'
        ) from error
    cameras = []
    for number, entry in enumerate(entries, 1):
        try:
            calibration = calibration_from(entry.camera, folder=path.parent)
            cameras.append(RigCamera(calibration, rigid_pose(entry.T_camera_rig)))
        except InputError as error:
            raise InputError(f"Camera {number} of {path}: {error}") from error
    return cameras
