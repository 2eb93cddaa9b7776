"""A z-buffer rasteriser."""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import WIDTH, floats, load, numbers, store, where
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose

Corner = tuple[float, float, float]
"""x and y in the image, and 1 / z."""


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


def draw_faces(
    pixels: np.ndarray, z: np.ndarray, faces: np.ndarray, width: int, height: int, closed: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The depth and face maps of vertices that are already projected. Of a `closed` mesh, only the front is drawn."""
    depth, seen = _draw(pixels, z, faces, width, height, closed)
    return depth[: width * height].reshape(height, width), seen[: width * height].reshape(height, width)


@inlined
def corner_weights(first: Corner, second: Corner, third: Corner) -> tuple[float, float, float, float]:
    """What each corner of a face counts for at the point (0, 0), in perspective; and twice the face's signed area."""
    a = second[0] * third[1] - second[1] * third[0]
    b = third[0] * first[1] - third[1] * first[0]
    c = first[0] * second[1] - first[1] * second[0]
    total = a * first[2] + b * second[2] + c * third[2]
    return a * first[2] / total, b * second[2] / total, c * third[2] / total, a + b + c


@kernel
def _draw(
    pixels: np.ndarray, z: np.ndarray, faces: np.ndarray, width: int, height: int, closed: bool
) -> tuple[np.ndarray, np.ndarray]:
    nearness, seen = np.zeros(width * height + WIDTH, np.float32), np.empty(width * height + WIDTH, np.int32)
    for face in range(len(faces)):
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        ax, ay, bx, by, cx, cy = pixels[a, 0], pixels[a, 1], pixels[b, 0], pixels[b, 1], pixels[c, 0], pixels[c, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if not (-area if closed else abs(area)) > 1e-12:
            continue
        left, right = max(np.ceil(min(ax, bx, cx)), 0.0), min(np.floor(max(ax, bx, cx)), width - 1.0)
        top, bottom = max(np.ceil(min(ay, by, cy)), 0.0), min(np.floor(max(ay, by, cy)), height - 1.0)
        if not (left <= right) & (top <= bottom) & (min(z[a], z[b], z[c]) > 1e-12):
            continue
        # The weights of b and c are linear in the pixel. Rounding must not open a crack between two faces.
        bu, bv, cu, cv = (cy - ay) / area, (ax - cx) / area, (ay - by) / area, (bx - ax) / area
        b0, c0 = bu * (left - ax) + bv * (top - ay), cu * (left - ax) + cv * (top - ay)
        slack = 4e-7 * (1 + (abs(bu) + abs(cu)) * (right - left) + (abs(bv) + abs(cv)) * (bottom - top))
        near_a, near_b, near_c = 1 / z[a], 1 / z[b], 1 / z[c]
        for row in range(int(bottom - top) + 1):
            first = (int(top) + row) * width + int(left)
            # Starting at multiples of WIDTH lets the processor pass each store straight on to the next load.
            for start in range(first & -WIDTH, first + int(right - left) + 1, WIDTH):
                u = floats(numbers() + (start - first))
                weight_b, weight_c = b0 + bv * row + bu * u, c0 + cv * row + cu * u
                here = near_a + weight_b * (near_b - near_a) + weight_c * (near_c - near_a)
                here, before = min(here, max(near_a, near_b, near_c)), load(nearness, start)
                inside = (
                    (min(min(weight_b, weight_c), 1 - weight_b - weight_c) >= -slack) & (u >= 0) & (u <= right - left)
                )
                store(nearness, start, where(inside & (here > before), here, before))
                store(seen, start, where(inside & (here > before), face, load(seen, start)))
    for start in range(0, width * height, WIDTH):
        store(seen, start, where(load(nearness, start) > 0, load(seen, start), -1))
        store(nearness, start, 1 / load(nearness, start))
    return nearness, seen
