"""What each of the default method's two densities finds alone, and what they find together, on rendered scenes.

python benchmarks/ablation.py
"""

from collections.abc import Callable
from dataclasses import fields, replace

import cyclopts
import numpy as np
from scoring import markdown_table, percent

import viewsphere
from viewsphere.compute.blas import serial_blas
from viewsphere.compute.lanes import WIDTH
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View
from viewsphere.imaging.observation import Observation
from viewsphere.methods.default.cues.keypoint_index import FeatureIndex
from viewsphere.methods.default.cues.keypoint_matches import voted_poses
from viewsphere.methods.default.evidence import PROBE_TERMS
from viewsphere.methods.default.prepared import PreparedImage
from viewsphere.methods.default.probes import COLUMNS, ModelKind, Resolution
from viewsphere.methods.default.refine import ProbeTable, Schedule, refine
from viewsphere.methods.default.search import KEYPOINT_MATCHES, VOTED_POSES
from viewsphere.model import Model
from viewsphere.synthetic.objects import plain_object, textured_object
from viewsphere.synthetic.shots import cluttered_picture, scattered_views
from viewsphere.synthetic.solids import Solid
from viewsphere.synthetic.truth import PoseError

Locator = Callable[[View], Pose | None]
# The share hidden, and the deviation of each colour channel's log gain.
CONDITIONS = {"clear": (0.0, 0.0), "half hidden": (0.5, 0.0), "relit": (0.0, 0.3), "half hidden and relit": (0.5, 0.3)}


def main(objects: int = 3, scenes: int = 15, seed: int = 0) -> None:
    """Print the share of scenes in which the most probable pose is within 15° and 10 px.

    Args:
        objects: Of each kind.
        scenes: For each object and condition.
        seed: Of the objects and scenes.
    """
    rng, rows = np.random.default_rng(seed), []
    for kind, make in {"textured": textured_object, "plain": plain_object}.items():
        outcomes = {condition: [] for condition in CONDITIONS}
        for solid in (make(int(n)) for n in rng.integers(1000, size=objects)):
            model = viewsphere.learn(scattered_views(solid, 48, Camera.centred(320, 240, 400), backdrop="textured"))
            locators = [whole_search(without_structure(model)), structure_search(model), whole_search(model)]
            for condition, settings in CONDITIONS.items():
                outcomes[condition] += judge(locators, [scene(solid, *settings, rng) for _ in range(scenes)])
        rows += [(kind, name, len(found), *map(percent, np.transpose(found))) for name, found in outcomes.items()]
    print(markdown_table(("objects", "condition", "scenes", "appearance", "structure", "both"), rows))


def scene(solid: Solid, hidden: float, cast: float, rng: np.random.Generator) -> View:
    view = cluttered_picture(solid, int(rng.integers(1e6)), hidden=hidden).view()
    return replace(view, image=np.clip(view.image * np.exp(rng.normal(0, cast, 3)), 0, 255).astype(np.uint8))


def judge(locators: list[Locator], views: list[View]) -> list[list[bool]]:
    def outcomes(view: View) -> list[bool]:
        return [T is not None and PoseError.of(T, view).is_localised for T in (locate(view) for locate in locators)]

    return parallel_map(outcomes, views)


def without_structure(model: Model) -> Model:
    features = model.densities.structure
    none = replace(features, **{field.name: getattr(features, field.name)[:0] for field in fields(features)})
    return replace(model, densities=replace(model.densities, structure=none))


def whole_search(model: Model) -> Locator:
    recognizer = viewsphere.Recognizer([model])
    return lambda view: next((found.T_camera_object for found in recognizer.find(view.image, view.camera, 0)), None)


def structure_search(model: Model) -> Locator:
    """The voted poses, each fitted to its matches by the same solver; the one that explains most wins."""
    index = FeatureIndex([model.densities.structure])
    no_probes = ProbeTable.single(Resolution(40, 0, 0, 0), np.zeros((0, COLUMNS, WIDTH), np.float32), ModelKind.FILMED)

    def locate(view: View) -> Pose | None:
        image = PreparedImage.of(Observation(view.image, view.camera))
        image = image._replace(matches=index.match(image.pyramid, KEYPOINT_MATCHES))
        candidates = voted_poses(image.matches, VOTED_POSES)
        fits = refine(image, no_probes, candidates, Schedule(6, 0, np.array([3.0, 2, 1]), pulled=True))
        best = fits.candidates.best(fits.terms[:, PROBE_TERMS.index("keypoints")], 1, 1)
        return model.S_object_unit.pose(fits.candidates.pose(best[0])) if len(best) else None

    return locate


if __name__ == "__main__":
    with serial_blas():
        cyclopts.run(main)
