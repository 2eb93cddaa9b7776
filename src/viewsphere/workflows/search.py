"""Search a batch of photos, folders, scenes and videos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from viewsphere.compute import prefetched, serial_blas
from viewsphere.errors import InputError
from viewsphere.formats.camera_file import Calibration
from viewsphere.formats.media import Media, MediaFrame, open_media
from viewsphere.geometry.camera import Camera
from viewsphere.recognition.detection import Detection
from viewsphere.recognition.recognizer import Recognizer


@dataclass(frozen=True, eq=False)
class Searched:
    frame: MediaFrame
    image: np.ndarray
    camera: Camera
    detections: Sequence[Detection] = ()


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
) -> Iterator[Searched | Unreadable]:
    """One result an image, in order. The next image is decoded while this one is searched."""
    with serial_blas():
        for item in prefetched(image for source in sources for image in _decoded(source, calibration)):
            if isinstance(item, Searched):
                item = replace(item, detections=recognizer.find(item.image, item.camera, min_probability))
            yield item


def _decoded(source: Media | Unreadable, calibration: Calibration | None) -> Iterator[Searched | Unreadable]:
    if isinstance(source, Unreadable):
        yield source
    elif isinstance(source, list):
        for photo in source:
            try:
                yield _decode(photo, calibration)
            except InputError as error:
                yield Unreadable(photo.path, photo.index, str(error))
    else:
        try:
            yield from (_decode(frame, calibration) for frame in source)
        except InputError as error:
            yield Unreadable(source.path, None, str(error))


def _decode(frame: MediaFrame, calibration: Calibration | None) -> Searched:
    camera = calibration.for_frame(frame) if calibration else frame.camera or Camera.assumed(*frame.size)
    return Searched(frame, frame.rgb(frame.size), camera)
