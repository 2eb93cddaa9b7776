"""The names that OpenCV, ROS, Kalibr, COLMAP and nerfstudio give to models of a lens."""

import re
from enum import Enum


class LensKind(Enum):
    """Each value matches the letters and digits of the kind's names. The first kind that matches counts."""

    FISHEYE = "(pinhole|opencv|simple|radial|simpleradial)?(fisheye|equi(distant)?)|kannalabrandt[48]?|kb4"
    RATIONAL = "fullopencv|rationalpolynomial"
    RADIAL = "(simple)?radial|plumbbob|radtan|radialtangential|brownconrady"
    PERSPECTIVE = "(simple)?pinhole|opencv|perspective|none"
    """Tools also write these for the projection alone, beside a fisheye's distortion."""
    FOREIGN = (
        "mei|e?ucm|ds|fov|"
        ".*(fisheye|equirect|equisolid|omni(?!vision)|ortho|spher|pano|theta|kannala|scaramuzza|brownconrady).*"
    )
    """No `Camera` describes it."""


def lens_kind(name: object) -> LensKind | None:
    """None for what is not known as a lens's model, such as a product's name."""
    letters = re.sub(r"^cameratype|[^a-z0-9]", "", str(name).lower())
    return next((kind for kind in LensKind if re.fullmatch(kind.value, letters)), None)
