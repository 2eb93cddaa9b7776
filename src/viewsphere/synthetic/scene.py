"""Objects on a table under a lamp, and pictures of them with their true poses and masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import draw_faces, rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, look_at
from viewsphere.geometry.view import View
from viewsphere.synthetic.shading import SAMPLES, paint_faces, paint_room
from viewsphere.synthetic.solids import PRINTED, Solid
from viewsphere.synthetic.textures import TEXTURE_SIZE, printed_texture

Backdrop = Literal["textured", "plain", "black"]
"""A printed table in a printed room, a plain table in such a room, or black cloth all round."""

BLACK_LEVEL = 8
# Rooms are drawn from this many prints, because making one takes as long as several pictures.
ROOM_PRINTS = 8
OBJECT_TEXELS_PER_M = 2000
SHADOW_SIZE = 384
LENS_BLUR_PX = 0.55
# Motion blur averages pictures this far apart, up to this many.
BLUR_STEP_PX, MAX_BLUR_STEPS = 1.5, 9


@dataclass(frozen=True)
class Lighting:
    direction: tuple[float, float, float] = (0.45, -0.3, 0.84)
    """Towards the lamp, in the world."""
    direct: float = 0.6
    ambient: float = 0.5
    tint: tuple[float, float, float] = (1.0, 1.0, 1.0)

    @staticmethod
    def random(rng: np.random.Generator) -> "Lighting":
        """From any side and 30° to 75° up, with another strength and colour."""
        azimuth, elevation = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(30, 75))
        direction = (np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation))
        warmth = rng.uniform(-0.07, 0.07)
        return Lighting(direction, rng.uniform(0.4, 0.75), rng.uniform(0.35, 0.6), (1 + warmth, 1.0, 1 - warmth))


@dataclass(frozen=True, eq=False)
class Picture:
    image: np.ndarray
    camera: Camera
    T_camera_world: Pose
    labels: np.ndarray
    """The position in the scene of the solid at each pixel's centre (height, width), or -1."""
    scene: "Scene"

    def view(self, index: int = 0, frame: int = 0) -> View:
        """The picture as a view of one of the scene's solids."""
        T_camera_object = self.T_camera_world @ self.scene.T_world_objects[index]
        occluded = len(self.scene.solids) > 1 and self.hidden_share(index) > 0.01
        return View(self.image, self.camera, T_camera_object, self.labels == index, frame, occluded)

    def depth(self) -> np.ndarray:
        """True z (height, width) of the solids, and of a table without end. Above its horizon it is infinite."""
        T_world_camera, camera = self.T_camera_world.inverse(), self.camera
        down = -camera.rays(np.indices((camera.width, camera.height)).T) @ T_world_camera.rotation[2]
        table = np.where(down > 0, T_world_camera.translation[2] / np.maximum(down, 1e-9), np.inf)
        return np.minimum(table, rasterise(self.scene.mesh, camera, self.T_camera_world).depth, dtype=np.float32)

    def hidden_share(self, index: int = 0) -> float:
        """How much of a solid's outline other solids cover."""
        T_camera_object = self.T_camera_world @ self.scene.T_world_objects[index]
        outline = rasterise(self.scene.solids[index].mesh, self.camera, T_camera_object).mask
        return float((self.labels[outline] != index).sum() / max(outline.sum(), 1))


