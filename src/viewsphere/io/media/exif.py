"""What a file's tags say of its camera, and how far that can be trusted."""

import math
from typing import Any, NamedTuple

from PIL import ExifTags

from viewsphere.geometry.camera import FOCAL_DEVIATION, Camera
from viewsphere.io.media.pixels import Size

FILM_DIAGONAL_MM = 43.27
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
# Long side to short, as cameras offer them. Phones also fill their screens, at 18:9 to 21:9.
_CAMERA_PROPORTIONS, _SCREEN_PROPORTIONS = (1, 5 / 4, 4 / 3, 3 / 2, 16 / 9), (1.98, 2.35)
# What a crop kept is not recorded. It is taken to have enlarged the picture this much.
USUAL_CROP = 1.3
# Stabilisation crops a video by about a tenth, which its tag may or may not include.
VIDEO_DOUBT = 0.1
# From this deviation on, a focal length counts as assumed.
GUESS = 0.15
# The diagonals of APS-C and Four Thirds sensors, and the least of a full frame.
APS_C_MM, FOUR_THIRDS_MM, FULL_FRAME_MM = (26.3, 28.6), 21.6, 42.0
# Few photos are taken with a shorter equivalent.
WIDEST_MM = 16
# Photos are seldom reduced to a longer side.
REDUCED_PX = 4096


class _Focal(NamedTuple):
    focal: float
    """As a share of the picture's diagonal."""
    doubt: float = 0.0
    """The deviation of its logarithm."""

    def times(self, factor: float, doubt: float) -> "_Focal":
        return _Focal(self.focal * factor, math.hypot(self.doubt, doubt))

    def perhaps_times(self, factor: float) -> "_Focal":
        """Half way, so that both possibilities lie one deviation off."""
        return self.times(math.sqrt(factor), math.log(factor) / 2)

    def camera(self, size: Size) -> Camera | None:
        # From 9 mm to 2,000 mm on film: anything else is a broken tag.
        if not 0.2 < self.focal < 50:
            return None
        origin: Any = "exif" if self.doubt < GUESS else "assumed"
        return Camera.centred(*size, self.focal * math.hypot(*size), origin, self.doubt)


def photo_camera(tags: dict[int, Any], make: object, size: Size) -> Camera | None:
    """For a picture of this size, from the tags of its EXIF directory."""
    recorded = _number(tags, "ExifImageWidth"), _number(tags, "ExifImageHeight")
    if equivalent_mm := _number(tags, "FocalLengthIn35mmFilm"):
        lens = _from_equivalent(equivalent_mm, _number(tags, "FocalLength"), size)
    else:
        lens = _from_focal_plane(tags, recorded if all(recorded) else size, size)
    # Apple's equivalent includes a digital zoom. Other makers' include all of it, some or none.
    if (zoom := _number(tags, "DigitalZoomRatio")) > 1 and not (equivalent_mm and make == "Apple"):
        lens = lens.perhaps_times(zoom)
    reshaped = all(recorded) and not _has_proportions(size, max(recorded) / min(recorded))
    return (_cropped(lens) if reshaped or not _is_camera_shape(size) else lens).camera(size)


def video_camera(equivalent_mm: float, size: Size) -> Camera | None:
    """For a phone's video, from the 35 mm equivalent that it states."""
    lens = _Focal(_from_equivalent(equivalent_mm, 0, size).focal, VIDEO_DOUBT)
    return (lens if _is_camera_shape(size) else _cropped(lens)).camera(size)


def _number(tags: dict[int, Any], name: str) -> float:
    """Zero for a tag that is absent or broken."""
    try:
        value = float(tags.get(ExifTags.Base[name], 0))
    except (TypeError, ValueError, ZeroDivisionError):
        return 0.0
    return value if 1e-6 < value < 1e9 else 0.0


