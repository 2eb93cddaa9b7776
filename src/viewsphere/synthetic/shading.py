"""The renderer's two loops over pixels: the room behind, and the objects in front.

Brightness goes with the square root of the light, which is near enough to a camera's gamma.
"""

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.mesh.raster import corner_weights
from viewsphere.synthetic.textures import TEXTURE_SIZE, sample_print

TABLE_HALF_WIDTH = 0.45
ROOM_HALF_WIDTH = 1.5
# The table top is z = 0, and the room's centre is this far above it.
ROOM_CENTRE_Z = 0.75
SAMPLES = 3
"""Across each pixel of an object. The number is odd so that one sample is the pixel's centre."""


@kernel
def paint_room(
    image: np.ndarray,
    pixel_to_ray: np.ndarray,
    eye: np.ndarray,
    textures: np.ndarray,
    table_colour: np.ndarray,
    world_to_shadow: np.ndarray,
    table_light: np.ndarray,
    tint: np.ndarray,
) -> None:
    """Cast each pixel's ray at the table, which takes texture 0 unless it has a colour, or the room (texture 1)."""
    pixel_angle = np.sqrt(pixel_to_ray[0, 0] ** 2 + pixel_to_ray[1, 0] ** 2 + pixel_to_ray[2, 0] ** 2)
    table_texels, wall_texels = TEXTURE_SIZE / (2 * TABLE_HALF_WIDTH), TEXTURE_SIZE / (4 * ROOM_HALF_WIDTH)
    ex, ey, ez, last = eye[0], eye[1], eye[2], len(table_light) - 1
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            dx = pixel_to_ray[0, 0] * column + pixel_to_ray[0, 1] * row + pixel_to_ray[0, 2]
            dy = pixel_to_ray[1, 0] * column + pixel_to_ray[1, 1] * row + pixel_to_ray[1, 2]
            dz = pixel_to_ray[2, 0] * column + pixel_to_ray[2, 1] * row + pixel_to_ray[2, 2]
            reach = -ez / dz
            x, y = ex + reach * dx, ey + reach * dy
            if ez > 0 and dz < 0 and abs(x) < TABLE_HALF_WIDTH and abs(y) < TABLE_HALF_WIDTH:
                u = world_to_shadow[0, 0] * x + world_to_shadow[0, 1] * y + world_to_shadow[0, 3]
                v = world_to_shadow[1, 0] * x + world_to_shadow[1, 1] * y + world_to_shadow[1, 3]
                gain = table_light[int(min(max(v + 0.5, 0), last)), int(min(max(u + 0.5, 0), last))]
                red, green, blue = table_colour[0], table_colour[1], table_colour[2]
                if red < 0:
                    u, v = (x + TABLE_HALF_WIDTH) * table_texels, (y + TABLE_HALF_WIDTH) * table_texels
                    footprint = reach * pixel_angle * table_texels * (0.5 + 0.5 * reach / ez)
                    red, green, blue = sample_print(textures, 0, u, v, footprint)
            else:
                to_x = (np.copysign(ROOM_HALF_WIDTH, dx) - ex) / dx
                to_y = (np.copysign(ROOM_HALF_WIDTH, dy) - ey) / dy
                to_z = (np.copysign(ROOM_HALF_WIDTH, dz) + ROOM_CENTRE_Z - ez) / dz
                reach = min(to_x, to_y, to_z)
                x, y, z = ex + reach * dx, ey + reach * dy, ez + reach * dz
                # Each wall shows its own quarter of the texture; the floor shows it skewed, so that nothing repeats.
                if reach == to_x:
                    u, v, gain = y + x, z, 0.9
                elif reach == to_y:
                    u, v, gain = x + y, z + 2 * ROOM_HALF_WIDTH, 0.8
                else:
                    u, v, gain = 1.2 * y + 0.5 * x, 0.8 * x, 0.7
                red, green, blue = sample_print(
                    textures, 1, u * wall_texels, v * wall_texels, reach * pixel_angle * wall_texels
                )
            image[row, column, 0] = min(red * gain * tint[0], 255)
            image[row, column, 1] = min(green * gain * tint[1], 255)
            image[row, column, 2] = min(blue * gain * tint[2], 255)


