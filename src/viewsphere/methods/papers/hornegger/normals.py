"""Normal 3-D features seen through projections, and the EM step for their means and covariances.

A projection is a 3×4 matrix on homogeneous points. Hornegger's affine map has the last row (0, 0, 0, 1), and carries
a normal density over exactly. A perspective camera is linearised at each feature's mean.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose

# A mean moves only in directions that hold this share of its largest information: about 2° of parallax.
MIN_INFORMATION_SHARE = 3e-4


class Projected(NamedTuple):
    """Features in the image. The leading axes are those of the projections."""

    means: np.ndarray
    """(..., n_features, 2)"""
    covariances: np.ndarray
    """(..., n_features, 2, 2), with the image noise."""
    jacobians: np.ndarray
    """Of the image point by the model point (..., n_features, 2, 3)."""
    in_front: np.ndarray
    """(..., n_features)"""


class Moments(NamedTuple):
    """All that EM needs of the points assigned to each feature. Stack those of several views on a first axis."""

    weights: np.ndarray
    """(..., n_features)"""
    means: np.ndarray
    """(..., n_features, 2)"""
    scatters: np.ndarray
    """The covariance about those means (..., n_features, 2, 2)."""


def affine_projection(R: ArrayLike, t: ArrayLike) -> np.ndarray:
    """The map o = R c + t, with R (2, 3), or (2, 2) for a flat object in the plane z = 0."""
    R = np.asarray(R, np.float64)
    projection = np.zeros((3, 4))
    projection[:2, : R.shape[1]], projection[:2, 3], projection[2, 3] = R, t, 1
    return projection


def perspective_projection(camera: Camera, T_camera_object: Pose) -> np.ndarray:
    """To pixels without distortion: pass observed points through `undistorted`."""
    return camera.matrix @ T_camera_object.matrix[:3]


def undistorted(pixels: np.ndarray, camera: Camera) -> np.ndarray:
    """Where a pinhole camera with the same matrix would see pixels (n, 2)."""
    return camera.rays(pixels) @ camera.matrix[:2].T


def project_points(points: np.ndarray, projections: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The images (..., n, 2) of points (n, 3) under projections (..., 3, 4), their Jacobians, and which are ahead."""
    homogeneous = points @ projections[..., :3].swapaxes(-1, -2) + projections[..., None, :, 3]
    in_front = homogeneous[..., 2] > 1e-12
    depths = np.where(in_front, homogeneous[..., 2], 1)[..., None]
    images = homogeneous[..., :2] / depths
    linear = projections[..., None, :, :3]
    return images, (linear[..., :2, :] - images[..., None] * linear[..., 2:, :]) / depths[..., None], in_front


def project_features(means: np.ndarray, covariances: np.ndarray, projections: np.ndarray, noise: float) -> Projected:
    """N(μ, Σ) becomes N(π(μ), J Σ Jᵀ + noise² I). The noise is also what keeps a variance from collapsing.

    These are the factors of Hornegger's eq. 1.
    """
    images, jacobians, in_front = project_points(means, projections)
    return Projected(
        images, jacobians @ covariances @ jacobians.swapaxes(-1, -2) + noise**2 * np.eye(2), jacobians, in_front
    )


