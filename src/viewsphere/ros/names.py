"""Names for topics and TF frames, in which ROS allows only ASCII letters, digits and single underscores."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count

from viewsphere.tracking.tracker import TrackedDetection


class FrameNames:
    """One copy of an object has its model's name, whatever its id, so that a robot can ask for that."""

    def __init__(self, model_names: Iterable[str]) -> None:
        self.of_models: dict[str, str] = {}
        self._of_ids: dict[int, str] = {}
        # A name that needs no change keeps its claim to itself.
        for name in sorted(model_names, key=lambda name: (_legal(name) != name, name)):
            self.of_models[name] = _first_free(_legal(name), set(self.of_models.values()))

    def of(self, detections: Sequence[TrackedDetection]) -> list[str]:
        """For one image after another. A copy keeps its name for as long as it is seen."""
        kept = {one.id: self._of_ids[one.id] for one in detections if one.id in self._of_ids}
        for one in detections:
            if one.id not in kept:
                own = self.of_models[one.object]
                kept[one.id] = _first_free(own, {*self.of_models.values()} - {own} | {*kept.values()})
        self._of_ids = kept
        return [kept[one.id] for one in detections]


def _legal(name: str) -> str:
    plain = "".join(part for part in unicodedata.normalize("NFKD", name) if not unicodedata.combining(part))
    # A topic's whole name may have 247 characters.
    words = re.findall("[A-Za-z0-9]+", plain[:100])
    return "_".join(words if words and words[0][0].isalpha() else ["object", *words])


def _first_free(name: str, taken: set[str]) -> str:
    numbered = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(one for one in numbered if one not in taken)
