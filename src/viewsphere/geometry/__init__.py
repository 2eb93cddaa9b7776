"""Poses, cameras, meshes, the rasteriser and the least-squares solver."""
