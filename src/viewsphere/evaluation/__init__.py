"""Scores on a scene that has true poses."""
