import numpy as np
import pytest

from viewsphere.detection import pixel_comparison
from viewsphere.methods.default import uncertainty
from viewsphere.methods.default.depth.evidence import SCORERS
from viewsphere.methods.default.depth.evidence import TERMS as DEPTH_TERMS
from viewsphere.methods.default.evidence import NETWORK_TERMS, TERMS_OF, Scorer, fitted_scorers
from viewsphere.methods.default.final import evidence_of
from viewsphere.weights import read_weights


def test_log_odds_are_a_line_and_the_hidden_units_that_are_positive():
    stored = {
        "linear": {"size": [2, 0], "constant": [-1, 3]},
        "hidden": {"size": [1, -1], "constant": [-2, 0]},
        "output": [[10, 0], [100, 1]],
        "floor": -4,
    }
    scorer = Scorer.from_json(stored, ("constant", "size"))
    terms = np.array([[1, 5], [1, 1], [1, -2]])
    assert scorer.log_odds(terms).tolist() == [[9 + 30, 3], [1, 3], [-5 + 200, 3 + 2]]
    assert scorer.log_odds(terms[0]).tolist() == [39, 3] and scorer.floor == -4


def test_the_likeliest_pose_of_a_place_has_the_places_log_odds():
    log_odds, place = np.array([[2.0, 4], [-1, 5], [0, 1]]), np.array([0, 0, 1])
    assert evidence_of(log_odds, place[:, None] == place, np.zeros(3, bool)).tolist() == [5, 2, 1]


def test_the_poses_that_the_network_has_seen_speak_for_their_place():
    log_odds, place = np.array([[2.0, 4], [-1, -3], [0, 1]]), np.array([0, 0, 1])
    assert evidence_of(log_odds, place[:, None] == place, np.array([False, True, False])).tolist() == [-4, -3, 1]


def test_clutter_beside_a_very_sure_object_keeps_its_own_log_odds():
    log_odds = np.array([[9.0, 18], [-3, -1], [8, 15]])
    assert evidence_of(log_odds, np.ones((3, 3), bool), np.zeros(3, bool)).tolist() == [18, -1, 17]


def test_no_two_terms_share_a_name():
    assert len(set(NETWORK_TERMS)) == len(NETWORK_TERMS)


@pytest.mark.parametrize("stage", TERMS_OF)
def test_the_shipped_weights_name_just_the_terms_of_each_stage(stage):
    stored, terms = read_weights("evidence")[stage], TERMS_OF[stage]
    assert set(stored["linear"]) == set(stored["hidden"]) == set(terms)
    log_odds = getattr(fitted_scorers(), stage).log_odds(np.ones((3, len(terms))))
    assert log_odds.shape == (3, 2 if stage in ("final", "network") else 1) and np.isfinite(log_odds).all()


def test_the_shipped_weights_of_depth_name_just_their_terms():
    stored = read_weights("depth")
    assert all(set(stored[name]["linear"]) == set(stored[name]["hidden"]) == set(DEPTH_TERMS) for name in SCORERS)
    assert set(stored["covariance"]) == set(uncertainty.TERMS)


def test_the_other_shipped_weights_name_just_their_terms():
    assert set(read_weights("covariance")) == set(uncertainty.TERMS)
    assert set(read_weights("masks")["terms"]) == set(pixel_comparison.TERMS)
