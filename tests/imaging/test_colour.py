import numpy as np
import pytest

from viewsphere.imaging.colour import BINS, DARK, colour_density, colour_statistics


def picture(*colours):
    """A row of 37 pixels for each colour, so that the last block of lanes is not full."""
    return np.repeat(np.array(colours, np.uint8)[:, None], 37, axis=1)


def chromaticity(rgb):
    red, green, blue = np.log(np.add(rgb, DARK))
    return np.array([red - green, (red + green) / 2 - blue])


def test_the_density_integrates_to_one_and_peaks_at_the_colours_that_have_data():
    density = colour_density(picture((150, 100, 60, 255), (0, 0, 250, 0), (0, 250, 0, 254)))
    brightness_bin, chroma_bin = np.log((256 + DARK) / DARK) / BINS, 2 / BINS
    brightness = np.log(np.add((150, 100, 60), DARK) / DARK).mean() // brightness_bin
    peak = brightness, *(chromaticity((150, 100, 60)) / chroma_bin).round() + BINS // 2
    assert density.sum() * brightness_bin * chroma_bin**2 == pytest.approx(1)
    assert np.unravel_index(density.argmax(), density.shape) == peak and np.count_nonzero(density) == 3**3


def test_the_light_is_read_from_what_is_bright_and_nearly_grey():
    density = colour_density(picture((240, 212, 175, 255), (20, 25, 30, 255), (250, 20, 20, 255)))
    np.testing.assert_allclose(colour_statistics(density)[:2], chromaticity((240, 212, 175)), atol=0.03)


def test_brightness_and_colourfulness_are_those_of_the_pixels():
    colours = np.array([(150, 100, 60), (40, 60, 90), (200, 200, 200)])
    brightness, colourfulness = colour_statistics(colour_density(picture(*np.c_[colours, [255] * 3])))[2:]
    assert brightness == pytest.approx(np.log((colours + DARK) / np.sqrt(DARK * (256 + DARK))).mean(), abs=0.2)
    assert colourfulness == pytest.approx(np.sqrt(chromaticity(colours.T).var(1).sum()), abs=0.05)


def test_an_image_without_data_has_no_density_and_no_cast():
    density = colour_density(picture((9, 9, 9, 0)))
    assert not density.any() and colour_statistics(density) == (0, 0, 0, 0)
