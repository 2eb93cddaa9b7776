import numpy as np
import pytest
from scipy.ndimage import binary_erosion

from tests.methods.default import ball, plain
from viewsphere.detection import pixel_comparison as constants
from viewsphere.detection.pixel_comparison import TERMS, PixelComparison
from viewsphere.geometry.footprint import Footprint
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.methods.interface import LitRendering

# It is small enough for each cell to be a pixel.
CARD = Mesh([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], [[0, 1, 2], [0, 2, 3]])
FOOTPRINT = Footprint(CARD, ball.CAMERA, Pose(np.eye(3), (0, 0, 12)))
CELLS = tuple(
    slice(first, first + count) for first, count in zip(FOOTPRINT.corner[::-1], FOOTPRINT.area.shape, strict=True)
)
CARD_AREA, OCCLUDER, CLEAR = np.s_[69:111, 99:141], np.s_[:, :112], np.s_[8:-8, -20:-8]


@pytest.fixture(scope="module")
def compared():
    """The comparison, and the log colours seen and expected in its cells."""
    picture = np.zeros((ball.CAMERA.height, ball.CAMERA.width, 4), np.uint8)
    print_ = np.random.default_rng(0).integers(60, 160, (7, 7, 3)).repeat(6, 0).repeat(6, 1)
    picture[CARD_AREA] = np.dstack([print_, np.full(print_.shape[:2], 255)])
    image = picture[..., :3] + np.uint8(8)
    image[OCCLUDER] = 230, 20, 200
    comparison = PixelComparison.of(image, FOOTPRINT, LitRendering(picture, ball.CAMERA.matrix, np.zeros(2)))
    return (
        comparison,
        plain.log_colour(image[CELLS]),
        plain.log_colour(picture[CELLS][..., :3]),
        picture[CELLS][..., 3] > 0,
    )


def test_the_planes_equal_their_formulas(compared):
    comparison, seen, expected, known = compared
    planes, inner = dict(zip(TERMS, comparison.planes, strict=False)), binary_erosion(known)
    found, wanted = (2 * np.dstack(np.gradient(colours, axis=(0, 1))) for colours in (seen, expected))
    slope, errors = (wanted**2).sum(2), (seen - expected) ** 2
    hue = constants.HUE_DEVIATION**2 + constants.HUE_SHARE**2 * (expected[..., 1:] ** 2).sum(2) + slope / 16
    agreement = plain.bell(
        errors[..., 0] / (constants.BRIGHTNESS_DEVIATION**2 + slope / 4) + errors[..., 1:].sum(2) / hue
    )
    gradient = (3 * (found * wanted).sum(2) - slope) / (slope + (found**2).sum(2) + constants.NOISE)
    assert np.array_equal(planes["both_known"], known) and not comparison.planes[:, ~known].any()
    np.testing.assert_allclose(
        planes["log_agreement"][inner], np.log(agreement + constants.LEAST_AGREEMENT)[inner], atol=5e-3
    )
    np.testing.assert_allclose(planes["expected_gradient"][inner], gradient[inner], atol=5e-3)


def test_an_occluder_is_like_the_surroundings_and_differs_from_the_object(compared):
    comparison, *_, known = compared
    ratio, hidden = comparison.planes[TERMS.index("log_ratio_to_surroundings")], np.s_[8:-8, 6:11]
    assert ratio[hidden].max() < -2 and ratio[CLEAR].min() > 1
    assert comparison.difference[hidden].min() > 0.9 and comparison.difference[CLEAR].max() < 0.1
    assert np.array_equal(np.isnan(comparison.difference), ~known)
