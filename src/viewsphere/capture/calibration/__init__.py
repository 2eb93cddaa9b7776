"""Printed patterns: a board that calibrates a camera, and a marker that gives a capture its scale."""
