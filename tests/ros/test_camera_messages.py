import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest

from viewsphere import Camera, InputError
from viewsphere.io.ros.camera_info import camera_for
from viewsphere.io.ros.images import depth_of, rgb_of

COLOUR = 200, 120, 40
RGB = np.full((8, 12, 3), COLOUR, np.uint8)
# That colour by BT.601, in video's range.
Y, U, V = 132, 81, 169


def mosaic(order):
    return np.tile(np.uint8([COLOUR["rgb".index(letter)] for letter in order]).reshape(2, 2), (4, 6))


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("rgb8", RGB),
        ("bgr8", RGB[..., ::-1]),
        ("8UC3", RGB[..., ::-1]),
        ("rgba8", np.dstack([RGB, RGB[..., :1]])),
        ("bgra8", np.dstack([RGB[..., ::-1], RGB[..., :1]])),
        ("rgb16", (np.uint16(RGB) * 256).astype(">u2")),
        ("bgr16", np.uint16(RGB[..., ::-1]) * 16),
        *((f"bayer_{order}8", mosaic(order)) for order in ("rggb", "bggr", "gbrg", "grbg")),
        ("bayer_rggb16", np.uint16(mosaic("rggb")) * 4),
        ("yuv422", np.tile(np.uint8([[U, Y], [V, Y]]), (8, 6, 1))),
        ("yuv422_yuy2", np.tile(np.uint8([[Y, U], [Y, V]]), (8, 6, 1))),
    ],
)
def test_every_encoding_gives_the_same_colour(ros2, encoding, pixels):
    np.testing.assert_allclose(rgb_of(ros2.image(pixels, encoding, padding=3), "/a"), RGB.astype(int), atol=2)


def test_grey_planar_and_compressed_images(ros2):
    grey = np.arange(96, dtype=np.uint8).reshape(8, 12)
    np.testing.assert_array_equal(rgb_of(ros2.image(grey, "mono8"), "/a"), np.dstack([grey] * 3))
    planes = np.r_[np.full((8, 12), Y), np.tile([V, U], (4, 6))].astype(np.uint8)
    messages = [replace(ros2.image(planes, "nv21"), height=8)]
    stored = {"jpeg": RGB[..., ::-1], "rgb8; png compressed bgr8": RGB[..., ::-1], "rgb8; png compressed rgb8": RGB}
    for format, pixels in (stored | {"bayer_grbg8; png compressed ": mosaic("grbg")}).items():
        messages.append(ros2.compressed(cv2.imencode(".png" if "png" in format else ".jpg", pixels)[1], format))
    for message in messages:
        np.testing.assert_allclose(rgb_of(message, "/a"), RGB.astype(int), atol=2)


def test_depth_is_in_metres(ros2):
    metres = np.tile([0, 0.5, 1.25, 2], (3, 1))
    whole, inverse = np.uint16(1000 * metres), np.uint16(np.tile([0, 20100, 7980, 4950], (3, 1)))
    packed = {"16UC1": (0, 0, whole), "32FC1": (10100, -100, inverse)}
    messages = [ros2.image(whole.astype(">u2"), "16UC1", padding=2), ros2.image(np.float32(metres), "32FC1")]
    for encoding, (scale, offset, values) in packed.items():
        content = struct.pack("<iff", 0, scale, offset) + cv2.imencode(".png", values)[1].tobytes()
        messages.append(ros2.compressed(content, f"{encoding}; compressedDepth png"))
    for message in messages:
        np.testing.assert_allclose(depth_of(message, "/a"), metres, rtol=1e-6)
    np.testing.assert_allclose(depth_of(messages[0], "/a", 0.01), 10 * metres, rtol=1e-6)


def test_what_cannot_be_decoded_is_named(ros2):
    for read, message, reason in (
        (rgb_of, ros2.image(RGB, "32FC1"), "encoding"),
        (rgb_of, replace(ros2.image(RGB), height=9), "288 bytes"),
        (rgb_of, ros2.image(RGB[:, :5, :2], "yuyv"), "size"),
        (rgb_of, ros2.compressed(b"\0\0\1", "h264"), "raw topic"),
        (depth_of, ros2.image(RGB), "16UC1"),
        (depth_of, ros2.compressed(cv2.imencode(".jpg", RGB)[1], "16UC1; jpeg compressed"), "compressedDepth"),
        (depth_of, ros2.compressed(bytes(30), "16UC1; compressedDepth rvl"), "raw topic"),
    ):
        with pytest.raises(InputError, match=f"/a .*{reason}"):
            read(message, "/a")


def test_a_camera_info_serves_raw_rectified_and_reduced_images(ros1, ros2):
    raw, rectified = Camera(64, 48, 70, 71, 31, 24, (0.1, -0.2)), Camera(64, 48, 66, 67, 32, 23)
    for info in (ros.info(raw, rectified=rectified) for ros in (ros1, ros2)):
        assert camera_for(info, "/direct/image_raw", (64, 48)) == raw
        assert camera_for(info, "/a/image_rect_color/compressed", (32, 24)) == rectified.resized(32, 24)
    assert camera_for(replace(info, k=np.zeros(9)), "/a", (64, 48)) is None
    assert camera_for(ros2.info(rectified, model="Inverse Brown Conrady"), "/a", (64, 48)) == rectified
    assert camera_for(ros2.info(replace(rectified, fisheye=True), model="equidistant"), "/a", (64, 48)).fisheye
    with pytest.raises(InputError, match="--camera"):
        camera_for(ros2.info(raw, model="double_sphere"), "/a", (64, 48))
