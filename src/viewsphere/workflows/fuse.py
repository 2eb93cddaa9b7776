"""Search the photos or videos of several cameras together."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from viewsphere.errors import InputError
from viewsphere.formats.media import MediaFrame, open_media
from viewsphere.formats.rig import read_rig
from viewsphere.recognition.fuse import FusedDetection, fuse
from viewsphere.recognition.recognizer import Recognizer


def fuse_sources(
    sources: Sequence[Path], rig_file: Path, recognizer: Recognizer, min_probability: float = 0.5
) -> Iterator[tuple[Sequence[MediaFrame], list[FusedDetection]]]:
    """The nth frames of all sources are taken to show one moment."""
    rig, opened = read_rig(rig_file), [open_media(source) for source in sources]
    if len(rig) != len(sources):
        raise InputError(f"{rig_file} lists {len(rig)} cameras, so name that many sources, not {len(sources)}.")
    if len(set(map(len, opened))) > 1:
        counts = ", ".join(f"{source} has {len(media)}" for source, media in zip(sources, opened, strict=True))
        raise InputError(f"Every camera needs the same number of frames, but {counts}. Trim them to the same moments.")
    for frames in zip(*opened, strict=False):
        cameras = [camera.calibration.for_frame(frame) for camera, frame in zip(rig, frames, strict=True)]
        images = [frame.rgb(frame.size) for frame in frames]
        yield frames, fuse(recognizer, images, cameras, [camera.T_camera_rig for camera in rig], min_probability)
