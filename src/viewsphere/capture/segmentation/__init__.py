"""The object area: which part of a posed capture is the object, as masks and a shape."""

from viewsphere.capture.segmentation.find import find_object

__all__ = ["find_object"]
