from types import SimpleNamespace

import numpy as np
import pytest

from tools.fit.covariance import COVERAGE, REGION, fit_covariance, misfits
from tools.fit.harvest import PoseSample
from viewsphere.geometry.pose import Pose
from viewsphere.methods.default.uncertainty import FLOORS, PARTS, PIXELS, TERMS, PoseNoise

SIZE = TERMS.index("size")
# The pixels' part is three times too small, and more so with size. The floors are a hundredth of a radius or radian.
TRUTH = np.zeros((len(TERMS), PARTS))
TRUTH[0, PIXELS], TRUTH[SIZE, PIXELS], TRUTH[0, FLOORS:] = np.log(3), 0.8, np.log(1e-4)


def samples(count, seed):
    rng, noise = np.random.default_rng(seed), PoseNoise(1.0, np.full(4, 0.003))
    for _ in range(count):
        terms, root = np.r_[1, rng.normal(0.5, 1, len(TERMS) - 1)], rng.normal(0, 0.005, (6, 8))
        parts = noise.parts(Pose(np.eye(3), (0.3, 0, 2)), root @ root.T)
        yield PoseSample(terms, parts, np.linalg.cholesky(covariance(terms, parts, TRUTH)) @ rng.normal(size=6), 0)


def covariance(terms, parts, weights):
    return sum(factor * part for factor, part in zip(np.exp(terms @ weights), parts, strict=True))


def test_known_noise_is_recovered_and_its_region_holds_new_errors():
    fitted = fit_covariance([SimpleNamespace(source="made", poses=list(samples(600, 0)))])
    new = list(samples(600, 1))
    volumes = [[np.linalg.slogdet(covariance(*one[:2], weights))[1] for one in new] for weights in (fitted, TRUTH)]
    assert abs(np.subtract(*volumes) / 6).mean() < 0.15
    assert (
        fitted[SIZE, PIXELS] == pytest.approx(0.8, abs=0.15)
        and abs(np.delete(fitted[1:, PIXELS], SIZE - 1)).max() < 0.15
    )
    assert (misfits(new, fitted) < REGION).mean() == pytest.approx(COVERAGE, abs=0.03)
