"""Pairing images with depth by their stamps, since the two come apart and in either order."""

from collections import deque
from typing import Any

from viewsphere.io.ros.images import stamp_s

# Two streams of 15 frames a second that are not synchronised lie up to this far apart.
MAX_GAP_S = 0.034
# Stamps this close are of one moment.
SAME_MOMENT_S = 0.005
# A second's worth.
KEPT = 32


class RecentDepths:
    def __init__(self) -> None:
        self._messages: deque[Any] = deque(maxlen=KEPT)

    def add(self, message: Any) -> None:
        self._messages.append(message)

    def has_reached(self, image: Any) -> bool:
        """Whether no nearer one is still to come."""
        return bool(self._messages) and stamp_s(self._messages[-1]) >= stamp_s(image) - SAME_MOMENT_S

    def nearest(self, image: Any) -> Any:
        """Or None. Of equals the newest, for a driver that stamps nothing."""
        nearest = min(reversed(self._messages), key=lambda depth: abs(stamp_s(depth) - stamp_s(image)), default=None)
        return nearest if nearest is not None and abs(stamp_s(nearest) - stamp_s(image)) <= MAX_GAP_S else None
