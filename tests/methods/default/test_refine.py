import cv2
import numpy as np
import pytest

from tests.methods.default import ball, plain
from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.imaging.colour import colour_density
from viewsphere.methods.default import refine as constants
from viewsphere.methods.default.candidates import Candidates
from viewsphere.methods.default.cues.light import Light
from viewsphere.methods.default.evidence import PROBE_TERMS
from viewsphere.methods.default.probes import ModelKind
from viewsphere.methods.default.refine import ProbeTable, Schedule, refine

SCHEDULE = Schedule(rounds=5, reach_px=3, sigmas_px=np.array([1.5, 1.0, 0.7]))
STARTS = [
    ball.TRUTH.moved(twist)
    for twist in ([0.05, -0.03, 0.2, 0.04, -0.05, 0.06], [-0.04, 0.04, -0.2, -0.05, 0.03, -0.06], [0, 0, 0, 0, 0, 0])
]


@pytest.fixture(scope="module")
def image():
    return ball.prepared(ball.photo(plain.SIDE_LIGHT))


def fitted(image, poses, kind=ModelKind.FILMED, schedule=SCHEDULE):
    table = ProbeTable.single(ball.RESOLUTION, ball.RESOLUTION.as_blocks(ball.probes()), kind)
    return refine(image, table, Candidates.at(0, poses), schedule)


def terms_of(fits, row=0):
    return dict(zip(PROBE_TERMS, fits.terms[row].tolist(), strict=True))


def assert_true_pose(T_camera_unit):
    """A pixel is 0.023 radii."""
    sideways = np.cross(T_camera_unit.translation, ball.TRUTH.translation) / np.linalg.norm(ball.TRUTH.translation)
    assert np.linalg.norm(sideways) < 0.005 and np.degrees(T_camera_unit.angle_to(ball.TRUTH)) < 0.5
    assert T_camera_unit.translation[2] == pytest.approx(ball.TRUTH.translation[2], rel=0.005)


def test_a_known_pose_and_light_are_returned(image):
    fits = fitted(image, STARTS)
    for row in range(len(STARTS)):
        assert_true_pose(fits.candidates.pose(row))
        light = Light.of(fits.lights[row])
        np.testing.assert_allclose(light.shift[1:], plain.SIDE_LIGHT.shift[1:], atol=0.03)
        assert light.saturation == pytest.approx(plain.SIDE_LIGHT.saturation, abs=0.05)
        assert np.dot(light.slope, plain.SIDE_LIGHT.slope) > 0.5 * np.dot(*[plain.SIDE_LIGHT.slope] * 2)


def test_an_occluder_moves_no_pose_and_shows_in_the_terms(image):
    photo = ball.photo(plain.SIDE_LIGHT)
    photo[:, :150] = 230, 20, 200
    fits = fitted(ball.prepared(photo), STARTS[:1])
    whole, hidden = terms_of(fitted(image, STARTS[:1])), terms_of(fits)
    assert_true_pose(fits.candidates.pose(0))
    assert all(whole[name] > 0.8 > hidden[name] for name in ("colour_agreement", "outline_found"))
    assert hidden["hidden_side"] > 0.005 > whole["hidden_side"]


def test_the_input_is_left_alone_and_no_fit_depends_on_another(image):
    table = ProbeTable.single(ball.RESOLUTION, ball.RESOLUTION.as_blocks(ball.probes()), ModelKind.FILMED)
    candidates = Candidates.at(0, STARTS)
    arrays = [*candidates, table.probes, image.pyramid.pixels, image.background.density]
    before = [array.copy() for array in arrays]
    together, alone = refine(image, table, candidates, SCHEDULE), fitted(image, STARTS[1:2])
    assert all(map(np.array_equal, arrays, before))
    for of_all, of_one in zip((*together.candidates, *together[1:]), (*alone.candidates, *alone[1:]), strict=True):
        np.testing.assert_array_equal(of_all[1:2], of_one)


