"""Tracking and fusion on rendered scenes.

python benchmarks/tracking.py moving|newcomer|views|empty|memory

Models are learned from rendered views with their true poses, in another room and light. The clutter holds toys and
cartons of the same design in other colours and prints; a detection of one of those counts as false. The tracker was
developed on seeds 0 to 7, which include the default ones.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import cyclopts
import numpy as np
from scoring import markdown_table, percent

import viewsphere
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.synthetic.objects import household_objects, plain_object, textured_object
from viewsphere.synthetic.scene import Lighting, Picture, Scene
from viewsphere.synthetic.shots import VGA, cluttered_picture, looking_from, scattered_views, standing
from viewsphere.synthetic.solids import Solid, assemble, box

MAX_ERROR_DEG, MAX_ERROR_DIAMETERS = 5, 0.1
# The shutter is open for half of each frame's time.
EXPOSURES = (-1 / 6, 0, 1 / 6)
T_CAMERA_WORLD = looking_from(np.array([0, 0, 0.03]), 0.72, -np.pi / 2, np.radians(38))
# Each object goes to and fro in its own lane: its y, and how far it goes in x. Those that go further than 0.4 m leave.
LANES = ((-0.17, 0.46), (-0.02, 0.25), (0.14, 0.6))
# The camera's picture goes on this far on every side, to measure how much of an object is out of it.
WIDE = VGA.cropped(-320, -240, 1280, 960)
CHI_SQUARED_95 = 12.59
FULL_HD, NEWCOMER_PX, STEREO_BASE_M = Camera.centred(1920, 1080, 1500), 80, 0.06


class Truth(NamedTuple):
    solid: Solid
    T_camera_object: Pose
    shown: float


def learned(solids: list[Solid]) -> viewsphere.Recognizer:
    return viewsphere.Recognizer(
        viewsphere.learn(scattered_views(solid, 80, seed=50, backdrop="textured", fill=0.4)).renamed(solid.name)
        for solid in dict.fromkeys(solids)
    )


def cast(seed: int) -> list[Solid]:
    """Two copies of one object, and another. One of the two kinds is printed, and one is not."""
    solids = [textured_object(seed), plain_object(seed)]
    return [solids[seed % 2], solids[1 - seed % 2], solids[seed % 2]]


def scene_at(moment: float, seed: int) -> Scene:
    rng, placed = np.random.default_rng(seed), []
    for solid, (y, reach) in zip(cast(seed), LANES, strict=True):
        periods, phases = rng.uniform((200, 70, 40, 40, 90), (280, 120, 70, 70, 160)), rng.uniform(0, 2 * np.pi, 5)
        across, up, pitch, roll, turn = np.sin(2 * np.pi * moment / periods + phases)
        rotation = rotation_from_vector((0.12 * pitch, 0.12 * roll, 0)) @ rotation_from_vector(
            (0, 0, phases[0] + 1.5 * turn)
        )
        placed.append(
            (solid, Pose(rotation, standing(solid, reach * across, y).translation + np.array([0, 0, 0.02 + 0.01 * up])))
        )
    for n, x in enumerate(np.linspace(-0.36, 0.36, 5)):
        clutter = (textured_object, plain_object)[n % 2](900 + n)
        placed.append((clutter, standing(clutter, x, 0.3, rng.uniform(0, 2 * np.pi))))
    post = assemble("post", [box(60, 10, 400, tuple(rng.uniform(60, 220, 3)))])
    placed.append((post, standing(post, 0.35 * np.sin(2 * np.pi * moment / 170 + rng.uniform(0, 2 * np.pi)), -0.29)))
    azimuth, glow, warmth = moment / 40, np.sin(moment / 17), 0.07 * np.sin(moment / 29)
    light = Lighting(
        (0.6 * np.cos(azimuth), 0.6 * np.sin(azimuth), 0.8),
        0.55 + 0.2 * glow,
        0.45 + 0.12 * glow,
        (1 + warmth, 1, 1 - warmth),
    )
    return Scene(placed, "textured", light, seed)


def moving_frame(frame: int, seed: int) -> tuple[np.ndarray, list[Truth]]:
    pictures = [
        scene_at(frame + offset, seed).render(VGA, T_CAMERA_WORLD, 3 * frame + n, 3.5)
        for n, offset in enumerate(EXPOSURES)
    ]
    middle, truths = pictures[1], []
    for n, solid in enumerate(cast(seed)):
        T = T_CAMERA_WORLD @ middle.scene.T_world_objects[n]
        truths.append(Truth(solid, T, np.sum(middle.labels == n) / max(rasterise(solid.mesh, WIDE, T).mask.sum(), 1)))
    return cv2.convertScaleAbs(sum(picture.image.astype(np.uint16) for picture in pictures), alpha=1 / 3), truths


def diameters_off(T_camera_object: Pose, truth: Truth) -> float:
    return np.linalg.norm(T_camera_object.translation - truth.T_camera_object.translation) / truth.solid.mesh.diameter


def score_clip(
    recognizer: viewsphere.Recognizer, frames: Iterator[tuple[np.ndarray, list[Truth]]], totals: dict
) -> None:
    """Waits are in frames. A detection belongs to the nearest true object of its name within half a diameter.

    A copy that first comes in while its twin is out of view looks just like that twin coming back. If it gets the
    twin's id, that is counted once as inherited, and not as a swap.
    """
    tracker, ids, owners, waited = viewsphere.Tracker(recognizer), {}, {}, defaultdict(int)
    for image, truths in frames:
        started = time.process_time()
        detections, found = tracker.update(image, VGA), {}
        totals["seconds"].append(time.process_time() - started)
        for detection in detections:
            T = detection.T_camera_object
            off, n = min((diameters_off(T, t), n) for n, t in enumerate(truths) if t.solid.name == detection.object)
            if off > 0.5 or n in found or not truths[n].shown:
                totals["false"].append(1)
                continue
            owner = owners.get(detection.id, n)
            if n not in ids and owner != n and not truths[owner].shown:
                totals["inherited"].append(1)
                del owners[detection.id]
                ids[owner] = None
            totals["swaps"].append(ids.get(n) not in (None, detection.id) or owners.get(detection.id, n) != n)
            found[n], ids[n], owners[detection.id] = T, detection.id, n
        for n, truth in enumerate(truths):
            waited[n] = waited[n] + 1 if truth.shown >= 0.5 and n not in found else 0
            totals["waits again" if n in ids else "waits at first"].append(waited[n])
            if truth.shown >= 0.5:
                turned = n in found and np.degrees(found[n].angle_to(truth.T_camera_object))
                totals["seen"].append(n in found)
                totals["right"].append(
                    n in found and turned <= MAX_ERROR_DEG and diameters_off(found[n], truth) <= MAX_ERROR_DIAMETERS
                )


def moving(*, seeds: tuple[int, ...] = (5, 6, 7), frames: int = 300) -> None:
    """Objects move on their own, hide each other, leave and return. Each seed gives another clip."""
    rows, everything = [], defaultdict(list)

    def row(name: object, totals: dict) -> list:
        counts = [max(totals[key], default=0) for key in ("waits at first", "waits again")]
        counts += [sum(totals["swaps"]), len(totals["inherited"]), len(totals["false"])]
        cpu_ms = f"{1000 * np.mean(totals['seconds']):.1f}"
        return [name, len(totals["right"]), percent(totals["seen"]), percent(totals["right"]), *counts, cpu_ms]

    for seed in seeds:
        totals = defaultdict(list)
        score_clip(learned(cast(seed)), (moving_frame(frame, seed) for frame in range(frames)), totals)
        rows.append(row(seed, totals))
        for key, values in totals.items():
            everything[key] += values
    heading = ["clip", "half shown", "seen", "5°, 0.1 d", "wait: new", "again"]
    heading += ["id swaps", "inherited", "false", "CPU ms"]
    print(markdown_table(heading, [*rows, row("all", everything)]))


def newcomer(*, trials: int = 8) -> None:
    """A second, small copy appears in 1920×1080 while the first is followed. Each trial has another place and time."""
    solid, rows = textured_object(0), []
    recognizer, distance = learned([solid]), solid.mesh.diameter * FULL_HD.fx / NEWCOMER_PX
    T_camera_world, scenes = looking_from(np.zeros(3), distance, -np.pi / 2, 0.8), []
    for seed in range(trials):
        x, y, turn = np.random.default_rng(seed).uniform((0.1, -0.2, 0), (0.42, 0.2, 2 * np.pi))
        placed = [(solid, standing(solid)), (solid, standing(solid, (-1) ** seed * x * distance, y * distance, turn))]
        scenes.append([Scene(placed[:n], seed=seed).render(FULL_HD, T_camera_world, n).image for n in (1, 2)])
    for name, shake_px, pan_px in ("still", 0, 0), ("shaking", 12, 0), ("panning", 0, 4):
        waits, seconds = [], []
        for seed, images in enumerate(scenes):
            tracker, comes = viewsphere.Tracker(recognizer), 70 + 3 * seed
            for frame in range(comes + 60):
                shift = shake_px * np.sin((frame / 3, frame / 4)) + (pan_px * (frame - comes), 0)
                image = np.roll(images[frame >= comes], shift.astype(int), (1, 0))
                started = time.process_time()
                found = tracker.update(image, FULL_HD)
                seconds += [time.process_time() - started] * (comes - 30 <= frame < comes)
                if frame >= comes and len(found) > 1:
                    break
            waits.append(frame - comes if len(found) > 1 else np.inf)
        rows.append([name, f"{np.median(waits):g}", f"{max(waits):g}", f"{1000 * np.mean(seconds):.1f}"])
    print(markdown_table(["camera", "median wait", "longest", "CPU ms a frame before"], rows))


def rig_answers(recognizer: viewsphere.Recognizer, first: Picture, seed: int) -> dict[str, list]:
    """The poses and covariances from one camera, and from it with a second: beside it, or carried round the object."""
    T_first_world, centre = first.T_camera_world, first.scene.T_world_objects[0].translation
    seconds = {"a 6 cm stereo pair": Pose(np.eye(3), np.array([-STEREO_BASE_M, 0, 0])) @ T_first_world} | {
        f"two, {deg}° apart": T_first_world @ _carried(T_first_world, centre, np.radians(deg)) for deg in (30, 60)
    }
    answers = {"one": [(d.T_camera_object, d.covariance) for d in recognizer.find(first.image, VGA)]}
    for name, T_second_world in seconds.items():
        images = [first.image, first.scene.render(VGA, T_second_world, seed + 1).image]
        rig = [Pose.identity(), T_second_world @ T_first_world.inverse()]
        answers[name] = [(d.T_rig_object, d.covariance) for d in viewsphere.fuse(recognizer, images, [VGA, VGA], rig)]
    return answers


def empty(*, scenes: int = 100) -> None:
    """False detections in rooms that hold none of four learned objects, but others of their kinds."""
    kinds, counts = household_objects(), defaultdict(int)
    recognizer = learned([textured_object(0), plain_object(0), *kinds[:2]])
    for seed in range(scenes):
        for name, found in rig_answers(recognizer, cluttered_picture(kinds[2 + seed % 6], seed), seed).items():
            counts[name] += len(found)
    print(markdown_table(["cameras", f"false detections in {scenes} rooms"], list(map(list, counts.items()))))


def views(*, seeds: tuple[int, ...] = (0, 1), scenes: int = 12) -> None:
    """One camera against two. A miss counts as an infinite error."""
    errors, covered = defaultdict(list), defaultdict(list)
    for solid in [
        solid for seed in seeds for solid in (textured_object(seed), plain_object(seed), household_objects()[seed])
    ]:
        recognizer = learned([solid])
        for seed in range(scenes):
            first = cluttered_picture(solid, seed)
            truth = first.view().T_camera_object
            for name, found in rig_answers(recognizer, first, seed).items():
                twist = found[0][0].twist_to(truth) if found else np.full(6, np.inf)
                errors[name].append((1000 * np.linalg.norm(twist[:3]), np.degrees(np.linalg.norm(twist[3:]))))
                covered[name] += [bool(twist @ np.linalg.solve(found[0][1], twist) < CHI_SQUARED_95)] if found else []
    rows = [
        [name, f"{len(covered[name])} of {len(e)}", *(f"{m:.2f}" for m in np.median(e, 0)), percent(covered[name])]
        for name, e in errors.items()
    ]
    print(markdown_table(["cameras", "found", "median mm", "median deg", "within the 95% region"], rows))


def _carried(T_camera_world: Pose, centre: np.ndarray, angle: float) -> Pose:
    """The turn about the vertical through `centre` that moves the camera's line of sight to it by this angle."""
    sight = T_camera_world.inverse().translation - centre
    turn = rotation_from_vector((0, 0, 2 * np.arcsin(np.sin(angle / 2) * np.linalg.norm(sight) / np.hypot(*sight[:2]))))
    return Pose(turn, centre - turn @ centre)


def memory(*, frames: int = 10_000) -> None:
    """The process's size, on Linux, while one object is followed, lost and found again, over and over."""
    solid, camera = textured_object(0), Camera.centred(320, 240, 300)
    tracker, lap = viewsphere.Tracker(learned([solid])), []
    for x in 0.42 * np.sin(np.linspace(0, 2 * np.pi, 200, endpoint=False)) ** 3:
        T_camera_world = looking_from(np.array([0, 0, 0.04]), 0.45, -np.pi / 2, 0.6)
        lap.append(Scene([(solid, standing(solid, x, 0, 3 * x))]).render(camera, T_camera_world).image)
    results = (tracker.update(lap[frame % len(lap)].copy(), camera) for frame in range(frames))
    rows = []
    for part in range(1, 11):
        seen = percent(map(bool, islice(results, frames // 10)))
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        rows.append([part * frames // 10, seen, f"{resident / 1e6:.1f}"])
    print(markdown_table(["frames", "seen", "resident MB"], rows))


if __name__ == "__main__":
    app = cyclopts.App(help=__doc__, default_parameter=cyclopts.Parameter(consume_multiple=True, negative=()))
    for part in moving, newcomer, views, empty, memory:
        app.command(part)
    app()
