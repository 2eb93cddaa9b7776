"""The crops that the network sees, and the terms of made-up features. No network is needed."""

import cv2
import numpy as np
import pytest

from tests.methods.default import ball
from viewsphere.imaging.network import PATCH_PX
from viewsphere.methods.default.cues.features import GREY, CropPair, compared, crops_of

RENDERING = ball.rendering()
X, Y = np.meshgrid(*[np.arange(len(RENDERING.mean)) - 47.5] * 2)


@pytest.mark.parametrize("part", [X < 100, abs(X - 2 * Y + 10) < 35], ids=["whole", "a slanted band"])
def test_the_crops_show_the_same_at_the_same_place(part):
    rendering = RENDERING._replace(mean=RENDERING.mean * part[..., None])
    crops = crops_of(ball.prepared(ball.photo()).pyramid, rendering, ball.TRUTH, is_grey=False)
    assert crops.seen.shape == crops.drawn.shape == (*PATCH_PX * np.array(crops.cover.shape), 3)
    assert crops.known.mean() > 0.99 and 0.3 < crops.cover.mean() < 0.8
    inside = (crops.drawn != GREY).any(2)
    assert not (inside[[0, -1]].any() or inside[:, [0, -1]].any())
    inside = cv2.erode(inside.view(np.uint8), np.ones((9, 9), np.uint8)) > 0
    misfits = {
        (x, y): np.square(np.roll(crops.seen, (y, x), (0, 1))[inside] - crops.drawn[inside].astype(float)).mean()
        for x in range(-3, 4)
        for y in range(-3, 4)
    }
    assert np.hypot(*min(misfits, key=misfits.get)) <= 1 and min(misfits.values()) < 10**2


def test_what_lies_beyond_the_border_is_grey_and_unknown():
    T_camera_unit = ball.TRUTH.moved([1.7, 0, 0, 0, 0, 0])
    crops = crops_of(ball.prepared(ball.photo()).pyramid, RENDERING, T_camera_unit, is_grey=False)
    unknown = np.kron(crops.known == 0, np.ones((PATCH_PX, PATCH_PX), bool))
    assert 0.3 < crops.known.mean() < 0.7 and unknown.any() and (crops.seen[unknown] == GREY).all()


def terms_of(seen, cover, known=1.0):
    """Each drawn patch has a feature of its own, and each seen patch shows the one that `seen` numbers."""
    count = len(cover)
    features = 3 * np.eye(2 * count)[[seen, np.arange(count)]]
    return compared(features[:, None], CropPair(None, None, np.array([cover]), np.ones((1, count)) * known))


def test_the_terms_of_a_case_that_can_be_counted():
    # Four patches match, two have changed places, and one outside is a copy of the object's.
    terms = terms_of([0, 1, 2, 3, 5, 4, 0, 15], [1, 1, 1, 0.5, 1, 0.5, 0, 0])
    weights, swapped = np.array([1, 1, 1, 0.5, 1, 0.5]) / 5, np.array([1, 1, 1, 0.5, 0.5, 1]) / 5
    seen, drawn = np.eye(6)[[0, 1, 2, 3, 5, 4]] - swapped, np.eye(6) - weights
    cosines = (seen * drawn).sum(1) / np.linalg.norm(seen, axis=1) / np.linalg.norm(drawn, axis=1)
    assert terms._asdict() == pytest.approx(
        {
            "likeness": 0.7,
            "likeness_of_best_half": 1,
            "likeness_of_worst_quarter": 0,
            "likeness_at_outline": 0.5,
            "likeness_elsewhere": weights @ swapped,
            "self_likeness": weights @ weights,
            "likeness_outside": 0.5,
            "likeness_of_means": weights @ swapped / (weights @ weights),
            "likeness_of_pattern": weights @ cosines,
            "in_place": 0.7,
        },
        abs=1e-6,
    )


def test_patches_without_data_count_neither_way():
    assert terms_of([0, 1, 6, 7], [1, 1, 1, 1], known=(1, 1, 0, 0)).likeness == pytest.approx(1)
    assert not any(terms_of([0, 1, 2, 3], [1, 1, 1, 1], known=0))
