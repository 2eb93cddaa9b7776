"""Solid scenes with a sensor's depth: things on a table or in a heap, among strangers, toys and prints."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tools.fit.cameras import GREY_SHARE, photographed
from tools.fit.objects import Instance, Subject, Thing
from tools.fit.scenes import FILMED_WEAR, PRESENT, Batch, Example, background, one_of
from tools.fit.sprites import Lamps, drawn, repainted, smooth_field, worn
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.painted import PaintedMesh
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, look_at, roll_matrices, turn_towards
from viewsphere.geometry.similarity import Similarity
from viewsphere.imaging.observation import Observation
from viewsphere.methods.default.probes import ModelKind
from viewsphere.synthetic.piles import Pile
from viewsphere.synthetic.sensor import Sensor

LIBRARY_SIZES, SCENES_PER_LIBRARY = (1, 3, 8, 8, 8), 8
# Of the scenes: heaps of one thing, and those in which things are held in the air.
HEAP_SHARE, HELD_SHARE = 0.15, 0.15
# Depth matters most to bare meshes, so a thing that has one is taken as that this much more often.
BARE_SHARE = 0.4
# What may stand for an absent object, and how often.
STAND_INS = {"toy": 0.07, "print": 0.04, "stretched": 0.05, "repainted": 0.03}
# A real object's size differs from its mesh's by about this share along each axis, and this much in all.
SIDE_ERROR, SIZE_ERROR = 0.015, 0.025
# Light that enters a surface or bounces off the table bends its depth, by up to about this many radii.
MATERIAL_ERROR = 0.04
MAX_CLUTTER = 12
_QUARTER_TURNS = Rotation.create_group("O").as_matrix()


class _Prop(NamedTuple):
    painted: PaintedMesh
    subject: Subject | None = None
    stand_in: str | None = None


def batch(things: Sequence[Thing], photos: Sequence[Path], rng: np.random.Generator) -> Batch:
    """Each thing gets a size of its own."""
    order, size = [things[n] for n in rng.permutation(len(things))], min(rng.choice(LIBRARY_SIZES), len(things) - 1)
    usual, props = np.exp(rng.uniform(-0.7, 0.2)), []
    for thing in order[:size]:
        scale, subject = usual * np.exp(rng.uniform(-0.35, 0.35)), one_of(thing.subjects, rng)
        if rng.random() < BARE_SHARE:
            subject = max(thing.subjects, key=lambda one: one.model.densities.kind == ModelKind.BARE)
        subject = subject._replace(model=subject.model.moved(Similarity.scaling(scale), "m"))
        props.append(_Prop(_scaled(thing.mesh, scale), subject))
    examples = [_scene(props, order[size:], 0.1 * usual, photos, rng) for _ in range(SCENES_PER_LIBRARY)]
    return Batch([prop.subject for prop in props], examples)


def _scaled(painted: PaintedMesh, factors: np.ndarray | float) -> PaintedMesh:
    scaled = replace(painted, mesh=Mesh(painted.mesh.vertices * factors, painted.mesh.faces))
    # These take longer to make than a drawing does, and change little or not at all.
    vars(scaled).update(normals=painted.normals, mipmaps=painted.mipmaps)
    return scaled


def _cast(library: list[_Prop], others: list[Thing], radius: float, rng: np.random.Generator) -> list[_Prop]:
    props = []
    for prop in library:
        is_bare = prop.subject.model.densities.kind == ModelKind.BARE
        painted = repainted(prop.painted, rng) if is_bare and rng.random() < 0.7 else prop.painted
        change = rng.choice([*STAND_INS, "none"], p=[*STAND_INS.values(), 1 - sum(STAND_INS.values())])
        if rng.random() < PRESENT:
            props.append(prop._replace(painted=_scaled(painted, rng.normal(rng.normal(1, SIZE_ERROR), SIDE_ERROR, 3))))
        elif change == "toy":
            factor = np.exp(rng.choice([-1, 1]) * rng.uniform(0.2, 0.6))
            props.append(_Prop(_scaled(painted, factor), prop.subject, change))
        elif change == "stretched":
            factors = np.exp(rng.permutation([1, 0, -1]) * rng.uniform(0.2, 0.4))
            props.append(_Prop(_scaled(painted, factors), prop.subject, change))
        elif change == "print" or (change == "repainted" and not is_bare):
            props.append(_Prop(painted if change == "print" else repainted(painted, rng), prop.subject, change))
    for _ in range(rng.integers(2, 6)):
        props.append(_Prop(_scaled(one_of(others, rng).mesh, 10 * radius * np.exp(rng.normal(0.1, 0.35)))))
    return [props[n] for n in rng.permutation(len(props))]


def _scene(
    library: list[_Prop], others: list[Thing], radius: float, photos: Sequence[Path], rng: np.random.Generator
) -> Example:
    camera = Camera.centred(640, 480, np.exp(rng.uniform(np.log(400), np.log(1100))))
    distance = np.clip(camera.fx * radius / np.exp(rng.uniform(np.log(32), np.log(125))), 0.5, 1.7)
    kind, elevation = rng.random(), np.radians(rng.uniform(22, 75))
    if is_heap := kind < HEAP_SHARE:
        part = one_of(library, rng)
        if part.subject.model.densities.kind == ModelKind.BARE:
            part = part._replace(painted=repainted(part.painted, rng))
        props, radius, elevation = [part] * rng.integers(4, 10), part.painted.mesh.radius, rng.uniform(1.1, 1.5)
    else:
        props = _cast(library, others, radius, rng)
    spread, pile, poses = radius * np.sqrt(len(props)) * (0.5 if is_heap else rng.uniform(0.8, 1.4)), Pile(1.4), []
    for prop in props:
        upright = np.eye(3) if rng.random() < 0.6 else one_of(_QUARTER_TURNS, rng)
        turns = Rotation.random(4, rng=rng).as_matrix() if is_heap else roll_matrices(rng.uniform(0, 7, 4)) @ upright
        poses.append(pile.drop(prop.painted.mesh, zip(turns, rng.uniform(-spread, spread, (4, 2)), strict=True)))
        if kind > 1 - HELD_SHARE:
            poses[-1] = poses[-1].moved(np.r_[0, 0, 1.5 * radius, rng.normal(0, 0.4, 3)])
    target = np.r_[rng.normal(0, 0.05 * distance, 2), radius / 2]
    eye = target + max(distance, spread + 4.5 * radius) * np.array([0, -np.cos(elevation), np.sin(elevation)])
    T_camera_world = Pose(roll_matrices(rng.normal(0, 0.15, 1))[0], np.zeros(3)) @ look_at(eye, target)
    z = _room(camera, T_camera_world, spread + radius * rng.uniform(1, 8), rng)
    for _ in range(rng.integers(MAX_CLUTTER)):
        # Only the depth is drawn. The photo behind stands for their colours.
        shape = one_of(others, rng).subjects[0].model.unit_shape
        shape = Mesh(shape.vertices * radius * np.exp(rng.normal(0.3, 0.4, 3)), shape.faces)
        angle, turn = (
            rng.uniform(-0.3, np.pi + 0.3),
            roll_matrices(rng.uniform(0, 7, 1))[0] @ one_of(_QUARTER_TURNS, rng),
        )
        place = (spread + shape.radius) * rng.uniform(1.1, 2) * np.array([np.cos(angle), np.sin(angle)])
        pose = Pose(turn, np.r_[place, -(shape.vertices @ turn[2]).min()])
        z = np.minimum(z, rasterise(shape, camera, T_camera_world @ pose).depth)
    placed = [(prop, T_camera_world @ pose) for prop, pose in zip(props, poses, strict=True)]
    return _photograph(placed, background(photos, camera, rng), z, camera, "heaps" if is_heap else "tables", rng)


def _room(camera: Camera, T_camera_world: Pose, reach: float, rng: np.random.Generator) -> np.ndarray:
    """The depth of a table that reaches this far, of the floor below it, and perhaps of a wall."""
    T = T_camera_world.inverse()
    eye, rays = T.translation, np.float32(camera.rays(np.indices((camera.width, camera.height)).T) @ T.rotation.T)
    with np.errstate(divide="ignore", invalid="ignore"):
        table, floor = (np.where(rays[..., 2] < 0, (level - eye[2]) / rays[..., 2], np.inf) for level in (0, -0.7))
        on_table = np.maximum(*(np.abs(eye[k] + table * rays[..., k]) for k in (0, 1))) < reach
        wall = np.where(rays[..., 1] > 0, (reach + rng.exponential(0.5) - eye[1]) / rays[..., 1], np.inf)
    beyond = np.minimum(floor, wall)
    return np.where(on_table, table, np.where(beyond < rng.uniform(0.3, 5), beyond, np.inf)).astype(np.float32)


def _photograph(
    placed: list[tuple[_Prop, Pose]],
    light: np.ndarray,
    z: np.ndarray,
    camera: Camera,
    source: str,
    rng: np.random.Generator,
) -> Example:
    lamps, owners, shown = Lamps.random(rng), np.full(z.shape, -1), []
    darkness, shadow = rng.uniform(0, 0.5), rng.normal(0, 0.08, 2)
    for prop, pose in sorted(placed, key=lambda pair: -pair[1].translation[2]):
        mesh = prop.painted.mesh
        centre = pose.apply(mesh.centre)
        distance, turn, pixel = np.linalg.norm(centre) / mesh.radius, turn_towards(centre), camera.project(centre)[0]
        reach = 1.45 * (radius_px := camera.fx / distance)
        (left, top), (right, bottom) = np.clip([pixel - reach, pixel + reach], 0, z.shape[::-1]).astype(int)
        if distance < 2.5 or min(right - left, bottom - top) < 4:
            continue
        is_filmed = prop.subject and prop.subject.model.densities.kind == ModelKind.FILMED
        sprite = drawn(prop.painted, turn.T @ pose.rotation, distance, radius_px, lamps, rng.uniform(0, 0.9) ** 2)
        sprite = worn(sprite, FILMED_WEAR if is_filmed else 1, rng) if prop.subject else sprite
        part, window = camera.cropped(left, top, right - left, bottom - top), np.s_[top:bottom, left:right]
        warp = part.matrix @ turn @ np.linalg.inv(sprite.camera.matrix)
        covered, cover = (
            cv2.warpPerspective(plane, warp, (part.width, part.height))
            for plane in (sprite.colours * sprite.cover[..., None], sprite.cover)
        )
        own = rasterise(mesh, part, pose).depth
        bends = cv2.resize(smooth_field(16, 5, 1, rng), own.shape[::-1]) + np.float32(rng.normal(0, 0.7))
        own = own + bends * np.float32(MATERIAL_ERROR * mesh.radius * rng.random())
        if prop.stand_in == "print":
            normal = turn @ np.r_[rng.normal(0, 0.25, 2), 1]
            own = rng.uniform(0.6, 0.95) * (normal @ centre) / (part.rays(np.indices(own.shape[::-1]).T) @ normal)
        in_front = cv2.erode(np.float32(own), np.ones((5, 5), np.uint8)) < z[window]
        cover, covered = cover * in_front, covered * in_front[..., None]
        hard = cv2.warpAffine(cover, np.c_[np.eye(2), shadow * radius_px], cover.shape[::-1])
        soft = cv2.blur(hard, (int(radius_px / 6) + 1,) * 2)
        light[window] = light[window] * ((1 - cover) * (1 - darkness * soft))[..., None] + covered
        owners[window][own < z[window]], z[window] = len(shown), np.minimum(z[window], own)
        shown.append((prop, pose, max(sprite.cover.sum(), 1)))
    instances = [
        Instance(prop.subject.thing, pose, min((owners == n).sum() / area, 1), None, bool(prop.stand_in))
        for n, (prop, pose, area) in enumerate(shown)
        if prop.subject and prop.stand_in not in ("toy", "print")
    ]
    image = photographed(light, rng.uniform(0, 1), rng.random() < GREY_SHARE / 2, rng)
    depth = Sensor.random(rng).measured(z, image, camera, rng)
    return Example(Observation(image, camera, depth=depth), instances, source)
