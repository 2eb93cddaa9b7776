"""Naming the photos that learning could not use."""

import logging
from collections.abc import Sequence

from viewsphere.capture.record import FramePose
from viewsphere.capture.sfm.photos import MAX_PHOTOS
from viewsphere.learning.sources import Source, Unposed

_log = logging.getLogger(__name__)

NAMED_PHOTOS = 8


def report_lost_photos(source: Source, poses: Sequence[FramePose]) -> None:
    if not isinstance(source.content, Unposed) or not isinstance(photos := source.content.media, list):
        return
    posed = {pose.frame for pose in poses}
    lost = [photo.path.name for photo in photos if photo.index not in posed]
    if not lost:
        return
    names = ", ".join(lost[:NAMED_PHOTOS]) + (f" and {len(lost) - NAMED_PHOTOS} more" * (len(lost) > NAMED_PHOTOS))
    cause = "A photo needs much in common with another, so take more between them."
    if len(posed) <= MAX_PHOTOS < len(photos):
        cause = f"Of photos that are not the frames of one video, at most {MAX_PHOTOS} are used."
    _log.warning("%d of %d photos got no pose and are left out: %s. %s", len(lost), len(photos), names, cause)


def lost_frames(sources: Sequence[Source], poses: Sequence[FramePose]) -> int:
    """How many frames of the sources that came without poses got none."""
    total = sum(len(s.content.media) if isinstance(s.content, Unposed) else len(s.content.photos) for s in sources)
    return max(total - len(poses), 0)
