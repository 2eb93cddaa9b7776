"""One object's picture, ready to be laid into a scene: drawn from a mesh or cut from a view, and perhaps altered."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.mesh.draw import draw_mesh
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.painted import PaintedMesh
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View

# A sprite's half width over the object's radius.
MARGIN = 1.3
GAMMA = 2.2
# The mean share of white light that a real surface adds to a scan's colour.
VEIL = 0.008
# In grey levels: the mean step between neighbours of an object with a print, and the mean chroma of a colourful one.
PRINTED, COLOURFUL = 6, 45


class Sprite(NamedTuple):
    """As a camera sees it that looks at the object's centre."""

    colours: np.ndarray
    """float32 sRGB, which may pass 255."""
    cover: np.ndarray
    camera: Camera
    T_camera_object: Pose


class Lamps(NamedTuple):
    directions: np.ndarray
    """Towards each (n, 3)."""
    strengths: np.ndarray
    """RGB (n, 3)."""
    ambient: float

    @staticmethod
    def random(rng: np.random.Generator) -> "Lamps":
        """Mostly on the camera's side, in its axes."""
        directions = rng.normal((0, -0.5, -0.7), 0.7, (2, 3))
        ambient = rng.uniform(0.06, 0.6)
        strengths = (1.5 - 1.5 * ambient) * rng.dirichlet([1, 1])[:, None] * np.exp(rng.normal(0, 0.08, (2, 3)))
        return Lamps(directions / np.linalg.norm(directions, axis=1, keepdims=True), strengths, ambient)


