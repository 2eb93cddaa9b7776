"""Cameras on a circle, from outlines alone.

Two planes through any two cameras touch the object, and so touch both of its outlines (Mendonça, Wong and Cipolla's
epipolar tangencies). The cameras lie at distance 1 from the origin, around the z axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, turn_towards
from viewsphere.geometry.solver import NormalEquations, cauchy, minimise

CORNERS = 48
TANGENT_ERROR = 0.015
"""Of an outline, in radii of the object."""
ROLL_SPREAD = np.radians(3)
CROPPED_DISTANCE = 10.0
"""In radii of the object. A crop hides the lens, and perspective shows only faintly in outlines."""


@dataclass(frozen=True, eq=False)
class Orbit:
    """The unknowns are the elevation, the roll, and the origin's pixel and the log focal length of the views.

    A fixed camera has one set of the last three, and cropped views have a set each. Each is measured from a guess,
    and pixels are in radii of the outline.
    """

    corners: np.ndarray
    """Undistorted pixels on the convex hull of each outline (n_views, `CORNERS`, 2)."""
    angles: np.ndarray
    """How far the camera has gone round the object (n_views,)."""
    cameras: Sequence[Camera]
    """As far as they are known."""
    cropped: bool

    @cached_property
    def _middles(self) -> np.ndarray:
        middles = (self.corners.min(1) + self.corners.max(1)) / 2
        return middles if self.cropped else middles.mean(0, keepdims=True)

    @cached_property
    def _radii(self) -> np.ndarray:
        radii = np.linalg.norm(self.corners - self._middles[:, None], axis=2).max(1)
        return radii if self.cropped else radii.mean(keepdims=True)

    def fit(self, elevation: float, spread: float, max_steps: int) -> tuple[np.ndarray, float]:
        """The unknowns, with the elevation held near a guess, and the robust mean cost of a tangent."""
        start = np.r_[elevation, np.zeros(1 + 3 * len(self._radii))]
        spreads = np.r_[spread, ROLL_SPREAD, np.full(len(start) - 2, 0.5)]
        nudges, pairs = 1e-4 * np.eye(len(start) + 1, len(start), -1), self._pairs(start)

        def linearise(unknowns: np.ndarray) -> NormalEquations:
            errors = self._errors(unknowns + nudges, pairs)
            slopes = (errors[1:] - errors[0]) / 1e-4
            costs, weights = cauchy(errors[0] ** 2, 2)
            strays = (unknowns - start) / spreads
            prior = NormalEquations(strays @ strays / 2, strays / spreads, np.diag(spreads**-2))
            return prior + NormalEquations(costs.sum(), slopes @ (weights * errors[0]), (weights * slopes) @ slopes.T)

        unknowns = minimise(start, linearise, np.add, max_steps, tolerance=1e-2)
        return unknowns, float(cauchy(self._errors(unknowns[None], pairs) ** 2, 2)[0].mean())

    def poses(self, unknowns: np.ndarray, angles: np.ndarray) -> list[tuple[Camera, Pose]]:
        """The camera and `T_camera_world` at each angle. Cropped views have them at their own angles only."""
        focals, centres, rotations, eyes = (part[0] for part in self._cameras(unknowns[None], angles))
        found = []
        for index, (rotation, eye) in enumerate(zip(rotations, eyes, strict=True)):
            own = index if self.cropped else 0
            (fx, fy), (cx, cy) = focals[own], centres[own]
            camera = replace(self.cameras[own], fx=fx, fy=fy, cx=cx, cy=cy)
            found.append((camera, Pose(rotation, -rotation @ eye)))
        return found

    def _cameras(self, unknowns: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each row of unknowns: focal lengths, principal points, rotations from the world, and positions."""
        elevation, roll, sets = unknowns[:, :1], unknowns[:, 1:2], unknowns[:, 2:].reshape(len(unknowns), -1, 3)
        origins, lens = self._middles + self._radii[:, None] * sets[..., :2], self.cameras[0]
        guess = CROPPED_DISTANCE * self._radii[:, None] * (1, 1) if self.cropped else np.array([lens.fx, lens.fy])
        focals = guess * np.exp(sets[..., 2:] * (self.cropped or lens.origin == "assumed"))
        centres = origins if self.cropped else np.broadcast_to((lens.cx, lens.cy), origins.shape)
        flat, one = np.cos(elevation), np.ones((len(unknowns), len(angles)))
        eyes = np.dstack([flat * np.cos(angles), flat * np.sin(angles), np.sin(elevation) * one])
        right = np.dstack([-np.sin(angles) * one, np.cos(angles) * one, 0 * one])
        down, cos, sin = np.cross(right, eyes), np.cos(roll)[..., None], np.sin(roll)[..., None]
        aimed = np.stack([cos * right + sin * down, cos * down - sin * right, -eyes], axis=2)
        turns = turn_towards(np.dstack([(origins - centres) / focals, np.ones(origins.shape[:2])]))
        return focals, centres, turns @ aimed, eyes

    def _pairs(self, unknowns: np.ndarray) -> np.ndarray:
        """Pairs (2, n) of views at all distances, but not those whose joining line nears the object: no tangents."""
        count = len(self.angles)
        steps = np.unique(np.r_[1, np.ceil(np.arange(1, 6) * count / 10)]).astype(int)
        pairs = np.unique(np.sort([(view, (view + step) % count) for step in steps for view in range(count)]), axis=0)
        focals, _, _, eyes = self._cameras(unknowns[None], self.angles)
        clearances = np.linalg.norm(eyes[0, pairs].mean(1), axis=1)
        return pairs[clearances >= min(1.4 * np.mean(self._radii / focals[0, :, 0]), np.median(clearances))].T

    def _errors(self, unknowns: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """For each row of unknowns, the gaps at the object between each pair's tangent planes, in usual errors."""
        focals, centres, rotations, eyes = self._cameras(unknowns, self.angles)
        plane = (self.corners - centres[:, :, None]) / focals[:, :, None]
        rays = (plane @ rotations[:, :, :2] + rotations[:, :, 2:]).swapaxes(2, 3)
        radius = np.exp(np.log(self._radii / focals[..., 0]).mean(1, keepdims=True))
        first, second = pairs
        inward = -(eyes[:, first] + eyes[:, second]) / 2
        clearance = np.linalg.norm(inward, axis=2) + 1e-9
        sideways = np.cross(eyes[:, second] - eyes[:, first], inward)
        axes = np.stack([inward, sideways], axis=2)
        axes /= np.linalg.norm(axes, axis=3, keepdims=True) + 1e-12
        tangents = []
        for ends in (first, second):
            along, aside = np.moveaxis(axes @ rays[:, ends], 2, 0)
            slopes = aside / np.maximum(along, 0.2 * clearance[..., None])
            tangents.append(np.array([slopes.min(2), slopes.max(2)]))
        return np.hstack((tangents[0] - tangents[1]) * clearance / radius) / TANGENT_ERROR


def outline_corners(mask: np.ndarray, camera: Camera) -> np.ndarray:
    """The undistorted pixels (`CORNERS`, 2) at which a mask reaches farthest in evenly spread directions."""
    outlines = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    pixels = camera.rays(np.concatenate(outlines).reshape(-1, 2)) @ camera.matrix[:2].T
    turns = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    compass = np.c_[np.cos(turns), np.sin(turns)]
    return pixels[(pixels @ compass.T).argmax(0)] + compass / 2