def test_without_edges_the_pose_stays_and_the_hessian_is_the_priors():
    fits = fitted(ball.prepared(np.full_like(ball.photo(), 90)), STARTS[:1])
    terms, centre = terms_of(fits), STARTS[0].translation
    np.testing.assert_allclose(fits.candidates.pose(0).matrix, STARTS[0].matrix, atol=1e-12)
    distance = constants.DISTANCE_DEVIATION * np.linalg.norm(centre)
    deviations = sorted([distance, *[constants.SHIFT_DEVIATION] * 2, *[constants.TURN_DEVIATION] * 3])
    covariance = np.linalg.inv(fits.hessians[0])
    np.testing.assert_allclose(np.sqrt(np.linalg.eigvalsh(covariance)), deviations)
    np.testing.assert_allclose(covariance[:3, :3] @ centre, distance**2 * centre)
    assert terms["grey_image"] == 1 and terms["unsettled"] == 0 and terms["outline_log_ratio"] < 0


def test_beyond_the_border_every_term_is_finite(image):
    fits = fitted(image, [Pose(ball.TRUTH.rotation, (x, 0, 6)) for x in (2.8, 9)])
    assert np.isfinite(fits.terms).all() and 0.2 < terms_of(fits)["in_view"] < 0.8
    assert terms_of(fits, 1)["in_view"] < 1e-6 and terms_of(fits, 1)["inner_length"] == 0


@pytest.mark.parametrize("kind, depth", [(ModelKind.FILMED, 6), (ModelKind.PAINTED, 16), (ModelKind.BARE, 2.5)])
def test_the_context_terms(image, kind, depth):
    start = Pose(ball.TRUTH.rotation, (0, 0, depth))
    fits = fitted(image, [start], kind, SCHEDULE._replace(rounds=1))
    terms, end = terms_of(fits), fits.candidates.pose(0)
    radius_px, twist = ball.CAMERA.fx / np.linalg.norm(end.translation), start.twist_to(end)
    shift, turn = constants.SHIFT_DEVIATION, constants.TURN_DEVIATION
    deviations = [shift, shift, constants.DISTANCE_DEVIATION * depth, turn, turn, turn]
    wanted = {
        "constant": 1,
        "grey_image": 0,
        "painted_mesh": kind == ModelKind.PAINTED,
        "bare_mesh": kind == ModelKind.BARE,
        "size": np.log(min(radius_px, constants.FULL_RADIUS_PX) / constants.USUAL_RADIUS_PX),
        "too_small": max(np.log(constants.SMALL_RADIUS_PX / radius_px), 0),
        "large": max(np.log(radius_px / constants.FULL_RADIUS_PX), 0),
        "unsettled": np.log1p(((twist / deviations) ** 2).sum()),
        "keypoints": 0,
    }
    assert [terms[name] for name in wanted] == pytest.approx(np.array([*wanted.values()], float), abs=1e-3)


def test_a_colour_is_weighed_against_how_common_it_is_in_the_image(image):
    def log_ratio(surroundings):
        density = colour_density(cv2.cvtColor(surroundings, cv2.COLOR_RGB2RGBA))
        background = image.background._replace(density=density)
        return terms_of(fitted(image._replace(background=background), [ball.TRUTH]))["colour_log_ratio"]

    photo = ball.photo(plain.SIDE_LIGHT)
    assert log_ratio(photo[:20].copy()) > log_ratio(photo[45:95, 138:188].copy()) + 0.5


def test_a_candidate_gets_the_probes_of_its_own_model_and_the_nearest_direction(image):
    turns = [rotation_from_vector(vector) for vector in np.random.default_rng(0).normal(size=(20, 3))]
    rotations = np.concatenate([turns[:18], [ball.facing()[0]], turns[18:]])
    right = ball.probes()
    probes = right * (np.arange(len(rotations)) == 18)[:, None, None]
    kinds = ModelKind.PAINTED, ModelKind.FILMED
    table = ProbeTable.blank(ball.RESOLUTION, [rotations[16:], rotations], kinds, np.zeros)
    table.fill(1, ball.RESOLUTION, probes)
    fits = refine(image, table, Candidates.joined(Candidates.at(model, STARTS[:1]) for model in (1, 0)), SCHEDULE)
    np.testing.assert_array_equal(fits.terms[0], fitted(image, STARTS[:1]).terms[0])
    assert terms_of(fits, 1)["painted_mesh"] == 1 and terms_of(fits, 1)["outline_length"] < 1e-5
