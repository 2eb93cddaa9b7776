"""Which pairs of shots to match."""

from itertools import combinations

import numpy as np

from viewsphere.capture.motion.matching import Pair, cells_of, compressed, match
from viewsphere.capture.motion.regions import Regions
from viewsphere.capture.motion.shots import Shot
from viewsphere.compute.threads import parallel_map
from viewsphere.progress import Progress

PREVIEW_REGIONS = 300
STILL_PX = 2.0


class Matcher:
    """Matches only the pairs of shots that a preview with their best regions finds promising."""

    def __init__(self, shots: list[Shot], regions: dict[int, Regions], progress: Progress) -> None:
        self._progress = progress
        self._regions = dict(zip(regions, compressed(list(regions.values())), strict=True))
        self.xy = {shot: shots[shot].optics.to_plane(of_shot.pixels) for shot, of_shot in regions.items()}
        pairs = list(combinations(regions, 2))
        self._promise: dict[int, dict[int, float]] = {shot: {} for shot in regions}
        for pair in self._match_all(pairs, PREVIEW_REGIONS):
            # Photos are often in order, which breaks ties.
            promise = pair.overlap + 1 / (pair.second - pair.first)
            self._promise[pair.first][pair.second] = self._promise[pair.second][pair.first] = promise
        self._done: set[tuple[int, int]] = set()

    def pairs(self, allowed: np.ndarray, partners: int) -> list[Pair]:
        """Each shot with the most promising of its allowed partners (n_shots, n_shots). No pair comes twice."""
        chosen = set()
        for shot, promise in self._promise.items():
            ranked = sorted((other for other in promise if allowed[shot, other]), key=promise.__getitem__)
            chosen |= {(min(shot, other), max(shot, other)) for other in ranked[-partners:]}
        chosen -= self._done
        self._done |= chosen
        matched = self._match_all(sorted(chosen), None)
        for first, second, _, overlap in matched:
            self._promise[first][second] = self._promise[second][first] = max(self._promise[first][second], overlap)
        return matched

    def _match_all(self, pairs: list[tuple[int, int]], count: int | None) -> list[Pair]:
        matched: list[Pair] = []
        for first in range(0, len(pairs), 64):
            matched += parallel_map(lambda pair: self._match(*pair, count), pairs[first : first + 64])
            self._progress("Matching" if count is None else "Pairing", len(matched), len(pairs))
        return matched

    def _match(self, first: int, second: int, count: int | None) -> Pair:
        """What stays in place is the room behind a turntable or a hand, and says nothing of the object's motion."""
        matches = match(self._regions[first], self._regions[second], count)
        travel = self.xy[first][matches[:, 0]] - self.xy[second][matches[:, 1]]
        matches = matches[np.hypot(*travel.T) > STILL_PX]
        cells = cells_of(self.xy[first][matches[:, 0]]), cells_of(self.xy[second][matches[:, 1]])
        return Pair(first, second, matches, min(np.minimum(np.bincount(of), 2).sum() / 2 for of in cells))
