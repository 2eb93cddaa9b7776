"""Ready-made clips, training views and cluttered scenes, each with its true poses and masks."""

from collections.abc import Sequence

import numpy as np

from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.pose import Pose, look_at, rotation_from_vector
from viewsphere.geometry.view import View
from viewsphere.synthetic.objects import plain_object, textured_object
from viewsphere.synthetic.scene import Backdrop, Lighting, Picture, Scene
from viewsphere.synthetic.solids import Solid, assemble, box

VGA = Camera.centred(640, 480, 600)
# The seeds of the default distractors, well away from those that callers give their own objects.
DISTRACTOR_SEEDS = (901, 902, 903)


def standing(solid: Solid, x: float = 0, y: float = 0, turn: float = 0) -> Pose:
    """`T_world_object` of a solid that stands upright on the table."""
    return Pose(rotation_from_vector((0, 0, turn)), np.array([x, y, -solid.mesh.bounds[0, 2]]))


def distance_for(solid: Solid, camera: Camera, fill: float) -> float:
    """From where the solid's bounding sphere spans this share of the image's shorter side."""
    return 2 * solid.mesh.radius * camera.fx / (fill * min(camera.width, camera.height))


def looking_from(
    target: np.ndarray, distance: float, azimuth: float, elevation: float, turn: Sequence[float] = (0, 0, 0)
) -> Pose:
    """`T_camera_world` of an upright camera aimed at `target`, then rolled by turn[2] and swung by turn[:2]."""
    direction = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    rotation = rotation_from_vector((turn[0], turn[1], 0)) @ rotation_from_vector((0, 0, turn[2]))
    return Pose(rotation, np.zeros(3)) @ look_at(target + distance * direction, target)


def handheld_path(
    target: np.ndarray,
    distance: float,
    frames: int,
    seed: int = 0,
    turns: float = 1.0,
    elevation_deg: tuple[float, float] = (20, 50),
    shake: float = 1.0,
    waves: float = 2.0,
) -> list[Pose]:
    """`T_camera_world` on a walk round `target` that rises and falls `waves` times a turn, at an uneven pace."""
    rng = np.random.default_rng([seed, 6])
    time = np.arange(frames)

    def wander(count: int, shortest: float, longest: float) -> np.ndarray:
        """Smooth signals (count, frames) of unit spread, with periods in this range of frames."""
        periods, phases = rng.uniform(shortest, longest, (count, 4, 1)), rng.uniform(0, 2 * np.pi, (count, 4, 1))
        return np.sin(2 * np.pi * time / periods + phases).sum(1) / np.sqrt(2)

    pace, reach = wander(2, 50, 140)
    walked = 2 * np.pi * turns * np.cumsum(1 + 0.15 * pace) / np.sum(1 + 0.15 * pace)
    start, phase = rng.uniform(0, 2 * np.pi, 2)
    elevations = np.radians(np.interp(np.sin(waves * walked + phase), (-1, 1), elevation_deg))
    aim = shake * (np.radians([[1.0], [1.0], [2.0]]) * wander(3, 40, 110) + np.radians(0.1) * wander(3, 4, 12))
    return [
        looking_from(target, distance * (1 + 0.04 * reach[n]), start + walked[n], elevations[n], aim[:, n].tolist())
        for n in time
    ]


def film(
    scene: Scene, camera: Camera, path: Sequence[Pose], seed: int = 0, noise: float = 2.0, exposure: float = 0.0
) -> list[View]:
    """Views of the scene's first solid. `exposure` is the share of each frame's time that blurs it."""

    def shoot(frame: int) -> View:
        motion = exposure * path[max(frame - 1, 0)].twist_to(path[frame]) if exposure else None
        return scene.render(camera, path[frame], seed * len(path) + frame, noise, motion).view(0, frame)

    return parallel_map(shoot, range(len(path)))


def handheld_clip(
    solid: Solid,
    frames: int = 120,
    camera: Camera = VGA,
    seed: int = 0,
    backdrop: Backdrop = "textured",
    *,
    fill: float = 0.55,
    turns: float = 1.0,
    waves: float = 2.0,
    elevation_deg: tuple[float, float] = (20, 50),
    light: Lighting = Lighting(),  # noqa: B008 (it is frozen)
    noise: float = 2.0,
    exposure: float = 0.0,
) -> list[View]:
    """Every frame of a walk round a solid that stands alone on the table."""
    T_world_object = standing(solid)
    distance = distance_for(solid, camera, fill)
    path = handheld_path(T_world_object.translation, distance, frames, seed, turns, elevation_deg, waves=waves)
    return film(Scene([(solid, T_world_object)], backdrop, light, seed), camera, path, seed, noise, exposure)


