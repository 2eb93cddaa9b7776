"""Fitting weights/depth.json. It runs alone, on the colour weights that are installed."""
