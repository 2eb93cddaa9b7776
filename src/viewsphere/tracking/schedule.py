"""Which part of a frame is searched for new objects: all of the first, and then at most one tile a frame.

What has changed goes first. The tiles also take turns, for what a search has missed or a thumbnail does not show.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewsphere.tracking.changes import Glance, Thumbnails, changed_part
from viewsphere.tracking.tiles import Window, tile_levels

# Frames from one turn of a scale to its next. The gap doubles while all is well, and stays short while one is lost.
SHORTEST_GAP, LOST_GAP, LONGEST_GAP = 3, 6, 30
# Changes are sought in one of this many frames, and a changed tile is searched once it has rested for this many. So
# a newcomer is seen within 30 frames, even if all 15 tiles of 1920×1080 keep changing.
GLANCE_GAP, REST = 3, 24
# While all is well, a whole tile is searched with this share of the usual poses: what it misses, the next can find.
ROUTINE_EFFORT = 0.4
# The network then gets this share, so it sees little but what is likely without it.
ROUTINE_NETWORK_EFFORT = 0.15


class Errand(NamedTuple):
    window: Window
    effort: float
    network_effort: float
    """The network's work is not spread over the window, so a small one gets no more of it."""
    is_for_newcomers: bool
    """Else it should also look again at what is followed."""


@dataclass(eq=False)
class _Tile:
    window: Window
    glance: Glance
    """From when it was last searched."""
    searched_at: int = 0
    changed_at: int | None = None
    turns: int = 0
    was_changed: bool = False
    """Whether that was why it was last searched."""


class Schedule:
    """For the frames of one video."""

    def __init__(self) -> None:
        self._levels: list[list[_Tile]] = []
        self._size = 0, 0
        self._last: Errand | None = None
        self._repeats = self._is_hurried = False
        self._hurried_gap = SHORTEST_GAP
        self._frame = self._turns = self._unsearched = self._gap = 0

    def hurry(self) -> None:
        """The next search comes soon, but ever less so while searches do not settle the doubt."""
        self._gap, self._is_hurried = min(self._gap, self._hurried_gap), True

    def repeat(self) -> None:
        """This frame's search is done again in the next."""
        self._repeats = True

    def next(self, image: np.ndarray, followed: Sequence[np.ndarray], longest_gap: int) -> Errand | None:
        """`followed` are the bounds (2, 2) of the objects whose motion is no news."""
        if not (self._repeats and self._last and self._size == image.shape[1::-1]):
            self._last = self._chosen(image, followed, longest_gap)
        self._repeats = False
        return self._last

    def _chosen(self, image: np.ndarray, followed: Sequence[np.ndarray], longest_gap: int) -> Errand | None:
        height, width = image.shape[:2]
        if self._size != (width, height):
            return self._started(width, height, Thumbnails(image, followed))
        self._frame, self._gap = self._frame + 1, min(self._gap, longest_gap)
        self._unsearched += len(self._levels)
        thumbnails, tiles = Thumbnails(image, followed), [tile for level in self._levels for tile in level]
        for tile in tiles if self._frame % GLANCE_GAP == 0 else []:
            if not tile.changed_at and changed_part(tile.window, tile.glance, thumbnails.glance(tile.window)):
                tile.changed_at = self._frame
        effort, of_network = (ROUTINE_EFFORT, ROUTINE_NETWORK_EFFORT) if longest_gap == LONGEST_GAP else (1.0, 1.0)
        if rested := [tile for tile in tiles if tile.changed_at and self._frame - tile.searched_at >= REST]:
            tile = min(rested, key=lambda tile: (tile.changed_at, tile.window.shrink))
            part = changed_part(tile.window, tile.glance, thumbnails.glance(tile.window))
            self._searched(tile, thumbnails, was_changed=True)
            return part and Errand(part, min(effort * tile.window.area / part.area, 1.0), of_network, True)
        if not (next_in_turn := self._next_in_turn()):
            return None
        self._searched(next_in_turn, thumbnails, was_changed=False)
        next_in_turn.turns += 1
        return Errand(next_in_turn.window, effort, of_network, next_in_turn.turns % 2 == 1)

    def _started(self, width: int, height: int, thumbnails: Thumbnails) -> Errand:
        self._levels = [
            [_Tile(window, thumbnails.glance(window)) for window in level] for level in tile_levels(width, height)
        ]
        self._size, self._frame, self._turns, self._unsearched, self._gap = (width, height), 0, 1, 0, SHORTEST_GAP
        return Errand(Window(0, 0, width, height, 1), 1.0, 1.0, False)

    def _next_in_turn(self) -> _Tile | None:
        gap = self._gap
        if self._unsearched < gap:
            return None
        level = self._levels[self._turns % len(self._levels)]
        self._turns, self._unsearched, self._gap = self._turns + 1, 0, 2 * gap
        self._hurried_gap = min(2 * self._hurried_gap, LONGEST_GAP) if self._is_hurried else SHORTEST_GAP
        self._is_hurried = False
        tile = min(level, key=lambda tile: tile.searched_at)
        return None if tile.was_changed and self._frame - tile.searched_at < gap else tile

    def _searched(self, tile: _Tile, thumbnails: Thumbnails, was_changed: bool) -> None:
        tile.glance, tile.searched_at = thumbnails.glance(tile.window), self._frame
        tile.changed_at, tile.was_changed = None, was_changed
