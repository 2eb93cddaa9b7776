"""Propose poses, refine them, and decide among the models and "nothing here"."""
