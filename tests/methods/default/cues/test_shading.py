import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from tests.methods.default import ball
from viewsphere.compute.lanes import WIDTH
from viewsphere.methods.default.cues import shading
from viewsphere.methods.default.cues.comparison import EXPECTED, KNOWN, SEEN
from viewsphere.methods.default.cues.shading import shading_terms
from viewsphere.methods.default.rendering import radius_px

DEPTH = ball.rendering().depth
SIZE, AREA = len(DEPTH), np.isfinite(DEPTH)
FACTOR = SIZE // shading.COARSE_PX
PRINT, OTHER_PRINT = 2 * gaussian_filter(np.random.default_rng(0).normal(size=(2, 3, SIZE, SIZE)), (0, 0, 2, 2))
# On a ball, the light of a lamp at the side rises evenly across the picture.
LAMP = np.multiply.outer((1, 0, 0), np.tile(np.linspace(-0.7, 0.7, SIZE), (SIZE, 1)))


def terms_of(seen, expected):
    pair = np.zeros((KNOWN + 1, SIZE + 1, SIZE + WIDTH), np.float32)
    planes = pair[:, :SIZE, :SIZE]
    planes[SEEN : SEEN + 3], planes[EXPECTED : EXPECTED + 3], planes[KNOWN] = seen, expected, AREA
    return shading_terms(pair, DEPTH)


def squares(planes):
    """(..., rows, columns, FACTOR, FACTOR)"""
    return planes.reshape(*planes.shape[:-2], SIZE // FACTOR, FACTOR, SIZE // FACTOR, FACTOR).swapaxes(-2, -3)


def regressed(rows, weights, ridge):
    """Rows hold a normal, an expected colour and a seen one. The ridge is a row more for each column."""
    rows = np.r_[rows * np.sqrt(weights / weights.sum())[:, None], np.sqrt(ridge) * np.eye(9)]
    normals, expected, seen = np.split(rows, 3, axis=1)

    def residual(target, *regressors):
        return target - np.column_stack(regressors) @ np.linalg.lstsq(np.column_stack(regressors), target)[0]

    def cosine(a, b):
        return (a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b)

    left = residual(seen[:, 0], normals)
    return (
        1 - left @ left / (seen[:, 0] @ seen[:, 0]),
        cosine(left, residual(expected[:, 0], normals)),
        np.linalg.norm(residual(seen[:, 0], normals, expected[:, 0])),
        cosine(seen[:, 1:], expected[:, 1:]),
    )


def test_the_terms_are_those_of_weighted_least_squares():
    seen = 0.7 * PRINT + 0.4 * OTHER_PRINT + LAMP
    depth = squares(np.where(AREA, DEPTH, 0).astype(float)) * radius_px(SIZE)
    slopes = [np.diff(depth, axis=axis).mean((2, 3)) for axis in (3, 2)]
    normals = np.dstack([*slopes, np.ones_like(slopes[0])])
    colours = squares(np.concatenate([PRINT, seen])).mean((3, 4))
    pixels = np.dstack([normals / np.linalg.norm(normals, axis=2, keepdims=True), *colours])
    weights = squares(AREA).all((2, 3)) / (1 + ((colours[4:] - colours[1:3]) ** 2).sum(0) / shading.HALF_CHROMA**2)
    values = pixels.reshape(-1, 9) - np.average(pixels.reshape(-1, 9), 0, weights.ravel())
    steps = np.concatenate([np.diff(pixels, axis=axis).reshape(-1, 9) for axis in (0, 1)])
    lesser = np.r_[np.minimum(weights[1:], weights[:-1]).ravel(), np.minimum(weights[:, 1:], weights[:, :-1]).ravel()]
    of_steps = regressed(steps, lesser / (1 + (steps[:, 6] / shading.HALF_STEP) ** 2), shading.STEP_RIDGE)
    wanted = regressed(values, weights.ravel(), shading.VALUE_RIDGE) + of_steps
    np.testing.assert_allclose(terms_of(seen, PRINT), wanted, atol=1e-4)


def test_a_lamp_is_told_from_the_print():
    assert terms_of(LAMP, PRINT).shading_explained > 0.95 and terms_of(PRINT, PRINT).shading_explained < 0.1
    assert terms_of(PRINT + LAMP, PRINT).pattern_correlation > 0.95
    assert terms_of(OTHER_PRINT + LAMP, PRINT).pattern_correlation == pytest.approx(0, abs=0.2)
