"""The pixels of sensor_msgs/Image and CompressedImage."""

import io
import re
import struct
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from viewsphere.errors import InputError
from viewsphere.io.limits import check_pixels
from viewsphere.io.media.decoding import in_eight_bits
from viewsphere.io.media.pixels import Size

# By the encoding without its number of bits: the channels, and the conversion to RGB.
_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # OpenCV names a mosaic by its second row and column, and ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": (1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (1, cv2.COLOR_YUV2RGB_NV21),
}
# OpenCV's plain types state no order, so they have its own.
_SYNONYMS = {
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc1": "mono16",
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
}
_DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}
# What compressedDepth puts before its PNG: a format, and the two numbers that turn inverse depth into metres.
_DEPTH_HEADER = struct.Struct("<iff")
# REP 118: whole numbers are millimetres, and floats metres.
MILLIMETRE = 0.001


def stamp_s(message: Any) -> float:
    return message.header.stamp.sec + 1e-9 * message.header.stamp.nanosec


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def encoding_of(message: Any) -> str:
    """In lower case. A compressed image states it before a semicolon, or else only its kind of file."""
    return (message.format.partition(";")[0] if is_compressed(message) else message.encoding).strip().lower()


def image_size(message: Any, source: str) -> Size:
    if is_compressed(message):
        try:
            size = Image.open(io.BytesIO(message.data), formats=["JPEG", "PNG", "TIFF"]).size
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(
                f"{source} is {message.format!r}, and not a whole JPEG or PNG. Use the camera's raw topic."
            ) from error
    else:
        size = message.width, message.height
    check_pixels(Path(source), *size)
    return size


def rgb_of(message: Any, source: str) -> np.ndarray:
    """uint8 (height, width, 3). `source` names the topic in errors."""
    encoding = _SYNONYMS.get(encoding_of(message), encoding_of(message))
    layout = re.sub("(8|16)$", "", encoding)
    if is_compressed(message):
        image_size(message, source)
        pixels = _decoded(message.data, source)
        if pixels.ndim == 3:
            # The transport says in which order it gave the channels to OpenCV's encoder.
            layout = ("rgb" if "compressed rgb" in message.format else "bgr") + "a" * (pixels.shape[2] == 4)
        elif not layout.startswith("bayer") or layout not in _LAYOUTS:
            layout = "mono"
    elif layout in _LAYOUTS:
        # The colours of NV12 and NV21 follow the brightness, in half as many rows.
        rows = message.height * 3 // 2 if layout.startswith("nv") else message.height
        pixels = _array(message, "u2" if encoding.endswith("16") else "u1", rows, _LAYOUTS[layout][0], source)
    else:
        raise InputError(f"{source} has the encoding {encoding!r}. Use rgb8, bgr8, mono8, a Bayer mosaic or YUV 4:2:2.")
    # OpenCV 4 would write past the end of such a picture.
    if (layout in ("uyvy", "yuyv") and pixels.shape[1] % 2) or (
        layout.startswith("nv") and (message.width | message.height) % 2
    ):
        raise InputError(f"{source} has an odd size, which {encoding} cannot have. Check the camera's driver.")
    rgb = pixels if (conversion := _LAYOUTS[layout][1]) is None else cv2.cvtColor(pixels, conversion)
    return np.require(rgb, requirements=["C", "W"]) if rgb.dtype == np.uint8 else in_eight_bits(rgb)


def depth_of(message: Any, source: str, metres: float | None = None) -> np.ndarray:
    """float32 (height, width) in metres, from values of which each step is this many, or else as ROS has them."""
    if not is_compressed(message):
        if (encoding := encoding_of(message)) not in _DEPTH_TYPES:
            raise InputError(f"{source} has the encoding {encoding!r}, and depth needs 16UC1 or 32FC1.")
        values = _array(message, _DEPTH_TYPES[encoding], message.height, 1, source)[..., 0]
    elif "compresseddepth" in message.format.lower():
        values = _decoded(message.data[_DEPTH_HEADER.size :], source)
        if encoding_of(message) == "32fc1":
            _, scale, offset = _DEPTH_HEADER.unpack_from(message.data)
            values = np.divide(scale, values - offset, out=np.zeros(values.shape), where=values > 0)
    else:
        values = _decoded(message.data, source)
    if values.ndim != 2 or values.dtype == np.uint8:
        raise InputError(f"{source} was compressed as a picture, which lost its depth. Use compressedDepth.")
    return values.astype(np.float32) * np.float32(metres or (MILLIMETRE if values.dtype.kind == "u" else 1))


def _array(message: Any, dtype: str, rows: int, channels: int, source: str) -> np.ndarray:
    """Rows may be padded, and their bytes in either order."""
    stored = np.dtype(dtype).newbyteorder(">" if message.is_bigendian else "<")
    data, used = np.frombuffer(message.data, np.uint8), message.width * channels * stored.itemsize
    if not (rows and 0 < used <= message.step and rows * message.step <= len(data)):
        raise InputError(
            f"{source} holds {len(data)} bytes in rows of {message.step}, which is not a {message.width}×"
            f"{message.height} image in {message.encoding}. Check the camera's driver."
        )
    pixels = np.ascontiguousarray(data[: rows * message.step].reshape(rows, -1)[:, :used]).view(stored)
    return pixels.astype(dtype, copy=False).reshape(rows, -1, channels)


def _decoded(content: Any, source: str) -> np.ndarray:
    if not len(content) or (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise InputError(f"{source} is damaged, or is neither JPEG nor PNG. Use the camera's raw topic.")
    return pixels
