"""Where a robot should put its gripper, from one photo by a camera on its wrist.

python examples/grasp_pose.py mug.vsm photo.jpg camera.yml robot.json

robot.json holds three 4×4 matrices, in metres:
    T_base_gripper     the arm's pose when the photo was taken
    T_gripper_camera   the hand-eye calibration, which OpenCV calls cam2gripper
    T_object_grasp     where the gripper belongs on the object
"""

import json
import sys
from pathlib import Path

import numpy as np

import viewsphere
from viewsphere import Pose

# How far off the fingers may be.
CLEARANCE_M = 0.02


def main(model_file, photo, camera_file, robot_file):
    robot = {name: Pose.from_matrix(matrix) for name, matrix in json.loads(Path(robot_file).read_text()).items()}
    model = viewsphere.load(model_file)
    if model.unit != "m":
        sys.exit("The model has no size. Give it one with `viewsphere edit MODEL --size 95mm`.")
    image, _ = viewsphere.read_image(photo)
    detections = viewsphere.Recognizer([model]).find(image, viewsphere.read_camera(camera_file), min_probability=0.9)
    if not detections:
        sys.exit("The object is not in view.")
    found = detections[0]
    if found.weight < 0.9:
        sys.exit("Several poses fit this view. Look from another side, or choose a grasp that suits them all.")

    T_base_camera = robot["T_base_gripper"] @ robot["T_gripper_camera"]
    T_base_object = T_base_camera @ found.T_camera_object
    T_base_grasp = T_base_object @ robot["T_object_grasp"]

    # Doubt about the object's rotation moves a grasp that lies away from its origin.
    lever = np.eye(6)
    lever[:3, 3:] = np.cross(T_base_object.translation - T_base_grasp.translation, np.eye(3)).T
    covariance = lever @ T_base_camera.apply_to_covariance(found.covariance) @ lever.T
    if 2 * np.sqrt(np.linalg.eigvalsh(covariance[:3, :3]).max()) > CLEARANCE_M:
        sys.exit("The pose is too uncertain to grasp. Move closer.")

    # The fields of ROS's PoseWithCovariance.
    position = dict(zip("xyz", T_base_grasp.translation, strict=True))
    orientation = dict(zip("xyzw", T_base_grasp.quaternion, strict=True))
    print(json.dumps({"pose": {"position": position, "orientation": orientation}, "covariance": [*covariance.flat]}))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 5 else sys.exit(__doc__)
