"""The newest image that is ready to be searched. A robot wants to know where things are, and not where they were."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from viewsphere.io.ros.images import stamp_s
from viewsphere.io.ros.recent_depths import KEPT, RecentDepths

# An image waits this long for its depth, and not at all once the depth has been silent for this long.
DEPTH_PATIENCE_S = 0.25
# An image this much older than the last has not been overtaken: a bag has looped, or a simulation was reset.
RESTART_S = 1.0


class Delivery(NamedTuple):
    image: Any
    depth: Any
    """Or None."""


class Inbox:
    """One thread adds messages, and another takes them."""

    def __init__(self, with_depth: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._images: deque[tuple[float, Any]] = deque(maxlen=KEPT if with_depth else 1)
        self._depths, self._clock, self._changed = RecentDepths(), clock, threading.Condition()
        self._depth_arrived = self._newest_stamp = -float("inf")

    def add_image(self, message: Any) -> None:
        with self._changed:
            if not 0 < self._newest_stamp - stamp_s(message) < RESTART_S:
                self._newest_stamp = stamp_s(message)
                self._images.append((self._clock(), message))
                self._changed.notify()

    def add_depth(self, message: Any) -> None:
        with self._changed:
            self._depths.add(message)
            self._depth_arrived = self._clock()
            self._changed.notify()

    def take(self, timeout_s: float) -> Delivery | None:
        """All earlier images are dropped."""
        with self._changed:
            if not (count := self._changed.wait_for(self._ready, timeout_s)):
                return None
            image = [self._images.popleft()[1] for _ in range(count)][-1]
            return Delivery(image, self._depths.nearest(image))

    def _ready(self) -> int:
        """How many images there are, up to the newest that need wait no longer."""
        now = self._clock()
        ready = [
            count
            for count, (arrived, image) in enumerate(self._images, 1)
            if now - min(arrived, self._depth_arrived) > DEPTH_PATIENCE_S or self._depths.has_reached(image)
        ]
        return max(ready, default=0)
