"""The parts of side_by_side.py. docs/benchmarks.md describes the data and defines the figures."""
