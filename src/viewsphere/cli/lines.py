"""Each image's result as a line of JSON or of text. The pages on finding, tracking and fusing describe them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from viewsphere.batch.search import Searched, Unreadable
from viewsphere.io.camera_file import camera_json
from viewsphere.io.media.sources import MediaFrame

if TYPE_CHECKING:
    from viewsphere.batch.track import TrackedFrame
    from viewsphere.fusion import FusedDetection


def searched_json(result: Searched | Unreadable, with_masks: bool = False) -> dict[str, Any]:
    if isinstance(result, Unreadable):
        return {"source": str(result.path), "frame": result.frame, "detections": [], "error": result.reason}
    detections = [detection.to_dict(with_masks) for detection in result.detections]
    misses = {} if result.misses is None else {"misses": [miss.to_dict() for miss in result.misses]}
    return _frame_json(result.frame) | {"detections": detections, "camera": camera_json(result.camera)} | misses


def miss_lines(result: Searched) -> list[str]:
    return [f"  {miss.object} has probability {miss.probability:.2f}. {miss.text}" for miss in result.misses or ()]


def tracked_json(result: "TrackedFrame", source_name: str | None = None) -> dict[str, Any]:
    return _frame_json(result.frame, source_name) | {
        "detections": [detection.to_dict() for detection in result.detections],
        "lost": [lost._asdict() for lost in result.lost],
        "camera": camera_json(result.camera),
    }


def fused_json(number: int, frames: Sequence[MediaFrame], detections: Sequence["FusedDetection"]) -> dict[str, Any]:
    found = [detection.to_dict() for detection in detections]
    return {"sources": [str(frame.path) for frame in frames], "frame": number, "detections": found}


def fused_lines(number: int, detections: Sequence["FusedDetection"]) -> list[str]:
    def sentence(detection: "FusedDetection") -> str:
        place = ", ".join(f"{length:.4f}" for length in detection.T_rig_object.translation)
        views = f"{len(detection.views)} view{'s' * (len(detection.views) > 1)}"
        return f"{detection.object} at {place} m, probability {detection.probability:.3f}, in {views}"

    return [f"frame {number}: {text}" for text in list(map(sentence, detections)) or ["nothing found"]]


class TrackEvents:
    """Says when an object is found or lost, and nothing while all stays as it was."""

    def __init__(self) -> None:
        self._seen: set[int] | None = None

    def lines(self, result: "TrackedFrame") -> list[str]:
        events = [f"lost {lost.object} #{lost.id}" for lost in result.lost if lost.frames == 1]
        for one in result.detections:
            if one.id not in (self._seen or ()):
                place = ", ".join(f"{length:.3f}" for length in one.T_camera_object.translation)
                events.append(f"found {one.object} #{one.id} at {place} {one.unit}, probability {one.probability:.3f}")
        if self._seen is None and not events:
            events = ["nothing found"]
        self._seen = {detection.id for detection in result.detections}
        return [f"frame {result.frame.index}: {event}" for event in events]


def _frame_json(frame: MediaFrame, source_name: str | None = None) -> dict[str, Any]:
    time = {} if frame.time is None else {"time_s": frame.time}
    return {"source": source_name or str(frame.path), "frame": frame.index} | time
