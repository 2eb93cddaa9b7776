"""Tone mapping from PQ and HLG (ITU-R BT.2100) to the sRGB of ordinary photos."""

from functools import cache

import cv2
import numpy as np

from viewsphere.compute.opencv_versions import looked_up
from viewsphere.compute.threads import parallel_map

# Transfer characteristics as ITU-T H.273 numbers them, in video and HEIC alike.
PQ, HLG = 16, 18
# Where BT.2408 puts diffuse white, which is the white of an ordinary photo.
REFERENCE_WHITE_NITS = 203
HLG_PEAK_NITS, HLG_SYSTEM_GAMMA = 1000, 1.2
# Light above this share of white is compressed. Phones expose paper at up to three times the reference white.
KNEE = 0.5
# A picture is worked on in bands, whose intermediate copies stay in the processor's cache.
BAND_SAMPLES = 100_000

_LUMINANCE_2020 = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
_709_FROM_2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def tone_map(signal: np.ndarray, transfer: int) -> np.ndarray:
    """sRGB uint8 from full-range uint16 BT.2020 RGB, both (height, width, 3)."""
    bands = np.array_split(signal, min(1 + signal.size // BAND_SAMPLES, len(signal)))
    return np.concatenate(parallel_map(lambda band: _tone_map_band(band, transfer), bands))


def _tone_map_band(signal: np.ndarray, transfer: int) -> np.ndarray:
    light = looked_up(signal, _linear(transfer))
    red, green, blue = planes = cv2.split(cv2.transform(light, _709_FROM_2020))
    gain: np.ndarray | np.float32 = np.float32(1)
    if transfer == HLG:
        gain = np.maximum(cv2.transform(light, _LUMINANCE_2020), 1e-9) ** np.float32(HLG_SYSTEM_GAMMA - 1)
    # One gain for all three channels, set by the brightest, keeps each colour's hue and saturation.
    peak = np.maximum(gain * np.maximum(np.maximum(red, green), blue), KNEE)
    gain = gain * (KNEE + (peak - KNEE) / (1 + (peak - KNEE) / (1 - KNEE))) / peak
    levels = [cv2.multiply(plane, gain, scale=65535, dtype=cv2.CV_16U) for plane in planes]
    return looked_up(cv2.merge(levels), _srgb_table())


@cache
def grey_table(transfer: int) -> np.ndarray:
    """The sRGB grey (256,) of each full-range 8-bit level."""
    levels = np.arange(256, dtype=np.uint16) * 257
    return tone_map(np.dstack([levels] * 3), transfer)[0, :, 1].copy()


@cache
def _linear(transfer: int) -> np.ndarray:
    """The light of each 16-bit signal, with white at 1. For HLG it still lacks the system gamma."""
    signal = np.linspace(0, 1, 65536)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        return (nits / REFERENCE_WHITE_NITS).astype(np.float32)
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return (scene * (HLG_PEAK_NITS / REFERENCE_WHITE_NITS) ** (1 / HLG_SYSTEM_GAMMA)).astype(np.float32)


@cache
def _srgb_table() -> np.ndarray:
    """The sRGB level of each 16-bit light."""
    light = np.linspace(0, 1, 65536)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.round(255 * encoded).astype(np.uint8)
