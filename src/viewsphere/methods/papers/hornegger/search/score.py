"""The model density against pure background, compiled, because a search asks for it thousands of times an image.

A pose is 13 numbers, in which the affine map is the perspective camera's limit:
the rotation relative to the line of sight (9, by rows); the image (u, v) of the object's centre, from the principal
point; ln of the pixels that one unit spans there; and 1 / the focal length, which is 0 under the affine map.
"""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import (
    WIDTH,
    Lanes,
    Triple,
    as_bits,
    full,
    gather,
    gather_pairs,
    in_blocks,
    ints,
    load,
    load_three,
    log,
    lowest_bit,
    numbers,
    store,
    total,
    where,
)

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
# The columns of `PackedSearch.features` and of its points.
MEAN_X, MEAN_Y, MEAN_Z, XX, XY, XZ, YY, YZ, ZZ = range(9)
POINT_X, POINT_Y, AREA = range(3)
# The rows of `Workspace.projected`: a feature's image, its precision matrix, the peak of its density, and how far
# along x that reaches.
IMAGE_X, IMAGE_Y, PRECISION_XX, PRECISION_XY, PRECISION_YY, PEAK, REACH = range(7)
# The rows of `Workspace.matches`: a point's index, its likeliest feature's, and that feature's share in it.
POINT, FEATURE, SHARE = range(3)


class PackedSearch(NamedTuple):
    """One density and one observation, laid out for the kernels in float32, and so free of the caller's units."""

    features: np.ndarray
    """`in_blocks`, in radii: the mean from the centre, then the covariance's upper triangle."""
    rates: np.ndarray
    """(n_directions, n), filled up to whole blocks."""
    relations: np.ndarray
    """(n, n, 2): p(v = 1 | l, l'), and the weight of that relation if it is observed."""
    points: np.ndarray
    """`in_blocks`, in units of the noise: x in ascending order, y, and one over the background's density."""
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


class Workspace(NamedTuple):
    projection: np.ndarray
    projected: np.ndarray
    """Of every feature."""
    block: np.ndarray
    """`matches` of one block of points."""
    matches: np.ndarray
    """Of the points that belong to the object."""


def packed_features(means: np.ndarray, covariances: np.ndarray, radius: float) -> np.ndarray:
    return in_blocks(np.c_[means / radius, covariances[:, *np.triu_indices(3)] / radius**2].astype(np.float32))


def packed_points(points: np.ndarray, areas: np.ndarray, noise: float) -> np.ndarray:
    """The last point fills up the last block, with no area, so that every block's last x is its greatest."""
    spare = -len(points) % WIDTH
    filled = np.c_[np.pad(points / noise, ((0, spare), (0, 0)), "edge"), np.pad(areas / noise**2, (0, spare))]
    return in_blocks(filled.astype(np.float32))


@kernel
def make_workspace(packed: PackedSearch) -> Workspace:
    projected = np.zeros((REACH + 1, len(packed.features) * WIDTH), np.float32)
    matches = np.zeros((SHARE + 1, len(packed.points) * WIDTH), np.float32)
    return Workspace(np.zeros(9), projected, np.zeros((SHARE + 1, WIDTH), np.float32), matches)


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
def evidence(packed: PackedSearch, pose: np.ndarray, direction: int, blur: float, work: Workspace) -> float:
    """Hornegger's eq. 8 as ln p(points, relations | object at this pose) - ln p(points, relations | background).

    `blur` widens every feature by this share of a starting pose's error. In the relation term, only a point's likeliest
    feature competes with the background.
    """
    size = packed.radius * np.exp(pose[LOG_SCALE])
    if size < MIN_RADIUS_PER_NOISE * packed.noise or size * pose[INVERSE_FOCAL] * MIN_DISTANCE > 1:
        return IMPOSSIBLE
    fill_projection(pose, work.projection)
    expected = _project(packed, pose, direction, 1 + (blur * blur_px(packed, pose) / packed.noise) ** 2, work)
    points, count = _point_term(packed, work)
    return points - expected + (0.0 if packed.points_only else _relation_term(packed, work.matches, count))


