"""Scenes with known truth, each with the models that are to be sought in it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tools.fit.cameras import GREY_SHARE, photographed
from tools.fit.objects import Frame, Instance, Subject, Thing
from tools.fit.sprites import MARGIN, Lamps, Sprite, cut_out, drawn, look_alike, repainted, worn
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, look_at, roll_matrices, turn_towards
from viewsphere.imaging.observation import Observation
from viewsphere.methods.default.probes import ModelKind
from viewsphere.methods.default.propose.background import clutter

# The sizes of the libraries, each as likely as the others, and how many scenes each is sought in.
LIBRARY_SIZES, SCENES_PER_LIBRARY = (1, 3, 3, 8, 8, 20), 10
# The default prior: an object is in this share of the scenes. Over eight models share the chances of eight.
PRESENT = 0.4
# Of the libraries: those that are sought in whole frames, and in thumbnails that one object fills.
FRAME_SHARE, THUMBNAIL_SHARE = 0.28, 0.16
# Of the scenes: those by another camera. Of the absent objects: those for which a look-alike stands.
OTHER_CAMERA_SHARE, LOOK_ALIKE_SHARE = 0.6, 0.2
# Of the libraries: those whose objects, and the strangers beside them, have much the same shape.
CONFUSING_SHARE = 0.5
# Of the libraries for the frames of one object: those that lack it.
UNKNOWN_SHARE = 0.35
SPOTLIT_SHARE = 0.3
# A filmed model holds the object as it really is, so it differs from it by only this share of what a mesh does.
FILMED_WEAR = 0.3
# Thumbnails are quick to search, and hold one object each.
THUMBNAILS_PER_LIBRARY = 50
# Of the backgrounds.
GENERATED_SHARE, MOSAIC_SHARE, TABLE_SHARE = 0.04, 0.5, 0.3
SMALLEST_PX, LARGEST_PX = 26, 190
OTHER_REAL_FRAMES = "real frames, of another"


class Example(NamedTuple):
    observation: Observation
    instances: list[Instance]
    source: str


class Batch(NamedTuple):
    library: list[Subject]
    examples: list[Example]


def batch(things: Sequence[Thing], photos: Sequence[Path], rng: np.random.Generator) -> Batch:
    size, kind = min(rng.choice(LIBRARY_SIZES), len(things)), rng.random()
    chosen = [things[n] for n in rng.permutation(len(things))]
    recorded = [thing for thing in chosen if thing.frames]
    is_confusing = rng.random() < CONFUSING_SHARE
    if kind < FRAME_SHARE and recorded:
        counts = np.array([len(thing.frames) for thing in recorded]) ** 0.7
        first = recorded[rng.choice(len(recorded), p=counts / counts.sum())]
        return _of_frames(first, _by_likeness(chosen, first) if is_confusing else chosen, rng)
    if is_confusing:
        nearest = _by_likeness(chosen, chosen[0])[: 2 * size + 1]
        chosen = [nearest[n] for n in rng.permutation(len(nearest))]
    subjects = [(thing, one_of(thing.subjects, rng)) for thing in chosen[:size]]
    others = chosen[size:] or chosen
    compose, count = (
        (_thumbnail, THUMBNAILS_PER_LIBRARY) if kind > 1 - THUMBNAIL_SHARE else (_composed, SCENES_PER_LIBRARY)
    )
    return Batch([s for _, s in subjects], [compose(subjects, others, photos, rng) for _ in range(count)])


def _by_likeness(things: list[Thing], first: Thing) -> list[Thing]:
    return sorted(things, key=lambda thing: np.linalg.norm(thing.proportions - first.proportions))


def one_of(items: Sequence, rng: np.random.Generator):
    return items[rng.integers(len(items))]


def _of_frames(first: Thing, things: list[Thing], rng: np.random.Generator) -> Batch:
    """Its recording's objects, with models of one origin, and a few absent ones."""
    leader, recording = one_of(first.subjects, rng), one_of(first.frames, rng).recording
    frames = [frame for frame in first.frames if frame.recording == recording]
    shown = {instance.thing for frame in frames for instance in frame.instances}

    def is_like_leader(subject: Subject) -> bool:
        return subject.model.densities.kind == leader.model.densities.kind and subject.recording == leader.recording

    alike = {s.thing: s for thing in things if thing.name in shown for s in thing.subjects if is_like_leader(s)}
    library = list((alike | {leader.thing: leader}).values())
    absent = [thing for thing in things if thing.family != first.family][: rng.poisson(min(len(library) + 2, 4))]
    if len(library) == 1 and absent and rng.random() < UNKNOWN_SHARE:
        library = []
    library += [one_of(thing.subjects, rng) for thing in absent]
    frames = [frame for frame in frames if frame.unlearned or leader.recording != recording]
    chosen = rng.permutation(len(frames))[:SCENES_PER_LIBRARY]
    return Batch(library, [_refilmed(frames[n], leader, rng) for n in chosen])


