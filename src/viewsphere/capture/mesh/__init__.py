"""Learning from a mesh: its paint, renderings of it from every side, and its symmetries."""
