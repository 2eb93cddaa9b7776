"""From an opened photo to rows of 8-bit pixels, with all the depth that it has and in the least memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from viewsphere.compute.memory import check_room_for, is_out_of_memory
from viewsphere.io.media.pixels import ORIENTATIONS, Orientation, Size, bands

# Pillow holds several copies of some formats as it decodes them, which matters from this size on.
LARGE_PIXELS = 64_000_000
# These decoders hold a picture in several forms at once.
_BYTES_A_PIXEL = {"HEIF": 4.5, "WEBP": 4.5, "AVIF": 8.5}
_TO_RGB = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}


class Decoded(NamedTuple):
    size: Size
    info: dict[Any, Any]
    """Pillow's."""
    rows: Callable[[slice], Image.Image]
    turn: Orientation = ORIENTATIONS[1]
    """What Pillow would have done to these rows, and is cheaper once they are reduced."""


def decode(image: Image.Image, content: Callable[[], bytes], size: Size) -> Decoded:
    """At no less than this size. `content` gives the file's bytes, for what Pillow does badly."""
    is_large, is_deep = image.width * image.height > LARGE_PIXELS, _is_deep_colour(image)
    if is_large:
        check_room_for(image.width * image.height * _bytes_a_pixel(image))
    if is_large and (lean := _decoded_leanly(image, content)):
        return lean
    # Pillow reads these one sample at a time, in Python.
    if is_deep and image.format == "PPM" and (deep := _by_opencv(image, content())):
        return deep
    _choose_reduction(image, size, exactly=not is_large)
    # Pillow would copy a TIFF to turn it.
    tag = image.getexif().pop(ExifTags.Base.Orientation, 1) if is_large and image.format == "TIFF" else 1
    turn = ORIENTATIONS.get(tag, Orientation())
    width, height = turn.size(image.size)
    decoded = Decoded((width, height), image.info, lambda rows: image.crop((0, rows.start, width, rows.stop)), turn)
    if image.mode[0] in "IF":
        return _eight_bit(decoded, lambda rows: np.asarray(decoded.rows(rows)))
    # Pillow keeps only the high bytes of 16-bit colour, which is little of a picture that uses 10 to 14 bits.
    if is_deep and _brightest(lambda rows: np.asarray(decoded.rows(rows))[..., :3], decoded.size) < 64:
        stored = content()
        # Pillow's pixels, and OpenCV's beside them.
        check_room_for(len(stored) + image.width * image.height * (4 + 2 * len(image.mode)))
        return _by_opencv(image, stored) or decoded
    return decoded


def in_eight_bits(pixels: np.ndarray) -> np.ndarray:
    """An array of more bits, scaled as such a file is."""
    whole = Decoded((pixels.shape[1], pixels.shape[0]), {}, lambda rows: Image.fromarray(pixels[rows]))
    return np.array(_eight_bit(whole, pixels.__getitem__).rows(slice(None)))


def _bytes_a_pixel(image: Any) -> float:
    """The least that decoding takes. A progressive JPEG is held whole however it is reduced, at two bytes a sample."""
    if image.format == "JPEG":
        samples = [across * down for _, across, down, _ in image.layer]
        return 2 * sum(samples) / max(samples) if image.info.get("progressive") else 0
    return _BYTES_A_PIXEL.get(image.format, 4 if len(image.getbands()) > 1 else 1)


def _choose_reduction(image: Image.Image, size: Size, exactly: bool) -> None:
    """JPEG decodes quickly at a half, quarter or eighth. An inexact division shifts the far edge by a pixel."""
    width, height = image.size
    for divisor in (8, 4, 2):
        divides = width % divisor == height % divisor == 0
        if (divides or not exactly) and width >= divisor * size[0] and height >= divisor * size[1]:
            image.draft(None, (width // divisor, height // divisor))
            return


def _is_deep_colour(image: Any) -> bool:
    """It can be told only before decoding."""
    layouts = [str(tile.args) for tile in getattr(image, "tile", ())]
    return image.mode in ("RGB", "RGBA") and any(";16" in layout or "'RGB', 65535" in layout for layout in layouts)


def _decoded_leanly(image: Image.Image, content: Callable[[], bytes]) -> Decoded | None:
    if image.format == "HEIF":
        from pillow_heif import open_heif

        pixels = np.asarray(open_heif(content(), remove_stride=False))[:, : image.width]
        return Decoded(image.size, image.info, lambda rows: Image.fromarray(pixels[rows]))
    return _by_opencv(image, content()) if image.format == "WEBP" else None


def _by_opencv(image: Image.Image, content: bytes) -> Decoded | None:
    """As Pillow does, it makes only a TIFF upright. None if it cannot read the file."""
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        if is_out_of_memory(error):
            raise MemoryError from error
        return None
    if pixels is None or pixels.shape[1::-1] != image.size:
        return None

    def values(rows: slice) -> np.ndarray:
        band = pixels[rows]
        return band if band.ndim == 2 else cv2.cvtColor(band, _TO_RGB[band.shape[2]])

    decoded = Decoded(image.size, image.info, lambda rows: Image.fromarray(values(rows)))
    return decoded if pixels.dtype == np.uint8 else _eight_bit(decoded, values)


def _eight_bit(like: Decoded, values: Callable[[slice], np.ndarray]) -> Decoded:
    """Cameras keep 10, 12 or 14 bits in such files, so white is the first of those that holds the picture."""
    sample = values(slice(0, 1))
    top = _brightest(lambda rows: values(rows)[..., :3] if sample.ndim == 3 else values(rows), like.size)
    bits = np.log2(max(top, 1)) if sample.dtype.kind == "f" else 2 * np.ceil(np.log2(top + 1) / 2)
    # Alpha always spans all 16 bits.
    whites = 2 ** np.ceil([bits, bits, bits, 16][: sample.shape[2] if sample.ndim == 3 else 1])
    gains = (256 / whites).astype(np.float32)
    return like._replace(
        rows=lambda rows: Image.fromarray((_finite(values(rows)) * gains).clip(0, 255).astype(np.uint8))
    )


def _brightest(values: Callable[[slice], np.ndarray], size: Size) -> float:
    """Without hot pixels and columns, which a median removes."""
    return max(0.0, *(float(cv2.medianBlur(_finite(values(rows)), 3).max()) for rows in bands(*size)))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
