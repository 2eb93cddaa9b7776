"""The demo: film a generated object, learn it from the video alone, and find it in cluttered scenes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from viewsphere.detection.detection import Detection
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import InputError
from viewsphere.geometry.frame_fit import align_frames
from viewsphere.geometry.view import View
from viewsphere.imaging.network_weights import available_network
from viewsphere.io.media.video import video_writer
from viewsphere.io.model_file import save
from viewsphere.learning.learn import learn_with_poses
from viewsphere.learning.options import LearnOptions
from viewsphere.progress import Progress, silent
from viewsphere.synthetic.objects import household_objects
from viewsphere.synthetic.shots import cluttered_picture, handheld_clip
from viewsphere.synthetic.truth import PoseError

FRAMES = 120
# The fire engine, the car, the hole puncher and the stapler: no view of these looks like another.
OBJECTS = (1, 4, 5, 7)
HIDDEN_SHARES = (0, 0, 0, 0.15, 0.25)
"""Of the object, in each scene that holds it. One more scene holds another object in its place."""


class Trial(NamedTuple):
    name: str
    image: np.ndarray
    hidden: float | None
    """None if the object is not in the scene."""
    detections: list[Detection]
    error: PoseError | None
    """Of the most probable detection, if there is one and the object is in the scene."""

    def __str__(self) -> str:
        shown = "absent" if self.hidden is None else f"{self.hidden:.0%} hidden" if self.hidden else "in view"
        outcome = f"{self.detections[0].probability:11.3f}" if self.detections else "nothing found"
        error = f"  {self.error.rotation_deg:7.2f} deg  {self.error.shift_px:6.2f} px" if self.error else ""
        return f"{self.name:7}  {shown:10}  {outcome}{error}"


@dataclass(frozen=True)
class DemoResult:
    clip: Path
    model: Path
    frame_errors: list[PoseError]
    """Of each frame of the clip that got a pose."""
    trials: list[Trial]
    network: bool
    """Whether the search used it."""

    def __str__(self) -> str:
        rotation_deg = np.median([error.rotation_deg for error in self.frame_errors])
        return "\n".join(
            [
                f"Learned {self.model} from the pixels of {self.clip}.",
                f"Posed {len(self.frame_errors)} of {FRAMES} frames, with a median error of {rotation_deg:.2f} deg.",
                "",
                f"{'scene':7}  {'object':10}  probability  {'rotation':>11}  {'position':>9}",
                *map(str, self.trials),
            ]
        )


def run_demo(
    folder: Path,
    seed: int = 0,
    progress: Progress = silent,
    method: str = "default",
    *,
    fast: bool = False,
    network: Path | None = None,
) -> DemoResult:
    """Write the clip and the model into `folder`. The true poses serve only to measure the errors."""
    options = LearnOptions(seed=seed, method=method)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the demo's clip, model and pictures.")
    if network and not fast:
        available_network(network)  # A wrong folder is refused before the filming.
    solid, other = (household_objects()[OBJECTS[n % len(OBJECTS)]] for n in (seed, seed + 1))
    clip, model_path = folder / f"demo-{solid.name}.mp4", folder / f"demo-{solid.name}.vsm"

    progress("Filming a generated object", 0, None)
    truths = film_to(clip, handheld_clip(solid, FRAMES, seed=seed, fill=0.65, turns=1.1))
    model, poses = learn_with_poses([clip], options, progress)
    save(model, model_path)
    filmed = [truths[pose.frame] for pose in poses]
    S_true_learned = align_frames(filmed, [(p.T_camera_object, p.camera) for p in poses], model.shape.centre)
    frame_errors = [PoseError.of(S_true_learned.pose(p.T_camera_object), truths[p.frame]) for p in poses]

    recognizer = Recognizer([model.moved(S_true_learned, "m").renamed(solid.name)], fast=fast, network=network)
    trials = []
    for number, hidden in enumerate([*HIDDEN_SHARES, None]):
        progress("Searching cluttered scenes", number, len(HIDDEN_SHARES) + 1)
        shown = other if hidden is None else solid
        truth = cluttered_picture(shown, 10 * seed + number + 1, hidden=hidden or 0, fill=(0.35, 0.55)).view()
        detections = recognizer.find(truth.image, truth.camera)
        error = PoseError.of(detections[0].T_camera_object, truth) if detections and hidden is not None else None
        trials.append(Trial(f"scene-{number + 1}", truth.image, hidden, detections, error))
    return DemoResult(clip, model_path, frame_errors, trials, not recognizer.fast)


def film_to(path: Path, views: list[View]) -> list[View]:
    """Write the views as a video, and give them back without their pixels, which learning must not see."""
    with video_writer(path) as write:
        for view in views:
            write(view.image)
    return [replace(view, image=np.empty((0, 0, 3), np.uint8), mask=None) for view in views]
