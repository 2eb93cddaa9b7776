"""Downloading and compiling ahead of time, by doing each job once on small generated pictures.

A blank frame would not do: a search of it ends before the later stages.
"""

import logging
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from viewsphere.capture.record import Capture
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import CaptureError
from viewsphere.fusion import fuse
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View
from viewsphere.imaging.network_weights import required_network
from viewsphere.io.files import PathLike
from viewsphere.io.mesh_file import read_mesh
from viewsphere.io.model_file import load, save
from viewsphere.learning.export import export
from viewsphere.learning.learn import learn
from viewsphere.methods.registry import method_named
from viewsphere.model import Model
from viewsphere.progress import Progress, silent
from viewsphere.synthetic.crowds import crowded_picture
from viewsphere.synthetic.objects import textured_object
from viewsphere.synthetic.shots import handheld_clip, scattered_views
from viewsphere.tracking.tracker import Tracker

log = logging.getLogger(__name__)

# About the least with which each job still reaches its last stage.
SMALL, QVGA = Camera.centred(160, 120, 200), Camera.centred(320, 240, 340)
POSED_VIEWS, CLIP_FRAMES = 12, 44
_SQUARE_PLY = """ply
format ascii 1.0
element vertex 4
property float x
property float y
property float z
element face 1
property list uchar int vertex_indices
end_header
0 0 0  1 0 0  1 1 0  0 1 0
4 0 1 2 3
"""


def prepare(
    *, fast: bool = False, network: PathLike | None = None, search_only: bool = False, progress: Progress = silent
) -> None:
    """Download the network, and compile or load every kernel, so that no later call in this process waits for that.

    `fast` and `network` are the Recognizer's. `search_only` does just what finding, tracking and fusing need with the
    default method. Raises `ViewsphereError` if the network is wanted and cannot be had.
    """
    if not fast:
        required_network(network, progress)
    with tempfile.TemporaryDirectory() as folder:
        steps = _Rehearsal(Path(folder), fast, network).steps(search_only)
        for done, (stage, step) in enumerate(steps.items()):
            progress(f"Preparing to {stage}", done, len(steps))
            try:
                step()
            except CaptureError as error:
                # Another processor may round a marginal capture into a refusal. What it did not reach compiles later.
                log.warning("The rehearsal to %s ended early: %s", stage, error)
        progress("Prepared", len(steps), len(steps))


class _Rehearsal:
    def __init__(self, folder: Path, fast: bool, network: PathLike | None) -> None:
        self._folder, self._solid = folder, textured_object()
        self._recognizer = partial(Recognizer, fast=fast, network=network)

    def steps(self, search_only: bool) -> dict[str, Callable[[], object]]:
        searching: dict[str, Callable[[], object]] = {
            "draw": lambda: self._views,
            "learn from poses": lambda: self._model,
            "find": self._find,
            "track": self._track,
        }
        others: dict[str, Callable[[], object]] = {
            "learn from a video": lambda: learn([view.image for view in self._clip]),
            "learn from photos": lambda: learn([view.image for view in self._clip[::4]]),
            "learn from a mesh": self._learn_mesh,
            **{f"use the method {name}": partial(self._use, name) for name in ("wavelet", "relational")},
        }
        return searching if search_only else searching | others

    @cached_property
    def _views(self) -> list[View]:
        return scattered_views(self._solid, POSED_VIEWS, SMALL, backdrop="plain", fill=0.8, elevation_deg=(25, 50))

    @cached_property
    def _clip(self) -> list[View]:
        return handheld_clip(self._solid, CLIP_FRAMES, QVGA, turns=0.5)

    @cached_property
    def _model(self) -> Model:
        """From its file, as a user's is."""
        save(learn(self._views), self._folder / "object.vsm")
        return load(self._folder / "object.vsm")

    def _find(self) -> None:
        """Copies are searched for again, and two models that look alike are shown to the network."""
        recognizer = self._recognizer([self._model, self._model.renamed("twin")])
        crowd = crowded_picture(self._solid, 3, 0, QVGA, touching=True, elevation_deg=40)
        for one in recognizer, recognizer.only([self._model.name]):
            for detection in one.find(crowd.image, crowd.camera, 0.1):
                detection.to_dict(mask=True)
        view = self._views[0]
        recognizer.find(view.image[..., 1])
        recognizer.find(view.image, view.camera, depth=self._depth(view))

    def _track(self) -> None:
        recognizer, view = self._recognizer([self._model]), self._views[0]
        covered = view.image.copy()
        covered[:, : SMALL.width // 2] = 0
        for depth in None, self._depth(view):
            tracker = Tracker(recognizer)
            for image in view.image, view.image, covered, np.zeros_like(covered), view.image:
                tracker.update(image, view.camera, depth=depth)
        fuse(recognizer, [view.image] * 2, [view.camera] * 2, [Pose.identity()] * 2)

    def _depth(self, view: View) -> np.ndarray:
        """The object before a wall."""
        depth = rasterise(self._solid.mesh, view.camera, view.T_camera_object).depth
        return np.minimum(depth, 2 * view.T_camera_object.translation[2])

    def _learn_mesh(self) -> None:
        """Text and polygons are read by kernels of their own."""
        text, binary = self._folder / "text.ply", self._folder / "binary.ply"
        text.write_text(_SQUARE_PLY)
        read_mesh(text)
        export(self._model, binary)
        learn(binary)

    def _use(self, method: str) -> None:
        """Without the self-check, which these methods fail on so few views."""
        shape, view = self._model.shape, self._views[0]
        densities = method_named(method).learn(Capture(self._views, shape, [], 1.0), np.random.default_rng(0))
        self._recognizer([Model(method, method, "m", shape, densities)]).find(view.image, view.camera, 0)
