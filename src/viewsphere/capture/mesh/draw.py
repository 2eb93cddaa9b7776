"""A painted mesh, drawn without light into buffers that the caller lights."""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.painted import PaintedMesh
from viewsphere.geometry.mesh.raster import corner_weights, draw_faces
from viewsphere.geometry.mesh.textures import filtered
from viewsphere.geometry.pose import Pose

# Samples further than this many pixels' widths behind a pixel's nearest lie on another surface.
_SAME_SURFACE_PX = 4.0


class Buffers(NamedTuple):
    """float32, the size of the camera's image. Each pixel holds the mean over the part of it that the mesh covers."""

    albedo: np.ndarray
    """sRGB from 0 to 255 (height, width, 3)."""
    normals: np.ndarray
    """Unit vectors (height, width, 3) in the camera frame, on the side that the camera sees."""
    depth: np.ndarray
    """z of the nearest surface (height, width), infinite where the mesh is not."""
    coverage: np.ndarray
    """From 0 to 1 (height, width)."""


def draw_mesh(painted: PaintedMesh, camera: Camera, T_camera_object: Pose, samples: int = 2) -> Buffers:
    """Both sides of every face, with `samples` across each pixel. A lens moves the vertices, and bends no edge."""
    size = camera.height, camera.width
    albedo, normals = np.zeros((*size, 3), np.float32), np.zeros((*size, 3), np.float32)
    buffers = Buffers(albedo, normals, np.full(size, np.inf, np.float32), np.zeros(size, np.float32))
    points = T_camera_object.apply(painted.mesh.vertices)
    pixels, _ = camera.project(points)
    left, top = (int(np.clip(np.floor(pixels[:, n].min()), 0, size[1 - n])) for n in range(2))
    right, bottom = (int(np.clip(np.ceil(pixels[:, n].max()) + 1, 0, size[1 - n])) for n in range(2))
    places, z = (pixels - (left, top)) * samples + (samples - 1) / 2, np.ascontiguousarray(points[:, 2])
    depth, seen = draw_faces(places, z, painted.mesh.faces, samples * (right - left), samples * (bottom - top))
    surface = painted.mesh.faces, places, 1 / np.maximum(z, 1e-12), painted.normals
    paint = painted.colours, painted.uv, painted.texture, *painted.mipmaps
    _fill(tuple(buffers), left, top, samples, seen, depth, surface, paint, T_camera_object.rotation, camera.fx)
    return buffers


@kernel
def _fill(
    buffers: tuple,
    left: int,
    top: int,
    samples: int,
    seen: np.ndarray,
    sample_depth: np.ndarray,
    surface: tuple,
    paint: tuple,
    R_camera_object: np.ndarray,
    focal_px: float,
) -> None:
    albedo, normals, depth, coverage = buffers
    faces, places, nearness, corner_normals = surface
    colours, uv, textures, texels, levels = paint
    for row in range(seen.shape[0] // samples):
        for column in range(seen.shape[1] // samples):
            count, nearest = 0, np.inf
            sum_red = sum_green = sum_blue = nx = ny = nz = 0.0
            for y in range(samples * row, samples * (row + 1)):
                for x in range(samples * column, samples * (column + 1)):
                    face = seen[y, x]
                    if face < 0:
                        continue
                    i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
                    a, b, c, area = corner_weights(
                        (places[i, 0] - x, places[i, 1] - y, nearness[i]),
                        (places[j, 0] - x, places[j, 1] - y, nearness[j]),
                        (places[k, 0] - x, places[k, 1] - y, nearness[k]),
                    )
                    red = a * colours[face, 0, 0] + b * colours[face, 1, 0] + c * colours[face, 2, 0]
                    green = a * colours[face, 0, 1] + b * colours[face, 1, 1] + c * colours[face, 2, 1]
                    blue = a * colours[face, 0, 2] + b * colours[face, 1, 2] + c * colours[face, 2, 2]
                    texture = textures[face]
                    if texture >= 0:
                        ub, vb = uv[face, 1, 0] - uv[face, 0, 0], uv[face, 1, 1] - uv[face, 0, 1]
                        uc, vc = uv[face, 2, 0] - uv[face, 0, 0], uv[face, 2, 1] - uv[face, 0, 1]
                        texel_area = (ub * vc - vb * uc) * levels[texture, 0, 1] * levels[texture, 0, 2]
                        u, v = uv[face, 0, 0] + b * ub + c * uc, uv[face, 0, 1] + b * vb + c * vc
                        shown = filtered(texels, levels, texture, u, v, math.sqrt(abs(texel_area / area)))
                        red, green, blue = red * shown[0] / 255, green * shown[1] / 255, blue * shown[2] / 255
                    sum_red, sum_green, sum_blue = sum_red + red, sum_green + green, sum_blue + blue
                    # With y down, a face that is seen from its front has a negative area.
                    if area > 0:
                        a, b, c = -a, -b, -c
                    for corner, weight in enumerate((a, b, c)):
                        nx += weight * corner_normals[face, corner, 0]
                        ny += weight * corner_normals[face, corner, 1]
                        nz += weight * corner_normals[face, corner, 2]
                    count, nearest = count + 1, min(nearest, sample_depth[y, x])
            if not count:
                continue
            sum_depth, near_count = 0.0, 0
            for y in range(samples * row, samples * (row + 1)):
                for x in range(samples * column, samples * (column + 1)):
                    if sample_depth[y, x] <= nearest * (1 + _SAME_SURFACE_PX / focal_px):
                        sum_depth, near_count = sum_depth + sample_depth[y, x], near_count + 1
            y, x, length = top + row, left + column, max(math.sqrt(nx * nx + ny * ny + nz * nz), 1e-30)
            depth[y, x], coverage[y, x] = sum_depth / near_count, count / samples**2
            for axis, total in enumerate((sum_red, sum_green, sum_blue)):
                albedo[y, x, axis] = min(max(total / count, 0.0), 255.0)
                turned = R_camera_object[axis, 0] * nx + R_camera_object[axis, 1] * ny + R_camera_object[axis, 2] * nz
                normals[y, x, axis] = turned / length