@inlined
def _project(packed: PackedSearch, pose: np.ndarray, direction: int, variance: float, work: Workspace) -> float:
    """Fill `work.projected` with N(π(μ), J Σ Jᵀ + variance I), and return the number of points that are expected."""
    P, out, expected = work.projection, work.projected, full(0.0)
    to_image, to_depth = packed.radius / packed.noise, packed.radius
    x0, x1, x2 = P[0] * to_image, P[1] * to_image, P[2] * to_image
    y0, y1, y2 = P[3] * to_image, P[4] * to_image, P[5] * to_image
    z0, z1, z2 = P[6] * to_depth, P[7] * to_depth, P[8] * to_depth
    for block in range(len(packed.features)):
        features, first = packed.features[block], block * WIDTH
        X, Y, Z = load_three(features, MEAN_X)
        w = 1 / (1 + z0 * X + z1 * Y + z2 * Z)
        x = (pose[U] / packed.noise + x0 * X + x1 * Y + x2 * Z) * w
        y = (pose[V] / packed.noise + y0 * X + y1 * Y + y2 * Z) * w
        by_x = (x0 - x * z0) * w, (x1 - x * z1) * w, (x2 - x * z2) * w
        by_y = (y0 - y * z0) * w, (y1 - y * z1) * w, (y2 - y * z2) * w
        xx, yy = variance + _covariance(features, by_x, by_x), variance + _covariance(features, by_y, by_y)
        xy, rates = _covariance(features, by_x, by_y), load(packed.rates, (direction, first))
        inverse = 1 / (xx * yy - xy * xy)
        store(out, (IMAGE_X, first), x)
        store(out, (IMAGE_Y, first), y)
        store(out, (PRECISION_XX, first), yy * inverse)
        store(out, (PRECISION_XY, first), -xy * inverse)
        store(out, (PRECISION_YY, first), xx * inverse)
        store(out, (PEAK, first), rates * math.sqrt(inverse) / (2 * np.pi))
        store(out, (REACH, first), math.sqrt(GATE * xx))
        expected += rates
    return total(expected)


@inlined
def _covariance(features: np.ndarray, a: Triple, b: Triple) -> Lanes:
    """aᵀ Σ b for a block of features."""
    (xx, xy, xz), (yy, yz, zz) = load_three(features, XX), load_three(features, YY)
    x, y, z = xx * b[0] + xy * b[1] + xz * b[2], xy * b[0] + yy * b[1] + yz * b[2], xz * b[0] + yz * b[1] + zz * b[2]
    return a[0] * x + a[1] * y + a[2] * z


@inlined
def _falloff(squared: Lanes) -> Lanes:
    """exp(-squared / 2), to 0.3% at the gate and far better within: the Taylor series of its 32nd root."""
    x = squared * (-1 / 64)
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
    for _ in range(5):
        power *= power
    return power


@inlined
def _point_term(packed: PackedSearch, work: Workspace) -> tuple[float, int]:
    """Σ ln(1 + Σ rate · N / background) over the points, a lane each; and how many it put in `work.matches`."""
    projected, logs, count = work.projected, full(0.0), 0
    for block in range(len(packed.points)):
        points = packed.points[block]
        (x, y, area), left, right = load_three(points, POINT_X), points[POINT_X, 0], points[POINT_X, WIDTH - 1]
        summed, highest, likeliest = full(0.0), full(0.0), full(0)
        for first in range(0, projected.shape[1], WIDTH):
            middle, reach = load(projected, (IMAGE_X, first)), load(projected, (REACH, first))
            near = as_bits((load(projected, (PEAK, first)) > 0) & (middle + reach > left) & (middle - reach < right))
            while near:
                n, near = first + lowest_bit(near), near & (near - 1)
                dx, dy = x - projected[IMAGE_X, n], y - projected[IMAGE_Y, n]
                squared = dx * (projected[PRECISION_XX, n] * dx + 2 * projected[PRECISION_XY, n] * dy)
                squared += projected[PRECISION_YY, n] * dy * dy
                density = where(squared < GATE, projected[PEAK, n] * _falloff(min(squared, GATE)), 0.0)
                summed, highest, likeliest = (
                    summed + density,
                    max(density, highest),
                    where(density > highest, n, likeliest),
                )
        mixture = 1 + summed * area
        share = highest * area / mixture
        logs += log(mixture)
        store(work.block, FEATURE, likeliest)
        store(work.block, SHARE, share)
        matched = as_bits(share > MIN_RELATED_SHARE)
        while matched:
            lane, matched = lowest_bit(matched), matched & (matched - 1)
            work.matches[POINT, count] = block * WIDTH + lane
            work.matches[FEATURE, count], work.matches[SHARE, count] = (
                work.block[FEATURE, lane],
                work.block[SHARE, lane],
            )
            count += 1
    return total(logs), count


@inlined
def _relation_term(packed: PackedSearch, matches: np.ndarray, count: int) -> float:
    """Half of Σ weight · ln(p(v | the two features) / p(v | background)) over the ordered pairs of matched points."""
    logs = full(0.0)
    for first in range(0, count, WIDTH):
        others, partners = load(matches, (POINT, first)), load(matches, (FEATURE, first))
        shares, lanes = load(matches, (SHARE, first)), numbers() + first
        for a in range(count):
            wanted = (lanes < count) & (lanes != a)
            scale = gather(packed.pairs, int(matches[POINT, a]) * len(packed.pairs) + ints(others), wanted)
            entries = int(matches[FEATURE, a]) * len(packed.relations) + ints(partners)
            probability, weight = gather_pairs(packed.relations, 2 * entries, wanted)
            ratio = 1 + (probability * scale - min(scale, 0.0) - 1) * RELATION_TRUST * matches[SHARE, a] * shares
            logs += where(wanted, where(scale > 0, weight, 1.0) * log(ratio), 0.0)
    return 0.5 * total(logs)
