"""What earlier searches of a video made of the things that are not followed.

Clutter that is searched often enough gets lucky, and the network is too slow to see it every time. So a fit that looks
as it did before is no new evidence: it is averaged with its earlier self, and keeps what the network said of that.
"""

import math
from dataclasses import dataclass, replace

from viewsphere.detection.clusters import NEGLIGIBLE_LOG_ODDS
from viewsphere.detection.searches import Searches
from viewsphere.geometry.pose import Pose
from viewsphere.methods.interface import Hypothesis
from viewsphere.model import Model
from viewsphere.tracking.belief import NEWEST_SHARE
from viewsphere.tracking.local import nearest_twin

# A fit looks as it did within this evidence, turn and log ratio of distances. A camera's pan leaves those as they
# are, so it may have moved this many radii.
SAME_EVIDENCE, SAME_TURN, SAME_DISTANCE, SAME_PLACE = 2.0, 0.4, 0.15, 3.0
# Of each model, this many are remembered.
REMEMBERED = 64


@dataclass(eq=False)
class _Look:
    T_camera_unit: Pose
    evidence: float
    """The average, without the network."""
    reviewed: tuple[float, float] | None = None
    """The evidence when the network saw it, and what that added."""

    def gap_to(self, one: Hypothesis) -> float:
        """In radii, and infinite if it looks different."""
        own, other = self.T_camera_unit.translation, one.T_camera_unit.translation
        ratio = math.hypot(*own) / math.hypot(*other)
        before = self.reviewed[0] if self.reviewed else self.evidence
        if abs(one.evidence - before) > SAME_EVIDENCE or abs(math.log(ratio)) > SAME_DISTANCE:
            return math.inf
        gap = math.dist(own, ratio * other)
        is_same = gap < SAME_PLACE and self.T_camera_unit.angle_to(nearest_twin(one, self.T_camera_unit)) < SAME_TURN
        return gap if is_same else math.inf


class Looks:
    def __init__(self, searches: Searches) -> None:
        self._searches = searches
        self._looks: dict[Model, list[_Look]] = {}

    def judged(self, found: list[Hypothesis], effort: float) -> dict[Hypothesis, Hypothesis]:
        """Each of one search without the network, and what that and its earlier self make of it."""
        found = [one for one in found if one.evidence > NEGLIGIBLE_LOG_ODDS]
        looks = {one: self._recalled(one) for one in found}
        unseen = [one for one in found if not looks[one].reviewed]
        changes = {}
        for one, reviewed in self._searches.reviewed(unseen, effort).items():
            changes[one] = reviewed.evidence - one.evidence
            if reviewed.fit is not one.fit:
                looks[one].reviewed = one.evidence, changes[one]
        for model, look in ((one.model, look) for one, look in looks.items()):
            self._looks[model] = [*self._looks[model][1 - REMEMBERED :], look]
        return {
            one: replace(one, evidence=look.evidence + (look.reviewed[1] if look.reviewed else changes[one]))
            for one, look in looks.items()
        }

    def _recalled(self, one: Hypothesis) -> _Look:
        """It is taken out of the memory, so that no other fit of this search is taken for it."""
        known = self._looks.setdefault(one.model, [])
        gaps = [look.gap_to(one) for look in known]
        if min(gaps, default=math.inf) == math.inf:
            return _Look(one.T_camera_unit, one.evidence)
        look = known.pop(gaps.index(min(gaps)))
        look.T_camera_unit = one.T_camera_unit
        look.evidence += NEWEST_SHARE * (one.evidence - look.evidence)
        return look
