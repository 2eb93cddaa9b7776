"""A z-buffer rasteriser."""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import Pose


class Raster(NamedTuple):
    depth: np.ndarray
    """z in the camera frame (height, width), infinite where the mesh is not."""
    face: np.ndarray
    """The index of the face seen (height, width), or -1."""

    @property
    def mask(self) -> np.ndarray:
        return self.face >= 0


def rasterise(mesh: Mesh, camera: Camera, T_camera_object: Pose) -> Raster:
    """Sample the mesh at pixel centres. Faces that reach behind the camera are left out, not clipped."""
    points = T_camera_object.apply(mesh.vertices)
    pixels, _ = camera.project(points)
    return Raster(*draw_faces(pixels, np.ascontiguousarray(points[:, 2]), mesh.faces, camera.width, camera.height))


@kernel
def draw_faces(
    pixels: np.ndarray, z: np.ndarray, faces: np.ndarray, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    """The depth and face maps of vertices that are already projected."""
    depth = np.full((height, width), np.inf, np.float32)
    seen = np.full((height, width), -1, np.int32)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, bx, by, cx, cy = pixels[a, 0], pixels[a, 1], pixels[b, 0], pixels[b, 1], pixels[c, 0], pixels[c, 1]
        left, right = max(np.ceil(min(ax, bx, cx)), 0.0), min(np.floor(max(ax, bx, cx)), width - 1.0)
        top, bottom = max(np.ceil(min(ay, by, cy)), 0.0), min(np.floor(max(ay, by, cy)), height - 1.0)
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if not (left <= right and top <= bottom and abs(area) > 1e-12 and min(z[a], z[b], z[c]) > 1e-12):
            continue
        for y in range(int(top), int(bottom) + 1):
            for x in range(int(left), int(right) + 1):
                weight_b = ((x - ax) * (cy - ay) - (y - ay) * (cx - ax)) / area
                weight_c = ((bx - ax) * (y - ay) - (by - ay) * (x - ax)) / area
                weight_a = 1 - weight_b - weight_c
                if min(weight_a, weight_b, weight_c) >= -1e-9:
                    here = 1 / (weight_a / z[a] + weight_b / z[b] + weight_c / z[c])
                    if here < depth[y, x]:
                        depth[y, x], seen[y, x] = here, face
    return depth, seen
