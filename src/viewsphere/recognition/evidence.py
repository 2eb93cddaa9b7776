"""From how well a pose fits to its log-odds.

Neighbouring probes are far from independent, so the plain sum of their log-likelihood ratios is much too sure. Each
kind of evidence is summed apart and the sums are weighted, as in logistic regression.
"""

import numpy as np

from viewsphere.appearance.probes import SPAN, TRUST
from viewsphere.compute import inlined

# Evidence grows with the object's radius in the image, up to that of the finest expectation.
USUAL_RADIUS_PX, FULL_RADIUS_PX = 40, 64
TERMS = 16
WEIGHTS = np.array([[-0.09, -8.42, 2.88, -2.24, 2.77, -45.26, 6.66, 2.36, 18.8, -2.01, 4.11, 1.31, -2.87, -1.25, -28.12, -6.76, 0.16], [-0.04, -8.89, 2.79, -2.17, 3.22, -29.65, 3.12, 3.15, 9.07, 3.48, 4.48, 1.26, -3.1, -1.25, -29.77, -7.35, 0.0], [-0.01, -7.85, 1.98, 1.34, 0.97, -37.08, 3.94, 1.86, 10.07, 2.74, 4.74, 2.2, -3.31, -0.78, -31.52, -1.66, 0.0]])
DENSE_WEIGHTS = np.array([-0.0, -4.36, 0.79, 3.16, 1.12, -63.71, 6.29, 0.99, -4.52, 2.08, 14.56, 2.96, -4.73, -2.24, -30.47, -2.81, 8.94, 10.82, -15.75, 7.46, -20.46, -22.53])


@inlined
def sum_evidence(
    probes: np.ndarray,
    outline: int,
    ratios: np.ndarray,
    colours: np.ndarray,
    light: tuple[float, float, float],
    radius_px: float,
    terms: np.ndarray,
) -> None:
    length = on_outline = leak = texture = on_texture = area = agreeing = rarity = missed = 1e-6
    for n in range(len(probes)):
        span = probes[n, SPAN]
        if n < outline:
            length += span
            on_outline += span * np.log(ratios[n])
            leak += span * colours[n, 0] * colours[n, 1]
            missed += span * colours[n, 0] * min((1 - probes[n, TRUST]) / ratios[n], 1.0)
        elif n < len(ratios):
            texture += span * probes[n, TRUST]
            on_texture += span * np.log(np.float32(0.6) + np.float32(0.4) * ratios[n])
        else:
            area += span
            agreeing += span * colours[n, 0]
            rarity += span * np.log(np.float32(0.3) + np.float32(0.7) * colours[n, 1])
    size = np.sqrt(min(radius_px, FULL_RADIUS_PX) / USUAL_RADIUS_PX)
    terms[0] = 1
    terms[1] = size
    terms[2] = size * length
    terms[3] = size * on_outline / length
    terms[4] = size * on_outline
    terms[5] = leak / length
    terms[6] = size * missed
    terms[7] = size * texture
    terms[8] = size * on_texture / (texture + 0.3)
    terms[9] = size * on_texture
    terms[10] = size * agreeing / area
    terms[11] = size * rarity / area
    terms[12] = np.log1p(light[0] ** 2 / 0.5**2)
    terms[13] = np.log1p((light[1] ** 2 + light[2] ** 2) / 0.1**2)
    terms[14] = max(np.log(30 / radius_px), 0.0)
    terms[15] = size * area


def dense_evidence(cells: np.ndarray, size: float) -> np.ndarray:
    count, agreeing, seen, expected, product = cells.reshape(-1, 5).T
    weight, agreeing, noise = count / (count.sum() + 1), agreeing / (count + 1e-9), 0.03**2 * count + 1e-9
    correlation = product / np.sqrt((seen + noise) * (expected + noise))
    unmet = expected / (expected + noise) - correlation
    excess = np.log((seen + noise) / (expected + noise)) / 2
    terms = [size * correlation, size * agreeing * correlation, agreeing * unmet, size * np.maximum(correlation, 0) ** 3]
    return np.array([*terms, agreeing * np.clip(excess, 0, 1.5), agreeing * np.clip(-excess, 0, 1.5)]) @ weight
