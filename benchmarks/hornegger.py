"""Hornegger's experiments on rendered objects: four similar polyhedra and four flat parts, alone and in clutter.

python benchmarks/hornegger.py
python benchmarks/hornegger.py --parts polyhedra --methods default --share 0.1
"""

import sys
import timeit
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple

import cv2
import cyclopts
import numpy as np
from scoring import NOT_THE_PAPERS_IMAGES, Outcome, judge, markdown_table, percent

from viewsphere.capture.flat import capture_flat
from viewsphere.capture.record import Capture
from viewsphere.capture.shape import carve_shape
from viewsphere.compute.blas import serial_blas
from viewsphere.compute.threads import parallel_map
from viewsphere.detection.recognizer import Recognizer
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.frame_fit import align_frames
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View
from viewsphere.methods.papers.hornegger.density import ObservedPoints, StructureDensity, log_likelihood
from viewsphere.methods.papers.hornegger.normals import affine_projection, log_normal, project_features
from viewsphere.methods.registry import method_named
from viewsphere.model import Model
from viewsphere.synthetic.objects import flat_parts, polyhedra
from viewsphere.synthetic.scene import BLACK_LEVEL, Lighting
from viewsphere.synthetic.shots import cluttered_picture, scattered_views
from viewsphere.synthetic.solids import Solid

Part = Literal["polyhedra", "flat", "speed"]
CAMERA = Camera.centred(320, 240, 400)
CLUTTERED_SCENES = 100
VIEWS_PER_LIGHT = 10
NOISE = 3.0
# Each picture of a lone object has up to this many marks that mislead a segmentation.
MAX_FLAWS = 4


class Filmed(NamedTuple):
    views: Sequence[View]
    shape: Mesh
    S_true_learned: Similarity


class Experiment(NamedTuple):
    solids: Sequence[Solid]
    capture: Callable[[Solid, int, np.random.Generator], Filmed]
    training_views: int
    tests: int
    elevation_deg: tuple[float, float]
    clutter_elevation_deg: tuple[float, float]
    paper: dict[str, tuple[float, float]]
    """Classified, and localised in clutter."""


def main(
    parts: tuple[Part, ...] = ("polyhedra", "flat", "speed"),
    methods: tuple[str, ...] = ("relational-points", "relational"),
    share: float = 1.0,
    seed: int = 0,
) -> None:
    """Print our rates beside the paper's.

    Args:
        parts: The experiments to run. `speed` times eq. 8 against the sum as printed.
        methods: Any of the methods of `viewsphere learn`.
        share: Of the paper's numbers of test images. Learning always has the full number of views.
        seed: Of the lights, poses, flaws and rooms.
    """
    experiments = {
        "polyhedra": Experiment(
            polyhedra(), posed_capture, 400, 1600, (15, 75), (22, 48),
            {"relational-points": (68.0, 15.0), "relational": (59.0, 24.0)},
        ),
        "flat": Experiment(
            flat_parts(), flat_capture, 300, 1000, (75, 90), (75, 90),
            {"relational-points": (93.0, 10.0), "relational": (93.0, 30.0)},
        ),
    }  # fmt: skip
    rows = [
        (part, *row)
        for number, (part, experiment) in enumerate(experiments.items())
        if part in parts
        for row in run(experiment, methods, share, [seed, number])
    ]
    if rows:
        heading = "objects", "method", "tests", "classified", "paper", "localised", "scenes", "in clutter", "paper"
        print(markdown_table(heading, rows), NOT_THE_PAPERS_IMAGES, sep="\n\n")
    if "speed" in parts:
        print(compare_speed())


def run(experiment: Experiment, methods: Sequence[str], share: float, seed: list[int]) -> Iterator[tuple]:
    """Every method sees the same pictures. In clutter, as in the paper, it is told which object to seek."""
    learning, testing, scenes = np.random.default_rng(seed).spawn(3)
    by_solid = [learn(solid, experiment, methods, learning) for solid in experiment.solids]
    together = [Recognizer(models) for models in zip(*by_solid, strict=True)]
    alone: list[list[Outcome]] = []
    cluttered: list[list[Outcome]] = []
    for solid, models in zip(experiment.solids, by_solid, strict=True):
        print(f"Testing {solid.name}", file=sys.stderr, flush=True)
        tests, count = (max(round(share * n / len(by_solid)), 1) for n in (experiment.tests, CLUTTERED_SCENES))
        alone += judge_all(together, solid, lone_views(solid, tests, experiment.elevation_deg, testing))
        elevations = experiment.clutter_elevation_deg
        pictures = [
            cluttered_picture(solid, int(n), elevation_deg=elevations) for n in scenes.integers(1e6, size=count)
        ]
        cluttered += judge_all([Recognizer([model]) for model in models], solid, [p.view() for p in pictures])
    for n, method in enumerate(methods):
        paper_classified, paper_in_clutter = experiment.paper.get(method, ("", ""))
        classified, localised = (percent(test[n][field] for test in alone) for field in range(2))
        in_clutter = percent(test[n].localised for test in cluttered)
        yield method, len(alone), classified, paper_classified, localised, len(cluttered), in_clutter, paper_in_clutter


