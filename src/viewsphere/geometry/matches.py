"""The pose that best explains uncertain matches. Every cue states its matches in this one form.

Matches come in blocks (COLUMNS, WIDTH), one to a lane. Moving the pose by a twist moves a feature of the model by
JACOBIAN · twist pixels along some direction. At OFFSETS along it lie up to PEAKS features of the image, each RATIOS
times likelier under the object than under background. The model's feature shows with chance SHARE, 0 in an unused lane:

    likelihood ratio = 1 - share + share Σ ratio t((offset - jacobian · twist) / σ) / σ
    t(x) = 0.35 (1 + x² / 6)⁻³

That is Student's t with 5 degrees of freedom and scale √1.2, whose exact factor is 0.347. Each step of EM weighs a
feature by its share of the likelihood ratio, and then solves the least squares of a normal density.

The constant term is the soft form of the maximum in Grzegorzek's eq. 7, and Hornegger's background component.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, full, load, store, total

PEAKS, PEAK_DENSITY = 4, 0.35
JACOBIAN, OFFSETS, RATIOS, SHARE = 0, 6, 6 + PEAKS, 6 + 2 * PEAKS
# The E-step writes these: each match's likelihood ratio, and its factors in the Hessian and the descent direction.
LIKELIHOOD, _WEIGHT, _PULL, COLUMNS = SHARE + 1, SHARE + 2, SHARE + 3, SHARE + 4


class Solution(NamedTuple):
    """Room for `fit_twist` to write in."""

    twist: np.ndarray
    """(6,)"""
    hessian: np.ndarray
    """(6, 6)"""
    system: np.ndarray
    """(6, 7)"""


@inlined
def bell(squared: Lanes) -> Lanes:
    """(1 + squared / 6)⁻³, which is exp(-squared / 2) with heavier tails, and far cheaper."""
    root = 6 / (6 + squared)
    return root * root * root


@inlined
def fit_twist(matches: np.ndarray, prior: np.ndarray, sigmas_px: np.ndarray, solution: Solution) -> None:
    """EM with one step for each σ, under a normal prior of this precision (6, 6) about the present pose."""
    twist, hessian, system = solution
    for i in range(6):
        twist[i] = 0
    for step in range(len(sigmas_px)):
        _weigh(matches, twist, sigmas_px[step])
        for i in range(6):
            system[i, 6] = _weighted_sum(matches, _PULL, i, -1)
            for j in range(6):
                system[i, 6] -= prior[i, j] * twist[j]
            for j in range(i + 1):
                hessian[i, j] = hessian[j, i] = system[j, i] = prior[i, j] + _weighted_sum(matches, _WEIGHT, i, j)
        _solve(system)
        for i in range(6):
            twist[i] += system[i, 6]


@inlined
def _weigh(matches: np.ndarray, twist: np.ndarray, sigma_px: float) -> None:
    """The E-step."""
    for n in range(len(matches)):
        block, moved, density, pull = matches[n], full(0.0), full(0.0), full(0.0)
        for k in range(6):
            moved += load(block, JACOBIAN + k) * twist[k]
        for k in range(PEAKS):
            error = load(block, OFFSETS + k) - moved
            here = load(block, RATIOS + k) * bell(error * error * (1 / sigma_px**2))
            density, pull = density + here, pull + here * error
        scale = load(block, SHARE) * (PEAK_DENSITY / sigma_px)
        likelihood = 1 - load(block, SHARE) + scale * density
        scale /= likelihood * sigma_px**2 + 1e-30
        store(block, LIKELIHOOD, likelihood)
        store(block, _WEIGHT, scale * density)
        store(block, _PULL, scale * pull)


@inlined
def _weighted_sum(matches: np.ndarray, weights: int, i: int, j: int) -> float:
    """Of the Jacobian's entry i, times its entry j unless that is negative."""
    sums = full(0.0)
    for n in range(len(matches)):
        term = load(matches, (n, weights)) * load(matches, (n, JACOBIAN + i))
        sums += term * load(matches, (n, JACOBIAN + j)) if j >= 0 else term
    return total(sums)


@inlined
def _solve(system: np.ndarray) -> None:
    """From the upper triangle, into the last column. A positive definite matrix needs no pivoting."""
    for i in range(6):
        for row in range(i + 1, 6):
            factor = system[i, row] / system[i, i]
            for column in range(row, 7):
                system[row, column] -= factor * system[i, column]
    for i in range(5, -1, -1):
        for column in range(i + 1, 6):
            system[i, 6] -= system[i, column] * system[column, 6]
        system[i, 6] /= system[i, i]


@inlined
def apply_twist(rotation: np.ndarray, translation: np.ndarray, twist: np.ndarray) -> None:
    """`Pose.moved`, in place."""
    x, y, z = twist[3], twist[4], twist[5]
    angle = np.sqrt(x * x + y * y + z * z) + 1e-30
    a, b = np.sin(angle) / angle, 2 * (np.sin(angle / 2) / angle) ** 2
    for k in range(3):
        u, v, w = rotation[0, k], rotation[1, k], rotation[2, k]
        cu, cv, cw = y * w - z * v, z * u - x * w, x * v - y * u
        rotation[0, k] += a * cu + b * (y * cw - z * cv)
        rotation[1, k] += a * cv + b * (z * cu - x * cw)
        rotation[2, k] += a * cw + b * (x * cv - y * cu)
        translation[k] += twist[k]
