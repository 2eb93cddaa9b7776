"""A reconstruction in the making: which shots have poses, which tracks have points, and what agrees with them."""

from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.grouping import runs
from viewsphere.capture.sfm import adjustment
from viewsphere.capture.sfm.adjustment import SETTLED_GAIN
from viewsphere.capture.sfm.bundle import Bundle, Observations, errors_px
from viewsphere.capture.sfm.consensus import consensus
from viewsphere.capture.sfm.shots import Shot
from viewsphere.capture.sfm.triangulation import triangulate
from viewsphere.compute.opencv_versions import without_polishing
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, rotation_from_vector

MAX_ERROR_PX = 2.5
NOISE_PX = 0.7
"""The scale of the robust loss."""
MIN_INLIERS = 12
MIN_ANGLE = np.radians(1.5)
SHOTS_FOR_DISTORTION = 12
MAX_DRAWS = 1000
MAX_FREE_SHOTS = 250
"""The dense system grows with the square of this. Longer paths are adjusted a stretch at a time."""


class Fix(NamedTuple):
    pose: Pose
    agree: np.ndarray
    """Which of the points agree with it."""
    deviation: float
    """Of its rotation, for a pixel of noise."""


class Reconstruction:
    """Point i belongs to track i. Observations are sorted by point, then by shot."""

    def __init__(self, shots: list[Shot], seen: Observations, seed: int) -> None:
        self.shots, self.seed = shots, seed
        distinct, lens_of_shot = np.unique([shot.optics.lens_key for shot in shots], axis=0, return_inverse=True)
        self.prior_focals = np.empty(len(distinct))
        self.prior_focals[lens_of_shot.ravel()] = [shot.optics.focal_px for shot in shots]
        self._unknown_lenses = distinct[:, -1] == 0
        rotations, lenses = np.tile(np.eye(3), (len(shots), 1, 1)), np.c_[self.prior_focals, 0 * self.prior_focals]
        self.state = Bundle(rotations, np.zeros((len(shots), 3)), lenses, lens_of_shot.ravel(), np.empty((0, 3)))
        self.posed, self.placed = np.zeros(len(shots), bool), np.empty(0, bool)
        self.start = ""
        self.observe(seen)

    def observe(self, seen: Observations) -> None:
        """Replace the observations. They may name new points."""
        order, firsts = runs(self._keys(seen))
        self.seen = seen.where(order[firsts])
        more = max(0, self.seen.point.max(initial=-1) + 1 - len(self.placed))
        self.placed = np.r_[self.placed, np.zeros(more, bool)]
        self.state = self.state._replace(points=np.r_[self.state.points, np.zeros((more, 3))])
        self.inlier = np.zeros(len(firsts), bool)
        # A stable sort of small integers takes two passes.
        by_shot = np.argsort(self.seen.shot.astype(np.min_scalar_type(len(self.shots))), kind="stable")
        ends = np.bincount(self.seen.shot, minlength=len(self.shots)).cumsum().tolist()
        self.rows_of_shot = [by_shot[start:end] for start, end in pairwise([0, *ends])]
        self._starts = np.r_[0, np.bincount(self.seen.point, minlength=len(self.placed)).cumsum()]
        self.review(np.flatnonzero(self.placed))

    def add(self, seen: Observations, trusted: bool = False) -> None:
        """Add observations. Trusted ones of placed points count as inliers until they are next reviewed."""
        self.observe(Observations.joined([self.seen, seen]))
        if trusted:
            rows = np.searchsorted(self._keys(self.seen), self._keys(seen))
            self.inlier[rows] = self.placed[seen.point] & self.posed[seen.shot]

    def _keys(self, seen: Observations) -> np.ndarray:
        return seen.point.astype(np.int64) * len(self.shots) + seen.shot

    def pose(self, shot: int) -> Pose:
        return Pose(self.state.rotations[shot], self.state.translations[shot])

    def set_pose(self, shot: int, T_camera_world: Pose) -> None:
        self.state.rotations[shot], self.state.translations[shot] = T_camera_world.rotation, T_camera_world.translation
        self.posed[shot] = True

    def lens(self, shot: int) -> np.ndarray:
        return self.state.lenses[self.state.lens_of_shot[shot]]

    def set_lenses(self, lenses: np.ndarray, lens_of_shot: np.ndarray) -> None:
        """Share out the lenses (n, 2) anew. From now on they are all estimated."""
        self.prior_focals, self._unknown_lenses = lenses[:, 0].copy(), np.ones(len(lenses), bool)
        self.state = self.state._replace(lenses=lenses, lens_of_shot=lens_of_shot)

    def camera(self, shot: int) -> Camera:
        """In pixels of the full-size frame."""
        return self.shots[shot].optics.with_lens(self.lens(shot))

    def centres(self) -> np.ndarray:
        return -np.einsum("sij,si->sj", self.state.rotations, self.state.translations)

    def rays(self, shot: np.ndarray | int, xy: np.ndarray) -> np.ndarray:
        """The points (n, 3) at depth 1 in the camera's frame that appear at plane coordinates (n, 2)."""
        lenses = self.state.lenses[self.state.lens_of_shot[shot]]
        rays = np.ones((len(xy), 3))
        distorted = xy / lenses[..., :1]
        r2, radial = distorted[:, 0] ** 2 + distorted[:, 1] ** 2, 1.0
        for _ in range(4):
            radial = np.maximum(1 + lenses[..., 1] * r2 / radial**2, 0.5)
        rays[:, :2] = distorted / np.reshape(radial, (-1, 1))
        return rays

    def directions(self, shots: np.ndarray, xy: np.ndarray) -> np.ndarray:
        """The same rays as unit vectors in the world."""
        rays = np.einsum("nij,ni->nj", self.state.rotations[shots], self.rays(shots, xy))
        return rays / np.sqrt(np.einsum("ni,ni->n", rays, rays))[:, None]

    def focals_px(self, shots: np.ndarray) -> np.ndarray:
        return self.state.lenses[self.state.lens_of_shot[shots], 0]

    def rows_of_points(self, points: np.ndarray) -> np.ndarray:
        """The indices of the observations of these points in posed shots."""
        counts = self._starts[points + 1] - self._starts[points]
        rows = np.repeat(self._starts[points] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        return rows[self.posed[self.seen.shot[rows]]]

    def points_of_shots(self, shots: np.ndarray) -> np.ndarray:
        chosen = np.zeros(len(self.placed), bool)
        for shot in shots:
            chosen[self.seen.point[self.rows_of_shot[shot]]] = True
        return np.flatnonzero(chosen)

    def inliers_of_shot(self, shot: int) -> Observations:
        return self.seen.where(self.rows_of_shot[shot][self.inlier[self.rows_of_shot[shot]]])

    def visibility(self, shots: np.ndarray) -> np.ndarray:
        """Whether each of these shots has an inlying observation of each point (n, n_points)."""
        sees = np.zeros((len(shots), len(self.placed)), bool)
        for row, shot in enumerate(shots):
            sees[row, self.inliers_of_shot(shot).point] = True
        return sees

    def tied(self) -> np.ndarray:
        """Which shots share enough tracks with two others to have any chance of a pose."""
        long = np.diff(self._starts)[self.seen.point] >= 3
        return np.bincount(self.seen.shot[long], minlength=len(self.shots)) >= 2 * MIN_INLIERS

    def review(self, points: np.ndarray, max_error_px: float = MAX_ERROR_PX) -> None:
        """Decide again which observations of these points are inliers, and drop the points that lack support."""
        rows = self.rows_of_points(points)
        seen = self.seen.where(rows)
        agrees = self.placed[seen.point] & (errors_px(self.state, seen) < max_error_px)
        self.placed[points] = np.bincount(seen.point[agrees], minlength=len(self.placed))[points] >= 2
        self.inlier[rows] = agrees & self.placed[seen.point]

    def triangulate(self, points: np.ndarray, max_error_px: float = MAX_ERROR_PX, min_angle: float = MIN_ANGLE) -> None:
        """Place those of these points that have no place yet, or one that many of their observations dispute."""
        self.review(points, max_error_px)
        rows = self.rows_of_points(points)
        owner = self.seen.point[rows]
        support = np.bincount(owner[self.inlier[rows]], minlength=len(self.placed))
        seen = self.seen.where(rows[(support < 0.7 * np.bincount(owner, minlength=len(self.placed)))[owner]])
        directions = self.directions(seen.shot, seen.xy)
        tolerances = max_error_px / self.focals_px(seen.shot)
        points, starts = np.unique(seen.point, return_index=True)
        places, votes = triangulate(self.centres()[seen.shot], directions, tolerances, starts, min_angle)
        better = votes > support[points]
        self.state.points[points[better]], self.placed[points[better]] = places[better], True
        self.review(points[better], max_error_px)

    def locate(
        self, shot: int, points: np.ndarray, xy: np.ndarray, max_error_px: float = 1.5 * MAX_ERROR_PX, useful: int = 0
    ) -> Fix | None:
        """The pose on which most of these points (n,) and plane coordinates (n, 2) agree.

        The search lasts only as long as it must to find one on which a `useful` number agree.
        """
        if len(points) < 6:
            return None
        focal, places = self.lens(shot)[0], self.state.points[points]
        options = cv2.UsacParams()
        options.threshold, options.confidence = max_error_px, 0.999
        # This many draws of three hold ten, on average, that all agree.
        options.maxIterations = min(MAX_DRAWS, 10 + int(10 * (len(points) / max(useful, 1)) ** 3))
        options.randomGeneratorState = self.seed
        # OpenCV's own refinement takes ten times as long as ours below.
        options.loMethod = cv2.LOCAL_OPTIM_NULL
        without_polishing(options)
        pixels, matrix = focal * self.rays(shot, xy)[:, :2], np.diag([focal, focal, 1])
        fit = consensus(cv2.solvePnPRansac, places, pixels, matrix, None, params=options)
        if not fit or not np.isfinite(fit[2:4]).all():
            return None
        turn, shift, lens = fit[2], fit[3], self.state.lens_of_shot[[shot]]
        alone = Bundle(rotation_from_vector(turn)[None], shift.reshape(1, 3), self.state.lenses, lens, places)
        seen = Observations(np.zeros(len(xy), np.int64), np.arange(len(xy)), np.ascontiguousarray(xy))
        alone = adjustment.adjust_poses(alone, seen, max_error_px / 2, max_steps=4)
        agree = errors_px(alone, seen) < max_error_px
        deviation = adjustment.turn_deviation(alone, seen.where(agree))
        return Fix(Pose(alone.rotations[0], alone.translations[0]), agree, deviation)

    def adjust(
        self,
        shots: np.ndarray,
        max_steps: int,
        lenses: bool = False,
        scale_px: float = NOISE_PX,
        tolerance: float = SETTLED_GAIN,
    ) -> None:
        """Bundle-adjust these shots and the points that they see. Other posed shots hold still."""
        # With few shots, distortion would bend to excuse a wrong start.
        free_lenses = np.outer(self._unknown_lenses & lenses, (True, self.posed.sum() >= SHOTS_FOR_DISTORTION))
        for stretch in np.array_split(shots, -(-len(shots) // MAX_FREE_SHOTS)):
            points = self.points_of_shots(stretch)
            points = points[self.placed[points]]
            rows = self.rows_of_points(points)
            seen = self.seen.where(rows[self.inlier[rows]])
            part = self.state._replace(points=self.state.points.take(points, 0))
            numbers = np.empty(len(self.placed), int)
            numbers[points] = np.arange(len(points))
            seen = seen._replace(point=numbers[seen.point])
            part = adjustment.adjust(
                part, seen, stretch, free_lenses, self.prior_focals, scale_px, max_steps, tolerance
            )
            self.state.points[points] = part.points
            self.state = part._replace(points=self.state.points)

    def adjust_all(
        self, max_steps: int, scale_px: float = NOISE_PX, lenses: bool = True, tolerance: float = SETTLED_GAIN
    ) -> None:
        self._recentre()
        self.adjust(np.flatnonzero(self.posed), max_steps, lenses, scale_px, tolerance)

    def polish(self) -> None:
        if self.posed.any():
            self.triangulate(np.arange(len(self.placed)))
            self.adjust_all(8)
            self.review(np.arange(len(self.placed)))

    def cost(self) -> float:
        """The mean robust error of the inliers."""
        errors = np.minimum(errors_px(self.state, self.seen.where(self.inlier)), MAX_ERROR_PX)
        return float(np.log1p((errors / NOISE_PX) ** 2).sum() / max(len(errors), 1))

    def mirror(self) -> None:
        """Reverse depth about the origin. Only perspective tells the result from the original."""
        axes = self.state.translations / (np.linalg.norm(self.state.translations, axis=1, keepdims=True) + 1e-12)
        half_turns = 2 * axes[:, :, None] * axes[:, None] - np.eye(3)
        rotations = np.where(self.posed[:, None, None], half_turns @ self.state.rotations, np.eye(3))
        self.state = self.state._replace(rotations=rotations, points=-self.state.points)

    def parallax(self) -> np.ndarray:
        """For each placed point, about the widest angle between two of the rays that see it."""
        seen = self.seen.where(self.inlier)
        rays = self.state.points[seen.point] - self.centres()[seen.shot]
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        _, starts, owner = np.unique(seen.point, return_index=True, return_inverse=True)
        cosines = np.einsum("ni,ni->n", rays, rays[starts[owner]])
        return np.arccos(np.clip(np.minimum.reduceat(cosines, starts), -1, 1)) if len(starts) else np.zeros(1)

    def _recentre(self) -> None:
        """Poses turn about the origin, so the solver converges fastest with the origin among the points."""
        if self.placed.any():
            middle = np.median(self.state.points[self.placed], axis=0)
            translations = self.state.translations + self.state.rotations @ middle
            unit = np.median(np.linalg.norm(translations[self.posed], axis=1))
            points = (self.state.points - middle) / unit
            self.state = self.state._replace(translations=translations / unit, points=points)
