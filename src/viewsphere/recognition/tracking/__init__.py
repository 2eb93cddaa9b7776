"""Seeking objects where they are expected: by the frames before, or by other cameras."""
