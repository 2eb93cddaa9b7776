"""What a photo's EXIF tags say of its camera."""

from typing import Any

import numpy as np
from PIL import ExifTags

from viewsphere.io.media.pixels import Orientation, Size

FILM_DIAGONAL_MM = 43.27
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
ORIENTATIONS = {
    2: Orientation(mirror_x=True),
    3: Orientation(mirror_x=True, mirror_y=True),
    4: Orientation(mirror_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, mirror_x=True),
    7: Orientation(transpose=True, mirror_x=True, mirror_y=True),
    8: Orientation(transpose=True, mirror_y=True),
}


def focal_length_px(tags: dict[int, Any], size: Size) -> float | None:
    """The focal length that EXIF implies, unless the picture has been cropped since."""

    def number(tag: int) -> float:
        try:
            return float(np.nan_to_num(float(tags.get(tag, 0))))
        except (TypeError, ValueError, ZeroDivisionError):
            return 0.0

    base, diagonal = ExifTags.Base, float(np.hypot(*size))
    original = number(base.ExifImageWidth), number(base.ExifImageHeight)
    if min(original) > 0 and abs(max(original) / min(original) * min(size) / max(size) - 1) > 0.02:
        return None
    focal_px = number(base.FocalLengthIn35mmFilm) / FILM_DIAGONAL_MM * diagonal
    if not focal_px and min(original) > 0:
        unit_mm = _MM_PER_RESOLUTION_UNIT.get(int(number(base.FocalPlaneResolutionUnit)), 25.4)
        focal_px = number(base.FocalLength) * number(base.FocalPlaneXResolution) / unit_mm * max(size) / max(original)
    # From 9 mm to 2,000 mm on film: anything else is a broken tag.
    return focal_px if 0.2 < focal_px / diagonal < 50 else None
