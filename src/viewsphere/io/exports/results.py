"""Learned poses as lines of JSON. docs/learning.md describes them."""

import json
from collections.abc import Iterable
from pathlib import Path

from viewsphere.capture.record import FramePose
from viewsphere.io.camera_file import camera_json
from viewsphere.io.files import replacing
from viewsphere.model import Unit


def write_poses(path: Path, poses: Iterable[FramePose], unit: Unit) -> None:
    with replacing(path) as file:
        for frame, T_camera_object, camera, capture in poses:
            line = {"frame": int(frame), "capture": capture, "T_camera_object": T_camera_object.matrix.tolist()}
            file.write(json.dumps(line | {"unit": unit, "camera": camera_json(camera)}).encode() + b"\n")
