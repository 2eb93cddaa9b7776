"""Searching, tracking and fusing whole files, folders and streams."""
