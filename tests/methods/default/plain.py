"""The cues' colour formulas in plain NumPy. A colour or a point is the last axis of an array."""

import numpy as np
from scipy import stats

from viewsphere.imaging.colour import DARK
from viewsphere.methods.default.cues import light as constants
from viewsphere.methods.default.cues.light import Light

OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]])
LUMA = np.array([0.299, 0.587, 0.114])
NO_LIGHT = Light((0.0, 0.0, 0.0), (0.0, 0.0, 0.0), 1.0, 1.0)
SIDE_LIGHT = Light((-0.2, 0.1, -0.08), (0.2, -0.15, 0.0), 1.2, 0.9)


def log_colour(rgb):
    return np.log(np.asarray(rgb, float) + DARK) @ OPPONENT.T


def channels(colour):
    """The logarithms of red, green and blue."""
    return colour @ np.linalg.inv(OPPONENT).T


def toned(logarithms, light):
    """Saturation scales each channel's distance from luma, and contrast the channels' mean."""
    luma, mean = (logarithms @ LUMA)[..., None], logarithms.mean(-1, keepdims=True)
    return luma + light.saturation * (logarithms - luma) + (light.contrast - 1) * mean


def lit_rgb(rgb, points, light):
    logarithms = toned(np.log(np.asarray(rgb, float) + DARK) - constants.PIVOT, light) + constants.PIVOT
    shade = (points @ light.slope)[..., None]
    logarithms = logarithms - constants.SHADE_SATURATION * shade * (logarithms - logarithms.mean(-1, keepdims=True))
    gains = np.exp(shade + channels(np.array(light.shift)))
    return (gains * np.exp(logarithms) - DARK).clip(0, 255)


def bell(squared):
    student = stats.t(5, scale=np.sqrt(1.2))
    return student.pdf(np.sqrt(squared)) / student.pdf(0)


def agreement(seen, expected, slack):
    """Under the whole covariance: saturation strays along the expected chromaticity, and hue in every direction."""
    expected, slack = np.broadcast_arrays(expected, slack)
    chroma, error = expected * (0, 1, 1), seen - expected
    hue = constants.HUE_DEVIATION**2 + constants.HUE_SHARE**2 * (chroma**2).sum(-1) + (slack[..., 1:] ** 2).mean(-1)
    variances = np.stack([constants.BRIGHTNESS_DEVIATION**2 + slack[..., 0] ** 2, hue, hue], -1)
    along = constants.SATURATION_SHARE * chroma
    covariance = variances[..., None] * np.eye(3) + along[..., None] * along[..., None, :]
    return bell((error * np.linalg.solve(covariance, error[..., None])[..., 0]).sum(-1))


def rows_of(blocks):
    """The reverse of `in_blocks`, with its rows of zeros."""
    return blocks.swapaxes(-1, -2).reshape(-1, blocks.shape[-2])
