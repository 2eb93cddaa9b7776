"""How far a found pose may be from the true one.

The fit's Hessian says which motions this image pins down, but nothing of the model's own error: a shape that is a
little off, or views that were posed a little wrongly. While learning, every view is fitted by the others, and how
far those fits land from the given poses measures that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.errors import InputError
from viewsphere.geometry.pose import Pose, turn_towards

# Which deviation each coordinate of a twist has, in axes with z along the line of sight.
KINDS = np.array([0, 0, 1, 2, 2, 3])
# The normal's and χ²'s (6 degrees of freedom) values at these quantiles. Lower ones would ignore the heavy tails.
SPREAD_QUANTILE, NORMAL_AT_SPREAD, SCALE_QUANTILE, CHI_SQUARED_AT_SCALE = 0.8, 1.28, 0.9, 10.64
# The remaining constants were chosen for 95% coverage on views kept out of learning: see docs/uncertainty.md.
# The variance of an edge's position, in square pixels, and the least factor to which the views may shrink everything.
PIXEL_VARIANCE, MIN_SCALE = 2.0, 0.35
# New light and backgrounds add to the variance that a capture shows in its own.
NEW_SCENE = 1.3
# A fit with weak evidence often rests on some wrong edges. The added variance falls by e over this much log-odds.
WEAK_FACTOR, WEAK_LOG_ODDS = 6.0, 4.0
MIN_VIEWS = 4


@dataclass(frozen=True, eq=False)
class PoseNoise(ArrayRecord):
    """covariance = pixel_variance · (that for errors of one pixel) + diag(deviations²), in the unit frame."""

    pixel_variance: np.ndarray | float = array("float64")
    deviations: np.ndarray = array("float64", 4)
    """Sideways in radii, of distance as a share of it, and of tilt and of roll about the line of sight in radians."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.pixel_variance < 1e6 and (self.deviations >= 0).all() and (self.deviations < 1e3).all()):
            raise InputError("A model's pose noise needs a positive variance, and deviations from 0 to 1000.")

    def covariance(self, T_camera_unit: Pose, of_pixels: np.ndarray, log_odds: float = np.inf) -> np.ndarray:
        """(6, 6), over the twist of `Pose.moved`."""
        factor = _sight_to_twist(T_camera_unit) * self.deviations[KINDS]
        weakness = 1 + WEAK_FACTOR * np.exp(-max(log_odds, 0) / WEAK_LOG_ODDS)
        return weakness * (self.pixel_variance * of_pixels + factor @ factor.T)


USUAL_NOISE = PoseNoise(2 * PIXEL_VARIANCE, np.array([0.03, 0.03, 0.06, 0.03]))
"""For a model with too few views to measure its own: about that of the roughest captures that were tried."""


def learn_noise(found: Sequence[Pose], given: Sequence[Pose], of_pixels: Sequence[np.ndarray]) -> PoseNoise:
    """From poses found without the view itself. Their errors set the proportions, and then the whole is scaled."""
    if len(found) < MIN_VIEWS:
        return USUAL_NOISE
    twists = np.array([T.twist_to(truth) for T, truth in zip(found, given, strict=True)])
    errors = np.abs(np.linalg.solve(np.array([_sight_to_twist(T) for T in found]), twists[..., None])[..., 0])
    deviations = np.array([np.quantile(errors[:, kind == KINDS], SPREAD_QUANTILE) for kind in range(4)])
    rough = PoseNoise(PIXEL_VARIANCE, deviations / NORMAL_AT_SPREAD)
    covariances = np.array([rough.covariance(*pair) for pair in zip(found, of_pixels, strict=True)])
    squared = np.einsum("ni,ni->n", twists, np.linalg.solve(covariances, twists[..., None])[..., 0])
    scale = NEW_SCENE * max(np.quantile(squared, SCALE_QUANTILE) / CHI_SQUARED_AT_SCALE, MIN_SCALE)
    return PoseNoise(scale * PIXEL_VARIANCE, np.sqrt(scale) * rough.deviations)


def _sight_to_twist(T_camera_unit: Pose) -> np.ndarray:
    matrix = np.zeros((6, 6))
    matrix[:3, :3] = matrix[3:, 3:] = turn_towards(T_camera_unit.translation)
    matrix[:3, 2] = T_camera_unit.translation
    return matrix
