"""The object area: which part of a posed capture is the object, as masks and a shape."""

from viewsphere.capture.segmentation.find import find_object
from viewsphere.capture.segmentation.frame import ObjectArea

__all__ = ["ObjectArea", "find_object"]
