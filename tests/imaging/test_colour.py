import numpy as np
import pytest

from viewsphere.imaging.colour import BINS, DARK, bright_chromaticity, colour_density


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
    np.testing.assert_allclose(bright_chromaticity(density), chromaticity((240, 212, 175)), atol=0.03)


def test_an_image_without_data_has_no_density_and_no_cast():
    density = colour_density(picture((9, 9, 9, 0)))
    assert not density.any() and bright_chromaticity(density) == (0, 0)
