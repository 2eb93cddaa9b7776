"""The record in which every kind of source ends."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View


class FramePose(NamedTuple):
    """Where the object is in one frame of a capture. The camera is in pixels of the full-size frame."""

    frame: int
    T_camera_object: Pose
    camera: Camera
    capture: int = 0


@dataclass(frozen=True, eq=False)
class Capture:
    """Masked views, a shape and poses, in one frame and unit. The densities are learned in that frame."""

    views: list[View]
    shape: Mesh
    poses: list[FramePose]
    """For every frame that got a pose, which may be many more than the views."""
    metres: float | None = None
    """The length of that unit, if it is known."""
    S_given_capture: Similarity | None = None
    """To the frame of the poses or the shape that came with the source, if any did."""
    colour_known: bool = True
    """If not, the views show the shape in shaded grey, and the real object may have any colour."""
    given_shape: Mesh | None = None
    """The shape that came with the source, in its own frame. Then `shape` is a light copy, and the poses are exact."""
    test_views: list[View] = field(default_factory=list)
    """For the self-check, from a source that can make more views. Otherwise some of `views` are held back."""
    scale_deviation: float = 0.0
    """Of the logarithm of `metres`, if depth gave that."""

    def moved(self, S_new_capture: Similarity) -> "Capture":
        return replace(
            self,
            views=[S_new_capture.view(view) for view in self.views],
            test_views=[S_new_capture.view(view) for view in self.test_views],
            shape=S_new_capture.mesh(self.shape),
            poses=moved_poses(self.poses, S_new_capture),
            metres=self.metres and float(self.metres / S_new_capture.scale),
            S_given_capture=self.S_given_capture and self.S_given_capture @ S_new_capture.inverse(),
        )


def moved_poses(poses: Sequence[FramePose], S_new_old: Similarity) -> list[FramePose]:
    return [pose._replace(T_camera_object=S_new_old.pose(pose.T_camera_object)) for pose in poses]
