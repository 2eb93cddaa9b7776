"""Pictures of many copies of one object."""

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import rotation_from_vector
from viewsphere.synthetic.scene import Lighting, Picture, Scene
from viewsphere.synthetic.shots import VGA, looking_from, standing
from viewsphere.synthetic.solids import Solid

PER_ROW = 4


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
