"""What webcams and streams share: they go on whether or not their frames are taken."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from fractions import Fraction
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import av

Item = TypeVar("Item")

# A source that is sending is closed within a frame. A silent one must not hold up Ctrl-C.
CLOSING_S = 1.0
_MICROSECOND = Fraction(1, 1_000_000)


def stamp(frame: "av.VideoFrame", started: float) -> None:
    """Give a frame that has no time that of its arrival, counted from this reading of `time.monotonic`."""
    frame.pts, frame.time_base = round((time.monotonic() - started) / _MICROSECOND), _MICROSECOND


def newest(items: Generator[Item], can_wait: Callable[[], bool] = lambda: False) -> Iterator[Item]:
    """The items, made on another thread. One that is not taken before the next is dropped, unless that `can_wait`."""
    waiting: deque[Item] = deque(maxlen=1)
    endings: list[Exception | None] = []
    changed, unwanted = threading.Condition(), False

    def read() -> None:
        ending = None
        try:
            with closing(items):
                for item in items:
                    with changed:
                        changed.wait_for(lambda: unwanted or not (waiting and can_wait()))
                        if unwanted:
                            break
                        waiting.append(item)
                        changed.notify()
        except Exception as error:
            ending = error
        with changed:
            endings.append(ending)
            changed.notify()

    reader = threading.Thread(target=read, name="viewsphere-live", daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or endings)
                if not waiting:
                    break
                item = waiting.pop()
                changed.notify()
            yield item
    finally:
        with changed:
            unwanted = True
            changed.notify()
        reader.join(CLOSING_S)
    if endings[0]:
        raise endings[0]
