"""Draw a box and axes on an object, in an OpenCV loop.

python examples/draw_on_object.py mug.vsm clip.mp4 drawn.mp4 [camera.yml]
"""

import sys
from itertools import combinations, product
from pathlib import Path

import cv2
import numpy as np

import viewsphere


def draw_box_and_axes(frame, detection):
    pose, camera, shape = detection.T_camera_object, detection.camera, detection.model.shape
    # These are OpenCV's pinhole functions. `camera.project` also knows fisheye lenses.
    lens = camera.matrix, camera.coefficients
    corners = np.array(list(product(*shape.bounds.T)))
    pixels = cv2.projectPoints(corners, pose.rvec, pose.tvec, *lens)[0].reshape(-1, 2).round().astype(np.int32)
    edges = [pixels[[a, b]] for a, b in combinations(range(8), 2) if a ^ b in (1, 2, 4)]
    cv2.polylines(frame, edges, False, (255, 0, 255), 2, cv2.LINE_AA)
    cv2.drawFrameAxes(frame, *lens, pose.rvec, pose.tvec, shape.radius / 2, 2)


def main(model_file, clip, output, camera_file=None):
    if Path(output).exists():
        sys.exit(f"{output} exists already. Choose another name.")
    recognizer = viewsphere.Recognizer([viewsphere.load(model_file)])
    camera = viewsphere.read_camera(camera_file) if camera_file else None
    video, writer = cv2.VideoCapture(clip), None
    while (frame := video.read()[1]) is not None:
        for detection in recognizer.find(frame[..., ::-1], camera):  # OpenCV's frames are BGR.
            draw_box_and_axes(frame, detection)
        if writer is None:
            codec, rate = cv2.VideoWriter.fourcc(*"mp4v"), video.get(cv2.CAP_PROP_FPS)
            writer = cv2.VideoWriter(output, codec, rate, frame.shape[1::-1])
        writer.write(frame)
    if writer is None:
        sys.exit(f"OpenCV cannot read {clip}.")
    writer.release()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (4, 5) else sys.exit(__doc__)