def viewing_directions(projections: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The unit vectors (..., 3) from a point of the object to the cameras."""
    jacobians = project_points(centre[None], projections)[1][..., 0, :, :]
    towards = np.cross(jacobians[..., 1, :], jacobians[..., 0, :])
    return towards / np.linalg.norm(towards, axis=-1, keepdims=True)


def log_normal(offsets: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """ln N(offset; 0, covariance), for offsets (..., 2) and covariances (..., 2, 2) that broadcast."""
    precisions, determinants = inverse_2x2(covariances)
    x, y = offsets[..., 0], offsets[..., 1]
    squared = x * (precisions[..., 0, 0] * x + 2 * precisions[..., 0, 1] * y) + precisions[..., 1, 1] * y * y
    return -0.5 * squared - np.log(2 * np.pi * np.sqrt(determinants))


def assign(
    points: np.ndarray, features: Projected, weights: np.ndarray, background: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The mixture Σ weight · N + background at each point, and each component's share (n_points, n_features + 1).

    The shares stand for the hidden assignment of Hornegger's eq. 2. By Hornegger's eq. 3, each point has its own.
    `weights` is (n_features,), or (n_points, n_features) to hold a further density such as a descriptor's.
    `background` is positive, and one number or one a point. It is the last column of the shares.
    """
    joint = np.empty((len(points), len(features.means) + 1))
    log_densities = log_normal(points[:, None] - features.means, features.covariances)
    # The floor is far below any background, and keeps subnormal numbers, which are slow, out of later products.
    joint[:, :-1] = np.exp(np.maximum(log_densities, -150)) * (weights * features.in_front)
    joint[:, -1] = background
    mixture = joint.sum(1)
    return mixture, joint / mixture[:, None]


def moments(points: np.ndarray, shares: np.ndarray) -> Moments:
    """Of one view's points (n_points, 2), weighted by the features' shares (n_points, n_features) in them."""
    weights = shares.sum(0)
    normalised = shares / np.maximum(weights, 1e-300)
    means = normalised.T @ points
    offsets = points - means[:, None]
    return Moments(weights, means, (offsets * normalised.T[..., None]).swapaxes(-1, -2) @ offsets)


def update_features(
    means: np.ndarray, covariances: np.ndarray, projections: np.ndarray, seen: Moments, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """The M step, from projections (n_views, 3, 4) and moments (n_views, n_features, ...).

    Under affine maps both of its parts raise Q. Perspective moves the Jacobians with the mean, so a feature whose
    term of Q would fall keeps its mean, and the step is safe there too.
    """
    before = project_features(means, covariances, projections, noise)
    moved = means + _mean_steps(before, seen)
    after = project_features(moved, covariances, projections, noise)
    better = _expected_log_density(after, seen) >= _expected_log_density(before, seen)
    means = np.where(better[:, None], moved, means)
    return means, _updated_covariances(covariances, project_features(means, covariances, projections, noise), seen)


def inverse_2x2(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses and determinants of symmetric matrices (..., 2, 2)."""
    determinants = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] ** 2
    return matrices[..., ::-1, ::-1] * [[1, -1], [-1, 1]] / determinants[..., None, None], determinants


def _mean_steps(features: Projected, seen: Moments) -> np.ndarray:
    """Hornegger's section 4.2.4: (Σ w Jᵀ D⁻¹ J)⁻¹ Σ w Jᵀ D⁻¹ (o − π(μ)). A depth that no view constrains stays."""
    weighted = (
        seen.weights[..., None, None] * features.jacobians.swapaxes(-1, -2) @ inverse_2x2(features.covariances)[0]
    )
    information = (weighted @ features.jacobians).sum(0)
    pull = (weighted @ (seen.means - features.means)[..., None]).sum(0)
    return (np.linalg.pinv(information, MIN_INFORMATION_SHARE, hermitian=True) @ pull)[..., 0]


def _updated_covariances(covariances: np.ndarray, features: Projected, seen: Moments) -> np.ndarray:
    """The paper has no closed form. With the 3-D point as a second hidden variable, Σ becomes its expected scatter."""
    gains = covariances @ features.jacobians.swapaxes(-1, -2) @ inverse_2x2(features.covariances)[0]
    shares = seen.weights / np.maximum(seen.weights.sum(0), 1e-300)
    excess = shares[..., None, None] * (_scatters_about(features, seen) - features.covariances)
    updated = covariances + (gains @ excess @ gains.swapaxes(-1, -2)).sum(0)
    return (updated + updated.swapaxes(-1, -2)) / 2


def _scatters_about(features: Projected, seen: Moments) -> np.ndarray:
    offsets = seen.means - features.means
    return seen.scatters + offsets[..., :, None] * offsets[..., None, :]


def _expected_log_density(features: Projected, seen: Moments) -> np.ndarray:
    """Each feature's term of Q (n_features,), up to a constant."""
    precisions, determinants = inverse_2x2(features.covariances)
    costs = (precisions * _scatters_about(features, seen)).sum((-2, -1)) + np.log(determinants)
    lost = (~features.in_front & (seen.weights > 0)).any(0)
    return np.where(lost, -np.inf, -0.5 * (seen.weights * costs).sum(0))
