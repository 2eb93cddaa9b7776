"""Detections as the fields of ROS messages. They are plain dicts until `filled` puts them into one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from viewsphere.detection.detection import Detection
from viewsphere.geometry.pose import Pose
from viewsphere.tracking.tracker import TrackedDetection

Fields = dict[str, Any]

# Of visualization_msgs/Marker.
CUBE, TEXT, DELETE_ALL = 1, 9, 3
BOX_COLOUR, TEXT_COLOUR = (1, 0.84, 0.04, 0.4), (1, 1, 1, 1)
# In radii of the object.
TEXT_HEIGHT = 0.4


def header_of(image: Any) -> Fields:
    """Poses hold at the image's time, in its optical frame."""
    stamp = image.header.stamp
    return {"stamp": {"sec": stamp.sec, "nanosec": stamp.nanosec}, "frame_id": image.header.frame_id}


def transforms(header: Fields, detections: Sequence[Detection], frames: Sequence[str]) -> Fields:
    """tf2_msgs/TFMessage."""

    def stamped(pose: Pose, frame: str) -> Fields:
        transform = {"translation": _named("xyz", pose.translation), "rotation": _named("xyzw", pose.quaternion)}
        return {"header": header, "child_frame_id": frame, "transform": transform}

    return {"transforms": [stamped(one.T_camera_object, frame) for one, frame in zip(detections, frames, strict=True)]}


def stamped_pose(header: Fields, detection: Detection) -> Fields:
    """geometry_msgs/PoseWithCovarianceStamped."""
    return {"header": header, "pose": _pose_with_covariance(detection)}


def markers(header: Fields, detections: Sequence[Detection], frames: Sequence[str]) -> Fields:
    """visualization_msgs/MarkerArray. It first clears those of the last image, so a lost object leaves none."""
    listed = [{"header": header, "action": DELETE_ALL}]
    for detection, frame in zip(detections, frames, strict=True):
        box = _box(detection)
        common = {"header": header, "ns": frame, "pose": box["center"]}
        height = _named("z", [TEXT_HEIGHT * detection.model.shape.radius])
        text = f"{frame}:{detection.probability:.2f}"
        listed += [
            common | {"id": 0, "type": CUBE, "scale": box["size"], "color": _named("rgba", BOX_COLOUR)},
            common | {"id": 1, "type": TEXT, "scale": height, "color": _named("rgba", TEXT_COLOUR), "text": text},
        ]
    return {"markers": listed}


def detection_array(header: Fields, detections: Sequence[TrackedDetection]) -> Fields:
    """vision_msgs/Detection3DArray."""

    def fields(one: TrackedDetection) -> Fields:
        result = {"hypothesis": {"class_id": one.object, "score": one.probability}, "pose": _pose_with_covariance(one)}
        return {"header": header, "results": [result], "bbox": _box(one), "id": str(one.id)}

    return {"header": header, "detections": list(map(fields, detections))}


def filled(message: Any, fields: Fields, message_type: Callable[[str], Any]) -> Any:
    """`message_type` gives the class of a name such as "geometry_msgs/Pose"."""
    for name, value in fields.items():
        if isinstance(value, dict):
            filled(getattr(message, name), value, message_type)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            kind = message_type(message.get_fields_and_field_types()[name].removeprefix("sequence<").removesuffix(">"))
            setattr(message, name, [filled(kind(), member, message_type) for member in value])
        else:
            setattr(message, name, value)
    return message


def _pose_with_covariance(detection: Detection) -> Fields:
    return {"pose": _pose(detection.T_camera_object), "covariance": detection.ros_covariance}


def _box(detection: Detection) -> Fields:
    """A mesh's origin may lie anywhere, so the box has a pose of its own."""
    shape = detection.model.shape
    T_camera_box = detection.T_camera_object @ Pose(np.eye(3), shape.centre)
    return {"center": _pose(T_camera_box), "size": _named("xyz", np.ptp(shape.bounds, axis=0))}


def _pose(pose: Pose) -> Fields:
    return {"position": _named("xyz", pose.translation), "orientation": _named("xyzw", pose.quaternion)}


def _named(letters: str, numbers: Iterable[float]) -> Fields:
    return dict(zip(letters, map(float, numbers), strict=True))
