"""Where a robot should put its gripper, from one photo and its depth by a camera on its wrist.

python examples/grasp_pose.py mug.vsm photo.jpg camera.yml robot.json depth.png

depth.png is aligned to the photo, in 16-bit millimetres. Without it, few poses are sure enough to grasp.

robot.json holds three 4×4 matrices, in metres:
    T_base_gripper     the arm's pose when the photo was taken
    T_gripper_camera   the hand-eye calibration, which OpenCV calls cam2gripper
    T_object_grasp     where the gripper belongs on the object
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np

import viewsphere
from viewsphere import Pose

# How far off the fingers may be.
CLEARANCE_M = 0.02
# The least chance that the object is there, and that no other pose is the right one. docs/depth.md measures the rule.
MIN_PROBABILITY, MIN_WEIGHT = 0.8, 0.8
# The fingers' error may reach this many of its deviations, along its least sure direction.
DEVIATIONS = 2


def grasp_covariance(found, T_object_grasp):
    """In the camera's axes. Doubt about the object's rotation moves a grasp that lies away from its origin."""
    lever = np.eye(6)
    lever[:3, 3:] = np.cross(-found.T_camera_object.rotation @ T_object_grasp.translation, np.eye(3)).T
    return lever @ found.covariance @ lever.T


def objection(found, T_object_grasp):
    """Why not to grasp, or None."""
    if found is None or found.probability < MIN_PROBABILITY:
        return "The object is not in view."
    if found.weight < MIN_WEIGHT:
        return "Several poses fit this view. Look from another side, or choose a grasp that suits them all."
    if DEVIATIONS * np.sqrt(np.linalg.eigvalsh(grasp_covariance(found, T_object_grasp)[:3, :3]).max()) > CLEARANCE_M:
        return "The pose is too uncertain to grasp. Move closer, or give depth."
    return None


def main(model_file, photo, camera_file, robot_file, depth_file=None):
    robot = {name: Pose.from_matrix(matrix) for name, matrix in json.loads(Path(robot_file).read_text()).items()}
    model = viewsphere.load(model_file)
    if model.unit != "m":
        sys.exit("The model has no size. Give it one with `viewsphere edit MODEL --size 95mm`.")
    image, _ = viewsphere.read_image(photo)
    depth = cv2.imread(depth_file, cv2.IMREAD_UNCHANGED) / 1000 if depth_file else None
    detections = viewsphere.Recognizer([model]).find(image, viewsphere.read_camera(camera_file), depth=depth)
    found = detections[0] if detections else None
    if reason := objection(found, robot["T_object_grasp"]):
        sys.exit(reason)

    T_base_camera = robot["T_base_gripper"] @ robot["T_gripper_camera"]
    T_base_grasp = T_base_camera @ found.T_camera_object @ robot["T_object_grasp"]
    covariance = T_base_camera.apply_to_covariance(grasp_covariance(found, robot["T_object_grasp"]))

    # The fields of ROS's PoseWithCovariance.
    position = dict(zip("xyz", T_base_grasp.translation, strict=True))
    orientation = dict(zip("xyzw", T_base_grasp.quaternion, strict=True))
    print(json.dumps({"pose": {"position": position, "orientation": orientation}, "covariance": [*covariance.flat]}))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (5, 6) else sys.exit(__doc__)