def _refilmed(frame: Frame, leader: Subject, rng: np.random.Generator) -> Example:
    image, is_grey = frame.image, rng.random() < GREY_SHARE
    if is_grey or rng.random() < OTHER_CAMERA_SHARE / 2:
        image = photographed(image, rng.random(), is_grey, rng)
    if frame.recording.startswith("generated"):
        source = "rendered rooms"
    elif leader.recording == frame.recording:
        source = "real frames, of the learning recording"
    else:
        source = OTHER_REAL_FRAMES
    return Example(Observation(image, frame.camera), frame.instances, source)


class _Layer(NamedTuple):
    thing: str | None
    sprite: Sprite
    pixel: np.ndarray
    is_look_alike: bool


def _composed(
    subjects: list[tuple[Thing, Subject]], others: list[Thing], photos: Sequence[Path], rng: np.random.Generator
) -> Example:
    """Objects crowd about one place, and hide each other."""
    camera = Camera.centred(640, 480, np.exp(rng.uniform(np.log(380), np.log(1150))))
    is_grey = rng.random() < GREY_SHARE
    lamps, usual_px = Lamps.random(rng), np.exp(rng.uniform(np.log(35), np.log(145)))
    wanted: list[tuple[Thing, Subject | None, bool]] = []
    for thing, subject in subjects:
        chance = PRESENT * min(8 / len(subjects), 1)
        if (luck := rng.random()) < chance * (1 + LOOK_ALIKE_SHARE * (1 - PRESENT) / PRESENT):
            wanted.append((thing, subject, luck > chance))
    strangers = [thing for thing in others if all(thing is not own for own, _ in subjects)]
    wanted += [(one_of(strangers, rng), None, False) for _ in range(rng.integers(1, 5) if strangers else 0)]
    middle, spread = rng.normal((320, 240), (60, 45)), usual_px * np.sqrt(len(wanted)) * rng.uniform(0.55, 1.2)
    layers = []
    for thing, subject, is_look_alike in (wanted[n] for n in rng.permutation(len(wanted))):
        radius_px = np.clip(usual_px * np.exp(rng.normal(0, 0.3)), SMALLEST_PX, LARGEST_PX)
        if sprite := _sprite(thing, subject, camera, radius_px, lamps, rng):
            if subject and is_look_alike:
                has_paint = subject.model.densities.kind != ModelKind.BARE
                sprite = look_alike(sprite, has_paint and not is_grey, has_paint, rng)
            pixel = (middle + rng.normal(0, spread, 2) * (1, 0.7)).clip(15, (625, 465))
            layers.append(_Layer(thing.name if subject else None, sprite, pixel, is_look_alike))
    return _photograph(layers, background(photos, camera, rng), camera, is_grey, "composed", rng)


def _thumbnail(
    subjects: list[tuple[Thing, Subject]], others: list[Thing], _: Sequence[Path], rng: np.random.Generator
) -> Example:
    """One object on a plain ground. It may be a look-alike, or none of the library's."""
    (thing, subject), luck, size = one_of(subjects, rng), rng.random(), int(rng.integers(110, 260))
    if luck < 0.25 and all(others[0] is not own for own, _ in subjects):
        thing, subject = one_of(others, rng), None
    radius_px, shape = size * rng.uniform(0.33, 0.55), thing.subjects[0].model.shape
    if thing.mesh:
        sprite = _sprite(thing, subject, Camera.centred(size, size, 12 * radius_px), radius_px, Lamps.random(rng), rng)
    else:
        sprite = cut_out(one_of(thing.views, rng), shape, radius_px, rng) if thing.views else None
    camera, layers = Camera.centred(size, size, sprite.camera.fx if sprite else size), []
    if sprite:
        has_paint = bool(subject and subject.model.densities.kind != ModelKind.BARE)
        sprite = look_alike(sprite, has_paint, has_paint, rng) if luck > 0.75 else sprite
        layers = [_Layer(thing.name if subject else None, sprite, rng.normal(size / 2, 3, 2), luck > 0.75)]
    ground = np.full((size, size, 3), rng.uniform(5, 200) * np.exp(rng.normal(0, 0.15, 3)), np.float32)
    return _photograph(layers, ground, camera, False, "thumbnails", rng)


def _sprite(
    thing: Thing, subject: Subject | None, camera: Camera, radius_px: float, lamps: Lamps, rng: np.random.Generator
) -> Sprite | None:
    """A cut-out keeps its distance, so that its pose stays exact. None if that makes it too large or small."""
    if not thing.mesh:
        if not thing.views:
            return None
        view, shape = one_of(thing.views, rng), thing.subjects[0].model.shape
        radius_px = camera.fx * shape.radius / np.linalg.norm(view.T_camera_object.apply(shape.centre))
        return cut_out(view, shape, radius_px, rng) if SMALLEST_PX < radius_px < LARGEST_PX else None
    kind, mesh = subject and subject.model.densities.kind, thing.mesh
    rotation = Rotation.random(rng=rng).as_matrix()
    if kind == ModelKind.FILMED or rng.random() < 0.7:
        direction = rng.normal(size=3)
        rotation = look_at(np.r_[direction[:2], abs(direction[2]) + 0.1], np.zeros(3)).rotation
    if (kind == ModelKind.BARE and rng.random() < 0.7) or not mesh.colour_known:
        mesh = repainted(mesh, rng)
    distance = max(camera.fx / radius_px, 3)
    return worn(
        drawn(mesh, rotation, distance, camera.fx / distance, lamps, rng.uniform(0, 0.9) ** 2),
        FILMED_WEAR if kind == ModelKind.FILMED else 1,
        rng,
    )


