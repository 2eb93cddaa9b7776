"""Grzegorzek's experiment on rendered objects: learn eight from unposed handheld clips, and test on other clips.

python benchmarks/grzegorzek.py --methods wavelet --sizes 128 --frames 140
"""

import pickle
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import cyclopts
import numpy as np
from scoring import NOT_THE_PAPERS_IMAGES, Outcome, judge, markdown_table, percent

from viewsphere.capture.frames import evenly
from viewsphere.capture.record import Capture
from viewsphere.compute.blas import serial_blas
from viewsphere.demo import film_to
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.frame_fit import align_frames
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.view import View
from viewsphere.io.media.sources import open_media
from viewsphere.io.model_file import load, save
from viewsphere.learning.capture import capture_source
from viewsphere.learning.learn import checked_model
from viewsphere.learning.options import LearnOptions
from viewsphere.learning.sources import open_captures
from viewsphere.progress import silent
from viewsphere.synthetic.objects import household_objects
from viewsphere.synthetic.scene import Backdrop, Lighting
from viewsphere.synthetic.shots import handheld_clip
from viewsphere.synthetic.solids import Solid
from viewsphere.synthetic.truth import PoseError

# The paper's clips: 512 px square, about 200 frames to learn from and 120 to test on.
CAMERA = Camera.centred(512, 512, 700)
TRAINING_FRAMES, TEST_FRAMES = 200, 120
# The one rate that the paper's text gives, by image size and training frames. The others are only plotted there.
PAPER_CLASSIFIED = {(128, 140): 98.8}
# Test clips are filmed from a little further off, with the lamp moved by 12° and dimmed.
TEST_LIGHT = Lighting((0.3, -0.45, 0.84), direct=0.55)


class Setting(NamedTuple):
    method: str
    size: int
    frames: int


def main(
    *,
    methods: tuple[str, ...] = ("wavelet", "default"),
    sizes: tuple[int, ...] = (128, 256, 512),
    frames: tuple[int, ...] = (20, 40, 80, 140),
    objects: tuple[str, ...] = tuple(solid.name for solid in household_objects()),
    tests: int = 12,
    paper_tests: int = TEST_FRAMES,
    backdrop: Backdrop = "black",
    seed: int = 0,
    work: Path = Path("dist/grzegorzek"),
    reuse: bool = False,
    plot: Path | None = None,
) -> None:
    """Print classification and localisation rates by image size and number of training frames.

    Parameters
    ----------
    tests
        Frames used of each object's test clip.
    paper_tests
        The same for the paper's own setting, 140 frames at 128 px.
    backdrop
        What the objects stand on. The paper's is black.
    work
        The folder for clips, poses and models.
    reuse
        Take the poses and shapes that an earlier run left in that folder.
    plot
        An SVG or PNG file for the plots. They need matplotlib, in the dependency group `plots`.
    """
    settings = [Setting(*choice) for choice in product(methods, sizes, frames)]
    solids = {solid.name: (2 * (8 * seed + n), solid) for n, solid in enumerate(household_objects())}
    models: dict[Setting, list[Path]] = {setting: [] for setting in settings}
    test_clips = {}
    for name in objects:
        clip_seed, solid = solids[name]
        clip = work / f"{name}-{backdrop}-{seed}.mp4"
        for setting, path in learn_all(solid, clip, backdrop, clip_seed, settings, reuse).items():
            models[setting].append(path)
        test_clips[name] = (solid, clip_seed + 1)
    counts = {s: paper_tests if (s.size, s.frames) in PAPER_CLASSIFIED else tests for s in settings}
    outcomes = try_all(models, test_clips, backdrop, counts)
    print(report(outcomes, {setting: len(paths) for setting, paths in models.items()}))
    if plot:
        draw_plots(outcomes, plot)


def learn_all(
    solid: Solid, clip: Path, backdrop: Backdrop, seed: int, settings: Sequence[Setting], reuse: bool
) -> dict[Setting, Path]:
    """Pose the clip once at full size, then learn from some of its frames, reduced. A refused model is left out."""
    kept, models = clip.with_suffix(".pickle"), {}
    if not (reuse and kept.exists()):
        try:
            posed = pose_clip(solid, clip, backdrop, seed)
        except CaptureError as error:
            note(f"{solid.name}: not posed. {error}")
            return {}
        kept.write_bytes(pickle.dumps(posed))
    capture, S_true_capture = pickle.loads(kept.read_bytes())
    images = [frame.rgb(frame.size) for frame in open_media(clip)]
    views = [
        View(images[frame], camera, T, rasterise(capture.shape, camera, T).mask, frame)
        for frame, T, camera, *_ in capture.poses
    ]
    for setting in settings:
        chosen = replace(capture, views=[reduced(view, setting.size) for view in evenly(views, setting.frames)])
        try:
            model = checked_model(chosen, solid.name, LearnOptions(method=setting.method), silent)
        except CaptureError as error:
            note(f"{solid.name}: refused at {setting}. {error}")
            continue
        models[setting] = clip.parent / "-".join(map(str, setting)) / f"{solid.name}.vsm"
        save(model.moved(S_true_capture, "m"), models[setting])
    return models