def _from_equivalent(equivalent_mm: float, focal_mm: float, size: Size) -> _Focal:
    """It is stated for the whole sensor, of which a wide or square picture is a part. A few makers restate it."""
    crop_factor = equivalent_mm / focal_mm if focal_mm else math.nan
    # Full-frame and APS-C sensors are 3:2, and so are the one-inch ones of cameras. The rest are 4:3.
    is_small_or_four_thirds = crop_factor > 3.2 or 1.9 < crop_factor < 2.1
    is_wide = 0.9 < crop_factor < 1.8 or (_has_proportions(size, 3 / 2) and not is_small_or_four_thirds)
    zoom = _zoom_within((3, 2) if is_wide else (4, 3), size)
    return _Focal(equivalent_mm / FILM_DIAGONAL_MM).times(zoom, math.log(zoom) / 2)


def _from_focal_plane(tags: dict[int, Any], recorded: tuple[float, float], size: Size) -> _Focal:
    """The pixels a millimetre are those of the original, whose size a tool may have overwritten as it reduced it."""
    unit_mm = _MM_PER_RESOLUTION_UNIT.get(int(_number(tags, "FocalPlaneResolutionUnit")), 25.4)
    focal_mm, px_per_mm = _number(tags, "FocalLength"), _number(tags, "FocalPlaneXResolution") / unit_mm
    if not (focal_mm and px_per_mm):
        return _Focal(0)
    original = _original_size(tags)
    shape = original or recorded
    diagonal_mm = math.hypot(*shape) / px_per_mm
    lens = _Focal(focal_mm / diagonal_mm * _zoom_within(shape, size))
    if original:
        return lens
    is_unreduced = max(recorded) > REDUCED_PX or max(recorded) > max(size)
    if diagonal_mm > FULL_FRAME_MM or (is_unreduced and APS_C_MM[0] < diagonal_mm < APS_C_MM[1]):
        return lens
    # The sensor is at least this large, and at most the largest of its shape that suits the lens.
    is_four_thirds = _has_proportions(recorded, 4 / 3)
    most_mm = min(FOUR_THIRDS_MM if is_four_thirds else FILM_DIAGONAL_MM, FILM_DIAGONAL_MM * focal_mm / WIDEST_MM)
    least_mm = diagonal_mm if is_four_thirds else max(diagonal_mm, min(APS_C_MM[0], most_mm))
    lens = lens.times(diagonal_mm / least_mm, 0).perhaps_times(min(least_mm / most_mm, 1))
    return lens._replace(doubt=max(lens.doubt, GUESS))


def _original_size(tags: dict[int, Any]) -> Size | None:
    """Canon writes each resolution as a fraction: a thousand times the pixels, over thousandths of an inch."""
    fractions = [tags.get(ExifTags.Base[f"FocalPlane{axis}Resolution"]) for axis in "XY"]
    (x, width), (y, height) = ((getattr(one, "numerator", 0), getattr(one, "denominator", 0)) for one in fractions)
    is_such = x % 1000 == y % 1000 == 0 and min(x, y) >= 480_000 and 60 < height < width < 1500
    if not (is_such and any(_has_proportions((x, y), ratio) for ratio in (3 / 2, 4 / 3))):
        return None
    # Some tools cancel the fractions, which leaves those of a sensor of half the size or less.
    is_uncancelled = math.gcd(x, width) * math.gcd(y, height) > 1 or 0.0254 * math.hypot(width, height) > APS_C_MM[0]
    return (x // 1000, y // 1000) if is_uncancelled else None


def _cropped(lens: _Focal) -> _Focal:
    return lens.times(USUAL_CROP, FOCAL_DEVIATION["assumed"])


def _zoom_within(whole: tuple[float, float], size: Size) -> float:
    """The whole's diagonal, over that of its largest part of this size's proportions."""
    scale = min(max(whole) / max(size), min(whole) / min(size))
    return math.hypot(*whole) / (scale * math.hypot(*size))


def _has_proportions(size: tuple[float, float], ratio: float) -> bool:
    return abs(max(size) / min(size) / ratio - 1) <= 0.02


def _is_camera_shape(size: Size) -> bool:
    fills_screen = _SCREEN_PROPORTIONS[0] < max(size) / min(size) < _SCREEN_PROPORTIONS[1]
    return fills_screen or any(_has_proportions(size, ratio) for ratio in _CAMERA_PROPORTIONS)