def scattered_views(
    solid: Solid,
    count: int,
    camera: Camera = VGA,
    seed: int = 0,
    backdrop: Backdrop = "black",
    *,
    fill: float = 0.55,
    elevation_deg: tuple[float, float] = (15, 75),
    roll_deg: float = 0.0,
    light: Lighting = Lighting(),  # noqa: B008 (it is frozen)
    noise: float = 2.0,
) -> list[View]:
    """Views spread evenly over a band of the sphere, in no useful order, each rolled by up to ±`roll_deg`."""
    rng = np.random.default_rng([seed, 7])
    T_world_object = standing(solid)
    heights = np.interp((np.arange(count) + rng.random()) / count, (0, 1), np.sin(np.radians(elevation_deg)))
    azimuths = rng.uniform(0, 2 * np.pi) + np.pi * (3 - np.sqrt(5)) * np.arange(count)
    rolls = np.radians(rng.uniform(-roll_deg, roll_deg, count))
    distance = distance_for(solid, camera, fill)
    path = [
        looking_from(T_world_object.translation, distance, azimuth, np.arcsin(height), (0, 0, roll))
        for azimuth, height, roll in zip(azimuths, heights, rolls, strict=True)
    ]
    return film(Scene([(solid, T_world_object)], backdrop, light, seed), camera, path, seed, noise)


def cluttered_picture(
    solid: Solid,
    seed: int,
    camera: Camera = VGA,
    backdrop: Backdrop = "textured",
    *,
    distractors: Sequence[Solid] | None = None,
    hidden: float = 0.0,
    fill: tuple[float, float] = (0.28, 0.5),
    elevation_deg: tuple[float, float] = (22, 48),
    roll_deg: float = 180.0,
    light: Lighting | None = None,
    noise: float = 2.0,
) -> Picture:
    """The solid, first in the scene, among distractors: off centre, at any roll, in another room and light.

    Distractors stand where they hardly cover it. A card held in front covers about the share `hidden`.
    """
    rng = np.random.default_rng([seed, 8])
    if distractors is None:
        distractors = [make(n) for n in DISTRACTOR_SEEDS for make in (plain_object, textured_object)]
    x, y = rng.uniform(-0.12, 0.12, 2)
    T_world_object = standing(solid, x, y, rng.uniform(0, 2 * np.pi))
    share = rng.uniform(*fill)
    room = np.array([camera.height, camera.width]) - share * min(camera.width, camera.height)
    swing = np.arctan(rng.uniform(-0.35, 0.35, 2) * np.maximum(room, 0) / camera.fx)
    T_camera_world = looking_from(
        T_world_object.translation,
        distance_for(solid, camera, share),
        rng.uniform(0, 2 * np.pi),
        np.radians(rng.uniform(*elevation_deg)),
        (*swing, np.radians(rng.uniform(-roll_deg, roll_deg))),
    )
    eye = T_camera_world.inverse().translation
    placed = [(solid, T_world_object)]
    for distractor in distractors:
        placed += _place_beside(distractor, placed, eye, rng)
    if hidden:
        placed.append(_card_before(solid, T_world_object, eye, hidden, rng))
    return Scene(placed, backdrop, light or Lighting.random(rng), seed).render(camera, T_camera_world, seed, noise)


def _place_beside(
    solid: Solid, placed: list[tuple[Solid, Pose]], eye: np.ndarray, rng: np.random.Generator
) -> list[tuple[Solid, Pose]]:
    """A free place near the first solid and out of the line of sight to it, if one turns up."""
    target, radius = placed[0][1].translation, placed[0][0].mesh.radius
    sight = (eye - target) / np.linalg.norm(eye - target)
    for _ in range(40):
        x, y = target[:2] + rng.uniform(-3.6, 3.6, 2) * radius
        T = standing(solid, x, y, rng.uniform(0, 2 * np.pi))
        offset = T.translation - target
        gaps = [
            np.linalg.norm((T.translation - U.translation)[:2]) / (solid.mesh.radius + s.mesh.radius) for s, U in placed
        ]
        in_sight = offset @ sight > 0 and np.linalg.norm(np.cross(offset, sight)) < 0.8 * (radius + solid.mesh.radius)
        if min(gaps) > 0.85 and not in_sight:
            return [(solid, T)]
    return []


def _card_before(
    solid: Solid, T_world_object: Pose, eye: np.ndarray, hidden: float, rng: np.random.Generator
) -> tuple[Solid, Pose]:
    """A card that faces the camera and comes in from a random side."""
    radius, size = solid.mesh.radius, 64
    T_eye_world = look_at(eye, T_world_object.translation, up=rng.normal(size=3))
    distance = float(np.linalg.norm(eye - T_world_object.translation))
    camera = Camera.centred(size, size, 0.4 * size * distance / radius)
    columns = np.nonzero(rasterise(solid.mesh, camera, T_eye_world @ T_world_object).mask)[1]
    depth = max(distance - 1.3 * radius, 0.3 * distance)
    edge = (np.quantile(columns, 1 - hidden) - camera.cx) / camera.fx * depth
    card = assemble("card", [box(1400 * radius, 2000 * radius, 2, tuple(rng.uniform(50, 230, 3)))])
    return card, T_eye_world.inverse() @ Pose(np.eye(3), np.array([edge + 0.7 * radius, 0, depth]))
