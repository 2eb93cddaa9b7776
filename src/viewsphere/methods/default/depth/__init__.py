"""Depth as a cue: it fixes the scale, proposes by shape, pulls on the pose, and adds its evidence to the colours'."""
