"""Generated prints, and how the renderer samples them."""

from functools import lru_cache

import cv2
import numpy as np

from viewsphere.compute.kernels import kernel

TEXTURE_SIZE = 1024
LEVELS = 8
PATCHES = 1300


@lru_cache(maxsize=20)
def printed_texture(seed: int, muted: bool) -> np.ndarray:
    """Overlapping patches and lettering at all scales, as packed RGBA texels: each level, finest first."""
    rng = np.random.default_rng([seed, 1])
    palette = rng.uniform(25, 235, (12, 1)) + rng.normal(0, 42, (12, 3))
    if muted:
        palette = 0.55 * palette + 0.45 * rng.uniform(90, 200)
    image = np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), 128, np.uint8)
    # Radii with a density near 1/r³ cover the same area at every scale, as things in photographs do.
    radii = np.sort(np.minimum(9 * rng.random(PATCHES) ** -0.6, 200))[::-1]
    colours = np.clip(rng.choice(palette, len(radii)) + rng.normal(0, 14, (len(radii), 1)), 12, 245)
    for radius, colour, (x, y, kind, turn, aspect) in zip(
        radii, colours.tolist(), rng.random((PATCHES, 5)), strict=True
    ):
        centre = (int(x * TEXTURE_SIZE), int(y * TEXTURE_SIZE))
        box = (centre, (2 * radius, 2 * radius * (0.25 + 0.75 * aspect)), 360 * turn)
        if kind < 0.2:
            cv2.ellipse(image, box, colour, -1)
        elif kind < 0.3:
            word = chr(65 + int(26 * turn)) + chr(97 + int(26 * aspect))
            cv2.putText(image, word, centre, cv2.FONT_HERSHEY_SIMPLEX, min(radius, 30) / 10, colour, 2)
        else:
            cv2.fillConvexPoly(image, cv2.boxPoints(box)[: 3 if kind < 0.55 else 4].astype(np.int32), colour)
    levels = [cv2.cvtColor(cv2.GaussianBlur(image, (3, 3), 0.7), cv2.COLOR_RGB2RGBA)]
    for _ in range(LEVELS - 1):
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return np.concatenate([level.view("<u4").ravel() for level in levels])


@kernel
def sample_print(textures: np.ndarray, which: int, u: float, v: float, footprint: float) -> tuple[int, int, int]:
    """The colour at texel (u, v), which wraps, in the level that suits a pixel `footprint` texels wide."""
    size, start, shrink = TEXTURE_SIZE, 0, 1.0
    while footprint * shrink > 1.4 and size > TEXTURE_SIZE >> (LEVELS - 1):
        start, size, shrink = start + size * size, size >> 1, shrink * 0.5
    # Fixed point with 8 bits of fraction; the offset keeps the numbers positive.
    x, y = int((u * shrink + 65535.5) * 256), int((v * shrink + 65535.5) * 256)
    left, right = (x >> 8) & (size - 1), ((x >> 8) + 1) & (size - 1)
    top, bottom = start + ((y >> 8) & (size - 1)) * size, start + (((y >> 8) + 1) & (size - 1)) * size
    upper = _mix(_spread(textures[which, top + left]), _spread(textures[which, top + right]), x & 255)
    lower = _mix(_spread(textures[which, bottom + left]), _spread(textures[which, bottom + right]), x & 255)
    mixed = _mix(upper, lower, y & 255)
    return mixed & 255, (mixed >> 32) & 255, (mixed >> 16) & 255


@kernel
def _spread(texel: int) -> int:
    """Red, blue and green 16 bits apart, so that one multiplication weights all three."""
    return (texel & 0xFF00FF) | ((texel & 0xFF00) << 24)


@kernel
def _mix(first: int, second: int, share: int) -> int:
    return ((first * (256 - share) + second * share + 0x8000800080) >> 8) & 0xFF00FF00FF
