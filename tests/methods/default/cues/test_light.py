import numpy as np
import pytest

from tests.methods.default import plain
from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import in_blocks, load_three, store, store_three
from viewsphere.geometry.vectors import minus
from viewsphere.methods.default.cues import light as constants
from viewsphere.methods.default.cues.light import (
    BARE_CONTRAST,
    SEEN,
    SHOWS,
    Light,
    agreement,
    fit_light,
    lit,
    spread_of,
)
from viewsphere.methods.default.probes import COLOUR, COLUMNS, POINT, STEP

COUNT = 192


@kernel
def _lit_and_agreement(probes, seen, light, out):
    for n in range(len(probes)):
        expected = lit(load_three(probes[n], COLOUR), load_three(probes[n], POINT), light)
        store_three(out[n], 0, expected)
        spread = spread_of(expected, load_three(probes[n], STEP))
        store(out, (n, 3), agreement(minus(load_three(seen[n], SEEN), expected), spread))


@kernel
def _fitted(probes, seen, is_grey, is_bare):
    return fit_light(probes, seen, is_grey, is_bare)


def blocks(rgb, points, seen_rgb, slack=0.0, shows=1):
    probes, seen = np.zeros((COUNT, COLUMNS), np.float32), np.zeros((COUNT, SHOWS + 1), np.float32)
    probes[:, COLOUR : COLOUR + 3], probes[:, POINT : POINT + 3] = plain.log_colour(rgb), points
    probes[:, STEP : STEP + 3], seen[:, SEEN : SEEN + 3], seen[:, SHOWS] = slack, plain.log_colour(seen_rgb), shows
    return in_blocks(probes), in_blocks(seen)


@pytest.fixture
def card():
    """The colours and points of a flat, gaudy object."""
    rng = np.random.default_rng(0)
    rgb = np.exp(rng.normal(4.4, 0.35, (COUNT, 1)) + rng.normal(0, 0.2, (COUNT, 3)))
    return rgb.clip(0, 255), rng.uniform(-0.7, 0.7, (COUNT, 3)) * (1, 1, 0)


@pytest.mark.parametrize(
    "light, clips",
    [
        (plain.NO_LIGHT, ()),
        (plain.NO_LIGHT._replace(shift=(0.6, 0.3, -0.2)), (255,)),
        (plain.NO_LIGHT._replace(saturation=0.0), ()),
        (Light((-0.1, -0.1, 0.2), (0.4, -0.3, 0.2), 2.2, 1.4), (0, 255)),
    ],
    ids=["none", "gains", "grey", "all"],
)
def test_a_lit_colour_and_its_agreement_equal_their_formulas(light, clips):
    rng = np.random.default_rng(0)
    rgb, points = rng.uniform(1, 254, (COUNT, 3)), rng.uniform(-0.6, 0.6, (COUNT, 3))
    wanted, slack = plain.lit_rgb(rgb, points, light), rng.uniform(0, 0.2, (COUNT, 3))
    seen = wanted * np.exp(rng.normal(0, 0.2, (COUNT, 3)))
    out = in_blocks(np.zeros((COUNT, 4), np.float32))
    _lit_and_agreement(*blocks(rgb, points, seen, slack), light, out)
    found, expected = plain.rows_of(out), plain.log_colour(wanted)
    assert all((wanted == level).any() for level in clips)
    np.testing.assert_allclose(found[:, :3], expected, atol=2e-3)
    np.testing.assert_allclose(found[:, 3], plain.agreement(plain.log_colour(seen), expected, slack), atol=2e-3)


@pytest.mark.parametrize(
    "truth",
    [Light((-0.3, 0.15, -0.1), (0.3, -0.2, 0.0), 1.4, 0.8), Light((0.2, -0.1, 0.2), (-0.2, 0.0, 0.0), 0.65, 1.25)],
    ids=["vivid", "washed out"],
)
def test_a_known_light_is_recovered_with_a_third_of_the_probes_hidden(card, truth):
    rgb, points = card
    seen = plain.lit_rgb(rgb, points, truth)
    seen[::3] = np.random.default_rng(1).uniform(0, 255, (COUNT // 3, 3))
    light = _fitted(*blocks(rgb, points, seen), False, False)
    np.testing.assert_allclose(light.shift[1:], truth.shift[1:], atol=0.02)
    np.testing.assert_allclose(light.slope, truth.slope, atol=0.08)
    brightness = [plain.log_colour(plain.lit_rgb(rgb, points, either))[:, 0].mean() for either in (light, truth)]
    assert brightness[0] == pytest.approx(brightness[1], abs=0.03)
    # Each factor is the mean of its posterior, which lies between 1 and the truth.
    of_brightness, *of_chroma = plain.log_colour(rgb).var(0)
    for found, true, variance, noise, deviation in (
        (light.saturation, truth.saturation, sum(of_chroma), constants.CHROMA_NOISE, constants.SATURATION_DEVIATION),
        (light.contrast, truth.contrast, of_brightness, constants.BRIGHTNESS_NOISE, constants.CONTRAST_DEVIATION),
    ):
        assert (found - 1) / (true - 1) == pytest.approx(variance / (variance + (noise / deviation) ** 2), rel=0.25)


def test_probes_without_data_have_no_say(card):
    rgb, points = card
    shows, seen = np.arange(COUNT) % 2, plain.lit_rgb(rgb, points, plain.SIDE_LIGHT)
    first, second = (
        _fitted(*blocks(rgb, points, np.where(shows[:, None], seen, other), shows=shows), False, False)
        for other in (rgb, 0)
    )
    assert first == second != plain.NO_LIGHT
    assert _fitted(*blocks(rgb, points, seen, shows=0), False, False) == plain.NO_LIGHT


def test_a_grey_image_gets_no_colour_and_keeps_its_brightness(card):
    rgb, points = card
    seen = plain.lit_rgb(rgb, points, plain.NO_LIGHT._replace(shift=(0.3, 0.0, 0.0), saturation=0.0))
    light = _fitted(*blocks(rgb, points, seen), True, False)
    assert light.saturation == 0 and light.contrast == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(light.shift, (0.3, 0, 0), atol=0.01)


@pytest.mark.parametrize("paint", [(200, 30, 30), (20, 40, 150), (25, 25, 25)], ids=["red", "blue", "black"])
def test_a_bare_mesh_takes_any_one_colour(card, paint):
    grey, points = card[0][:, :1].repeat(3, 1), card[1]
    light = _fitted(*blocks(grey, points, np.broadcast_to(paint, grey.shape)), False, True)
    assert (light.saturation, light.contrast) == (1, BARE_CONTRAST)
    painted = plain.log_colour(plain.lit_rgb(grey, points, light)).mean(0)
    np.testing.assert_allclose(painted, plain.log_colour(paint), atol=0.03)
