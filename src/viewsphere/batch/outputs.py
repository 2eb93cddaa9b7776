"""The files in which a batch's detections are saved for other tools."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np

from viewsphere.batch.search import Searched, Unreadable
from viewsphere.errors import InputError
from viewsphere.io.datasets.bop import is_scene, scene_folder
from viewsphere.io.exports.bop import results_writer
from viewsphere.io.exports.labels import Label, coco_writer, yolo_writer
from viewsphere.io.files import check_output
from viewsphere.io.media.pixels import resample
from viewsphere.io.media.sources import Media
from viewsphere.model import Model


@dataclass(frozen=True)
class Outputs:
    bop: Path | None = None
    coco: Path | None = None
    yolo: Path | None = None

    def check_apart(self, *others: Path | None) -> None:
        """From each other, and from what else the command writes."""
        for inner, outer in permutations(filter(None, (self.bop, self.coco, self.yolo, *others)), 2):
            if outer in (self.bop, self.coco, self.yolo) and inner.resolve().is_relative_to(outer.resolve()):
                raise InputError(f"{outer} cannot hold two outputs. Give each a place of its own.")

    @contextmanager
    def writer(
        self, paths: Sequence[Path], sources: Sequence[Media | Unreadable], models: Sequence[Model]
    ) -> Iterator[Callable[[Searched], None]]:
        """Gives a function that adds one result. The files appear when the batch has ended without an error."""
        names = [model.name for model in models]
        with ExitStack() as stack:
            if self.bop:
                scene_ids = _scene_ids(paths, sources)
                check_output(self.bop, {path.resolve() for path in scene_ids}, [".csv"])
                write_rows = stack.enter_context(results_writer(self.bop, models))
            folders = (self.coco, coco_writer), (self.yolo, yolo_writer)
            label_writers = [stack.enter_context(writer(path, names)) for path, writer in folders if path]

            def write(result: Searched) -> None:
                if self.bop:
                    write_rows(scene_ids[result.frame.path], result.frame.index, result.detections)
                # A picture in which the object was missed would teach a detector to miss it too.
                if label_writers and (labels := _labels(result, names)):
                    for write_labels in label_writers:
                        write_labels(result.frame, result.picture, labels)

            yield write


def _labels(result: Searched, names: list[str]) -> list[Label]:
    masks = ((found, resample(found.mask.view(np.uint8), result.picture_size)) for found in result.detections)
    labels = (Label.of(names.index(found.object), found.probability, mask.view(bool)) for found, mask in masks)
    return [label for label in labels if label]


def _scene_ids(paths: Sequence[Path], sources: Sequence[Media | Unreadable]) -> dict[Path, int]:
    """For each file that is read: the number that names its BOP scene, or else its source's position."""
    by_file: dict[Path, int] = {}
    taken: dict[int, Path] = {}
    for position, (path, source) in enumerate(zip(paths, sources, strict=True)):
        if isinstance(source, Unreadable):
            continue
        name = scene_folder(path).absolute().name
        number = int(name) if name.isdecimal() and is_scene(path) else position
        if number in taken:
            raise InputError(f"{taken[number]} and {path} would both be BOP scene {number}. Search them separately.")
        taken[number] = path
        by_file |= {file.path: number for file in (source if isinstance(source, list) else [source])}
    return by_file
