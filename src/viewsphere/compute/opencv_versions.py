"""All that differs between OpenCV 5 and the OpenCV 4 that goes with ROS 2 Jazzy's NumPy."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np

from viewsphere.errors import InputError

RELEASE = tuple(map(int, cv2.__version__.split(".")[:2]))
# OpenCV 4 draws only ASCII, in a font of strokes that is about this many pixels high at a scale of 1.
HAS_FONTS, _STROKE_FONT_PX = RELEASE >= (5, 0), 32
BUILT_IN = "sans"
# In OpenCV 4 they have the names of the pinhole's, and other values.
FISHEYE_FLAGS: Any = cv2 if RELEASE >= (5, 0) else cv2.fisheye


def put_text(
    canvas: np.ndarray, text: str, start: tuple[int, int], colour: Sequence[int], size: int, font: str = BUILT_IN
) -> None:
    """From the left end of the baseline."""
    if HAS_FONTS:
        cv2.putText(canvas, text, start, colour, face(font), size)
    else:
        cv2.putText(
            canvas, text, start, cv2.FONT_HERSHEY_SIMPLEX, size / _STROKE_FONT_PX, colour, _stroke(size), cv2.LINE_AA
        )


def text_width(text: str, size: int, font: str) -> int:
    if HAS_FONTS:
        return cv2.getTextSize((0, 0), text, (0, size), face(font), size)[2]
    return cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size / _STROKE_FONT_PX, _stroke(size))[0][0]


@cache
def face(font: str) -> "cv2.FontFace":
    """It holds the whole file, so only a font with a wanted character is opened."""
    return cv2.FontFace(font)


def _stroke(size: int) -> int:
    return size // 16 or 1


def aruco_dictionary(name: str) -> Any:
    if RELEASE < (4, 11):
        raise InputError(
            f"Markers and calibration boards need OpenCV 4.11 or later, and this is {cv2.__version__}. "
            'Run: pip install "opencv-python-headless>=4.11"'
        )
    return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{name}"))


def detect_markers(grey: np.ndarray, families: Sequence[str]) -> list[tuple[tuple[int, int], np.ndarray]]:
    """Each marker's family and id, and its corners (4, 2)."""
    dictionaries = list(map(aruco_dictionary, families))
    if RELEASE >= (4, 12):
        quads, ids, _, kinds = cv2.aruco.ArucoDetector(dictionaries).detectMarkersMultiDict(grey)
        found = [(int(kinds.flat[n]), int(ids.flat[n]), quad) for n, quad in enumerate(quads)]
    else:
        passes = [cv2.aruco.ArucoDetector(one).detectMarkers(grey) for one in dictionaries]
        found = [
            (kind, int(ids.flat[n]), quad)
            for kind, (quads, ids, _) in enumerate(passes)
            for n, quad in enumerate(quads)
        ]
    return [((kind, number), quad.reshape(4, 2).astype(float)) for kind, number, quad in found]


def without_polishing(options: Any) -> None:
    """Of `cv2.UsacParams`. Early releases cannot leave it out, and only take longer."""
    if hasattr(options, "final_polisher"):
        options.final_polisher = cv2.NONE_POLISHER


def undistorted(pixels: np.ndarray, matrix: np.ndarray, coefficients: np.ndarray, criteria: tuple) -> np.ndarray:
    """`cv2.undistortPoints`, with criteria for its iterations."""
    if RELEASE >= (5, 0):
        return cv2.undistortPoints(pixels, matrix, coefficients, criteria=criteria)
    return vars(cv2)["undistortPointsIter"](pixels, matrix, coefficients, None, None, criteria)


def looked_up(levels: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`cv2.LUT`, for 16-bit levels."""
    return cv2.LUT(levels, table) if RELEASE >= (5, 0) else table.take(levels)