def drawn(
    painted: PaintedMesh, rotation: np.ndarray, distance: float, radius_px: float, lamps: Lamps, gloss: float
) -> Sprite:
    """`distance` is in radii."""
    mesh, size = painted.mesh, int(2 * MARGIN * radius_px)
    camera = Camera.centred(size, size, radius_px * distance)
    T_camera_object = Pose(rotation, (0, 0, distance * mesh.radius) - rotation @ mesh.centre)
    albedo, normals, depth, cover = draw_mesh(painted, camera, T_camera_object, 2 if radius_px < 70 else 1)
    on = cover > 0
    halfway = lamps.directions - (0, 0, 1)
    halfway /= np.linalg.norm(halfway, axis=1, keepdims=True)
    # What lies deeper than its surroundings gets less light.
    relief = np.where(on, depth / np.float32(mesh.radius) - np.float32(distance), np.float32(0))
    hollow = (relief - cv2.blur(relief, (size // 6 + 1,) * 2) / (cv2.blur(cover, (size // 6 + 1,) * 2) + 1e-3))[on]
    in_the_open = lamps.ambient + np.maximum(normals[on] @ lamps.directions.T, 0) @ lamps.strengths
    diffuse = in_the_open / (1 + 6 * hollow.clip(0, 0.3)[:, None])
    shine = 2 * gloss * np.maximum(normals[on] @ halfway.T, 0) ** (8 + 60 * gloss) @ lamps.strengths
    colours = np.zeros_like(albedo)
    colours[on] = 255 * ((albedo[on] / 255) ** GAMMA * diffuse + shine) ** (1 / GAMMA)
    return Sprite(colours, cover, camera, T_camera_object)


def cut_out(view: View, shape: Mesh, radius_px: float, rng: np.random.Generator) -> Sprite:
    """With some light from one side."""
    size = int(2 * MARGIN * radius_px)
    crop = view.facing(shape.centre, MARGIN * shape.radius, size)
    cover = (2 * cv2.GaussianBlur(np.float32(crop.mask), (0, 0), 0.8) - 1).clip(0, 1)
    slope = np.indices((size, size)).T @ rng.normal(0, 0.3, 2) / size
    light = np.exp(slope - slope.mean(), dtype=np.float32)[..., None]
    return Sprite(crop.image * light, cover, crop.camera, crop.T_camera_object)


def worn(sprite: Sprite, most: float, rng: np.random.Generator) -> Sprite:
    """A real object differs a little from its mesh in shape and colour, and shadows fall on it. `most` is up to 1."""
    size, wear = len(sprite.cover), most * rng.random()
    shade = smooth_field(size, 5, 1, rng) * 0.25 * wear + smooth_field(size, 4, 3, rng) * 0.06 * wear
    shade += smooth_field(size, int(rng.integers(8, 40)), 1, rng) * rng.uniform(0, 0.09 * most) + rng.normal(
        0, 0.05 * most, 3
    )
    # Paint is never quite where a scan has it, and a scan has lost some of its contrast.
    colours = _warped(sprite, rng.uniform(0, 0.025 * most), rng)
    colours = np.where(colours.cover[..., None] > 0.5, colours.colours, sprite.colours)
    colours = 128 * (colours.clip(0) / 128) ** np.float32(1 + most * rng.uniform(-0.1, 0.35)) * np.exp(shade)
    grey = colours.mean(2, keepdims=True)
    saturation, gain = np.float32(np.exp(rng.normal(0, 0.25 * most))), np.float32(np.exp(rng.normal(0, 0.2)))
    colours = (grey + saturation * (colours - grey)).clip(0) * gain
    # Any real surface also reflects a little white, which a scan's colours often lack.
    veil = np.float32(most * rng.exponential(VEIL) * 255**GAMMA)
    colours = (colours**GAMMA + veil) ** (1 / GAMMA)
    if rng.random() < 0.4:
        darkness = np.float32(rng.uniform(0.15, 0.45))
        colours *= 1 - darkness * (smooth_field(size, 3, 1, rng) * rng.uniform(3, 20)).clip(0, 1)
    return _warped(sprite._replace(colours=colours), 0.025 * wear, rng)


def look_alike(sprite: Sprite, colour_shows: bool, print_shows: bool, rng: np.random.Generator) -> Sprite:
    """Another object that shares much with this one, and differs in a way that can be seen."""
    core = cv2.erode(np.uint8(sprite.cover > 0.99), np.ones((5, 5), np.uint8)) > 0
    changes = ["shape"]
    if core.sum() > 100:
        small = sprite.colours
        steps = np.abs(np.roll(small, len(small) // 100 + 1, 1) - small).max(2)
        changes += ["hue"] * int(colour_shows and np.ptp(small[core], axis=1).mean() > COLOURFUL)
        changes += ["mirror", "erased"] * int(print_shows and np.median(steps[core]) > PRINTED)
        changes += ["print"] * print_shows
    change, colours, size = rng.choice(changes), sprite.colours, len(sprite.cover)
    if change == "mirror":
        return sprite._replace(colours=colours[:, ::-1].copy(), cover=sprite.cover[:, ::-1].copy())
    if change == "shape":
        return _warped(sprite, rng.uniform(0.08, 0.14), rng)
    if change == "hue":
        turned = np.roll(colours, rng.choice([1, 2]), 2)
        colours = colours + np.float32(rng.uniform(0.5, 1)) * (turned - colours)
    else:
        width = (size // 8 + 1,) * 2
        cover = sprite.cover[..., None]
        colours = cv2.blur(colours * cover, width) / (cv2.blur(cover, width)[..., None] + 1e-3)
    if change == "print":
        blotches = smooth_field(size, int(rng.integers(6, 24)), 1, rng) > rng.uniform(-0.2, 0.6)
        colours = np.where(blotches, colours * np.float32(rng.uniform(0.2, 0.6, 3)), colours * np.float32(1.2))
    return _warped(sprite._replace(colours=colours), rng.uniform(0, 0.04), rng)


def repainted(painted: PaintedMesh, rng: np.random.Generator) -> PaintedMesh:
    """In one colour, as a part is of which there is only a bare mesh."""
    colour = (rng.uniform(35, 220) * np.exp(rng.normal(0, 1, 3) * rng.exponential(0.3))).clip(10, 240)
    plain = PaintedMesh.plain(painted.mesh)
    return replace(plain, colours=np.full_like(plain.colours, colour))


def smooth_field(size: int, knots: int, channels: int, rng: np.random.Generator) -> np.ndarray:
    field = rng.standard_normal((knots, knots, channels), np.float32)
    return cv2.resize(field, (size, size), interpolation=cv2.INTER_CUBIC).reshape(size, size, channels)


def _warped(sprite: Sprite, radii: float, rng: np.random.Generator) -> Sprite:
    size = len(sprite.cover)
    shifts = smooth_field(size, int(rng.integers(4, 8)), 2, rng) * radii * size / 2 / MARGIN
    places = np.float32(np.indices((size, size)).T + shifts)
    covered, cover = (
        cv2.remap(part, np.ascontiguousarray(places), None, cv2.INTER_LINEAR)
        for part in (sprite.colours * sprite.cover[..., None], sprite.cover)
    )
    return sprite._replace(colours=covered / (cover[..., None] + 1e-6), cover=cover)
