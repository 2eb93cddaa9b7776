"""Tracks from matched regions.

A repeated pattern gives matches that are consistent within one pair of photos and wrong all the same. So matches join
tracks only once both photos have poses that agree with them. Until then they are just offers of a 3-D point.
"""

import numpy as np

from viewsphere.capture.sfm.bundle import Observations
from viewsphere.capture.sfm.matching import CELLS, Pair, cells_of
from viewsphere.capture.sfm.reconstruction import MAX_ERROR_PX, MIN_INLIERS, Reconstruction
from viewsphere.compute.kernels import kernel

MIN_OVERLAP_SHARE = 0.6
"""Where several partners make offers for one part of a shot, only those that overlap the shot most are heard."""
MIN_AGREEMENT = 0.4
MAX_RAY_ANGLE = np.radians(110)


class Linker:
    """Regions are numbered through all shots. A new track takes the number of one of its regions."""

    def __init__(self, xy: dict[int, np.ndarray], tracked: Observations, shot_count: int) -> None:
        """`xy` holds the plane coordinates (n, 2) of each shot's regions."""
        counts = [len(of_shot) for of_shot in xy.values()]
        self._first_region = dict(zip(xy, np.cumsum(counts) - counts, strict=True))
        self._shot, self._xy = np.repeat(list(xy), counts), np.concatenate(list(xy.values()))
        self._cell = np.unique(self._shot * CELLS + cells_of(self._xy), return_inverse=True)[1]
        self._tracked, self._first_track = tracked, tracked.point.max(initial=-1) + 1
        self._matches = np.empty((0, 2), np.int64)
        self._overlaps, self._best_overlap = np.empty(0), np.ones(shot_count)
        self._unjoin()

    def forget(self, reconstruction: Reconstruction) -> None:
        """Undo every join, and drop the points that came of them."""
        self._unjoin()
        reconstruction.placed[self._first_track :] = False

    def _unjoin(self) -> None:
        self._track, self._next = np.arange(len(self._shot)), np.arange(len(self._shot))
        self._joined = np.zeros(len(self._matches), bool)

    def add(self, pairs: list[Pair]) -> None:
        """Pairs that overlap most go first, because they are the least likely to be wrong."""
        ordered = sorted(pairs, key=lambda pair: -pair.overlap)
        more = [
            pair.matches + np.array([self._first_region[pair.first], self._first_region[pair.second]])
            for pair in ordered
        ]
        self._matches = np.concatenate([self._matches, *more])
        self._overlaps = np.concatenate([self._overlaps, *(np.full(len(p.matches), p.overlap) for p in ordered)])
        np.maximum.at(self._best_overlap, self._shot[self._matches].ravel(), np.repeat(self._overlaps, 2))
        self._joined = np.r_[self._joined, np.zeros(len(self._matches) - len(self._joined), bool)]

    def unchecked(self) -> Observations:
        """The tracks if every match is believed."""
        _join(self._matches, self._shot, self._track, self._next)
        return self._observations(np.empty((0, 2), np.int64))

    def relink(self, reconstruction: Reconstruction, max_error_px: float) -> np.ndarray:
        """Join the matches that the poses now bear out, and offer the tracks to the shots that have no pose.

        Returns how safe each such shot is to pose: its overlap with its best posed partner as a share of that with
        its best partner of all, or infinity if tracking ties it to a posed shot.
        """
        posed = reconstruction.posed[self._shot[self._matches]]
        pending = np.flatnonzero(posed[:, 0] & posed[:, 1] & ~self._joined)
        fitting = pending[self._epipolar_errors_px(reconstruction, self._matches[pending]) < max_error_px]
        _join(self._matches[fitting], self._shot, self._track, self._next)
        self._joined[fitting] = True
        mixed = np.flatnonzero(posed[:, 0] != posed[:, 1])
        offers = np.where(posed[mixed, :1], self._matches[mixed], self._matches[mixed, ::-1])
        takers, overlaps, best = self._shot[offers[:, 1]], self._overlaps[mixed], np.zeros(len(reconstruction.shots))
        np.maximum.at(best, takers, overlaps)
        cells, best_in_cell = self._cell[offers[:, 1]], np.zeros(len(self._cell))
        np.maximum.at(best_in_cell, cells, overlaps)
        reconstruction.observe(self._observations(offers[overlaps >= MIN_OVERLAP_SHARE * best_in_cell[cells]]))
        shot, point, _ = self._tracked
        reached = np.bincount(point, reconstruction.posed[shot])[point] > 0
        return np.where(
            np.bincount(shot[reached], minlength=len(best)) >= 2 * MIN_INLIERS, np.inf, best / self._best_overlap
        )

    def disputed(self, reconstruction: Reconstruction) -> np.ndarray:
        """Which posed shots have poses that few of their matches with their best posed partners bear out."""
        shots, best = self._shot[self._matches], np.zeros(len(reconstruction.shots))
        both = reconstruction.posed[shots].all(1)
        fitting = np.repeat(self._epipolar_errors_px(reconstruction, self._matches[both]) < MAX_ERROR_PX, 2)
        shots, overlaps = shots[both].ravel(), np.repeat(self._overlaps[both], 2)
        np.maximum.at(best, shots, overlaps)
        heard = overlaps >= 0.8 * best[shots]
        return np.bincount(shots[heard], fitting[heard] - MIN_AGREEMENT, minlength=len(best)) < 0

    def _observations(self, offers: np.ndarray) -> Observations:
        """Those of the tracks, and of each offer's second region as one of its first region's track."""
        linked = self._next != np.arange(len(self._next))
        offers = offers[linked[offers[:, 0]]]
        regions, owners = np.r_[np.flatnonzero(linked), offers[:, 1]], np.r_[np.flatnonzero(linked), offers[:, 0]]
        seen = Observations(self._shot[regions], self._first_track + self._track[owners], self._xy[regions])
        return Observations.joined([self._tracked, seen])

    def _epipolar_errors_px(self, reconstruction: Reconstruction, matches: np.ndarray) -> np.ndarray:
        """About how far each region is from the plane through both cameras and the other region."""
        shots, centres = self._shot[matches.T], reconstruction.centres()
        first, second = (
            reconstruction.directions(shot, self._xy[regions]) for shot, regions in zip(shots, matches.T, strict=True)
        )
        baseline = centres[shots[1]] - centres[shots[0]]
        normals = np.cross(baseline, first), np.cross(baseline, second)
        spread = np.sqrt(np.einsum("kni,kni->n", normals, normals)) + 1e-12
        errors = np.abs(np.einsum("ni,ni->n", normals[0], second)) / spread * reconstruction.focals_px(shots[0])
        # No region looks the same from opposite sides, however well the rays meet.
        return np.where(np.einsum("ni,ni->n", first, second) > np.cos(MAX_RAY_ANGLE), errors, np.inf)


@kernel
def _join(matches: np.ndarray, shot: np.ndarray, track: np.ndarray, following: np.ndarray) -> None:
    """Merge the two tracks of each match, unless they share a shot. A track is a ring of regions in `following`."""
    visited = np.full(len(shot) and shot[-1] + 1, -1)
    for n in range(len(matches)):
        a, b = matches[n, 0], matches[n, 1]
        if track[a] == track[b]:
            continue
        region, balance, clash = a, 0, False
        while visited[shot[region]] != n:
            visited[shot[region]], region, balance = n, following[region], balance + 1
        region = b
        while not clash:
            clash, region, balance = visited[shot[region]] == n, following[region], balance - 1
            if region == b:
                break
        if not clash:
            # The longer track keeps its number, and with it its point.
            kept, region = (track[a], b) if balance >= 0 else (track[b], a)
            while track[region] != kept:
                track[region], region = kept, following[region]
            following[a], following[b] = following[b], following[a]
