"""Fitting a `Refit` to the outcomes of an evaluation: Platt's scaling, and a conformal quantile."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.detection.refit import Refit, log_odds_of
from viewsphere.errors import InputError
from viewsphere.evaluation.scores import CHI_SQUARED_95, FLIPPED_DEG, Outcome

# With fewer poses, even the largest error bounds less than 95% of those to come.
MIN_POSES = 19
# Priors about the shipped fit, which decide what a scene leaves open, as one without a false detection does.
LOG_SLOPE_DEVIATION, OFFSET_DEVIATION = 0.5, 1.0
FOLDS = 5


def fitted_refit(outcomes: Sequence[Outcome], network: bool) -> Refit:
    if (poses := len(_chi_squared(outcomes))) < MIN_POSES:
        raise InputError(
            f"A refit needs {MIN_POSES} objects that are found and not flipped, and this scene gave {poses}. "
            "Label more images, or add --align if the model is not in the scene's frame."
        )
    return _fitted(outcomes, network)


def held_back(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Each as a refit to the other images would have it. Neighbouring images are alike, so they are left out too."""
    frames, corrected = sorted({outcome.photo.index for outcome in outcomes}), []
    for fold in np.array_split(frames, FOLDS):
        left_out = set(fold.tolist())
        refit = _fitted([outcome for outcome in outcomes if outcome.photo.index not in left_out], False)
        corrected += [_corrected(outcome, refit) for outcome in outcomes if outcome.photo.index in left_out]
    return corrected


def _fitted(outcomes: Sequence[Outcome], network: bool) -> Refit:
    from scipy.optimize import minimize

    log_odds = np.array([log_odds_of(outcome.probability) for outcome in outcomes if outcome.detection])
    signs = np.array([1 if outcome.truth else -1 for outcome in outcomes if outcome.detection])

    def loss(values: np.ndarray) -> float:
        prior = np.square(values / (LOG_SLOPE_DEVIATION, OFFSET_DEVIATION)).sum() / 2
        return np.logaddexp(0, -signs * (np.exp(values[0]) * log_odds + values[1])).sum() + prior

    log_slope, offset = minimize(loss, np.zeros(2), method="Nelder-Mead", options={"initial_simplex": np.eye(3, 2)}).x
    errors = sorted(_chi_squared(outcomes)) or [CHI_SQUARED_95]
    bound = errors[min(math.ceil(0.95 * (len(errors) + 1)), len(errors)) - 1]
    return Refit(math.exp(log_slope), float(offset), bound / CHI_SQUARED_95, network)


def _chi_squared(outcomes: Sequence[Outcome]) -> list[float]:
    """Of the poses that a search reports by default, and that their covariance should cover."""
    errors = [outcome.errors for outcome in outcomes if outcome.errors and outcome.is_reported(0.5)]
    return [error.chi_squared for error in errors if error.rotation_deg <= FLIPPED_DEG]


def _corrected(outcome: Outcome, refit: Refit) -> Outcome:
    detection, errors = outcome.detection, outcome.errors
    return outcome._replace(
        detection=detection and replace(detection, probability=refit.probability(detection.probability)),
        errors=errors and errors._replace(chi_squared=errors.chi_squared / refit.covariance_factor),
    )
