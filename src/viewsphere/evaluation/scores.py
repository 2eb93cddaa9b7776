"""The figures of an evaluation. docs/evaluating.md defines each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.detection.detection import Detection
from viewsphere.io.datasets.bop import Truth
from viewsphere.io.media.photo import Photo
from viewsphere.model import Model

MAX_ADD, MAX_PROJECTION_PX = 0.1, 5
# BOP averages recall over these thresholds: in diameters, and in pixels of an image of this width.
MSSD_THRESHOLDS, MSPD_THRESHOLDS_PX, MSPD_WIDTH_PX = np.arange(1, 11) * 0.05, np.arange(1, 11) * 5, 640
# A pose that is turned further is another pose, which the alternatives and not the covariance must cover.
FLIPPED_DEG = 30
# The 95% quantile of χ² with 6 degrees of freedom.
CHI_SQUARED_95 = 12.592
BINS = 5


class Errors(NamedTuple):
    """Lengths are in diameters."""

    add: float
    """ADD, or ADD-S if the object is symmetric."""
    projection_px: float
    mssd: float
    mspd_px: float
    rotation_deg: float
    chi_squared: float
    """The squared Mahalanobis distance of the true pose under the detection's covariance."""


class Outcome(NamedTuple):
    """A true object, a detection, or one of each at the same place, which then have errors."""

    photo: Photo
    model: Model
    detection: Detection | None
    truth: Truth | None
    errors: Errors | None

    @property
    def probability(self) -> float:
        return self.detection.probability if self.detection else 0.0

    def is_reported(self, min_probability: float) -> bool:
        return self.detection is not None and self.probability >= min_probability


class Bin(NamedTuple):
    """The detections in one range of probability."""

    detections: int
    probability: float
    """Their mean."""
    right: float
    """The share that are at a true object's place."""


class Scores(NamedTuple):
    """Shares run from 0 to 1, and are None where there is nothing to take a share of."""

    objects: int
    found: int
    false: int
    precision: float | None
    recall: float | None
    add: float | None
    projection: float | None
    mssd: float | None
    mspd: float | None
    flipped: float | None
    coverage: float | None
    calibration_error: float | None
    reliability: list[Bin]


def score(outcomes: Sequence[Outcome], min_probability: float) -> Scores:
    objects = sum(outcome.truth is not None for outcome in outcomes)
    reported = [outcome for outcome in outcomes if outcome.is_reported(min_probability)]
    errors = [outcome.errors for outcome in reported if outcome.errors]
    mspd_px = [o.errors.mspd_px * MSPD_WIDTH_PX / o.photo.size[0] for o in reported if o.errors]
    upright = [error for error in errors if error.rotation_deg <= FLIPPED_DEG]
    bins = _reliability([outcome for outcome in outcomes if outcome.detection])
    return Scores(
        objects=objects,
        found=len(errors),
        false=len(reported) - len(errors),
        precision=_share(len(errors), len(reported)),
        recall=_share(len(errors), objects),
        add=_share(sum(error.add < MAX_ADD for error in errors), objects),
        projection=_share(sum(error.projection_px < MAX_PROJECTION_PX for error in errors), objects),
        mssd=_share(_mean_passes([error.mssd for error in errors], MSSD_THRESHOLDS), objects),
        mspd=_share(_mean_passes(mspd_px, MSPD_THRESHOLDS_PX), objects),
        flipped=_share(len(errors) - len(upright), len(errors)),
        coverage=_share(sum(error.chi_squared < CHI_SQUARED_95 for error in upright), len(upright)),
        calibration_error=_share(
            sum(b.detections * abs(b.probability - b.right) for b in bins), sum(b.detections for b in bins)
        ),
        reliability=bins,
    )


def _reliability(detected: Sequence[Outcome]) -> list[Bin]:
    probabilities = np.array([outcome.probability for outcome in detected])
    right = np.array([outcome.truth is not None for outcome in detected])
    numbers = np.minimum(probabilities * BINS, BINS - 1).astype(int)
    members = [numbers == number for number in np.unique(numbers)]
    return [Bin(int(rows.sum()), float(probabilities[rows].mean()), float(right[rows].mean())) for rows in members]


def _mean_passes(errors: list[float], thresholds: np.ndarray) -> float:
    """How many errors lie below a threshold, on average."""
    return np.count_nonzero(np.less.outer(errors, thresholds)) / len(thresholds)


def _share(part: float, whole: int) -> float | None:
    return float(part / whole) if whole else None