class Scene:
    """Solids, each with its `T_world_object`. The table top is the world's z = 0, and `seed` picks the room."""

    def __init__(
        self,
        placed: Sequence[tuple[Solid, Pose]],
        backdrop: Backdrop = "textured",
        light: Lighting = Lighting(),
        seed: int = 0,
    ) -> None:
        self.solids, self.T_world_objects = [solid for solid, _ in placed], [T for _, T in placed]
        self.backdrop, self.light = backdrop, light
        starts = np.cumsum([0] + [len(solid.mesh.vertices) for solid in self.solids])
        self.mesh = Mesh(
            np.concatenate([T.apply(solid.mesh.vertices) for solid, T in placed]),
            np.concatenate([solid.mesh.faces + start for solid, start in zip(self.solids, starts, strict=False)]),
        )
        self._owners = np.repeat(np.arange(len(placed), dtype=np.int16), [len(s.mesh.faces) for s in self.solids])
        self._towards_lamp = np.divide(light.direction, np.linalg.norm(light.direction))
        self._choose_materials(np.random.default_rng([seed, 4]))
        self._cast_shadows()
        normals = np.concatenate([solid.normals @ T.rotation.T for solid, T in placed])
        # Looking the shadow up a little outside the surface keeps a face from shading itself.
        outside = self.mesh.vertices[self.mesh.faces] + normals * (4 * self.mesh.radius / SHADOW_SIZE)
        in_shadow_map = outside @ self._world_to_shadow[:, :3].T + self._world_to_shadow[:, 3]
        self._attributes = np.dstack([np.concatenate([_texels(s) for s in self.solids]), normals, in_shadow_map])

    def render(
        self, camera: Camera, T_camera_world: Pose, seed: int = 0, noise: float = 2.0, motion: np.ndarray | None = None
    ) -> Picture:
        """One picture. `noise` is in grey levels. `motion` is the twist (6,) during the exposure, which blurs it."""
        pinhole, lookup = _pinhole_for(camera)
        image, labels = self._draw(pinhole, T_camera_world)
        if motion is not None:
            moved_px = camera.fx * (np.linalg.norm(motion[:3] / np.linalg.norm(T_camera_world.translation)))
            moved_px += 0.5 * camera.fx * np.linalg.norm(motion[3:])
            half = min(int(moved_px / BLUR_STEP_PX / 2 + 0.5), MAX_BLUR_STEPS // 2)
            total = image.astype(np.uint16)
            for step in [*range(-half, 0), *range(1, half + 1)]:
                total += self._draw(pinhole, T_camera_world.moved(motion * step / (2 * half + 1)))[0]
            image = cv2.convertScaleAbs(total, alpha=1 / (2 * half + 1))
        if lookup is not None:
            image = cv2.remap(image, lookup[0], lookup[1], cv2.INTER_LINEAR)
            labels = cv2.remap(labels, lookup[0], lookup[1], cv2.INTER_NEAREST)
        image = cv2.GaussianBlur(image, (3, 3), LENS_BLUR_PX)
        if noise:
            grain = _grain(image.size, noise)
            start = np.random.default_rng([seed, 5]).integers(len(grain) - image.size)
            image = cv2.add(image, grain[start : start + image.size].reshape(image.shape), dtype=cv2.CV_8U)
        return Picture(image, camera, T_camera_world, labels, self)

    def _choose_materials(self, rng: np.random.Generator) -> None:
        prints = (
            []
            if self.backdrop == "black"
            else [printed_texture(int(n), True) for n in rng.permutation(ROOM_PRINTS)[:2]]
        )
        self._table_colour = rng.uniform(110, 190) + rng.normal(0, 12, 3) if self.backdrop == "plain" else PRINTED
        materials = []
        for solid in self.solids:
            extras = np.tile([solid.gloss, len(prints), 0], (len(solid.colours), 1))
            materials.append(np.c_[solid.colours, extras].astype(float))
            prints += [printed_texture(solid.print_seed, False)] if (solid.colours < 0).any() else []
        self._materials = np.concatenate(materials)
        self._textures = np.array(prints) if prints else np.zeros((1, 1), np.uint32)

    def _cast_shadows(self) -> None:
        """Draw the solids as the lamp sees them: the depth shades the solids, and the softened outline the table."""
        mesh = self.mesh
        # From so far away, the rasteriser's perspective interpolation of depth is linear.
        self._world_to_shadow = look_at(mesh.centre + 100 * self._towards_lamp, mesh.centre).matrix[:3]
        self._world_to_shadow[:2] *= 0.46 * SHADOW_SIZE / mesh.radius
        self._world_to_shadow[:2, 3] += SHADOW_SIZE / 2
        seen = mesh.vertices @ self._world_to_shadow[:, :3].T + self._world_to_shadow[:, 3]
        self._shadow_depth, faces = draw_faces(
            seen[:, :2].copy(), seen[:, 2].copy(), mesh.faces, SHADOW_SIZE, SHADOW_SIZE
        )
        lit = cv2.GaussianBlur((faces < 0).astype(np.float32), (13, 13), 3)
        self._table_light = np.sqrt(self.light.ambient + self.light.direct * max(self._towards_lamp[2], 0) * lit)
        self._table_light = self._table_light.astype(np.float32)

    def _draw(self, camera: Camera, T_camera_world: Pose) -> tuple[np.ndarray, np.ndarray]:
        image = np.full((camera.height, camera.width, 3), BLACK_LEVEL, np.uint8)
        labels = np.full(image.shape[:2], -1, np.int16)
        eye, tint = T_camera_world.inverse().translation, np.array(self.light.tint, float)
        if self.backdrop != "black":
            pixel_to_ray = T_camera_world.rotation.T @ np.linalg.inv(camera.matrix)
            table = np.array(self._table_colour, float), self._world_to_shadow, self._table_light
            paint_room(image, pixel_to_ray, eye, self._textures, *table, tint)

        points = T_camera_world.apply(self.mesh.vertices)
        pixels, in_front = camera.project(points)
        left, top = np.clip(np.floor(pixels.min(0)), 0, image.shape[1::-1]).astype(int)
        right, bottom = np.clip(np.ceil(pixels.max(0)) + 1, 0, image.shape[1::-1]).astype(int)
        samples = (pixels - (left, top)) * SAMPLES + SAMPLES // 2
        shown = (_signed_areas(samples[self.mesh.faces]) < 0) & in_front[self.mesh.faces].all(1)
        if not shown.any():
            return image, labels
        faces, attributes, materials = self.mesh.faces[shown], self._attributes[shown], self._materials[shown]
        _, seen = draw_faces(samples, points[:, 2].copy(), faces, SAMPLES * (right - left), SAMPLES * (bottom - top))
        corners = np.dstack([samples[faces], 1 / points[faces, 2]])
        materials[:, 5] = SAMPLES * np.sqrt(np.abs(_signed_areas(attributes) / _signed_areas(corners)))
        halfway = self._towards_lamp + (eye - self.mesh.centre) / np.linalg.norm(eye - self.mesh.centre)
        strengths = (self.light.direct, self.light.ambient, 0)
        lighting = np.array([self._towards_lamp, halfway / max(np.linalg.norm(halfway), 1e-9), tint, strengths])
        paint_faces(
            image, left, top, seen, corners, attributes, materials, self._textures, self._shadow_depth, lighting
        )
        centres = seen[SAMPLES // 2 :: SAMPLES, SAMPLES // 2 :: SAMPLES]
        labels[top:bottom, left:right] = np.append(self._owners[shown], np.int16(-1))[centres]
        return image, labels


def _texels(solid: Solid) -> np.ndarray:
    """The print is projected along the axis nearest each face's normal, from another region for each of six sides."""
    normals = solid.normals.sum(1)
    axis = np.abs(normals).argmax(1)
    side = 2 * axis + (normals[np.arange(len(axis)), axis] < 0)
    across = np.array([[1, 2], [0, 2], [0, 1]])[axis]
    flat = np.take_along_axis(solid.mesh.vertices[solid.mesh.faces], across[:, None], 2)
    return flat * OBJECT_TEXELS_PER_M + TEXTURE_SIZE * np.c_[(side % 3 + 0.5) / 3, (side // 3 + 0.5) / 2][:, None]


def _signed_areas(corners: np.ndarray) -> np.ndarray:
    b, c = corners[:, 1, :2] - corners[:, 0, :2], corners[:, 2, :2] - corners[:, 0, :2]
    return b[:, 0] * c[:, 1] - b[:, 1] * c[:, 0]


@lru_cache(maxsize=4)
def _grain(size: int, noise: float) -> np.ndarray:
    """Pictures take their noise from a random place in this, which is far quicker than drawing it afresh."""
    return np.rint(noise * np.random.default_rng(0).standard_normal(size + 2**20, np.float32)).astype(np.int8)


@lru_cache(maxsize=4)
def _pinhole_for(camera: Camera) -> tuple[Camera, np.ndarray | None]:
    """A camera without distortion that sees as much, and where to look each pixel up in its image (2, h, w)."""
    if not (camera.distortion or camera.fisheye):
        return camera, None
    grid = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)))
    pixels = camera.rays(grid)[..., :2] * (camera.fx, camera.fy)
    low, high = np.floor(pixels.min((0, 1))) - 1, np.ceil(pixels.max((0, 1))) + 2
    width, height = high - low
    pinhole = Camera(width, height, camera.fx, camera.fy, -low[0], -low[1])
    return pinhole, np.ascontiguousarray(np.moveaxis(pixels - low, -1, 0), np.float32)
