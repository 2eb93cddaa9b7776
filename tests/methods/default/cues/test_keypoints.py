import cv2
import numpy as np
from scipy.spatial import KDTree

from viewsphere.methods.default.cues.keypoints import find_keypoints
from viewsphere.methods.default.propose.background import clutter

PICTURE = clutter(np.random.default_rng(1), 160, 160)


def keypoints_of(image):
    return find_keypoints(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA))


def test_keypoints_turn_with_the_picture_and_ignore_its_exposure():
    turn = cv2.getRotationMatrix2D((79.5, 79.5), -35, 1)
    before, after = (
        keypoints_of(PICTURE),
        keypoints_of(cv2.warpAffine(PICTURE // 2, turn, (160, 160), flags=cv2.INTER_CUBIC)),
    )
    inner = np.flatnonzero(np.linalg.norm(before.pixels - 79.5, axis=1) < 65)
    gaps, nearest = KDTree(after.pixels).query(before.pixels[inner] @ turn[:, :2].T + turn[:, 2])
    first, second = inner[gaps < 1], nearest[gaps < 1]
    assert len(first) > 0.55 * len(inner)
    assert np.median(np.cos(after.angles[second] - before.angles[first] - np.radians(35))) > 0.99
    assert np.mean((before.descriptors[first].astype(float) @ after.descriptors.T).argmax(1) == second) > 0.85
