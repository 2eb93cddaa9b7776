"""Fitting the weights of the covariance."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.stats import chi2

from tools.fit.harvest import Harvest, PoseSample
from tools.fit.inputs import check_enough
from viewsphere.methods.default.probes import ModelKind
from viewsphere.methods.default.uncertainty import FLOORS, PARTS, TERMS

# Errors have heavy tails: Student's t with these degrees of freedom sets the proportions.
FREEDOM = 4
# The precision of the prior on each standardised weight but the constants.
PRECISION = 15.0
# Only these terms move the floors. What a mesh or a calibration gets wrong is the same in a large, sharp picture,
# where made scenes would teach that the error all but vanishes.
FLOOR_TERMS = ("constant", "painted_mesh", "bare_mesh", "in_view", "doubt")
# A made scene is drawn from the very mesh, so for meshes it counts as this share of a real one.
MADE_MESH_WEIGHT = 0.15
COVERAGE = 0.95
# Fewer poses do not show where that quantile lies.
ENOUGH_POSES = 80
REGION = chi2.ppf(COVERAGE, 6)


def fit_covariance(harvests: Sequence[Harvest]) -> np.ndarray:
    """(n_terms, PARTS). For each kind of model, the sources count alike, so that the few real frames are heard."""
    groups = [(one.source.startswith("real") and one.source, pose.kind) for one in harvests for pose in one.poses]
    poses = [pose for one in harvests for pose in one.poses]
    check_enough(poses, "found objects")
    terms, parts, twists, kinds = map(np.array, zip(*poses, strict=True))
    counts = Counter(groups)
    weights = np.array([1 / (counts[group] + 50) for group in groups])
    is_real = np.array([bool(source) for source, _ in groups])
    weights[~is_real & (kinds != ModelKind.FILMED)] *= MADE_MESH_WEIGHT
    weights /= weights.mean()
    mean, deviation = terms.mean(0), terms.std(0) + 1e-2
    mean[0], deviation[0] = 0, 1
    x, precisions = (terms - mean) / deviation, np.r_[0.01, np.full(len(TERMS) - 1, PRECISION)][:, None]
    is_free = np.isin(TERMS, FLOOR_TERMS)[:, None] | (np.arange(PARTS) < FLOORS)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        values = flat.reshape(-1, PARTS)
        scaled = np.exp((x @ values).clip(-30, 10))[..., None, None] * parts
        inverse = np.linalg.inv(scaled.sum(1))
        solved = (inverse @ twists[..., None])[..., 0]
        squared = (solved * twists).sum(1)
        misfit = (FREEDOM + 6) * np.log1p(squared / FREEDOM) - np.linalg.slogdet(inverse)[1]
        slope = inverse - ((FREEDOM + 6) / (FREEDOM + squared))[:, None, None] * solved[:, None] * solved[..., None]
        gradient = x.T @ (weights[:, None] * np.einsum("nij,npij->np", slope, scaled)) + 2 * precisions * values
        return weights @ misfit + (precisions * values**2).sum(), (gradient * is_free).ravel()

    start = np.zeros((len(TERMS), PARTS))
    start[0, FLOORS:] = -9
    fitted = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 150}).x.reshape(-1, PARTS)
    fitted = fitted / deviation[:, None]
    fitted[0] -= mean @ fitted
    squared = misfits(poses, fitted)

    def shortfall(kind: ModelKind) -> float:
        """The logarithm of the factor that gives this kind its coverage, in real frames if there are enough."""
        choices = (kinds == kind) & is_real, kinds == kind, np.ones(len(kinds), bool)
        chosen = next((chosen for chosen in choices if chosen.sum() >= ENOUGH_POSES), choices[-1])
        return np.log(np.quantile(squared[chosen], COVERAGE, weights=weights[chosen], method="inverted_cdf") / REGION)

    fitted[0] += (of_filmed := shortfall(ModelKind.FILMED))
    fitted[TERMS.index("painted_mesh")] += shortfall(ModelKind.PAINTED) - of_filmed
    fitted[TERMS.index("bare_mesh")] += shortfall(ModelKind.BARE) - of_filmed
    return fitted


def misfits(poses: Sequence[PoseSample], weights: np.ndarray) -> np.ndarray:
    """The squared Mahalanobis length of each error."""
    covariances = [np.tensordot(np.exp(pose.terms @ weights), pose.parts, 1) for pose in poses]
    pairs = zip(poses, covariances, strict=True)
    return np.array([pose.twist @ np.linalg.solve(covariance, pose.twist) for pose, covariance in pairs])
