"""Detections and learned poses as lines of JSON. docs/finding.md and docs/learning.md describe them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from viewsphere.formats.camera_file import camera_json
from viewsphere.formats.files import replacing
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.model import Unit
from viewsphere.recognition.detection import Detection


class FramePose(NamedTuple):
    """Where the object is in one frame of a capture. The camera is in pixels of the full-size frame."""

    frame: int
    T_camera_object: Pose
    camera: Camera
    capture: int = 0


def detection_json(detection: Detection) -> dict[str, Any]:
    return {
        "object": detection.object,
        "probability": detection.probability,
        "T_camera_object": detection.T_camera_object.matrix.tolist(),
        "unit": detection.unit,
        "covariance": detection.covariance.tolist(),
    }


def write_poses(path: Path, poses: Iterable[FramePose], unit: Unit) -> None:
    with replacing(path) as file:
        for frame, T_camera_object, camera, capture in poses:
            line = {"frame": int(frame), "capture": capture, "T_camera_object": T_camera_object.matrix.tolist()}
            file.write(json.dumps(line | {"unit": unit, "camera": camera_json(camera)}).encode() + b"\n")
