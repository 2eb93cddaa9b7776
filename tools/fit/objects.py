"""The objects to fit on, each with its models and the means to picture it afresh."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

import viewsphere
from tools.fit.cameras import photographed
from tools.fit.packages import package
from tools.fit.sprites import Lamps, drawn
from viewsphere.capture.mesh.capture import capture_mesh
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.painted import PaintedMesh
from viewsphere.geometry.pose import Pose, look_at, sphere_directions
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View
from viewsphere.io.datasets import bop
from viewsphere.io.datasets.posed import load_views
from viewsphere.io.mesh_file import read_mesh
from viewsphere.learning.learn import checked_model
from viewsphere.learning.options import LearnOptions
from viewsphere.model import Model
from viewsphere.progress import silent
from viewsphere.synthetic.objects import flat_parts, household_objects, plain_object, polyhedra, textured_object
from viewsphere.synthetic.scene import Lighting
from viewsphere.synthetic.shots import cluttered_picture, scattered_views
from viewsphere.synthetic.solids import Solid

log = logging.getLogger(__name__)

# Every this many frames of a recording, one is kept out of its models.
UNLEARNED_EVERY = 3
# A recording of one object also gives a model from about this many views.
SPARSE_VIEWS = 9
# Every mesh gives a painted model. Every this many also give a filmed one, and a bare one.
FILMED_EVERY, BARE_EVERY = 2, 3
# A rendered capture has one of these numbers of views, and of sizes. It is seen from above this elevation.
CAPTURE_VIEWS, CAPTURE_RADII_PX, LOWEST_ELEVATION = (13, 48), (30, 64, 64), np.radians(5)
GENERATED_OBJECTS, GENERATED_FRAMES, PACKAGES = 5, 6, 12
_SMALL_CAMERA = Camera.centred(320, 240, 400)


class Instance(NamedTuple):
    thing: str
    T_camera_object: Pose
    visible: float
    mask: np.ndarray | None = None
    is_look_alike: bool = False
    """It only stands for the thing. The last stage must reject it, and the earlier ones need not."""


class Frame(NamedTuple):
    """A whole picture, in which every object of its recording is known."""

    image: np.ndarray
    camera: Camera
    instances: list[Instance]
    recording: str
    unlearned: bool
    number: int
    """Its position in the recording."""


class Subject(NamedTuple):
    model: Model
    thing: str
    recording: str | None = None
    """Of whose frames only the unlearned ones are new to it."""


@dataclass
class Thing:
    """A real or rendered object. All of its models are in one frame and unit."""

    name: str
    subjects: list[Subject] = field(default_factory=list)
    mesh: PaintedMesh | None = None
    """It is drawn from this, or else cut from its unlearned views."""
    views: list[View] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    family: str = ""
    """Things of one family may show in each other's frames, where no truth says so."""

    @cached_property
    def proportions(self) -> np.ndarray:
        """In radii: the surface's deviation along each principal axis, and that of its distance from the centre."""
        vertices = self.subjects[0].model.unit_shape.vertices
        return np.r_[np.sqrt(np.linalg.eigvalsh(np.cov(vertices.T)).clip(0)), np.linalg.norm(vertices, axis=1).std()]


Learner = Callable[[str, Callable[[], Model]], Model | None]


def learner(folder: Path) -> Learner:
    """Keeps each model in the folder for the next run. Gives None for an object that is refused."""
    folder.mkdir(parents=True, exist_ok=True)

    def learned(name: str, learn: Callable[[], Model]) -> Model | None:
        path = folder / f"{name}.vsm"
        try:
            if not path.exists():
                viewsphere.save(learn(), path)
        except viewsphere.CaptureError as error:
            log.info("%s is left out: %s", name, error)
            return None
        return viewsphere.load(path)

    return learned


def from_meshes(paths: dict[str, Path], learned: Learner) -> Iterator[Thing]:
    for number, (name, path) in enumerate(paths.items()):
        yield _from_mesh(name, read_mesh(path), number, learned)


def packages(photos: Sequence[Path], learned: Learner) -> Iterator[Thing]:
    for number in range(PACKAGES):
        painted = package(number % 5 in (1, 3), photos, np.random.default_rng(number))
        yield _from_mesh(f"package-{number}", painted, number, learned, may_be_bare=False)


def _from_mesh(name: str, painted: PaintedMesh, number: int, learned: Learner, may_be_bare: bool = True) -> Thing:
    # Every object is then 20 cm across, whatever its unit was.
    painted = replace(painted, mesh=Similarity.scaling(0.1 / painted.mesh.radius).mesh(painted.mesh), metres=1.0)
    models = _mesh_models(name, painted, may_be_bare and number % BARE_EVERY == 0, learned)
    if number % FILMED_EVERY == 0:
        models.append(learned(f"{name}-filmed", lambda: viewsphere.learn(_filmed(painted, number))))
    return Thing(name, [Subject(model, name) for model in models if model], painted, family=name)


def _mesh_models(name: str, painted: PaintedMesh, also_bare: bool, learned: Learner) -> list[Model | None]:
    def learn(source: PaintedMesh) -> Model:
        capture = capture_mesh(source)
        assert capture.S_given_capture
        return checked_model(capture, name, LearnOptions(), silent).moved(capture.S_given_capture, "m")

    models = [learned(f"{name}-painted", lambda: learn(painted))] if painted.colour_known else []
    if also_bare or not painted.colour_known:
        models.append(learned(f"{name}-bare", lambda: learn(PaintedMesh.plain(painted.mesh))))
    return models


