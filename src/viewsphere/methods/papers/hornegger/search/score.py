"""The model density against pure background, compiled, because a search asks for it thousands of times an image.

A pose is 13 numbers, in which the affine map is the perspective camera's limit:
the rotation relative to the line of sight (9, by rows); the image (u, v) of the object's centre, from the principal
point; ln of the pixels that one unit spans there; and 1 / the focal length, which is 0 under the affine map.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel

U, V, LOG_SCALE, INVERSE_FOCAL = 9, 10, 11, 12
POSE_SIZE = 13
# Beyond this squared Mahalanobis distance, a feature's density is taken as zero.
GATE = 24.0
# Points that are background but for this share are left out of the relation term, whose cost is quadratic.
MIN_RELATED_SHARE = 0.2
# Smaller objects keep too few corners apart, and fit any cluster of points.
MIN_RADIUS_PER_NOISE = 20.0
# One relation in five is taken to be like background: an edge is lost, or corners line up by accident of the view.
RELATION_TRUST = 0.8
# The camera stays this many radii from the centre.
MIN_DISTANCE = 1.3
IMPOSSIBLE = -1e9
# The rows of `PackedSearch.points`, and the last axis of its relations.
POINT_X, POINT_Y, AREA = range(3)
PROBABILITY, WEIGHT = range(2)
# The rows of the work space. For each point: its density over the background's, and its likeliest feature's part of
# that and index. Then the list of the points that some feature reaches, and the projection.
MIXTURE, SHARE, FEATURE, MATCHED, PROJECTION = range(5)


class PackedSearch(NamedTuple):
    """One density and one observation, laid out for the kernels."""

    features: np.ndarray
    """(n, 12): the mean from the centre, then the covariance."""
    rates: np.ndarray
    """(n_directions, n)"""
    relations: np.ndarray
    """(n, n, 2): p(v = 1 | l, l'), and the weight of that relation if it is observed."""
    points: np.ndarray
    """(3, m): x in ascending order, y, and one over the background's points per unit area."""
    pairs: np.ndarray
    """(m, m): one over the chance of the observed value in background; negative if that value is 0."""
    radius: float
    noise: float
    tolerance: float
    """How far off a starting pose is, in radii."""
    max_blur: float
    """Features wider than this, in pixels, would find some point wherever they fell."""
    points_only: bool
    focal_is_free: bool


@inlined
def turn(pose: np.ndarray, x: float, y: float, z: float) -> None:
    """Turn the rotation in place by the Gibbs vector (x, y, z), which is the axis times tan(angle / 2)."""
    factor = 2 / (1 + x * x + y * y + z * z)
    for column in range(3):
        a, b, c = pose[column], pose[3 + column], pose[6 + column]
        d, e, f = y * c - z * b, z * a - x * c, x * b - y * a
        pose[column] = a + factor * (d + y * f - z * e)
        pose[3 + column] = b + factor * (e + z * d - x * f)
        pose[6 + column] = c + factor * (f + x * e - y * d)


@kernel
def fill_projection(pose: np.ndarray, out: np.ndarray) -> None:
    """The linear part (9,) of the projection of points given from the centre. Its last column is (u, v, 1)."""
    x, y, scale = pose[U] * pose[INVERSE_FOCAL], pose[V] * pose[INVERSE_FOCAL], np.exp(pose[LOG_SCALE])
    for n in range(9):
        out[n] = pose[n] * scale
    half = 1 / (1 + np.sqrt(1 + x * x + y * y))
    turn(out, -y * half, x * half, 0.0)
    for n in range(6, 9):
        out[n] *= pose[INVERSE_FOCAL]


@inlined
def blur_px(packed: PackedSearch, pose: np.ndarray) -> float:
    return min(packed.tolerance * packed.radius * np.exp(pose[LOG_SCALE]), packed.max_blur)


@kernel
def evidence(packed: PackedSearch, pose: np.ndarray, direction: int, blur: float, work: np.ndarray) -> float:
    """Hornegger's eq. 8 as ln p(points, relations | object at this pose) - ln p(points, relations | background).

    `blur` widens every feature by this share of a starting pose's error. In the relation term, only a point's likeliest
    feature competes with the background. `work` is zeros (5, max(m, 9)), and is left fit for the next call.
    """
    features, points, rates = packed.features, packed.points, packed.rates
    size = packed.radius * np.exp(pose[LOG_SCALE])
    if size < MIN_RADIUS_PER_NOISE * packed.noise or size * pose[INVERSE_FOCAL] * MIN_DISTANCE > 1:
        return IMPOSSIBLE
    P = work[PROJECTION]
    fill_projection(pose, P)
    floor, total, matched = packed.noise**2 + (blur * blur_px(packed, pose)) ** 2, 0.0, 0
    for n in range(len(features)):
        if rates[direction, n] == 0:
            continue
        total -= rates[direction, n]
        X, Y, Z = features[n, 0], features[n, 1], features[n, 2]
        w = 1 / (1 + P[6] * X + P[7] * Y + P[8] * Z)
        x, y = (pose[U] + P[0] * X + P[1] * Y + P[2] * Z) * w, (pose[V] + P[3] * X + P[4] * Y + P[5] * Z) * w
        xx, xy, yy = floor, 0.0, floor
        for i in range(3):
            sx, sy = 0.0, 0.0
            for j in range(3):
                sx += features[n, 3 + 3 * i + j] * (P[j] - x * P[6 + j])
                sy += features[n, 3 + 3 * i + j] * (P[3 + j] - y * P[6 + j])
            xx += (P[i] - x * P[6 + i]) * sx * w * w
            xy += (P[i] - x * P[6 + i]) * sy * w * w
            yy += (P[3 + i] - y * P[6 + i]) * sy * w * w
        inverse, half_width = 1 / (xx * yy - xy * xy), np.sqrt(GATE * xx)
        peak = rates[direction, n] * np.sqrt(inverse) / (2 * np.pi)
        first, count = 0, points.shape[1]
        while count > 1:
            first += count // 2 if points[POINT_X, first + count // 2] < x - half_width else 0
            count -= count // 2
        for k in range(first, points.shape[1]):
            dx, dy = points[POINT_X, k] - x, points[POINT_Y, k] - y
            if dx > half_width:
                break
            squared = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) * inverse
            if squared < GATE:
                ratio = peak * points[AREA, k] * np.exp(-0.5 * squared)
                if work[MIXTURE, k] == 0:
                    work[MATCHED, matched] = k
                    work[MIXTURE, k], work[SHARE, k] = 1.0, 0.0
                    matched += 1
                work[MIXTURE, k] += ratio
                if ratio >= work[SHARE, k]:
                    work[SHARE, k], work[FEATURE, k] = ratio, n
    strong = 0
    for a in range(matched):
        k = int(work[MATCHED, a])
        total += np.log(work[MIXTURE, k])
        work[SHARE, k] /= work[MIXTURE, k]
        work[MIXTURE, k] = 0.0
        if work[SHARE, k] > MIN_RELATED_SHARE:
            work[MATCHED, strong] = k
            strong += 1
    for a in range(0 if packed.points_only else strong):
        k, unrelated = int(work[MATCHED, a]), 1.0
        feature, trust = int(work[FEATURE, k]), RELATION_TRUST * work[SHARE, k]
        for b in range(strong):
            other = int(work[MATCHED, b])
            partner, scale = int(work[FEATURE, other]), packed.pairs[k, other]
            ratio = (
                1
                + (packed.relations[feature, partner, PROBABILITY] * scale - min(scale, 0.0) - 1)
                * trust
                * work[SHARE, other]
            )
            if scale > 0:
                total += 0.5 * packed.relations[feature, partner, WEIGHT] * np.log(ratio)
            elif a != b:
                unrelated *= ratio
        total += 0.5 * np.log(max(unrelated, 1e-300))
    return total