def learn(solid: Solid, experiment: Experiment, methods: Sequence[str], rng: np.random.Generator) -> list[Model]:
    """One model for each method. Methods that learn alike share their densities."""
    print(f"Learning {solid.name}", file=sys.stderr, flush=True)
    views, shape, S_true_learned = experiment.capture(solid, experiment.training_views, rng)
    learners = [method_named(method).learn for method in methods]
    densities = {learner: learner(Capture(views, shape, []), np.random.default_rng(0)) for learner in set(learners)}
    return [
        Model(solid.name, method, "m", shape, densities[learner]).moved(S_true_learned)
        for method, learner in zip(methods, learners, strict=True)
    ]


def judge_all(recognizers: Sequence[Recognizer], solid: Solid, views: Sequence[View]) -> list[list[Outcome]]:
    return parallel_map(lambda view: [judge(recognizer, solid.name, view) for recognizer in recognizers], views)


def posed_capture(solid: Solid, count: int, rng: np.random.Generator) -> Filmed:
    """The poses are known, as from the paper's robot arm, and so are the masks."""
    views = lone_views(solid, count, (15, 75), rng)
    return Filmed(views, carve_shape(views), Similarity.scaling())


def flat_capture(solid: Solid, count: int, rng: np.random.Generator) -> Filmed:
    """Only the photos and the camera are given. The true poses serve to compare frames afterwards."""
    truths = scattered_views(solid, 1, CAMERA, fill=0.8, elevation_deg=(90, 90), noise=NOISE)
    truths += lone_views(solid, count - 1, (75, 90), rng)
    found = capture_flat([view.image for view in truths], [CAMERA] * count)
    learned = [(pose.T_camera_object, CAMERA) for pose in found.poses]
    return Filmed(found.views, found.shape, align_frames([truths[p.frame] for p in found.poses], learned, np.zeros(3)))


def lone_views(solid: Solid, count: int, elevation_deg: tuple[float, float], rng: np.random.Generator) -> list[View]:
    """On black cloth, at any roll. The lamp and the distance change every few views."""

    def batches() -> Iterator[View]:
        while True:
            seed, fill, light = int(rng.integers(1e6)), rng.uniform(0.55, 0.85), Lighting.random(rng)
            settings = {"fill": fill, "elevation_deg": elevation_deg, "roll_deg": 180, "light": light, "noise": NOISE}
            yield from (flawed(view, rng) for view in scattered_views(solid, VIEWS_PER_LIGHT, CAMERA, seed, **settings))

    return list(islice(batches(), count))


def flawed(view: View, rng: np.random.Generator) -> View:
    """Scratches and threads in random greys, which split edges, hide corners and add false ones; and some defocus."""
    image, on_object = view.image.copy(), np.argwhere(view.mask)[:, ::-1]
    for _ in range(rng.integers(MAX_FLAWS + 1)):
        middle, angle = on_object[rng.integers(len(on_object))], rng.uniform(0, np.pi)
        half = rng.uniform(5, 25) * np.array([np.cos(angle), np.sin(angle)])
        ends = (tuple(end.round().astype(int).tolist()) for end in (middle - half, middle + half))
        cv2.line(image, *ends, [rng.uniform(BLACK_LEVEL, 255)] * 3, int(rng.integers(1, 4)), cv2.LINE_AA)
    return replace(view, image=cv2.GaussianBlur(image, (0, 0), rng.uniform(0.2, 0.9)))


def compare_speed(size: int = 100) -> str:
    """Eq. 8 for `size` points and features, against the same sum over every pair of assignments, in NumPy."""
    rng = np.random.default_rng(0)
    means, projection = rng.uniform(-100, 100, (size, 3)), affine_projection(np.eye(2, 3), (0, 0))
    observation = ObservedPoints(means[:, :2] + rng.normal(0, 2, (size, 2)), rng.random((size, size)) < 0.05)
    density = StructureDensity(
        means=means,
        covariances=np.tile(4 * np.eye(3), (size, 1, 1)),
        directions=np.array([[0, 0, -1]]),
        rates=rng.uniform(0.5, 1, (1, size + 1)),
        relations=rng.uniform(0.01, 0.99, (size + 1) ** 2),
        centre=np.zeros(3),
        noise=np.array(1),
        reach=np.array(np.pi),
        nearness=np.array(0),
    )

    def as_printed() -> float:
        features = project_features(density.means, density.covariances, projection, 1)
        normals = np.exp(log_normal(observation.points[:, None] - features.means, features.covariances).clip(-150))
        Q = np.c_[normals, np.full(size, observation.background_density(1))] * density.rates / density.rates.sum()
        pairs = [np.einsum("ka,jb,ab->kj", Q, Q, P) for P in (1 - density.relation_table, density.relation_table)]
        return np.log(np.choose(observation.relation, pairs)[~np.eye(size, dtype=bool)]).sum()

    def fast() -> float:
        return log_likelihood(density, observation, projection).equation_8

    slow_s, fast_s = min(timeit.repeat(as_printed, number=1, repeat=3)), min(timeit.repeat(fast, number=1, repeat=200))
    return (
        f"Eq. 8 at n = m = {size}: {1000 * fast_s:.2f} ms, against {1000 * slow_s:.0f} ms as printed: "
        f"{slow_s / fast_s:.0f} times faster. They differ by {abs(fast() / as_printed() - 1):.0e} of their value."
    )


if __name__ == "__main__":
    app = cyclopts.App(default_command=main, default_parameter=cyclopts.Parameter(consume_multiple=True, negative=()))
    with serial_blas():
        app()
