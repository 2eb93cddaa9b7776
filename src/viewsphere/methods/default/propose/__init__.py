"""Rough poses from templates of cell features."""