def pose_clip(solid: Solid, clip: Path, backdrop: Backdrop, seed: int) -> tuple[Capture, Similarity]:
    """Film two laps that rise and fall, and capture the video as `viewsphere learn` does. Truth only aligns frames."""
    filmed = handheld_clip(solid, TRAINING_FRAMES, CAMERA, seed, backdrop, fill=0.75, turns=2, waves=1.5, exposure=0.1)
    truths, options = film_to(clip, filmed), LearnOptions(method="wavelet")
    capture = capture_source(open_captures(clip, options)[0], options, silent)
    truths = [truths[pose.frame] for pose in capture.poses]
    learned = [(pose.T_camera_object, pose.camera) for pose in capture.poses]
    S_true_capture = align_frames(truths, learned, capture.shape.centre)
    errors = [PoseError.of(S_true_capture.pose(T), truth) for (T, _), truth in zip(learned, truths, strict=True)]
    median_deg, worst_deg = np.quantile([error.rotation_deg for error in errors], (0.5, 1))
    note(f"{solid.name}: posed {len(errors)} frames, {median_deg:.1f} deg off at the median, {worst_deg:.1f} at most")
    return replace(capture, views=[]), S_true_capture


def try_all(
    models: dict[Setting, list[Path]],
    test_clips: dict[str, tuple[Solid, int]],
    backdrop: Backdrop,
    counts: dict[Setting, int],
) -> dict[Setting, list[Outcome]]:
    """Show each setting's models the test clips. The frames of an object that has no model count as failures."""
    shown: dict[tuple[int, int], list[tuple[str, View]]] = {(s.size, count): [] for s, count in counts.items()}
    for name, (solid, seed) in test_clips.items():
        clip = handheld_clip(
            solid, TEST_FRAMES, CAMERA, seed, backdrop, fill=0.65, elevation_deg=(25, 45), light=TEST_LIGHT
        )
        for (size, count), views in shown.items():
            views += [(name, reduced(view, size)) for view in evenly(clip, count)]
    outcomes = {}
    for setting, paths in models.items():
        views = shown[setting.size, counts[setting]]
        recognizer = Recognizer(map(load, paths)) if paths else None
        outcomes[setting] = [judge(recognizer, *test) if recognizer else Outcome(False, False) for test in views]
        missed = [name for (name, _), outcome in zip(views, outcomes[setting], strict=True) if not outcome.localised]
        note(f"{setting}: not localised: { {name: missed.count(name) for name in dict.fromkeys(missed)} }")
    return outcomes


def report(outcomes: dict[Setting, list[Outcome]], learned: dict[Setting, int]) -> str:
    heading = ["method", "size, px", "frames", "models", "tests", "classified", "localised", "paper: classified"]
    rows = [
        [*s, learned[s], len(tests), *rates(tests), PAPER_CLASSIFIED.get((s.size, s.frames), "")]
        for s, tests in outcomes.items()
    ]
    rule = "Localised means named correctly, and within 15 degrees and 10 px. The paper's text gives no such rate."
    return f"{markdown_table(heading, rows)}\n\n{NOT_THE_PAPERS_IMAGES}\n{rule}"


def draw_plots(outcomes: dict[Setting, list[Outcome]], path: Path) -> None:
    """The paper's figures 5 and 6."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    methods, sizes = (list(dict.fromkeys(setting[n] for setting in outcomes)) for n in (0, 1))
    for method, size in product(methods, sizes):
        curve = np.array(sorted((s.frames, *rates(tests)) for s, tests in outcomes.items() if s[:2] == (method, size)))
        style = f"C{methods.index(method)}" + ("o-", "s--", "^:")[sizes.index(size) % 3]
        for panel, values in zip(panels, curve.T[1:], strict=True):
            panel.plot(curve[:, 0], values, style, label=f"{method}, {size} px")
    for (size, frames), rate in PAPER_CLASSIFIED.items():
        panels[0].plot(frames, rate, "k*", markersize=11, label=f"the paper, {size} px, on its own images")
    for panel, title in zip(panels, ("Classified, %", "Within 15° and 10 px, %"), strict=True):
        panel.set(title=title, xlabel="training frames")
        panel.grid(alpha=0.3)
    panels[0].legend()
    figure.supxlabel(NOT_THE_PAPERS_IMAGES, fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def rates(tests: Sequence[Outcome]) -> tuple[float, float]:
    return percent(test.classified for test in tests), percent(test.localised for test in tests)


def reduced(view: View, size: int) -> View:
    image, cover = (cv2.resize(a, (size, size), interpolation=cv2.INTER_AREA) for a in (view.image, view.mask * 1.0))
    return replace(view, image=image, mask=cover >= 0.5, camera=view.camera.resized(size, size))


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    app = cyclopts.App(default_command=main, default_parameter=cyclopts.Parameter(consume_multiple=True, negative=()))
    with serial_blas():
        app()
