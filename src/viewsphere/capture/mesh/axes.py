"""Where an exact shape's axes of symmetry can lie, from the moments of its surface."""

import numpy as np

from viewsphere.geometry.mesh.surface import face_normals
from viewsphere.geometry.mesh.triangles import Mesh

# Enough to place an axis to a tenth of a degree.
_SAMPLES = 100_000


def principal_axes(shape: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """The surface's centroid, and its principal directions (3, 3). Where their moments differ, no other is an axis."""
    corners, areas = shape.vertices[shape.faces], np.linalg.norm(face_normals(shape), axis=1)
    # The middles of a triangle's edges give its second moments exactly.
    middles, weights = (corners + np.roll(corners, 1, axis=1)).reshape(-1, 3) / 2, areas.repeat(3)
    spread = np.cov(middles.T, aweights=weights, bias=True)
    return np.average(middles, axis=0, weights=weights), np.linalg.eigh(spread)[1].T


def cross_axes(shape: Mesh, direction: np.ndarray, point: np.ndarray, order: int) -> np.ndarray:
    """The directions (order, 3) across an axis about which the shape may turn over, as a square plate does.

    They lie evenly about the axis, and the phase of the surface's moment of that order says where the first is.
    """
    areas, rng = np.linalg.norm(face_normals(shape), axis=1), np.random.default_rng(0)
    faces = shape.faces[np.searchsorted(areas.cumsum(), (np.arange(_SAMPLES) + 0.5) / _SAMPLES * areas.sum())]
    points = np.einsum("nc,nck->nk", rng.dirichlet(np.ones(3), _SAMPLES), shape.vertices[faces])
    plane = np.linalg.svd(direction[None])[2][1:]
    moment = (((points - point) @ plane.T @ (1, 1j)) ** order).sum()
    angles = (np.angle(moment) + np.pi * np.arange(order)) / order
    return np.c_[np.cos(angles), np.sin(angles)] @ plane
