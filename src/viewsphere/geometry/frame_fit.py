"""A model learned from pixels has a frame and unit of its own. This fits them to a true frame, for scoring."""

from collections.abc import Sequence

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View


def align_frames(truths: Sequence[View], learned: Sequence[tuple[Pose, Camera]], centre: np.ndarray) -> Similarity:
    """`S_true_learned`, from the true views of some training frames and the poses and cameras learned for them.

    It matches where and how large the learned object's `centre` appears. Matching the cameras' positions would
    turn a small error in the focal length into a large one at the object.
    """
    turns, sizes, normal, target = np.zeros((3, 3)), [], np.zeros((3, 3)), np.zeros(3)
    for truth, (T, camera) in zip(truths, learned, strict=True):
        T_object_camera = truth.T_camera_object.inverse()
        turns += T_object_camera.rotation @ T.rotation
        ray = T_object_camera.rotation @ truth.camera.rays(camera.project(T.apply(centre))[0])
        across = np.eye(3) - np.outer(ray, ray) / (ray @ ray)
        normal, target = normal + across, target + across @ T_object_camera.translation
        sizes.append(camera.fx / T.apply(centre)[2])
    true_centre = np.linalg.solve(normal, target)
    true_sizes = [truth.camera.fx / truth.T_camera_object.apply(true_centre)[2] for truth in truths]
    scale = float(np.median(np.divide(sizes, true_sizes)))
    left, _, right = np.linalg.svd(turns)
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    return Similarity(scale, rotation, true_centre - scale * rotation @ centre)
