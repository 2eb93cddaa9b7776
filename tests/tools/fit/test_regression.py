import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from tools.fit import regression
from tools.fit.regression import fitted_scorer, logistic_line


def examples(count):
    """Terms of very different means and sizes, and the same on one scale."""
    unit = np.random.default_rng(0).normal(size=(count, 2))
    return np.c_[np.ones(count), unit * (0.1, 20) + (3, -50)], unit


def test_the_gradient_is_that_of_the_loss(monkeypatch):
    slopes = []

    def checked(loss, start, **options):
        for direction in np.eye(len(start)):
            rise = loss(start + 1e-3 * direction)[0] - loss(start - 1e-3 * direction)[0]
            slopes.append((loss(start)[1] @ direction, rise / 2e-3))
        return minimize(loss, start, **options)

    monkeypatch.setattr(regression, "minimize", checked)
    rng = np.random.default_rng(1)
    fitted_scorer(examples(30)[0], rng.random((30, 2)), rng.uniform(0.5, 2, 30), units=3)
    assert len(slopes) == 3 * (2 + 3) + 3 * 2
    # A step may cross the kink of a hidden unit.
    np.testing.assert_allclose(*np.transpose(slopes), atol=0.05)


def test_a_known_line_is_recovered_from_outcomes():
    rng = np.random.default_rng(0)
    values = rng.normal(3, 2, 10_000)
    outcomes = rng.random(len(values)) < expit(0.7 * values - 1.5)
    assert logistic_line(values, outcomes) == pytest.approx((0.7, -1.5), abs=0.08)


def test_the_hidden_layer_learns_what_no_line_can_for_each_output():
    terms, unit = examples(3000)
    truth = expit(np.c_[2 * abs(unit[:, 0]) - 1.5, unit @ (1, -1)])
    # The usual prior is for far more rows than these, which are independent too.
    scorers = [fitted_scorer(terms, truth, np.ones(len(terms)), units, precision=1.0) for units in (0, 8)]
    errors = [abs(expit(scorer.log_odds(terms)) - truth).mean(0) for scorer in scorers]
    assert errors[0][0] > 0.15 and max(errors[0][1], *errors[1]) < 0.02


def test_a_weight_counts_as_so_many_rows():
    scorer = fitted_scorer(np.ones((2, 1)), np.array([[1], [0]]), np.array([300, 100]), units=0)
    assert expit(scorer.linear[0, 0]) == pytest.approx(0.75, abs=1e-3)


def test_a_term_that_never_varied_has_no_effect():
    terms, unit = examples(1000)
    terms = np.c_[terms, np.zeros(len(terms))]
    scorer = fitted_scorer(terms, expit(2 * abs(unit[:, :1]) - 1.5), np.ones(len(terms)))
    np.testing.assert_allclose(scorer.log_odds(terms + np.eye(4)[3]), scorer.log_odds(terms), atol=0.1)