def _filmed(painted: PaintedMesh, seed: int) -> list[View]:
    """As a walk round it gives them: from above, under lamps that stay where they are, and posed a little wrongly."""
    rng = np.random.default_rng(seed)
    directions, radius_px = sphere_directions(2 * rng.choice(CAPTURE_VIEWS)), rng.choice(CAPTURE_RADII_PX)
    lamps, gloss, views = Lamps.random(rng), rng.uniform(0, 0.4), []
    overhead = lamps.directions * (1, 1, 0) + (0, 0, 1)
    for number, direction in enumerate(directions[directions[:, 2] > np.sin(LOWEST_ELEVATION)]):
        rotation = look_at(direction, np.zeros(3)).rotation
        turned = lamps._replace(directions=overhead @ rotation.T / np.linalg.norm(overhead, axis=1, keepdims=True))
        colours, cover, camera, pose = drawn(painted, rotation, 6, radius_px, turned, gloss)
        ground = 40 if colours[cover > 0].mean() > 110 else 190
        image = photographed(ground + (colours - ground) * cover[..., None], 0, False, np.random.default_rng(1))
        error = rng.normal(0, [0.004 * painted.mesh.radius] * 3 + [0.004] * 3)
        views.append(View(image, camera, pose.moved(error), cover > 0.5, number))
    return views


def from_recordings(folders: Sequence[Path], learned: Learner) -> Iterator[Thing]:
    """Each folder is a BOP scene or holds several, which share their ids and any meshes in its `models`."""
    for folder in folders:
        things: dict[int, Thing] = {}
        for scene in bop.posed_scenes(folder):
            recording, frames = f"{folder.name}-{scene.name}", {}
            photos, truths = bop.read_truth(scene)
            for count, (photo, truth) in enumerate(zip(photos, truths, strict=True)):
                instances = [Instance(f"{folder.name}-{t.object_id}", t.T_camera_object, t.visible) for t in truth]
                unlearned = count % UNLEARNED_EVERY == 1
                frames[photo.index] = Frame(photo.rgb(photo.size), photo.camera, instances, recording, unlearned, count)
            for number in sorted(numbers := {t.object_id for truth in truths for t in truth}):
                thing = things.setdefault(number, Thing(f"{folder.name}-{number}", family=folder.name))
                _add_recording(thing, _views(scene, number), frames, recording, learned, len(numbers) == 1)
        for number, thing in things.items():
            if (path := folder / "models" / f"obj_{number:06}.ply").exists():
                painted = read_mesh(path)
                painted = replace(painted, mesh=Similarity.scaling(0.001).mesh(painted.mesh))
                models = _mesh_models(thing.name, painted, len(things) > 1, learned)
                thing.subjects += [Subject(model, thing.name) for model in models if model]
            yield thing


def _views(scene: Path, object_id: int) -> list[View]:
    return load_views(bop.read_poses(scene, object_id).photos)


def _add_recording(
    thing: Thing, views: list[View], frames: dict[int, Frame], recording: str, learned: Learner, also_sparse: bool
) -> None:
    learning = [view for view in views if not frames[view.frame].unlearned]
    models = [learned(f"{thing.name}-{recording}", lambda: viewsphere.learn(learning))]
    if also_sparse:
        few = learning[:: max(len(learning) // SPARSE_VIEWS, 1)]
        models.append(learned(f"{thing.name}-{recording}-sparse", lambda: viewsphere.learn(few)))
    thing.subjects += [Subject(model, thing.name, recording) for model in models if model]
    unlearned = [view for view in views if frames[view.frame].unlearned]
    thing.views += [view for view in unlearned if view.mask is not None and not view.occluded]
    thing.frames += frames.values()


def generated(learned: Learner) -> Iterator[Thing]:
    """The project's own solids."""
    seeds = range(100, 100 + GENERATED_OBJECTS)
    solids = [
        *map(textured_object, seeds),
        *map(plain_object, seeds),
        *household_objects(),
        *polyhedra(),
        *flat_parts(),
    ]
    for number, solid in enumerate(solids):
        yield _from_solid(f"generated-{number}", solid, number, learned)


def _from_solid(name: str, solid: Solid, seed: int, learned: Learner) -> Thing:
    rng, thing = np.random.default_rng(seed), Thing(name, family=name)
    model = learned(name, lambda: viewsphere.learn(scattered_views(solid, 40, _SMALL_CAMERA, seed, "textured")))
    thing.subjects += [Subject(model, name)] if model else []
    for lighting in range(4):
        light = Lighting.random(rng)
        fill = rng.uniform(0.3, 0.6)
        thing.views += scattered_views(solid, 3, _SMALL_CAMERA, lighting, "plain", fill=fill, light=light)
    for frame in range(GENERATED_FRAMES):
        picture = cluttered_picture(solid, 1000 + 10 * seed + frame, hidden=frame % 3 * 0.2, fill=(0.15, 0.55))
        view = picture.view()
        instance = Instance(name, view.T_camera_object, 1 - picture.hidden_share(), view.mask)
        thing.frames.append(Frame(view.image, view.camera, [instance], name, True, frame))
    return thing
