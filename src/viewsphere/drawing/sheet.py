"""The pages to print: a marker that gives a capture its scale, and a board that calibrates a camera."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from viewsphere.capture.calibration.board import SQUARES, board
from viewsphere.capture.calibration.marker import FAMILIES
from viewsphere.compute.opencv_versions import aruco_dictionary, put_text
from viewsphere.errors import InputError
from viewsphere.io.files import replacing

PX_PER_MM = 12
# The width of A4 and the height of US Letter, so that the page fits both without shrinking.
PAGE_MM = (210, 279)
MARKER_MM, SQUARE_MM = 60, 25


def write_sheet(path: Path) -> None:
    if path.suffix.lower() != ".pdf":
        raise InputError(f"The sheet is a PDF. End its name with .pdf, unlike {path.name}.")
    first, second = (Image.fromarray(page > 127) for page in (marker_page(), board_page()))
    with replacing(path) as file:
        first.save(file, "PDF", save_all=True, append_images=[second], resolution=25.4 * PX_PER_MM, title="viewsphere")


def marker_page() -> np.ndarray:
    marker = aruco_dictionary(FAMILIES[0]).generateImageMarker(7, MARKER_MM * PX_PER_MM)
    page = _page(
        marker,
        f"Print at actual size. The black square should measure {MARKER_MM} mm; use what your ruler says.",
        "Cut along the frame, and lay it flat beside the object, not touching it. Then:",
        f"viewsphere learn mug.mp4 -o mug.vsm --marker {MARKER_MM}mm",
    )
    middle, half = np.array(page.shape[::-1]) // 2, (MARKER_MM // 2 + 12) * PX_PER_MM
    return cv2.rectangle(page, (middle - half).tolist(), (middle + half).tolist(), (0,), 1)


def board_page() -> np.ndarray:
    pattern = board().generateImage((SQUARES[0] * SQUARE_MM * PX_PER_MM, SQUARES[1] * SQUARE_MM * PX_PER_MM))
    return _page(
        pattern,
        "Keep this page flat. Film it from many angles, also near the picture's corners. Then:",
        "viewsphere calibrate board.mp4 -o camera.yml",
    )


def _page(pattern: np.ndarray, *lines: str) -> np.ndarray:
    """Grey (height, width), with the pattern in the middle and the lines at the top."""
    page = np.full((PAGE_MM[1] * PX_PER_MM, PAGE_MM[0] * PX_PER_MM), 255, np.uint8)
    top, left = (np.array(page.shape) - pattern.shape) // 2
    page[top : top + pattern.shape[0], left : left + pattern.shape[1]] = pattern
    for number, line in enumerate(lines):
        put_text(page, line, (18 * PX_PER_MM, (14 + 6 * number) * PX_PER_MM), (0,), 42)
    return page
