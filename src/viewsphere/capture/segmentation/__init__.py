"""The object area: which part of a posed capture is the object, as masks and a shape."""

from viewsphere.capture.segmentation.find import find_object
from viewsphere.capture.segmentation.photo import cut_out_box

__all__ = ["cut_out_box", "find_object"]
