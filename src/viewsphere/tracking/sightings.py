"""Poses of one object from several cameras, and how much of their errors and evidence they share.

Views from one direction show the same side against the same background, so what misleads one misleads the other.
Poses are of the unit frame.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.geometry.pose import Pose

# The correlation of two views falls to 1/e when their lines of sight are this far apart. That of the errors which
# come from the pixels does so at the second angle, by which the outline has moved a few pixels over its background.
ALIKE_ANGLE, SAME_PIXELS_ANGLE = np.radians(35), np.radians(4)


class Estimate(NamedTuple):
    pose: Pose
    covariance: np.ndarray

    def seen_from(self, T_new_old: Pose) -> "Estimate":
        return Estimate(T_new_old @ self.pose, T_new_old.apply_to_covariance(self.covariance))

    def chi_squared(self, other: "Estimate") -> float:
        twist = self.pose.twist_to(other.pose)
        return float(twist @ np.linalg.solve(self.covariance + other.covariance, twist))


class Sighting(NamedTuple):
    """In the rig's frame."""

    estimate: Estimate
    pixel_covariance: np.ndarray
    eye: np.ndarray
    """Where the camera is."""


def correlations(eyes: Sequence[np.ndarray], centre: np.ndarray) -> np.ndarray:
    """Between every two views (2, n, n): of their evidence and the model's errors, and of their pixels' errors.

    Over chords, and not over arcs, a bell curve gives a valid correlation matrix.
    """
    sights = np.array(eyes) - centre
    sights /= np.linalg.norm(sights, axis=1, keepdims=True)
    return np.exp(
        -np.square(sights[:, None] - sights).sum(2) / np.square([ALIKE_ANGLE, SAME_PIXELS_ANGLE])[:, None, None]
    )


def combined(sightings: Sequence[Sighting]) -> Estimate:
    """Their weighted mean, and the covariance that this mean has when their errors are correlated.

    The weights ignore the correlation, except that repeated views split one weight. The optimal ones would cancel
    one view's error against another's, which needs the correlation to be known exactly.
    """
    first, eyes = sightings[0].estimate.pose, [one.eye for one in sightings]
    of_model, of_pixels = correlations(eyes, first.translation)
    whole = np.array([one.estimate.covariance for one in sightings])
    pixels = np.array([one.pixel_covariance for one in sightings])
    information = np.linalg.inv(whole) / of_pixels.sum(1)[:, None, None]
    weights = np.linalg.solve(information.sum(0), information)
    twist = np.einsum("nij,nj->i", weights, [first.twist_to(one.estimate.pose) for one in sightings])
    covariance = np.zeros((6, 6))
    for parts, correlation in (whole - pixels, of_model), (pixels, of_pixels):
        errors = weights @ _square_roots(parts)
        covariance += np.einsum("mn,mik,njk->ij", correlation, errors, errors)
    return Estimate(first.moved(twist), (covariance + covariance.T) / 2)


def _square_roots(covariances: np.ndarray) -> np.ndarray:
    """The symmetric ones, which turn with the line of sight: views that share an error of distance each have it along
    their own, and so their crossing still fixes the depth."""
    variances, axes = np.linalg.eigh(covariances)
    return (axes * np.sqrt(variances.clip(0))[:, None]) @ axes.swapaxes(-1, -2)
