"""Learning and search on plain arrays, drawn from a density whose parameters are known."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from viewsphere.errors import CaptureError, InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, look_at, rotation_from_vector, sphere_directions, turn_towards
from viewsphere.methods.papers.hornegger.arrays import classify_structure, locate_structure
from viewsphere.methods.papers.hornegger.density import ObservedPoints
from viewsphere.methods.papers.hornegger.learn.em import fit
from viewsphere.methods.papers.hornegger.learn.learning import learn_structure
from viewsphere.methods.papers.hornegger.learn.start import paper_start
from viewsphere.methods.papers.hornegger.normals import affine_projection, perspective_projection, project_points
from viewsphere.methods.papers.hornegger.search import score
from viewsphere.methods.papers.hornegger.search.localise import Locator, locate_rivals
from viewsphere.methods.papers.hornegger.search.prepared import PreparedObservation

CAMERA = Camera(640, 480, 600, 590, 322, 236)
COUNT = 9
CORNERS = sphere_directions(COUNT) * np.random.default_rng(1).uniform(0.6, 1, (COUNT, 3))
RING = np.roll(np.eye(COUNT, dtype=bool), 1, 0) | np.roll(np.eye(COUNT, dtype=bool), -1, 0)
OTHER_RING = RING[np.ix_(*[[0, 4, 8, 3, 7, 2, 6, 1, 5]] * 2)]
TILTED = Pose(rotation_from_vector((1.0, -2.0, 0.7)), (1.2, -0.6, 6.5))


def projection_of(T, perspective=True):
    return perspective_projection(CAMERA, T) if perspective else affine_projection(90 * T.rotation[:2], (300, 200))


def draw(rng, projection, relation=RING, shown=slice(None), clutter=0, factor=None, corners=CORNERS):
    """`relation` holds probabilities. Points come in random order, and clutter is seldom related."""
    points = corners if factor is None else corners + rng.normal(size=corners.shape) @ factor.T
    kept = np.arange(len(corners))[shown]
    images = project_points(points[kept], projection)[0] + rng.normal(0, 0.5, (len(kept), 2))
    chances = np.pad(relation[np.ix_(*[kept] * relation.ndim)] * 1.0, (0, clutter), constant_values=0.02)
    uniform = rng.random(chances.shape)
    related = (np.triu(uniform) + np.triu(uniform, 1).T if relation.ndim == 2 else uniform) < chances
    observation = ObservedPoints(np.r_[images, rng.uniform(0, (640, 480), (clutter, 2))], related)
    return observation.subset(rng.permutation(len(observation.points)))


def orbit(count, perspective=True):
    return np.array([projection_of(look_at(6 * eye, np.zeros(3)), perspective) for eye in sphere_directions(count)])


def learned(relation=RING, perspective=True):
    rng, projections = np.random.default_rng(0), orbit(100, perspective)
    return learn_structure([draw(rng, P, relation, clutter=2) for P in projections], projections, noise=0.5)


def order_of(density):
    """The learned feature at each true corner."""
    return np.linalg.norm(CORNERS[:, None] - density.means, axis=2).argmin(1)


@pytest.fixture(scope="module")
def density():
    return learned()


@pytest.mark.parametrize(("perspective", "arity"), [(False, 2), (True, 2), (True, 3)])
def test_em_never_lowers_its_objective(perspective, arity):
    rng, projections = np.random.default_rng(2), orbit(12, perspective)
    relation = rng.random((COUNT,) * arity)
    observations = [draw(rng, P, relation, rng.random(COUNT) < 0.8, clutter=3) for P in projections]
    observations[-2:] = ObservedPoints([]), ObservedPoints([[300, 200]])
    observations = [ObservedPoints(o.points, arity=arity) if len(o.points) < 2 else o for o in observations]
    _, objectives = fit(paper_start(observations, projections, 0.5), observations, projections, 40, -np.inf)
    assert np.diff(objectives).min() > -1e-8
    assert objectives[-1] > objectives[0] + 50


@pytest.mark.parametrize(("start", "perspective"), [("paper", False), ("triangulated", True)])
def test_em_recovers_means_covariances_and_relations(start, perspective):
    rng = np.random.default_rng(3)
    factor = rotation_from_vector((0.4, 0.9, -0.3)) * (0.016, 0.008, 0.004)
    projections, relation = orbit(300, perspective), np.where(RING, 0.8, 0.1)
    observations = [draw(rng, P, relation, clutter=n % 3, factor=factor) for n, P in enumerate(projections)]
    density = learn_structure(observations, projections, noise=0.5, start=start)

    order = order_of(density)
    assert len(density.means) == len(set(order)) == COUNT
    np.testing.assert_allclose(density.means[order], CORNERS, atol=0.004)
    truth = factor @ factor.T
    assert np.linalg.norm(density.covariances - truth, axis=(1, 2)).max() < 0.3 * np.linalg.norm(truth)
    errors = density.relation_table[np.ix_(order, order)] - relation
    assert np.abs(errors[~np.eye(COUNT, dtype=bool)]).max() < 0.08


def test_learns_from_where_each_feature_is_seen():
    rng, eyes, projections = np.random.default_rng(4), sphere_directions(200), orbit(200)
    observations = [draw(rng, P, shown=CORNERS @ eye > -0.1) for eye, P in zip(eyes, projections, strict=True)]
    density = learn_structure(observations, projections, noise=0.5)
    rates, facing = density.rates[:, order_of(density)], density.directions @ CORNERS.T
    assert rates[facing > 0.3].min() > 0.85
    assert rates[facing < -0.45].max() < 0.1


def test_the_compiled_evidence_is_the_whole_density(density):
    """They differ only where two features compete for a point, or a point is nearly background."""
    prepared = PreparedObservation(draw(np.random.default_rng(5), projection_of(TILTED), clutter=30), CAMERA)
    for points_only in False, True:
        locator = Locator(density, points_only)
        found = locator.locate(prepared)[0].T_camera_object
        x, y, z = found.apply(density.centre)
        from_axis = turn_towards(np.array([x, y, z])).T @ found.rotation
        pose = np.r_[
            from_axis.ravel(), CAMERA.fx * x / z + 0.4, CAMERA.fx * y / z, np.log(CAMERA.fx / z), 1 / CAMERA.fx
        ]
        work = score.make_workspace(locator.packed(prepared))
        compiled = score.evidence(
            locator.packed(prepared), pose, int(locator.scorer.nearest_directions(pose)), 0.0, work
        )
        assert compiled == pytest.approx(locator.scorer.placement(prepared, pose).evidence, abs=0.01)
        assert compiled > 30


def test_locates_in_clutter_with_a_covariance_that_fits_the_errors(density):
    rng, distances = np.random.default_rng(6), []
    locator = Locator(density)
    for _ in range(20):
        placement = locator.locate(PreparedObservation(draw(rng, projection_of(TILTED), clutter=60), CAMERA))[0]
        error = placement.T_camera_object.twist_to(TILTED)
        distances.append(error @ np.linalg.solve(placement.covariance, error))
        assert placement.log_odds > 3
    # χ² with six degrees of freedom.
    assert 3 < np.mean(distances) < 10


def test_the_compiled_evidence_holds_in_any_unit(density):
    observation = draw(np.random.default_rng(5), projection_of(TILTED), clutter=10)
    found = locate_structure(density, observation, CAMERA)
    shrunk = replace(
        density,
        means=1e-12 * density.means,
        covariances=1e-24 * density.covariances,
        centre=1e-12 * density.centre,
        nearness=1e12 * density.nearness,
    )
    assert locate_structure(shrunk, observation, CAMERA).evidence == pytest.approx(found.evidence, abs=0.5)


def test_a_far_weaker_rival_is_dropped_in_the_leaders_place_and_kept_elsewhere(density):
    rng, kept = np.random.default_rng(12), slice(5)
    rates = density.rates * (np.arange(COUNT + 1) % COUNT < 5)
    weaker, here = Locator(replace(density, rates=rates), points_only=True), np.array([0.0, 0, 6.5])
    leader = draw(rng, projection_of(Pose(TILTED.rotation, here)))
    aside = Pose(TILTED.rotation, here + np.array([2.3, 0, 0]))
    other = draw(rng, projection_of(aside), shown=kept, corners=density.means)
    both = ObservedPoints(np.r_[leader.points, other.points], np.pad(leader.relation, (0, 5)))
    first, second = locate_rivals([Locator(density), weaker], PreparedObservation(both, CAMERA))
    np.testing.assert_allclose(first[0].T_camera_object.translation, here, atol=0.2)
    np.testing.assert_allclose(second[0].T_camera_object.translation, aside.translation, atol=0.4)
    assert all(np.linalg.norm(found.T_camera_object.translation - here) > 1 for found in second)


def test_a_model_of_many_features_is_sure_when_two_thirds_of_them_show():
    rng, projections = np.random.default_rng(13), orbit(30)
    corners, unrelated = rng.uniform(-0.7, 0.7, (50, 3)), np.zeros((50, 50))
    density = learn_structure([draw(rng, P, unrelated, corners=corners) for P in projections], projections, noise=0.5)
    most = draw(rng, projections[3], unrelated, shown=slice(33), corners=corners)
    assert locate_structure(density, most, CAMERA).log_odds > 15
    others = draw(rng, projections[3], unrelated, corners=rng.uniform(-0.7, 0.7, (50, 3)))
    assert locate_structure(density, others, CAMERA).log_odds < 0


def test_locates_under_the_affine_map():
    projection = affine_projection(70 * TILTED.rotation[:2], (220, 310))
    placement = locate_structure(learned(perspective=False), draw(np.random.default_rng(7), projection, clutter=40))
    np.testing.assert_allclose(placement.projection, projection, atol=1.5)
    np.testing.assert_allclose(placement.T_camera_object.translation, (220, 310, 0), atol=1)


def test_learns_and_locates_points_of_a_plane_with_no_relation():
    rng = np.random.default_rng(8)
    flat = CORNERS * [1, 1, 0]
    maps = [affine_projection(90 * rotation_from_vector((0, 0, a))[:2, :2], (300, 200)) for a in range(12)]
    density = learn_structure(
        [ObservedPoints(draw(rng, P, corners=flat).points) for P in maps[1:]], maps[1:], noise=0.5
    )
    placement = locate_structure(density, ObservedPoints(draw(rng, maps[0], corners=flat, clutter=8).points))
    np.testing.assert_allclose(
        project_points(flat, placement.projection)[0], project_points(flat, maps[0])[0], atol=1.5
    )


@pytest.mark.parametrize("arity", [2, 3])
def test_relations_tell_apart_what_points_cannot(arity):
    relations = {"ring": RING, "other": OTHER_RING}
    if arity == 3:
        relations = {name: ring[:, :, None] & ring[None] for name, ring in relations.items()}
    densities = {name: learned(relation) for name, relation in relations.items()}
    observation = draw(np.random.default_rng(9), projection_of(TILTED), relations["other"], clutter=5)
    best = classify_structure(densities, observation, CAMERA)[0]
    assert (best.name, best.probability > 0.9) == ("other", True)
    assert np.degrees(best.placement.T_camera_object.angle_to(TILTED)) < 2
    assert classify_structure(densities, observation, CAMERA, points_only=True)[0].probability < 0.6


def test_priors_weigh_equal_classes_and_nothing_wins_when_absent(density):
    rng, twins = np.random.default_rng(10), {"rare": density, "common": density}
    common, rare = classify_structure(twins, draw(rng, projection_of(TILTED)), CAMERA, priors={"common": 3})
    assert common.name == "common"
    assert (common.probability, rare.probability) == pytest.approx((0.75, 0.25), abs=0.01)
    for count in 0, 3, 10, 100:
        absent = draw(rng, projection_of(TILTED), shown=slice(0), clutter=count)
        assert sum(found.probability for found in classify_structure(twins, absent, CAMERA)) < 0.2


def test_a_relation_can_be_a_function():
    points = np.array([[0, 0], [1, 1], [2, 2], [0, 3]])
    observation = ObservedPoints(points, lambda a, b, c: np.linalg.det([b - a, c - a]) == 0, arity=3)
    assert set(map(tuple, np.argwhere(observation.relation))) == set(permutations(range(3)))


@pytest.mark.parametrize(
    "arguments",
    [([[0, 1, 2]],), ([[np.nan, 0]],), (np.zeros((3, 2)), np.ones((3, 4))), (np.zeros((3, 2)), np.full((3, 3), 0.5)),
     (np.zeros((500, 2)), None, 3)],
)  # fmt: skip
def test_bad_observations_are_refused(arguments):
    with pytest.raises(InputError):
        ObservedPoints(*arguments)


def test_bad_learning_and_bad_densities_are_refused(density):
    rng, projections = np.random.default_rng(11), orbit(30)
    scatter = [ObservedPoints(rng.uniform(100, 400, (8, 2))) for _ in projections]
    with pytest.raises(CaptureError, match="corners"):
        learn_structure(scatter, projections)
    with pytest.raises(InputError, match="3×4"):
        learn_structure(scatter, projections[:5])
    with pytest.raises(InputError, match="among 2"):
        locate_structure(density, ObservedPoints(scatter[0].points, arity=3))
    for field, value in {"rates": density.rates[:, 1:], "relations": density.relations[1:], "noise": 0}.items():
        with pytest.raises(InputError):
            replace(density, **{field: value})
