"""What a depth camera makes of true depth: noise, steps, holes, wrong edges and a calibration that is a little off."""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.geometry.camera import Camera


class Sensor(NamedTuple):
    """The defaults are about those of a structured-light camera for consumers."""

    noise_m: float = 0.0012
    """The deviation at 1 m, and the step of disparity there. It grows with the square of the distance."""
    cell_px: float = 1.5
    """How coarse it is beside the colour image. Edges are ragged and fattened by about as much."""
    smeared: bool = False
    """Whether it puts points in the air at edges, as stereo matching does."""
    baseline_m: float = 0.05
    """Its projector stands this far to the side, and casts shadows."""
    scale: float = 1.0
    shift: tuple[float, float] = (0.0, 0.0)
    """From the colour image, in radians."""
    darkest: float = 20.0
    """It gives little where the colour image is darker than this, or clipped by a highlight."""
    lost_share: float = 0.02
    """Of the pixels, in blotches."""

    @staticmethod
    def random(rng: np.random.Generator) -> "Sensor":
        x, y = rng.standard_t(5, 2) * 0.003
        return Sensor(
            0.0012 * np.exp(rng.normal(0, 0.6)), rng.uniform(1, 3), rng.random() < 0.35, rng.uniform(-0.07, 0.07),
            1 + 0.007 * rng.standard_t(5), (x, y), rng.uniform(0, 45), min(rng.exponential(0.05), 0.5),
        )  # fmt: skip

    def measured(self, z: np.ndarray, image: np.ndarray, camera: Camera, rng: np.random.Generator) -> np.ndarray:
        """float32 metres in whole millimetres, and 0 in holes. `z` is infinite where nothing is."""
        height, width = z.shape
        size = round(width / self.cell_px), round(height / self.cell_px)
        focal_px = camera.fx / self.cell_px

        def field(knot_px: float) -> np.ndarray:
            knots = rng.standard_normal((int(size[1] / knot_px) + 2, int(size[0] / knot_px) + 2), np.float32)
            return cv2.resize(knots, size, interpolation=cv2.INTER_CUBIC)

        x, y = (np.indices(size, np.float32).transpose(0, 2, 1) + 0.5) * self.cell_px - 0.5
        x, y = (
            (place + shift * camera.fx + 0.5 * self.cell_px * field(2)).astype(np.float32)
            for place, shift in zip((x, y), self.shift, strict=True)
        )
        nearness, brightest, darkest = (
            cv2.remap(plane.astype(np.float32), x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
            for plane in (1 / z, np.maximum.reduce(cv2.split(image)), np.minimum.reduce(cv2.split(image)))
        )
        steps = cv2.morphologyEx(nearness, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) * focal_px / (nearness + 1e-6)
        smooth = cv2.GaussianBlur(nearness, (0, 0), 1.3)
        fattened = cv2.dilate(nearness, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
        blotches = field(7)
        lost = (nearness == 0) | (blotches + field(40) > 0.3 - 0.6 * np.log(self.lost_share + 1e-9))
        lost |= ((brightest < self.darkest) | (darkest > 253)) & (blotches > -0.3)
        lost |= (steps > 9 + 3 * field(3)) & (blotches > (0.5 if self.smeared else -0.5))
        lost |= _shadowed(nearness * np.float32(self.baseline_m * focal_px), self.baseline_m > 0)
        nearness = smooth if self.smeared else np.where(steps > 12, fattened, smooth)
        nearness = nearness + np.float32(self.noise_m) * (0.5 * field(1.5) + 0.6 * field(5) + 0.8 * field(30))
        nearness = np.rint(nearness / (2 * self.noise_m)) * (2 * self.noise_m)
        measured = np.where(lost, 0, np.round(self.scale / np.maximum(nearness, 0.05), 3)).astype(np.float32)
        return cv2.resize(measured, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def _shadowed(disparity_px: np.ndarray, is_on_the_left: bool) -> np.ndarray:
    """Where something nearer takes the same ray of the projector."""
    if not is_on_the_left:
        return _shadowed(-disparity_px[:, ::-1], True)[:, ::-1]
    rays = np.arange(disparity_px.shape[1], dtype=np.float32) + disparity_px
    return np.maximum.accumulate(rays, 1) > rays + 0.5
