import numpy as np
import pytest
from scipy.ndimage import binary_erosion, maximum_filter, minimum_filter

from tests.methods.default import ball, plain
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose
from viewsphere.methods.default.cues import comparison
from viewsphere.methods.default.cues.comparison import CELLS, EXPECTED, KNOWN, SEEN, cell_terms, lit_picture, paired

RENDERING = ball.rendering()
AREA = np.isfinite(RENDERING.depth)
SIZE = len(AREA)


def pictures(pair):
    """The colours seen and expected (size, size, 3), and where both are known."""
    planes = pair[:, :SIZE, :SIZE].transpose(1, 2, 0).astype(float)
    return planes[..., SEEN : SEEN + 3], planes[..., EXPECTED : EXPECTED + 3], planes[..., KNOWN] > 0


def lit_ball():
    T_camera_unit = Pose(RENDERING.rotation, (0, 0, RENDERING.distance))
    points = ball.surface(Camera.centred(SIZE, SIZE, RENDERING.focal_px), T_camera_unit)[0]
    return plain.lit_rgb(RENDERING.mean[..., :3], points, plain.SIDE_LIGHT)


def test_a_lit_picture_has_the_light_of_each_point():
    picture = lit_picture(RENDERING, plain.SIDE_LIGHT)
    np.testing.assert_allclose(picture[AREA, :3], lit_ball()[AREA], atol=0.7)
    assert (picture[AREA, 3] == 255).all() and not picture[~AREA].any()


def test_at_the_true_pose_and_light_a_pair_is_alike():
    pyramid = ball.prepared(ball.photo(plain.SIDE_LIGHT)).pyramid
    seen, expected, known = pictures(paired(pyramid, RENDERING, ball.TRUTH, plain.SIDE_LIGHT))
    even = AREA & (maximum_filter(RENDERING.mean, (5, 5, 1)) == minimum_filter(RENDERING.mean, (5, 5, 1))).all(2)
    assert np.array_equal(known, AREA) and even.sum() > AREA.sum() / 2
    np.testing.assert_allclose(expected[AREA], plain.log_colour(lit_ball())[AREA], atol=2e-3)
    np.testing.assert_allclose(seen[even], expected[even], atol=0.06)


def test_the_cell_terms_equal_their_sums():
    image = ball.photo()
    image[:70] = np.random.default_rng(0).integers(60, 160, image[:70].shape)
    pair = paired(ball.prepared(image).pyramid, RENDERING, ball.TRUTH.moved([0.03, 0, 0, 0, 0, 0]), plain.SIDE_LIGHT)
    seen, expected, known = pictures(pair)
    clear = binary_erosion(known, np.add.outer(*[np.arange(-2, 3) == 0] * 2))
    of_seen, of_expected = (2 * np.dstack(np.gradient(picture, axis=(0, 1))) for picture in (seen, expected))
    slack = np.linalg.norm(of_expected, axis=2, keepdims=True) * (0.5, 0.25, 0.25)
    place = np.arange(SIZE) * CELLS // SIZE
    cell = np.unique(np.add.outer(CELLS * place, place)[clear], return_inverse=True)[1]
    count, agreed = np.bincount(cell), np.bincount(cell, plain.agreement(seen, expected, slack)[clear])
    seen_squared, expected_squared, product = (
        np.bincount(cell, values.sum(2)[clear]) / count
        for values in (of_seen**2, of_expected**2, of_seen * of_expected)
    )
    seen_squared, expected_squared = seen_squared + comparison.NOISE**2, expected_squared + comparison.NOISE**2
    correlation, best = product / np.sqrt(seen_squared * expected_squared), 1 - comparison.NOISE**2 / expected_squared
    contrast = np.clip(np.log(seen_squared / expected_squared) / 2, *comparison.MAX_LOG_CONTRAST * np.array([-1, 1]))
    sums = {
        "cell_colour": agreed.sum(),
        "textured": count @ best,
        "correlation": agreed @ correlation,
        "any_correlation": count @ correlation,
        "lacking_correlation": agreed @ (best - correlation),
        "contradicted": agreed @ (best**2 * (1 - 2 * correlation).clip(0, 1)),
        "more_texture": agreed @ contrast.clip(min=0),
        "less_texture": agreed @ -contrast.clip(max=0),
    }
    wanted = {name: value / count.sum() for name, value in sums.items()}
    wanted["either_sign"] = count @ abs(correlation) / (count @ best + 0.02 * count.sum())
    assert min(wanted.values()) > 0.005 and cell_terms(pair)._asdict() == pytest.approx(wanted, rel=2e-3)
