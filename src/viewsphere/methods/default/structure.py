"""The default method's structure density: normal 3-D features that each carry a normal density of descriptors.

It is Hornegger's eq. 8 with the descriptor as a further observation. That makes the assignment almost certain, so a
single match implies a pose, and no random search is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.compute.products import STEPS
from viewsphere.errors import InputError
from viewsphere.geometry.pose import roll_matrices
from viewsphere.methods.default.cues.keypoints import DESCRIPTOR_SIZE, Keypoints

MAX_FEATURES = 4000
# Sightings belong to one feature if their descriptors, places and viewing directions are this close.
SAME_DESCRIPTOR, SAME_PLACE_PX, SAME_DIRECTION_DEG = 0.95, 3.0, 30
# How far the shape, which gives a feature its depth, may be off, as a share of the object's radius.
DEPTH_DEVIATION = 0.04
DESCRIPTOR_STEPS = 512


class Sightings(NamedTuple):
    """The keypoints of one picture by a camera that looks at the object's centre."""

    keypoints: Keypoints
    points: np.ndarray
    """On the shape (n, 3), in a frame where the object's bounding sphere is the unit sphere."""
    rotation: np.ndarray
    radius_px: float


@dataclass(frozen=True, eq=False)
class DescribedFeatures(ArrayRecord):
    means: np.ndarray = array("float32", "features", 3)
    covariances: np.ndarray = array("float32", "features", 3, 3)
    descriptors: np.ndarray = array("uint8", "features", DESCRIPTOR_SIZE)
    """The mean, in steps of 1 / DESCRIPTOR_STEPS."""
    rotations: np.ndarray = array("float32", "features", 3, 3)
    """Of a camera that sees the feature well, rolled so that the feature's angle is 0."""
    radii_px: np.ndarray = array("float32", "features")
    """The object's radius in a picture that shows the feature."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.radii_px.min(initial=1) < 1:
            raise InputError("A feature needs a positive scale.")


NO_FEATURES = DescribedFeatures(*(np.zeros((0, *shape)) for shape in ((3,), (3, 3), (DESCRIPTOR_SIZE,), (3, 3), ())))


def learn_features(pictures: Sequence[Sightings]) -> DescribedFeatures:
    """Join the sightings of each feature, and keep the features that were seen most often."""
    counts = [len(picture.points) for picture in pictures]
    points = np.concatenate([picture.points for picture in pictures])
    descriptors = np.concatenate([picture.keypoints.descriptors for picture in pictures]) / np.float32(STEPS)
    radii_px = np.repeat([picture.radius_px for picture in pictures], counts)
    rotations = np.concatenate([roll_matrices(-p.keypoints.angles) @ p.rotation for p in pictures])
    groups = sorted(_group(points, descriptors, rotations[:, 2], radii_px), key=len, reverse=True)[:MAX_FEATURES]
    leaders, sizes = np.array([group[0] for group in groups], int), np.array([len(group) for group in groups], int)
    members = np.array([member for group in groups for member in group], int)

    def averaged(values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values, sizes.cumsum() - sizes).T / sizes).T

    means, sight = averaged(points[members]), rotations[members, 2]
    offsets = points[members] - means.repeat(sizes, 0)
    scatter = offsets[:, :, None] * offsets[:, None] + DEPTH_DEVIATION**2 * sight[:, :, None] * sight[:, None]
    quantised = np.minimum(averaged(descriptors[members]) * DESCRIPTOR_STEPS + 0.5, 255)
    return DescribedFeatures(means, averaged(scatter), quantised, rotations[leaders], radii_px[leaders])


def _group(
    points: np.ndarray, descriptors: np.ndarray, directions: np.ndarray, radii_px: np.ndarray
) -> list[list[int]]:
    """Greedily, from the sighting with the most like it. Each group lists that one first."""
    groups = []
    for radius_px in np.unique(radii_px):
        rows = np.flatnonzero(radii_px == radius_px)
        first, second = np.divmod(np.flatnonzero(descriptors[rows] @ descriptors[rows].T > SAME_DESCRIPTOR), len(rows))
        a, b = rows[first], rows[second]
        near = np.linalg.norm(points[a] - points[b], axis=1) * radius_px < SAME_PLACE_PX
        near &= (directions[a] * directions[b]).sum(1) > np.cos(np.radians(SAME_DIRECTION_DEG))
        alike: dict[int, list[int]] = {row: [] for row in rows.tolist()}
        for one, other in zip(a[near].tolist(), b[near].tolist(), strict=True):
            alike[one].append(other)
        free = set(alike)
        for leader in sorted(alike, key=lambda row: -len(alike[row])):
            if leader in free:
                free.remove(leader)
                groups.append([leader, *(other for other in alike[leader] if other in free)])
                free.difference_update(groups[-1])
    return groups
