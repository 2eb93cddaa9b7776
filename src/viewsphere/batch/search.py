"""Search a batch of photos, folders, scenes and videos."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from viewsphere.compute.blas import serial_blas
from viewsphere.compute.threads import streamed_map
from viewsphere.detection.detection import Detection
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io.camera_file import Calibration
from viewsphere.io.media.sources import Media, MediaFrame, open_media

# However many cores there are, the images in hand hold no more pixels than this, unless one alone does.
MAX_PIXELS_IN_HAND = 100_000_000

Find: TypeAlias = Callable[[np.ndarray, Camera], Sequence[Detection]]


@dataclass(frozen=True, eq=False)
class Searched:
    frame: MediaFrame
    pixels: np.ndarray | None = field(repr=False)
    """None if they were not decoded in this process."""
    camera: Camera
    detections: Sequence[Detection] = ()

    @cached_property
    def image(self) -> np.ndarray:
        return self.frame.rgb(self.frame.size) if self.pixels is None else self.pixels

    def with_detections(self, detections: Sequence[Detection]) -> "Searched":
        """And with the camera that their poses hold for, since a search may swap an assumed lens for a longer one."""
        return replace(self, detections=detections, camera=detections[0].camera if detections else self.camera)


@dataclass(frozen=True)
class Unreadable:
    """An image, or a whole source if `frame` is None, that the batch went on without."""

    path: Path
    frame: int | None
    reason: str


def open_sources(sources: Sequence[Path]) -> list[Media | Unreadable]:
    opened: list[Media | Unreadable] = []
    for source in sources:
        try:
            opened.append(open_media(source))
        except InputError as error:
            opened.append(Unreadable(source, None, str(error)))
    return opened


def search(
    sources: Sequence[Media | Unreadable],
    recognizer: Recognizer,
    calibration: Calibration | None = None,
    min_probability: float = 0.5,
    **options: Any,
) -> Iterator[Searched | Unreadable]:
    """One result an image, in order, with an image on each thread. `options` go to `Recognizer.find`."""
    find = partial(recognizer.find, min_probability=min_probability, **options)
    with serial_blas():
        yield from streamed_map(partial(_searched, find), planned(sources, calibration), _share_of_memory)


def planned(sources: Sequence[Media | Unreadable], calibration: Calibration | None) -> Iterator[Searched | Unreadable]:
    """Each frame with its camera, and as yet without pixels or detections."""

    def plan(frame: MediaFrame) -> Searched:
        camera = calibration.for_frame(frame) if calibration else frame.camera or Camera.assumed(*frame.size)
        return Searched(frame, None, camera)

    for source in sources:
        if isinstance(source, Unreadable):
            yield source
        elif isinstance(source, list):
            for photo in source:
                try:
                    yield plan(photo)
                except InputError as error:
                    yield Unreadable(photo.path, photo.index, str(error))
        else:
            try:
                yield from map(plan, source)
            except InputError as error:
                yield Unreadable(source.path, None, str(error))


def _searched(find: Find, job: Searched | Unreadable) -> Searched | Unreadable:
    if isinstance(job, Unreadable):
        return job
    try:
        image = job.image
    except InputError as error:
        return Unreadable(job.frame.path, job.frame.index, str(error))
    return replace(job, pixels=image).with_detections(find(image, job.camera))


def _share_of_memory(job: Searched | Unreadable) -> float:
    return job.camera.width * job.camera.height / MAX_PIXELS_IN_HAND if isinstance(job, Searched) else 0
