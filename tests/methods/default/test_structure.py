import cv2
import numpy as np
from scipy.spatial import KDTree

from viewsphere.methods.default.cues.keypoints import find_keypoints
from viewsphere.methods.default.propose.background import clutter
from viewsphere.methods.default.structure import Sightings, learn_features


def test_sightings_of_one_point_become_one_feature_at_their_mean():
    keypoints = find_keypoints(cv2.cvtColor(clutter(np.random.default_rng(0), 160, 160), cv2.COLOR_RGB2RGBA))
    points = np.c_[keypoints.pixels / 80 - 1, np.zeros(len(keypoints.pixels))]
    shift = np.array([0.004, 0, 0])
    features = learn_features([Sightings(keypoints, points + sign * shift, np.eye(3), 80.0) for sign in (1, -1)])
    # Now and then two neighbours in one picture are alike enough to be joined too.
    exact = KDTree(points).query(features.means)[0] < 1e-6
    assert len(points) >= len(features.means) >= exact.sum() > 0.97 * len(points)
    np.testing.assert_allclose(features.covariances[exact, 0, 0], 0.004**2, rtol=1e-3)
