"""From frames to posed, masked views and a shape."""
