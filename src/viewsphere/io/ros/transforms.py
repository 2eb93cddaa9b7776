"""The fixed transforms between the frames of a robot's sensors."""

from collections.abc import Iterable
from typing import Any

from viewsphere.geometry.pose import Pose


def pose_of(transform: Any) -> Pose:
    """From a geometry_msgs/Transform."""
    turn, shift = transform.rotation, transform.translation
    return Pose.from_quaternion((turn.x, turn.y, turn.z, turn.w), (shift.x, shift.y, shift.z))


def transform_between(target: str, source: str, stamped: Iterable[Any]) -> Pose | None:
    """`T_target_source` from a tree of TransformStamped, or None if that does not join the two."""
    links = {link.child_frame_id.lstrip("/"): link for link in stamped}

    def from_root(frame: str) -> tuple[str, Pose]:
        left, T_frame_start = dict(links), Pose.identity()
        while link := left.pop(frame, None):
            frame, T_frame_start = link.header.frame_id.lstrip("/"), pose_of(link.transform) @ T_frame_start
        return frame, T_frame_start

    (root, T_root_target), (other, T_root_source) = from_root(target.lstrip("/")), from_root(source.lstrip("/"))
    return T_root_target.inverse() @ T_root_source if root == other else None
