import cv2
import numpy as np

from viewsphere.compute.products import STEPS
from viewsphere.methods.default.propose.background import clutter, standard_clutter
from viewsphere.methods.default.propose.cells import CELL_PX, HALF_EDGE, cell_features, quarter_turned


def literal_cells(image):
    root = np.sqrt(image.astype(float) + 4)
    opponent = root @ np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]]).T
    gy, gx = (2 * slope for slope in np.gradient(opponent, axis=(0, 1)))
    xx, yy, xy = (gx * gx).sum(2), (gy * gy).sum(2), (gx * gy).sum(2)
    energy = xx + yy + HALF_EDGE**2
    doubled, signed = (xx - yy + 2j * xy) / energy, (gx[..., 0] + 1j * gy[..., 0]) / np.sqrt(energy)
    chroma = opponent[..., 1:] / np.sqrt((opponent[..., 1:] ** 2).sum(2) + 0.005 * root.sum(2) ** 2)[..., None]
    parts = [part for value in (doubled, doubled**2, signed) for part in (value.real, value.imag)]
    pixels = np.dstack([*parts, (xx + yy) / energy - 0.5, chroma, (root.sum(2) - 31) / 24])
    centres = CELL_PX * (np.arange(len(image) // CELL_PX) + 0.5) - 0.5
    tent = np.maximum(1 - abs(np.arange(len(image)) - centres[:, None]) / CELL_PX, 0) / CELL_PX
    return np.einsum("ry,cx,yxk->rck", tent, tent, pixels, optimize=True)


def test_cell_features_equal_their_formulas():
    image = clutter(np.random.default_rng(0), 48, 48)
    cells = cell_features(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA))
    np.testing.assert_allclose(cells[1:-1, 1:-1] / STEPS, literal_cells(image)[1:-1, 1:-1], atol=0.51 / STEPS)


def test_a_quarter_turn_of_the_features_is_that_of_the_picture():
    picture = standard_clutter()[:40, :48].copy()
    turned = cell_features(np.rot90(picture, -1).copy())
    np.testing.assert_allclose(quarter_turned(cell_features(picture))[1:-1, 1:-1], turned[1:-1, 1:-1], atol=1)
