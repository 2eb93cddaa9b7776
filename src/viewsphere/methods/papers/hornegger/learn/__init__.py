"""Expectation maximisation of the structure density."""