def _photo(photos: Sequence[Path], size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    if not photos or rng.random() < GENERATED_SHARE:
        return clutter(rng, *size)
    photo = cv2.imread(str(one_of(photos, rng)), cv2.IMREAD_COLOR_RGB)
    zoom = max(np.divide(size, photo.shape[1::-1])) * rng.uniform(1.01, 1.3)
    photo = cv2.resize(photo, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
    top, left = rng.integers(0, np.subtract(photo.shape[:2], size[::-1]) + 1)
    return photo[top : top + size[1], left : left + size[0]]


def background(photos: Sequence[Path], camera: Camera, rng: np.random.Generator) -> np.ndarray:
    """Most photos are of one thing, so four side by side are more like a room."""
    size, tiles = (camera.width, camera.height), 1 + (rng.random() < MOSAIC_SHARE)
    tile = size[0] // tiles, size[1] // tiles
    rows = [np.hstack([_photo(photos, tile, rng) for _ in range(tiles)]) for _ in range(tiles)]
    ground = np.vstack(rows).astype(np.float32)
    if rng.random() < TABLE_SHARE:
        colour = rng.uniform(30, 220) * np.exp(rng.normal(0, 1, 3) * rng.exponential(0.15))
        light = cv2.resize(np.float32(rng.normal(1, 0.12, (3, 4))), size, interpolation=cv2.INTER_CUBIC)
        grain = cv2.resize(np.float32(rng.normal(0, rng.exponential(0.04), rng.integers(20, 300, 2))), size)
        table = np.zeros(size[::-1], np.uint8)
        middle, sides, turn_deg = rng.normal((320, 330), 60), rng.uniform(300, 700, 2), rng.uniform(0, 90)
        corners = cv2.boxPoints((tuple(middle), tuple(sides), turn_deg))
        cv2.fillConvexPoly(table, corners.astype(np.int32), 1)
        ground[table > 0] = (light + grain)[table > 0, None] * colour
    return ground


def _photograph(
    layers: list[_Layer], ground: np.ndarray, camera: Camera, is_grey: bool, source: str, rng: np.random.Generator
) -> Example:
    """Lay the sprites on the ground from back to front, each as a turned camera sees it and with its shadow."""
    strength = rng.uniform(0.2, 1) if rng.random() < OTHER_CAMERA_SHARE else 0
    owners, placed = np.full(ground.shape[:2], -1, np.int8), []
    # A camera that exposes for a dark room clips what stands in the light.
    spotlight = np.float32(rng.uniform(1.2, 2) if strength and rng.random() < SPOTLIT_SHARE else 1)
    darkness, shadow = rng.uniform(0, 0.5), rng.normal(0, 0.08, 2)
    for number, (_, sprite, pixel, _) in enumerate(layers):
        turn = turn_towards(camera.rays(pixel)) @ roll_matrices(rng.uniform(0, 2 * np.pi, 1))[0]
        reach = int(0.75 * len(sprite.cover))
        (left, top), (right, bottom) = np.clip([pixel - reach, pixel + reach], 0, ground.shape[1::-1]).astype(int)
        warp = camera.cropped(left, top, 1, 1).matrix @ turn @ np.linalg.inv(sprite.camera.matrix)
        covered, cover = (
            cv2.warpPerspective(part, warp, (right - left, bottom - top))
            for part in (spotlight * sprite.colours * sprite.cover[..., None], sprite.cover)
        )
        radius_px = len(sprite.cover) / 2 / MARGIN
        hard = cv2.warpAffine(cover, np.c_[np.eye(2), shadow * radius_px], cover.shape[::-1])
        soft = cv2.blur(hard, (int(radius_px / 6) + 1,) * 2)
        window = np.s_[top:bottom, left:right]
        ground[window] = ground[window] * ((1 - cover) * (1 - darkness * soft))[..., None] + covered
        owners[window][cover > 0.5] = number
        placed.append((Pose(turn, np.zeros(3)) @ sprite.T_camera_object, max(sprite.cover.sum(), 1)))
    instances = [
        Instance(layer.thing, pose, min((owners == number).sum() / area, 1), owners == number, layer.is_look_alike)
        for number, (layer, (pose, area)) in enumerate(zip(layers, placed, strict=True))
        if layer.thing
    ]
    return Example(Observation(photographed(ground, strength, is_grey, rng), camera), instances, source)
