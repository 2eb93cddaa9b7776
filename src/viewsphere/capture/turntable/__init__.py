"""Pictures in equal steps over one turn: masks from the backdrop, and poses from the masks."""

from viewsphere.capture.turntable.capture import capture_turntable

__all__ = ["capture_turntable"]
