"""Structure from motion: a pose for every frame of a video or photo of a folder."""

from viewsphere.capture.sfm.pipeline import reconstruct

__all__ = ["reconstruct"]
