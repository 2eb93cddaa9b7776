"""From a photo's pixels, of whatever kind and colour profile, to sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from PIL import Image

from viewsphere.compute.opencv_versions import looked_up
from viewsphere.compute.threads import parallel_map
from viewsphere.imaging.reduction import reduced_in_bands
from viewsphere.io.media import hdr
from viewsphere.io.media.decoding import LARGE_PIXELS, Decoded
from viewsphere.io.media.pixels import Size, bands, resample

# Light is counted in this many steps, which tells the darkest levels of sRGB apart many times over.
LIGHT_STEPS = 2**16 - 1
# In levels of 255. Little CMS rounds by as much.
MAX_SHORTCUT_ERROR = 2

Conversion = Callable[[np.ndarray], np.ndarray]


def srgb_pixels(decoded: Decoded, size: Size) -> np.ndarray:
    """What a viewer would show, with grey behind anything transparent: uint8 (height, width, 3)."""
    profile = decoded.info.get("icc_profile")
    transfer = decoded.info.get("nclx_profile", {}).get("transfer_characteristics")
    rgb = _resampled(lambda rows: _opaque(decoded.rows(rows), profile), decoded.size, decoded.turn.size(size))
    if transfer in (hdr.PQ, hdr.HLG):
        _convert_in_place(rgb, lambda band: hdr.tone_map(band * np.uint16(257), transfer))
    elif profile and (convert := _conversion_to_srgb(profile)):
        _convert_in_place(rgb, convert)
    return decoded.turn.image(rgb)


def linear_light(levels: np.ndarray) -> np.ndarray:
    """From sRGB's levels of 255 to shares of white."""
    shares = levels / 255
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)


def _opaque(image: Image.Image, profile: bytes | None) -> np.ndarray:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    elif image.mode == "CMYK" and profile and (transform := _transform_to_srgb(profile, "CMYK")):
        image = transform.apply(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _resampled(read: Callable[[slice], np.ndarray], whole: Size, size: Size) -> np.ndarray:
    """Band by band, because `np.array(image)` copies a picture three times, which takes as long as decoding a JPEG."""
    width, height = whole
    if width * height > LARGE_PIXELS and size[0] < width:
        return reduced_in_bands(read, height, size)
    rgb = np.empty((height, width, 3), np.uint8)
    for rows in bands(width, height):
        rgb[rows] = read(rows)
    return resample(rgb, size)


def _convert_in_place(rgb: np.ndarray, convert: Conversion) -> None:
    parallel_map(lambda rows: np.copyto(rgb[rows], convert(rgb[rows])), bands(rgb.shape[1], rgb.shape[0]))


@lru_cache(8)
def _conversion_to_srgb(profile: bytes) -> Conversion | None:
    """Little CMS takes four times as long as decoding, so a shortcut is taken wherever it gives the same colours."""
    if not (transform := _transform_to_srgb(profile, "RGB")):
        return None

    def exact(rgb: np.ndarray) -> np.ndarray:
        return np.asarray(transform.apply(Image.fromarray(rgb)))

    lattice = np.ascontiguousarray(17 * np.indices((16, 16, 16), np.uint8).T.reshape(64, 64, 3))
    shortcut = _matrix_shortcut(profile)
    agrees = shortcut and cv2.absdiff(shortcut(lattice), exact(lattice)).max() <= MAX_SHORTCUT_ERROR
    return shortcut if agrees else exact


def _matrix_shortcut(profile: bytes) -> Conversion | None:
    """For a profile with sRGB's curve and other primaries, such as Display P3, which phones use."""
    from PIL import ImageCms

    both = ImageCms.createProfile("sRGB"), ImageCms.getOpenProfile(io.BytesIO(profile)).profile
    target, source = ([getattr(one, f"{name}_colorant") for name in ("red", "green", "blue")] for one in both)
    if not all(source):
        return None
    matrix = np.linalg.solve(*(np.transpose([xyz for xyz, _ in colorants]) for colorants in (target, source)))
    to_light = np.rint(LIGHT_STEPS * linear_light(np.arange(256))).astype(np.uint16)
    between_levels = LIGHT_STEPS * linear_light(np.arange(255) + 0.5)
    to_level = between_levels.searchsorted(np.arange(LIGHT_STEPS + 1)).astype(np.uint8)
    return lambda rgb: looked_up(cv2.transform(cv2.LUT(rgb, to_light), matrix), to_level)


@lru_cache(8)
def _transform_to_srgb(profile: bytes, mode: str) -> Any:
    """None if the profile is sRGB already, or is not one for these pixels."""
    from PIL import ImageCms

    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        # Without its one-pixel cache, a transform may be shared among threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None
