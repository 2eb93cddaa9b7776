"""Pictures of many copies of one object."""

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.synthetic.piles import Pile
from viewsphere.synthetic.scene import Lighting, Picture, Scene
from viewsphere.synthetic.shots import VGA, looking_from, standing
from viewsphere.synthetic.solids import Solid, assemble, box

PER_ROW = 4
# A bin's half width and height, in radii of its parts. Each part tries this many ways to lie.
BIN_HALF_WIDTH, BIN_HEIGHT, TRIES = 2.8, 2.5, 12


def crowded_picture(
    solid: Solid, count: int, seed: int, camera: Camera = VGA, *, touching: bool = False, elevation_deg: float = 55
) -> Picture:
    """Copies in rows: each turned any way, or packed with their bounding boxes touching, facing back or forth."""
    rng = np.random.default_rng([seed, 9])
    sides, turn = np.ptp(solid.mesh.bounds, axis=0)[:2], rng.uniform(0, 2 * np.pi)
    slots = np.c_[np.divmod(np.arange(count), PER_ROW)[::-1]] * (sides if touching else np.hypot(*sides))
    places = (slots - slots.mean(0)) @ rotation_from_vector((0, 0, turn))[:2, :2].T
    turns = turn + np.pi * (rng.integers(2, size=count) if touching else rng.uniform(0, 2, count))
    placed = [(solid, standing(solid, x, y, angle)) for (x, y), angle in zip(places, turns, strict=True)]
    reach = np.linalg.norm(places, axis=1).max() + solid.mesh.radius
    T_camera_world = looking_from(
        placed[0][1].translation * (0, 0, 1),
        2 * reach * camera.fx / min(camera.width, camera.height),
        rng.uniform(0, 2 * np.pi),
        np.radians(elevation_deg),
    )
    return Scene(placed, "textured", Lighting.random(rng), seed).render(camera, T_camera_world, seed)


def binned_picture(solid: Solid, count: int, seed: int, camera: Camera = VGA) -> Picture:
    """Copies dropped into a grey bin, and seen from nearly above. The bin is the scene's last solid."""
    rng, radius = np.random.default_rng([seed, 10]), solid.mesh.radius
    half, height, pile, placed = BIN_HALF_WIDTH * radius, BIN_HEIGHT * radius, Pile(3 * BIN_HALF_WIDTH * radius), []
    for _ in range(count):
        turns = map(rotation_from_vector, rng.normal(0, 2, (TRIES, 3)))
        places = rng.uniform(radius - half, half - radius, (TRIES, 2))
        placed.append((solid, pile.drop(solid.mesh, zip(turns, places, strict=True))))
    wall = box(2000 * half, 4, 1000 * height, (120, 120, 125)).at(0, 1000 * half, 0)
    walls = assemble("bin", [wall.at(0, 0, 0, (0, 0, turn_deg)) for turn_deg in range(0, 360, 90)])
    placed.append((walls, Pose(np.eye(3), np.array([0, 0, height / 2]))))
    distance = 2.4 * half * camera.fx / min(camera.width, camera.height)
    T_camera_world = looking_from(np.array([0, 0, height / 2]), distance, rng.uniform(0, 7), rng.uniform(1.3, 1.5))
    return Scene(placed, "plain", Lighting.random(rng), seed).render(camera, T_camera_world, seed)
