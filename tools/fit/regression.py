"""Fitting a `Scorer`: logistic regression with one hidden layer."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

from viewsphere.methods.default.evidence import Scorer

HIDDEN_UNITS, STEPS = 24, 250
# The precision of the normal priors on the standardised weights. The rows of one scene are far from
# independent, and with a fifth of the second value the loss on held-back scenes is a third higher.
LINEAR_PRECISION, HIDDEN_PRECISION = 4.0, 60.0
# A term that hardly varies in the scenes must not get a large weight.
LEAST_DEVIATION = 0.02


def fitted_scorer(
    terms: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    units: int = HIDDEN_UNITS,
    precision: float = HIDDEN_PRECISION,
) -> Scorer:
    """From terms (n, n_terms), of which the first is 1, and targets (n, n_outputs) from 0 to 1."""
    mean, deviation = terms.mean(0, dtype=float), np.maximum(terms.std(0, dtype=float), LEAST_DEVIATION)
    mean[0], deviation[0] = 0, 1
    x, y, w = np.float32((terms - mean) / deviation), np.float32(targets), np.float32(weights)[:, None]
    count, outputs = x.shape[1], y.shape[1]

    def parts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        split = count * (outputs + units)
        return values[:split].reshape(count, -1), values[split:].reshape(units, outputs)

    precisions = np.full(count * (outputs + units) + units * outputs, precision)
    parts(precisions)[0][:, :outputs], parts(precisions)[0][0] = LINEAR_PRECISION, 0.01

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        first, output = parts(np.float32(values))
        sums = x @ first
        hidden = np.maximum(sums[:, outputs:], 0)
        log_odds = sums[:, :outputs] + hidden @ output
        slopes = w * (expit(log_odds) - y)
        back = x.T @ np.hstack([slopes, (slopes @ output.T) * (hidden > 0)])
        misfit = (w * (np.logaddexp(0, log_odds) - y * log_odds)).sum(dtype=float)
        gradient = np.r_[back.ravel(), (hidden.T @ slopes).ravel()]
        return misfit + precisions @ values**2 / 2, gradient + precisions * values

    start = np.random.default_rng(0).normal(0, 0.1, len(precisions))
    parts(start)[0][1:][np.ptp(x[:, 1:], axis=0) == 0] = 0
    first, output = parts(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS}).x)
    first = first / deviation[:, None]
    first[0] -= mean @ first
    return Scorer(first[:, :outputs], first[:, outputs:], output, -np.inf)


def on_columns(scorer: Scorer, columns: np.ndarray) -> Scorer:
    """One that was fitted on some of the terms, marked in `columns`, as one of them all."""
    spread = np.eye(len(columns))[:, columns]
    return scorer._replace(linear=spread @ scorer.linear, hidden=spread @ scorer.hidden)


def averaged(scorers: Sequence[Scorer], shares: Sequence[float]) -> Scorer:
    """Its log-odds are the weighted sum of theirs."""
    pairs = list(zip(scorers, shares, strict=True))
    return Scorer(
        sum(share * scorer.linear for scorer, share in pairs),
        np.hstack([scorer.hidden for scorer in scorers]),
        np.vstack([share * scorer.output for scorer, share in pairs]),
        -np.inf,
    )


def logistic_weights(terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of a plain regression of targets (n,) on terms (n,) or (n, n_terms): the offset, and each term's weight."""
    ones = np.ones(len(terms))
    return fitted_scorer(np.c_[ones, terms], targets[:, None], ones, units=0).linear[:, 0]


def logistic_line(values: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """The slope and offset that best turn values into log-odds."""
    offset, slope = logistic_weights(values, targets)
    return float(slope), float(offset)


def logistic_offset(log_odds: np.ndarray, targets: np.ndarray) -> float:
    """What to add for the probabilities to sum to the number of targets, under a standard normal prior."""
    return float(brentq(lambda offset: (expit(log_odds + offset) - targets).sum() + offset, -30, 30))
