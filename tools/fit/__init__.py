"""Fits every weight of the default method. docs/fitting.md describes it."""
