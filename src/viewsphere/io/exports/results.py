"""Detections and learned poses as lines of JSON. docs/finding.md and docs/learning.md describe them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from viewsphere.capture.record import FramePose
from viewsphere.detection.detection import Detection
from viewsphere.geometry.symmetry import Symmetry
from viewsphere.io.camera_file import camera_json
from viewsphere.io.exports.rle import mask_rle
from viewsphere.io.files import replacing
from viewsphere.model import Unit


def detection_json(detection: Detection, with_mask: bool = False) -> dict[str, Any]:
    return {
        "object": detection.object,
        "probability": detection.probability,
        "T_camera_object": detection.T_camera_object.matrix.tolist(),
        "unit": detection.unit,
        "covariance": detection.covariance.tolist(),
        "weight": detection.weight,
        "alternatives": [
            {"T_camera_object": T.matrix.tolist(), "covariance": covariance.tolist(), "weight": weight}
            for T, covariance, weight in detection.alternatives
        ],
        "symmetry": symmetry_json(detection.model.symmetry),
        "box": detection.box,
        "visible_fraction": detection.visible_fraction,
        "match": detection.match,
    } | ({"mask": mask_rle(detection.mask)} if with_mask else {})


def symmetry_json(symmetry: Symmetry) -> list[dict[str, Any]]:
    axes = zip(symmetry.directions.tolist(), symmetry.points.tolist(), symmetry.orders.tolist(), strict=True)
    return [{"direction": direction, "point": point, "order": order} for direction, point, order in axes]


def write_poses(path: Path, poses: Iterable[FramePose], unit: Unit) -> None:
    with replacing(path) as file:
        for frame, T_camera_object, camera, capture in poses:
            line = {"frame": int(frame), "capture": capture, "T_camera_object": T_camera_object.matrix.tolist()}
            file.write(json.dumps(line | {"unit": unit, "camera": camera_json(camera)}).encode() + b"\n")
