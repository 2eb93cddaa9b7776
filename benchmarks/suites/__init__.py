"""The parts of side_by_side.py. docs/side-by-side.md describes the data and defines the figures."""
