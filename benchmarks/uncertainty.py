"""How honest the covariance, the alternatives and the masks are on rendered scenes, and how many copies are found.

python benchmarks/uncertainty.py
"""

from collections.abc import Iterator
from typing import NamedTuple

import cyclopts
import numpy as np
from scoring import markdown_table, percent

import viewsphere
from viewsphere.detection.detection import Detection
from viewsphere.evaluation.scores import CHI_SQUARED_95, FLIPPED_DEG
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose_errors import misplacement
from viewsphere.synthetic.crowds import crowded_picture
from viewsphere.synthetic.objects import household_objects, plain_object, textured_object
from viewsphere.synthetic.scene import Picture
from viewsphere.synthetic.shots import cluttered_picture, scattered_views

COPIES, CROWDS = 10, 2


class Trial(NamedTuple):
    predicted_error: float
    covered: bool
    flipped: bool
    offered: bool
    """Whether an alternative is the true pose."""
    hidden: bool
    mask_overlap: float
    fraction_error: float


def main(scenes: int = 40, seed: int = 80_000) -> None:
    """Learn six objects from 60 posed views each, and search cluttered pictures of each, a third of them 30% hidden."""
    trials, crowds = list[Trial](), {False: [], True: []}
    # The constants were fitted on other objects.
    names = ("fire_engine", "mouse", "hole_puncher", "candy_box")
    solids = [plain_object(1), textured_object(1), *(solid for solid in household_objects() if solid.name in names)]
    for number, solid in enumerate(solids):
        views = scattered_views(solid, 60, Camera.centred(256, 256, 350), seed, backdrop="plain")
        recognizer, first = viewsphere.Recognizer([viewsphere.learn(views)]), seed + number * scenes
        for n in range(scenes):
            picture = cluttered_picture(solid, first + n, hidden=0.3 * (n % 3 == 0), fill=(0.15, 0.55))
            trials += _trials(picture, recognizer.find(picture.image, picture.camera))
        for touching, results in crowds.items():
            for n in range(CROWDS):
                picture = crowded_picture(solid, COPIES, first + n, touching=touching)
                results.append(_count_copies(picture, recognizer.find(picture.image, picture.camera)))
    _print_trials(trials, scenes * len(solids))
    rows = [
        ["touching" if touching else "apart", *map(int, np.sum(results, 0))] for touching, results in crowds.items()
    ]
    print(markdown_table(["Copies", "There", "Found", "Of those, flipped", "False or repeated"], rows))


def _copy_at(picture: Picture, detection: Detection, copies: int) -> int | None:
    truths = [picture.T_camera_world @ T for T in picture.scene.T_world_objects[:copies]]
    misses = [misplacement(detection.T_camera_object, T, detection.model.shape) for T in truths]
    return int(np.argmin(misses)) if min(misses) < 1 else None


def _trials(picture: Picture, detections: list[Detection]) -> Iterator[Trial]:
    truth = picture.view()
    for detection in [one for one in detections if _copy_at(picture, one, 1) is not None][:1]:
        twist, covariance, mask = (
            detection.T_camera_object.twist_to(truth.T_camera_object),
            detection.covariance,
            detection.mask,
        )
        poses = [detection.T_camera_object, *(other.T_camera_object for other in detection.alternatives)]
        right = [np.degrees(T.angle_to(truth.T_camera_object)) <= FLIPPED_DEG for T in poses]
        yield Trial(
            covariance.diagonal() @ np.repeat([detection.model.shape.radius**-2, 1 / 3], 3),
            twist @ np.linalg.solve(covariance, twist) < CHI_SQUARED_95,
            not right[0],
            any(right[1:]),
            picture.hidden_share() > 0.1,
            (mask & truth.mask).sum() / (mask | truth.mask).sum(),
            abs(detection.visible_fraction - 1 + picture.hidden_share()),
        )


def _count_copies(picture: Picture, detections: list[Detection]) -> tuple[int, int, int, int]:
    found = {_copy_at(picture, detection, COPIES): detection for detection in reversed(detections)}
    found.pop(None, None)
    angles = [detection.T_camera_object.angle_to(picture.view(n).T_camera_object) for n, detection in found.items()]
    return COPIES, len(found), np.count_nonzero(np.degrees(angles) > FLIPPED_DEG), len(detections) - len(found)


def _print_trials(trials: list[Trial], scenes: int) -> None:
    flipped = [trial for trial in trials if trial.flipped]
    covered = np.array([trial.covered for trial in sorted(trials) if not trial.flipped])
    print(f"Found in {len(trials)} of {scenes} scenes.")
    print(f"Flipped in {len(flipped)}, with the true pose among the alternatives in {sum(t.offered for t in flipped)}.")
    thirds = ["Within the 95% region", *map(percent, np.array_split(covered, 3))]
    print(markdown_table(["Predicted error", "Smallest third", "Middle third", "Largest third"], [thirds]), end="\n\n")
    rows = [
        [label, *(f"{mean:.3f}" for mean in np.mean([trial[-2:] for trial in trials if trial.hidden == hidden], 0))]
        for label, hidden in (("clear", False), ("partly hidden", True))
    ]
    print(markdown_table(["Object", "Mask IoU", "Error of the visible fraction"], rows), end="\n\n")


if __name__ == "__main__":
    cyclopts.run(main)
