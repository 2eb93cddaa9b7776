"""A flat object: cut out of its photos, which are then drawn as seen from all over its front."""

from viewsphere.capture.flat.capture import capture_flat

__all__ = ["capture_flat"]
