"""Whole jobs that join the stages."""
