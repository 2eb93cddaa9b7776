"""What another camera does to a picture."""

import cv2
import numpy as np

LUMA = np.array([0.299, 0.587, 0.114])
GREY_SHARE = 0.12


def photographed(light: np.ndarray, strength: float, is_grey: bool, rng: np.random.Generator) -> np.ndarray:
    """RGB uint8, from sRGB values that may pass 255. At strength 1 the camera is unlike that of any model."""
    gains = np.exp(rng.normal(0, 0.1 + 0.4 * strength) + rng.normal(0, 0.025 + 0.13 * strength, 3))
    saturation = 0 if is_grey else np.exp(rng.normal(-0.1 * strength, 0.05 + 0.45 * strength))
    crosstalk = rng.normal(0, 0.08 * strength, (3, 3)) * (not is_grey)
    matrix = saturation * np.eye(3) + (1 - saturation) * LUMA + crosstalk - crosstalk.mean(1, keepdims=True)
    image = cv2.transform(light.astype(np.float32), matrix * gains)
    if rng.random() < 0.5:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 0.8 + 0.7 * strength))
    grain = rng.standard_normal((*image.shape[:2], 1 if is_grey else 3), np.float32)
    image += np.float32(rng.uniform(0.5, 2.5 + 3 * strength)) * grain
    image = cv2.LUT(image.clip(0, 255).astype(np.uint8), _tone_curve(strength, rng))
    if rng.random() < 0.2 + 0.3 * strength:
        amount = rng.uniform(0.3, 0.7 + 1.5 * strength)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 2)), -amount, 0)
    encoded = cv2.imencode(".jpg", image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 97))))[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def _tone_curve(strength: float, rng: np.random.Generator) -> np.ndarray:
    """A gamma, an S-curve, and blacks that are lifted or crushed."""
    level = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.03 + 0.2 * strength))
    level += rng.uniform(-0.3, 0.8) * strength * (level * level * (3 - 2 * level) - level)
    black = rng.normal(0, 0.035 * strength)
    return np.rint(255 * (black + (1 - black) * level)).clip(0, 255).astype(np.uint8)
