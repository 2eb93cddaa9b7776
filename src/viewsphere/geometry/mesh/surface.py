"""From a field on a grid to a closed, smooth mesh."""

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.mesh.grid import Grid
from viewsphere.geometry.mesh.triangles import Mesh

# The corners of this many stay in the processor's cache.
_FACES_AT_ONCE = 8192


def extract_surface(field: np.ndarray, grid: Grid) -> Mesh:
    """The closed surface around the positive part of a field, by Gibson's surface nets.

    Each cell that the surface passes gets a vertex at the mean of the crossings on its edges, and each crossed edge
    gets a quadrilateral that joins the four cells around it.
    """
    field = np.pad(field, 1, constant_values=-np.abs(field).max())
    steps = np.array([field.shape[1] * field.shape[2], field.shape[2], 1])
    values = _without_saddles(field.ravel(), steps)
    solid = values > 0
    quads, crossings = [], []
    for axis in range(3):
        along, u, v = np.roll(steps, -axis)
        start = np.flatnonzero(solid[:-along] != solid[along:])
        crossing = np.column_stack(np.unravel_index(start, field.shape)).astype(float)
        crossing[:, axis] += values[start] / (values[start] - values[start + along])
        cells = start[:, None] - (u + v, v, 0, u)
        quads.append(np.where(solid[start, None], cells, cells[:, ::-1]))
        crossings.append(crossing)
    corners = np.unique(np.concatenate(quads), return_inverse=True)[1].reshape(-1, 4)
    vertices = sum_at(corners, np.concatenate(crossings)) / np.bincount(corners.ravel())[:, None]
    return Mesh(grid.origin + grid.step * (vertices - 1), np.r_[corners[:, :3], corners[:, [0, 2, 3]]])


def _without_saddles(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Fill the squares of the grid whose solid corners are opposite. There, four faces would share an edge."""
    for _ in range(8):
        solid, saddles = values > 0, []
        for u, v in zip(steps, np.roll(steps, 1), strict=True):
            a, b, c, d = (solid[step : len(solid) - u - v + step] for step in (0, u, v, u + v))
            saddles.append(np.flatnonzero((a != b) & (a == d) & (b == c))[:, None] + (0, u, v, u + v))
        corners = np.concatenate(saddles)
        if not len(corners):
            break
        values[corners] = np.maximum(values[corners], 1e-3 * np.abs(values[corners]).max(1, keepdims=True))
    return values


def sum_at(corners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add each row of values (n, k) to the vertices in that row of corners (n, m). Returns (n_vertices, k)."""
    flat = corners.ravel().astype(np.intp)
    return np.column_stack([np.bincount(flat, np.repeat(column, corners.shape[1])) for column in values.T])


def face_normals(mesh: Mesh) -> np.ndarray:
    """Outward (n_faces, 3), and twice as long as each face's area."""
    normals = np.empty(mesh.faces.shape)
    for start in range(0, len(normals), _FACES_AT_ONCE):
        a, b, c = mesh.vertices.take(mesh.faces[start : start + _FACES_AT_ONCE].T, axis=0)
        normals[start : start + _FACES_AT_ONCE] = np.cross(b - a, c - a)
    return normals


def vertex_normals(mesh: Mesh) -> np.ndarray:
    normals = sum_at(mesh.faces, face_normals(mesh))
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)


def diffuse(mesh: Mesh, values: np.ndarray, rounds: int) -> np.ndarray:
    """Replace values (n_vertices, k) by their mean over the faces around each vertex, repeatedly."""
    return _diffuse(mesh.faces, np.array(values, np.float64, order="C"), rounds)


def smooth(mesh: Mesh, rounds: int) -> Mesh:
    """Remove ripples. Adding back the smoothed difference (Tukey's twicing) keeps the shape from shrinking."""
    smoothed = diffuse(mesh, mesh.vertices, rounds)
    return Mesh(smoothed + diffuse(mesh, mesh.vertices - smoothed, rounds), mesh.faces)


@kernel
def _diffuse(faces: np.ndarray, values: np.ndarray, rounds: int) -> np.ndarray:
    for _ in range(rounds):
        sums, counts = np.zeros(values.shape), np.zeros(len(values))
        for face in range(len(faces)):
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            counts[a], counts[b], counts[c] = counts[a] + 3, counts[b] + 3, counts[c] + 3
            for k in range(values.shape[1]):
                total = values[a, k] + values[b, k] + values[c, k]
                sums[a, k], sums[b, k], sums[c, k] = sums[a, k] + total, sums[b, k] + total, sums[c, k] + total
        for vertex in range(len(values)):
            for k in range(values.shape[1]):
                values[vertex, k] = sums[vertex, k] / counts[vertex]
    return values
