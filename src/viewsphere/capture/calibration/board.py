"""A camera's calibration, from frames that show a printed ChArUco board."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.frames import Frame
from viewsphere.compute.opencv_versions import FISHEYE_FLAGS, aruco_dictionary
from viewsphere.compute.threads import batched_map
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import rotation_from_vector

SQUARES = (7, 9)
MIN_CORNERS, MIN_VIEWS = 12, 6
# Boards that all face the same way leave the focal length open, however many there are.
MIN_TILT_RANGE_DEG = 20
# A sharp, flat board fits to a few tenths of a pixel in a picture of this diagonal.
MAX_ERROR_PX, AT_DIAGONAL_PX = 1.5, 1500
# Higher terms of the lens are fitted only if the corners reach this share of the way to the picture's corners.
WIDE_REACH = 0.7
SEARCH_PIXELS = 2_100_000


class BoardFit(NamedTuple):
    camera: Camera
    views: int
    error_px: float
    """The root mean square distance between the corners found and their projections."""


class _Corners(NamedTuple):
    on_board: np.ndarray
    """(1, n, 3), in squares."""
    pixels: np.ndarray
    """(1, n, 2), in the full-size frame."""


def board() -> "cv2.aruco.CharucoBoard":
    markers = aruco_dictionary("5X5_50")
    return cv2.aruco.CharucoBoard(SQUARES, 1.0, 0.7, markers)


def calibrate_camera(frames: Iterable[Frame], size: tuple[int, int], fisheye: bool = False) -> BoardFit:
    """Fit all the views, then fit again without those that blur or a rolling shutter has spoiled."""
    views = [corners for corners in batched_map(_find_corners, frames) if corners is not None]
    if len(views) < MIN_VIEWS:
        raise CaptureError(
            f"The board was found in {len(views)} frames, and {MIN_VIEWS} are needed. Film the board from "
            "`viewsphere calibrate --sheet`, closer and more slowly."
        )
    _, errors_px, _ = _fit(views, size, fisheye)
    views = [view for view, error in zip(views, errors_px, strict=True) if error <= 2 * np.median(errors_px)]
    camera, errors_px, normals = _fit(views, size, fisheye)
    error_px = float(np.sqrt(np.mean(errors_px**2)))
    if (normals @ normals.T).min() > np.cos(np.radians(MIN_TILT_RANGE_DEG)):
        raise CaptureError("The board faces the same way in every frame. Tilt it left, right, up and down as you film.")
    if not error_px <= MAX_ERROR_PX * max(1, np.hypot(*size) / AT_DIAGONAL_PX):
        raise CaptureError(
            f"The board fits no one camera (error {error_px:.1f} px). Keep it flat, turn zoom and stabilisation off, "
            f"and {'leave out' if fisheye else 'add'} --fisheye if the lens is {'not ' if fisheye else ''}one."
        )
    return BoardFit(camera, len(views), error_px)


def _find_corners(frame: Frame) -> _Corners | None:
    width, height = frame.size
    scale = min(1, (SEARCH_PIXELS / (width * height)) ** 0.5)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    pattern = board()
    pixels, ids, _, _ = cv2.aruco.CharucoDetector(pattern).detectBoard(frame.grey(size))
    if ids is None or len(ids) < MIN_CORNERS or pattern.checkCharucoCornersCollinear(ids):
        return None
    full_size = (pixels.reshape(1, -1, 2) + 0.5) * np.divide(frame.size, size) - 0.5
    on_board = np.reshape(pattern.getChessboardCorners(), (-1, 3))[ids.ravel().astype(int)][None]
    return _Corners(on_board.astype(np.float32), full_size.astype(np.float32))


def _fit(views: list[_Corners], size: tuple[int, int], fisheye: bool) -> tuple[Camera, np.ndarray, np.ndarray]:
    """The camera, each view's error, and the board's normal (n_views, 3) in each."""
    on_board, pixels = [view.on_board for view in views], [view.pixels for view in views]
    reach = np.linalg.norm(np.concatenate(pixels, 1) - np.divide(size, 2), axis=2).max() / (np.hypot(*size) / 2)
    named = FISHEYE_FLAGS if fisheye else cv2
    flags = named.CALIB_FIX_K3 | (0 if reach > WIDE_REACH else named.CALIB_FIX_K2)
    try:
        if fisheye:
            flags |= named.CALIB_FIX_K4 | named.CALIB_FIX_SKEW | named.CALIB_RECOMPUTE_EXTRINSIC
            on_board, pixels = ([array.astype(float) for array in arrays] for arrays in (on_board, pixels))
            _, K, D, turns, shifts = cv2.fisheye.calibrate(on_board, pixels, size, np.eye(3), np.zeros(4), flags=flags)
        else:
            _, K, D, turns, shifts = cv2.calibrateCamera(on_board, pixels, size, np.eye(3), np.zeros(5), flags=flags)
        camera = Camera(*size, K[0, 0], K[1, 1], K[0, 2], K[1, 2], tuple(np.ravel(D)), fisheye)
    except (cv2.error, ValueError) as error:
        raise CaptureError(
            "The frames fit no camera. Film the board from more angles, all over the picture."
        ) from error
    rotations = np.array([rotation_from_vector(turn) for turn in turns])
    errors_px = [
        np.sqrt(2 * np.mean((camera.project(view.on_board @ rotation.T + shift.ravel())[0] - view.pixels) ** 2))
        for view, rotation, shift in zip(views, rotations, shifts, strict=True)
    ]
    return camera, np.array(errors_px), rotations[:, :, 2]
