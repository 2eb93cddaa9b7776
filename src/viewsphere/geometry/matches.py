"""The pose that best explains uncertain matches. Every cue states its matches in this one form.

A match is a row of numbers. Moving the pose by a twist moves a feature of the model by JACOBIAN · twist pixels
along some direction. At OFFSETS along it lie up to PEAKS features of the image, each RATIOS times likelier under
the object than under background. The model's feature shows with chance SHARE, which is 0 in an unused row:

    likelihood ratio = 1 - share + share Σ ratio N(offset - jacobian · twist; 0, σ²)

The constant term is the soft form of the maximum in Grzegorzek's eq. 7, and Hornegger's background component.
"""

import numpy as np

from viewsphere.compute.kernels import inlined, kernel

PEAKS = 3
JACOBIAN, OFFSETS, RATIOS, SHARE, COLUMNS = 0, 6, 6 + PEAKS, 6 + 2 * PEAKS, 7 + 2 * PEAKS


@inlined
def weigh_matches(
    matches: np.ndarray, twist: np.ndarray, sigma_px: float, ratios: np.ndarray, system: np.ndarray
) -> None:
    """The E-step. Fills each match's likelihood ratio; adds the Hessian and descent direction to `system` (6, 7)."""
    for n in range(len(matches)):
        match, ratios[n] = matches[n], 1
        if match[SHARE] == 0:
            continue
        moved = total = pull = 0.0
        for k in range(6):
            moved += match[JACOBIAN + k] * twist[k]
        for k in range(PEAKS):
            error = match[OFFSETS + k] - moved
            density = match[RATIOS + k] / (1 + (error / sigma_px) ** 2 / 6) ** 3
            total, pull = total + density, pull + density * error
        scale = match[SHARE] * 0.35 / sigma_px
        ratios[n] = 1 - match[SHARE] + scale * total
        scale /= ratios[n] * sigma_px**2
        if total > 0:
            for i in range(6):
                system[i, 6] += scale * pull * match[JACOBIAN + i]
                for j in range(i + 1):
                    system[i, j] += scale * total * match[JACOBIAN + i] * match[JACOBIAN + j]


@kernel
def fit_twist(
    matches: np.ndarray, prior: np.ndarray, sigmas_px: np.ndarray, ratios: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """EM with one step for each σ, under a normal prior of this precision (6, 6) about the present pose."""
    twist, system = np.zeros(6), np.empty((6, 7))
    for sigma_px in sigmas_px:
        for i in range(6):
            system[i, 6] = 0
            for j in range(6):
                system[i, j] = prior[i, j]
                system[i, 6] -= prior[i, j] * twist[j]
        weigh_matches(matches, twist, sigma_px, ratios, system)
        for i in range(6):
            for j in range(i + 1):
                hessian[i, j] = hessian[j, i] = system[j, i] = system[i, j]
        # Gauss-Jordan elimination; a positive definite matrix needs no pivoting.
        for i in range(6):
            for row in range(6):
                factor = system[row, i] / system[i, i] if row != i else 0.0
                for column in range(i, 7):
                    system[row, column] -= factor * system[i, column]
        for i in range(6):
            twist[i] += system[i, 6] / system[i, i]
    return twist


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
