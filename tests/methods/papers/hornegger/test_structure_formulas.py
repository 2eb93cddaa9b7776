"""The factored likelihood and EM step against the repaired formulas, written out as loops."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import look_at
from viewsphere.methods.papers.hornegger.density import ObservedPoints, StructureDensity, log_likelihood
from viewsphere.methods.papers.hornegger.learn.em import expect, maximise
from viewsphere.methods.papers.hornegger.normals import affine_projection, perspective_projection, project_features

FEATURES, NOISE = 3, 0.7
CAMERA = Camera(200, 200, 90, 95, 100, 98)


def random_density(rng, arity):
    factors = rng.normal(0, 0.1, (FEATURES, 3, 3))
    return StructureDensity(
        means=rng.uniform(-0.5, 0.5, (FEATURES, 3)),
        covariances=factors @ factors.swapaxes(-1, -2),
        directions=np.array([[1.0, 0, 0]]),
        rates=rng.uniform(0.3, 1, (1, FEATURES + 1)),
        relations=rng.uniform(0.1, 0.9, (FEATURES + 1) ** arity),
        centre=np.zeros(3),
        noise=NOISE,
        reach=np.pi,
        nearness=0,
    )


def random_view(rng, density, count, perspective):
    """Its relation is not symmetric."""
    T = look_at(rng.normal(0, 1, 3) + np.array([4, 0, 0]), np.zeros(3))
    projection = perspective_projection(CAMERA, T) if perspective else affine_projection(20 * T.rotation[:2], (3, 4))
    points = [image_of(projection, density.means[k % FEATURES]) + rng.normal(0, 2, 2) for k in range(count)]
    return ObservedPoints(points, rng.random((count,) * density.arity) < 0.4), projection


def image_of(projection, point):
    x, y, w = projection @ [*point, 1]
    return np.array([x, y]) / w


def linear_part(projection, point):
    """By complex steps, which are exact."""
    return np.array([image_of(projection, point + 1e-30j * axis).imag / 1e-30 for axis in np.eye(3)]).T


def image_covariance(density, projection, feature):
    R = linear_part(projection, density.means[feature])
    return R @ density.covariances[feature] @ R.T + NOISE**2 * np.eye(2)


def joint_densities(density, observation, projection):
    """Eq. 7 for each tuple of points and each tuple of components."""
    normals = [
        multivariate_normal(image_of(projection, density.means[n]), image_covariance(density, projection, n))
        for n in range(FEATURES)
    ]
    area = np.prod(np.ptp(observation.points, axis=0) + 20 * NOISE)
    point_density = np.array([[*(normal.pdf(o) for normal in normals), 1 / area] for o in observation.points])
    assignment = density.rates[0] / density.rates[0].sum()
    for points in permutations(range(len(observation.points)), density.arity):
        joint = {}
        for components in product(range(FEATURES + 1), repeat=density.arity):
            related = density.relation_table[components]
            joint[components] = related if observation.relation[points] else 1 - related
            for k, n in zip(points, components, strict=True):
                joint[components] *= assignment[n] * point_density[k, n]
        yield points, joint


@pytest.mark.parametrize("perspective", [False, True])
@pytest.mark.parametrize("arity", [2, 3, 4])
def test_likelihood_is_equation_8(arity, perspective):
    rng = np.random.default_rng(arity)
    density = random_density(rng, arity)
    observation, projection = random_view(rng, density, 5, perspective)
    literal = sum(np.log(sum(joint.values())) for _, joint in joint_densities(density, observation, projection))
    assert log_likelihood(density, observation, projection).equation_8 == pytest.approx(literal, rel=0, abs=1e-9)


@pytest.mark.parametrize("perspective", [False, True])
@pytest.mark.parametrize("arity", [2, 3])
def test_em_statistics_are_the_sums_of_section_4(arity, perspective):
    rng = np.random.default_rng(10 + arity)
    density = random_density(rng, arity)
    observations, projections = zip(*(random_view(rng, density, m, perspective) for m in (4, 5, 6, 4)), strict=True)
    projections = np.array(projections)

    literal_objective, counts = 0, np.zeros((2, *density.relation_table.shape))
    literal_shares = [np.zeros((len(observation.points), FEATURES + 1)) for observation in observations]
    for observation, projection, share in zip(observations, projections, literal_shares, strict=True):
        tuples = list(joint_densities(density, observation, projection))
        repeats = sum(0 in points for points, _ in tuples)
        for points, joint in tuples:
            total = sum(joint.values())
            literal_objective += np.log(total) / repeats
            for components, value in joint.items():
                counts[(int(observation.relation[points]), *components)] += value / total / repeats
                share[points, components] += value / total / repeats

    objective, shares, relation_counts = expect(density, observations, projections)
    assert objective == pytest.approx(literal_objective, rel=0, abs=1e-9)
    np.testing.assert_allclose(np.concatenate(shares), np.concatenate(literal_shares), rtol=0, atol=1e-9)
    np.testing.assert_allclose(relation_counts, counts, rtol=0, atol=1e-9)

    updated = maximise(density, observations, projections, shares, relation_counts)
    assignments = np.concatenate(literal_shares).mean(0)
    np.testing.assert_allclose(updated.rates[0] / updated.rates.sum(), assignments, rtol=0, atol=1e-9)
    np.testing.assert_allclose(updated.relation_table, (counts[1] / counts.sum(0)).clip(1e-4, 1 - 1e-4), 0, 1e-9)
    for n in range(FEATURES):
        information, pull = np.zeros((3, 3)), np.zeros(3)
        for observation, projection, share in zip(observations, projections, literal_shares, strict=True):
            R, D = linear_part(projection, density.means[n]), image_covariance(density, projection, n)
            t = image_of(projection, density.means[n]) - R @ density.means[n]
            for point, weight in zip(observation.points, share[:, n], strict=True):
                information += weight * R.T @ np.linalg.solve(D, R)
                pull += weight * R.T @ np.linalg.solve(D, point - t)
        np.testing.assert_allclose(updated.means[n], np.linalg.solve(information, pull), rtol=0, atol=1e-9)


def test_a_projected_covariance_is_that_of_projected_samples():
    rng = np.random.default_rng(0)
    mean, factor = np.array([0.9, -0.6, 0.4]), rng.normal(0, 0.01, (3, 3))
    T = look_at(np.array([3.0, 1, 1]), np.zeros(3))
    pixels = CAMERA.project(T.apply(mean + rng.normal(size=(100_000, 3)) @ factor.T))[0]
    projected = project_features(mean[None], (factor @ factor.T)[None], perspective_projection(CAMERA, T), 0)
    np.testing.assert_allclose(projected.means[0], pixels.mean(0), atol=0.02)
    np.testing.assert_allclose(projected.covariances[0], np.cov(pixels.T), atol=0.02 * pixels.var(0).max())
