"""From a field on a grid to a closed, smooth mesh with few faces."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.mesh import Mesh

POINTS_A_PART = 3000

Field = Callable[[np.ndarray], np.ndarray]
"""Takes points (n, 3) to their rough distances (n,) from a surface, positive inside."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Points `origin + step * (i, j, k)`."""

    origin: np.ndarray
    step: float
    shape: tuple[int, ...]

    @staticmethod
    def spanning(low: np.ndarray, high: np.ndarray, count: int) -> "Grid":
        """About `count` points that cover a box."""
        step = float(np.cbrt(np.prod(high - low) / count))
        shape = np.ceil((high - low) / step).astype(int) + 1
        return Grid((low + high - (shape - 1) * step) / 2, step, tuple(shape.tolist()))

    def points(self, where: np.ndarray | None = None) -> np.ndarray:
        """All points (n_points, 3) in C order, or those of a boolean volume."""
        flat = np.arange(np.prod(self.shape)) if where is None else np.flatnonzero(where)
        return (self.origin[:, None] + self.step * np.array(np.unravel_index(flat, self.shape))).T

    def evaluate(self, field: Field, where: np.ndarray | None = None) -> np.ndarray:
        """A field's values at the points that `points` gives, in parts that fit the processor's cache."""
        points = self.points(where)
        return np.concatenate(parallel_map(field, np.array_split(points, 1 + len(points) // POINTS_A_PART)))

    def interpolate(self, field: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A field's values at points (n, 3), trilinearly. Beyond the grid, those of its border."""
        place = np.clip((points - self.origin) / self.step, 0, np.array(self.shape) - 1.001).T
        steps = np.array([self.shape[1] * self.shape[2], self.shape[2], 1])
        corners = np.tensordot(steps, np.indices((2, 2, 2)), 1)[..., None]
        values = field.take(corners + steps @ place.astype(int))
        for share in (place % 1).astype(np.float32):
            values = values[0] + share * (values[1] - values[0])
        return values

    def halved(self) -> "Grid":
        return Grid(self.origin, self.step / 2, tuple(2 * length - 1 for length in self.shape))


def interpolate_halves(field: np.ndarray) -> np.ndarray:
    """A field's values on `Grid.halved`."""
    for _ in range(3):
        finer = np.empty((2 * len(field) - 1, *field.shape[1:]), field.dtype)
        finer[::2], finer[1::2] = field, (field[:-1] + field[1:]) / 2
        field = np.moveaxis(finer, 0, 2)
    return np.ascontiguousarray(field)


def blur(field: np.ndarray) -> np.ndarray:
    """The binomial filter (1, 2, 1) / 4 along each axis."""
    field = np.pad(field, 1, "edge")
    for _ in range(3):
        field = np.moveaxis((field[:-2] + field[2:]) / 4 + field[1:-1] / 2, 0, 2)
    return field


def dilate(field: np.ndarray) -> np.ndarray:
    """The maximum over each point's 3×3×3 neighbourhood."""
    field = np.pad(field, 1, "edge")
    for _ in range(3):
        field = np.moveaxis(np.maximum(np.maximum(field[:-2], field[2:]), field[1:-1]), 0, 2)
    return field


def label_parts(solid: np.ndarray) -> np.ndarray:
    """Number the connected parts of a boolean volume from 1. Empty voxels get 0."""
    padded = np.pad(solid, 1)
    steps = np.array(padded.strides) // padded.itemsize
    return _flood(padded.ravel(), np.r_[steps, -steps]).reshape(padded.shape)[1:-1, 1:-1, 1:-1]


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
    a, b, c = mesh.vertices[mesh.faces.T]
    return np.cross(b - a, c - a)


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


def simplify(mesh: Mesh, face_count: int) -> Mesh:
    """Collapse the edges that change the surface least, by Garland and Heckbert's quadric error."""
    vertices, faces = (mesh.vertices - mesh.centre) / mesh.radius, mesh.faces
    normals = face_normals(Mesh(vertices, faces))
    areas = np.maximum(np.linalg.norm(normals, axis=1), 1e-30)
    planes = np.c_[normals, -(normals * vertices[faces[:, 0]]).sum(1)] / np.sqrt(areas)[:, None]
    quadrics = sum_at(faces, (planes[:, :, None] * planes[:, None]).reshape(-1, 16)).reshape(-1, 4, 4)
    # A weak pull to the original vertices keeps triangles well shaped where the surface is flat.
    pull = 1e-3 * sum_at(faces, areas[:, None])
    quadrics[:, :3, :3] += pull[:, :, None] * np.eye(3)
    quadrics[:, 3, :3] -= pull * vertices
    quadrics[:, :3, 3] -= pull * vertices
    quadrics[:, 3, 3] += (pull * vertices**2).sum(1)
    while len(faces) > face_count + 1:
        ends = np.roll(faces, -1, axis=1)
        edges = np.c_[faces[faces < ends], ends[faces < ends]]
        targets, errors = _best_merges(quadrics, edges)
        cheapest = np.argsort(errors, kind="stable")[: len(edges) // 3]
        fewer = _collapse(vertices, faces, quadrics, edges[cheapest], targets[cheapest], len(faces) - face_count)
        fewer = fewer[(fewer != np.roll(fewer, 1, axis=1)).all(1)]
        if len(fewer) == len(faces):
            break
        faces = fewer
    used, faces = np.unique(faces, return_inverse=True)
    return Mesh(vertices[used] * mesh.radius + mesh.centre, faces.reshape(-1, 3))


@kernel
def _flood(solid: np.ndarray, steps: np.ndarray) -> np.ndarray:
    labels, stack, count = np.zeros(len(solid), np.int32), np.empty(len(solid), np.int64), 0
    for seed in range(len(solid)):
        if solid[seed] and not labels[seed]:
            count += 1
            labels[seed], stack[0], height = count, seed, 1
            while height:
                height -= 1
                here = stack[height]
                for step in steps:
                    if solid[here + step] and not labels[here + step]:
                        labels[here + step], stack[height] = count, here + step
                        height += 1
    return labels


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


@kernel
def _best_merges(quadrics: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each edge, the point of least error under the sum of its ends' quadrics, and that error."""
    targets, errors, Q = np.empty((len(edges), 3)), np.empty(len(edges)), np.empty((4, 4))
    for edge in range(len(edges)):
        for i in range(4):
            for j in range(4):
                Q[i, j] = quadrics[edges[edge, 0], i, j] + quadrics[edges[edge, 1], i, j]
        for pivot in range(3):  # Gaussian elimination leaves the least error in the last corner.
            for i in range(pivot + 1, 4):
                factor = Q[i, pivot] / Q[pivot, pivot]
                for j in range(pivot, 4):
                    Q[i, j] -= factor * Q[pivot, j]
        z = -Q[2, 3] / Q[2, 2]
        y = -(Q[1, 3] + Q[1, 2] * z) / Q[1, 1]
        targets[edge, 0], targets[edge, 1], targets[edge, 2] = -(Q[0, 3] + Q[0, 1] * y + Q[0, 2] * z) / Q[0, 0], y, z
        errors[edge] = Q[3, 3]
    return targets, errors


@kernel
def _collapse(
    vertices: np.ndarray, faces: np.ndarray, quadrics: np.ndarray, edges: np.ndarray, targets: np.ndarray, surplus: int
) -> np.ndarray:
    """Collapse edges in order, no two of them neighbours. Moves vertices and quadrics, and returns renumbered faces."""
    first, following = np.full(len(vertices), -1, np.int32), np.full(faces.size, -1, np.int32)
    for corner in range(faces.size):
        vertex = faces[corner // 3, corner % 3]
        following[corner], first[vertex] = first[vertex], corner
    touched, frozen = np.full(len(vertices), -1, np.int32), np.full(len(vertices), 0, np.int32)
    renumbered = faces.copy()
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        if surplus < 2 or frozen[a] or frozen[b]:
            continue
        shared, folds = 0, False
        for end in (a, b):
            corner = first[end]
            while corner >= 0:
                p, q = faces[corner // 3, (corner + 1) % 3], faces[corner // 3, (corner + 2) % 3]
                shared += touched[p] == edge
                touched[p] = edge
                if p != a and p != b and q != a and q != b:
                    # (u × w) · (u × w') by Lagrange's identity: do the normals before and after agree?
                    uu = uw = un = wn = 0.0
                    for k in range(3):
                        u, w = vertices[q, k] - vertices[p, k], vertices[end, k] - vertices[p, k]
                        n = targets[edge, k] - vertices[p, k]
                        uu, uw, un, wn = uu + u * u, uw + u * w, un + u * n, wn + w * n
                    folds |= uu * wn <= uw * un
                corner = following[corner]
        if folds or shared != 2:  # With other shared neighbours, the collapse would pinch the surface.
            continue
        for end in (a, b):
            corner = first[end]
            while corner >= 0:
                frozen[faces[corner // 3, (corner + 1) % 3]] = 1
                renumbered[corner // 3, corner % 3] = a
                corner = following[corner]
        for i in range(4):
            for j in range(4):
                quadrics[a, i, j] += quadrics[b, i, j]
        for k in range(3):
            vertices[a, k] = targets[edge, k]
        surplus -= 2
    return renumbered
