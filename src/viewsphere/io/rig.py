"""The file that says where several cameras stand. docs/several-cameras.md describes it."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from viewsphere.detection.checks import rigid_pose
from viewsphere.errors import InputError
from viewsphere.geometry.pose import Pose
from viewsphere.io.camera_fields import camera_fields
from viewsphere.io.camera_file import Calibration, calibration_from, calibration_of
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
    if path.suffix.lower() in (".yaml", ".yml"):
        return _read_chain(path)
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


def _read_chain(path: Path) -> list[RigCamera]:
    """Kalibr states each camera's pose relative to the one before. The first one's frame is the rig's."""
    cameras, T_camera_rig = list[RigCamera](), Pose.from_matrix(np.eye(4))
    with camera_fields(path) as fields:
        chain = fields.chain()
        for name in (f"cam{number}" for number in range(max(len(chain), 1))):
            if name not in chain:
                raise ValueError(f"it has no {name}, and a rig in YAML must be Kalibr's camera chain")
            if cameras:
                if not (step := chain[name].numbers("tcncnm1", counts=(16,))):
                    raise ValueError(f"its {name} has no T_cn_cnm1")
                T_camera_rig = rigid_pose(np.reshape(step, (4, 4))) @ T_camera_rig
            cameras.append(RigCamera(calibration_of(chain[name]), T_camera_rig))
    return cameras
