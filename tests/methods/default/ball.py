"""A ball with a colour for each octant. Its pictures and probes follow from geometry, with nothing learned."""

import cv2
import numpy as np

from tests.methods.default import plain
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector, sphere_directions, turn_towards
from viewsphere.imaging.observation import Observation
from viewsphere.methods.default.prepared import PreparedImage
from viewsphere.methods.default.probes import COLOUR, COLUMNS, NORMAL, POINT, SPAN, STEP, TRUST, Resolution
from viewsphere.methods.default.rendering import Rendering, radius_px

RADIUS = 0.9
OCTANTS = np.array(
    [[170, 60, 50], [60, 140, 70], [70, 80, 170], [180, 170, 70],
     [150, 80, 160], [80, 160, 170], [190, 120, 60], [60, 60, 70]]
)  # fmt: skip
WALL = 225, 225, 215
CAMERA = Camera.centred(240, 180, 260)
# Off the camera's axis, where a pinhole's picture and the pyramid differ.
TRUTH = Pose(rotation_from_vector((0.7, -0.5, 0.3)), (1.0, -0.5, 6.0))
RESOLUTION = Resolution(size=96, outline=60, inner=60, area=60)


def colour_at(points):
    return OCTANTS[(points > 0) @ (4, 2, 1)]


def surface(camera, T_camera_unit):
    """For each pixel: the point of the ball in the unit frame, its depth, and whether there is one."""
    rays = camera.rays(np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height))))
    rays, centre = rays / np.linalg.norm(rays, axis=2, keepdims=True), T_camera_unit.translation
    half_chord_squared = (rays @ centre) ** 2 - centre @ centre + RADIUS**2
    points = rays * (rays @ centre - np.sqrt(half_chord_squared.clip(0)))[..., None]
    return T_camera_unit.inverse().apply(points), points[..., 2], half_chord_squared > 0


def photo(light=plain.NO_LIGHT, T_camera_unit=TRUTH):
    points, _, shows = surface(CAMERA.resized(3 * CAMERA.width, 3 * CAMERA.height), T_camera_unit)
    large = np.full((*shows.shape, 3), WALL, float)
    large[shows] = plain.lit_rgb(colour_at(points[shows]), points[shows], light)
    return cv2.resize(large, (CAMERA.width, CAMERA.height), interpolation=cv2.INTER_AREA).round().astype(np.uint8)


def prepared(image):
    return PreparedImage.of(Observation(image, CAMERA))


def facing(T_camera_unit=TRUTH):
    """The rotation of a camera at the same place that looks at the ball, and its distance."""
    centre = T_camera_unit.translation
    return turn_towards(centre).T @ T_camera_unit.rotation, float(np.linalg.norm(centre))


def rendering():
    (rotation, distance), size = facing(), RESOLUTION.size
    camera = Camera.centred(size, size, radius_px(size) * distance)
    points, depth, shows = surface(camera, Pose(rotation, (0, 0, distance)))
    mean = (np.dstack([colour_at(points), np.full(shows.shape, 255)]) * shows[..., None]).astype(np.uint8)
    depth = np.where(shows, depth, np.inf).astype(np.float32)
    return Rendering(mean, np.zeros_like(depth), depth, np.ascontiguousarray(rotation), distance)


def probes(T_camera_unit=TRUTH):
    """In rows, for a camera at this pose."""
    (rotation, distance), (_, outline, inner, area) = facing(T_camera_unit), RESOLUTION
    towards, height = -rotation[2], RADIUS**2 / distance
    angles = 2 * np.pi * np.arange(outline) / outline
    outwards = np.c_[np.cos(angles), np.sin(angles)] @ rotation[:2]
    rim = height * towards + np.sqrt(RADIUS**2 - height**2) * outwards
    spread = RADIUS * sphere_directions(400)
    # The three circles between the octants, clear of the outline and of each other.
    axes = np.eye(3)[np.arange(len(spread)) % 3]
    seams = RADIUS * _unit(spread * (1 - axes))
    clear = np.flatnonzero((seams @ towards > 0.5) & (np.sort(abs(seams))[:, 1] > 0.2))[:inner]
    seams, across = seams[clear], _unit(axes[clear] - np.outer(axes[clear] @ towards, towards))
    behind, ahead = (plain.log_colour(colour_at(seams + side * axes[clear])) for side in (-0.01, 0.01))
    patches = spread[(spread @ towards > 0.4) & (abs(spread).min(1) > 0.06)][:area]
    rows = np.zeros((RESOLUTION.rows, COLUMNS), np.float32)
    for start, points, normals, colours, steps, trust in (
        (0, rim, outwards, plain.log_colour(colour_at(rim + 0.1 * towards)), 0, 0.7),
        (outline, seams, across, behind, ahead - behind, 0.8),
        (outline + inner, patches, 0, plain.log_colour(colour_at(patches)), 0, 1),
    ):
        part = rows[start : start + len(points)]
        for column, values in ((POINT, points), (NORMAL, normals), (COLOUR, colours), (STEP, steps)):
            part[:, column : column + 3] = values
        part[:, TRUST], part[:, SPAN] = trust, 0.04
    return rows


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