@kernel
def paint_faces(
    image: np.ndarray,
    left: int,
    top: int,
    seen: np.ndarray,
    corners: np.ndarray,
    attributes: np.ndarray,
    materials: np.ndarray,
    textures: np.ndarray,
    shadow_depth: np.ndarray,
    lighting: np.ndarray,
) -> None:
    """Blend the faces `seen` at each sample of a window into the image. A pixel within one face is shaded once.

    `corners` (n_faces, 3, 3) holds sample coordinates and 1/z. `attributes` (n_faces, 3, 8) holds the texel, the
    normal, and the place in the shadow map. `materials` (n_faces, 6) holds the colour, the gloss, the texture, and
    the texels a pixel. The rows of `lighting` are the direction, the half vector, the tint, and the two strengths.
    """
    here, last = np.empty(8), len(shadow_depth) - 2
    for row in range(seen.shape[0] // SAMPLES):
        for column in range(seen.shape[1] // SAMPLES):
            x0, y0 = SAMPLES * column, SAMPLES * row
            differ = 0
            for j in range(SAMPLES):
                for i in range(SAMPLES):
                    differ |= seen[y0 + j, x0 + i] ^ seen[y0, x0]
            if not differ and seen[y0, x0] < 0:
                continue
            first, count = (0, SAMPLES**2) if differ else (SAMPLES**2 // 2, 1)
            sum_red = sum_green = sum_blue = 0.0
            uncovered = count
            for index in range(first, first + count):
                x, y = x0 + index % SAMPLES, y0 + index // SAMPLES
                face = seen[y, x]
                if face < 0:
                    continue
                a, b, c, _ = corner_weights(
                    (corners[face, 0, 0] - x, corners[face, 0, 1] - y, corners[face, 0, 2]),
                    (corners[face, 1, 0] - x, corners[face, 1, 1] - y, corners[face, 1, 2]),
                    (corners[face, 2, 0] - x, corners[face, 2, 1] - y, corners[face, 2, 2]),
                )
                for k in range(8):
                    here[k] = a * attributes[face, 0, k] + b * attributes[face, 1, k] + c * attributes[face, 2, k]
                red, green, blue = materials[face, 0], materials[face, 1], materials[face, 2]
                if red < 0:
                    red, green, blue = sample_print(
                        textures, int(materials[face, 4]), here[0], here[1], materials[face, 5]
                    )
                u, v = min(max(here[5], 0), last), min(max(here[6], 0), last)
                i, j, lit = int(u), int(v), 0.0
                for tap in range(4):
                    if here[7] < shadow_depth[j + tap // 2, i + tap % 2]:
                        lit += (1 - abs(i + tap % 2 - u)) * (1 - abs(j + tap // 2 - v))
                facing = here[2] * lighting[0, 0] + here[3] * lighting[0, 1] + here[4] * lighting[0, 2]
                mirrored = here[2] * lighting[1, 0] + here[3] * lighting[1, 1] + here[4] * lighting[1, 2]
                # More ambient light comes from above and from the lamp's side, so that shaded faces differ too.
                ambient = lighting[3, 1] * (0.75 + 0.15 * here[4] + 0.2 * facing + 0.1 * here[2])
                gain = np.sqrt(ambient + lighting[3, 0] * lit * max(facing, 0))
                shine = 255 * materials[face, 3] * lit * max(mirrored, 0) ** 32
                sum_red += red * gain + shine
                sum_green += green * gain + shine
                sum_blue += blue * gain + shine
                uncovered -= 1
            for channel, total in enumerate((sum_red, sum_green, sum_blue)):
                behind = uncovered * image[top + row, left + column, channel]
                image[top + row, left + column, channel] = min((total * lighting[2, channel] + behind) / count, 255)
