"""Which pairs of shots to match."""

from itertools import combinations

import numpy as np

from viewsphere.capture.sfm.matching import Packed, Pair, cells_of, match, packed
from viewsphere.capture.sfm.regions import REGIONS, Regions
from viewsphere.capture.sfm.shots import Shot
from viewsphere.compute.threads import parallel_map
from viewsphere.progress import Progress

PREVIEW_REGIONS = 300
STILL_PX = 2.0
PAIRS_A_REPORT = 256


class Matcher:
    """Matches only the pairs of shots that a preview with their best regions finds promising."""

    def __init__(self, shots: list[Shot], regions: dict[int, Regions], progress: Progress) -> None:
        self._progress = progress
        progress("Pairing", 0, None)
        sets = packed(list(regions.values()), (PREVIEW_REGIONS, REGIONS))
        previews, self._regions = (dict(zip(regions, of_count, strict=True)) for of_count in sets)
        self.xy = {shot: shots[shot].optics.to_plane(of_shot.pixels) for shot, of_shot in regions.items()}
        self._cells = {shot: cells_of(xy) for shot, xy in self.xy.items()}
        self._promise: dict[int, dict[int, float]] = {shot: {} for shot in regions}
        for pair in self._match_all("Pairing", previews, list(combinations(regions, 2))):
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
        matched = self._match_all("Matching", self._regions, sorted(chosen))
        for first, second, _, overlap in matched:
            self._promise[first][second] = self._promise[second][first] = max(self._promise[first][second], overlap)
        return matched

    def _match_all(self, stage: str, regions: dict[int, Packed], pairs: list[tuple[int, int]]) -> list[Pair]:
        matched: list[Pair] = []
        for first in range(0, len(pairs), PAIRS_A_REPORT):
            self._progress(stage, first, len(pairs))
            matched += parallel_map(lambda pair: self._match(regions, *pair), pairs[first : first + PAIRS_A_REPORT])
        return matched

    def _match(self, regions: dict[int, Packed], first: int, second: int) -> Pair:
        """What stays in place is the room behind a turntable or a hand, and says nothing of the object's motion."""
        matches = match(regions[first], regions[second])
        if not len(matches):
            return Pair(first, second, matches, 0)
        travel = self.xy[first].take(matches[:, 0], 0) - self.xy[second].take(matches[:, 1], 0)
        matches = matches[np.hypot(*travel.T) > STILL_PX]
        cells = self._cells[first][matches[:, 0]], self._cells[second][matches[:, 1]]
        return Pair(first, second, matches, min(np.minimum(np.bincount(of), 2).sum() / 2 for of in cells))
