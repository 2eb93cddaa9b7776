"""A mesh of the same shape with fewer faces."""

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.geometry.mesh.surface import face_normals, sum_at
from viewsphere.geometry.mesh.triangles import Mesh, has_three_corners


def simplify(mesh: Mesh, face_count: int, tolerance: float = np.inf) -> Mesh:
    """Collapse the edges that change the surface least, by Garland and Heckbert's quadric error.

    It stops short of `face_count` rather than move the surface by more than `tolerance`, in radii.
    """
    vertices, faces = (mesh.vertices - mesh.centre) / mesh.radius, mesh.faces
    quadrics = _quadrics(Mesh(vertices, faces))
    while len(faces) > face_count + 1:
        starts, ends = faces.ravel(), faces[:, [1, 2, 0]].ravel()
        rising = np.flatnonzero(starts < ends)
        edges = np.c_[starts[rising], ends[rising]]
        targets, errors = _best_merges(quadrics, edges)
        cheapest = _least_third(errors)
        areas = np.einsum("nii->n", quadrics[:, :3, :3])[edges[cheapest]].sum(1)
        cheapest = cheapest[errors[cheapest] / areas <= tolerance**2]
        fewer = _collapse(vertices, faces, quadrics, edges[cheapest], targets[cheapest], len(faces) - face_count)
        fewer = fewer[has_three_corners(fewer)]
        if len(fewer) == len(faces):
            break
        faces = fewer
    return Mesh.of_used(vertices * mesh.radius + mesh.centre, faces)


def clustered(mesh: Mesh, cell: float) -> tuple[Mesh, np.ndarray]:
    """The vertices in each cell of a grid merged at their mean, and which faces (n_faces,) are left."""
    x, y, z = ((mesh.vertices - mesh.bounds[0]) / cell).astype(np.int64).T
    merged = np.unique((x * (y.max() + 1) + y) * (z.max() + 1) + z, return_inverse=True)[1]
    faces = merged[mesh.faces]
    kept = has_three_corners(faces)
    return Mesh(sum_at(merged[:, None], mesh.vertices) / np.bincount(merged)[:, None], faces[kept]), kept


def _least_third(errors: np.ndarray) -> np.ndarray:
    """Their indices, in order. Only they are sorted."""
    count = len(errors) // 3
    least = np.flatnonzero(~(errors > np.partition(errors, count)[count]))
    return least[np.argsort(errors[least], kind="stable")[:count]]


def _quadrics(mesh: Mesh) -> np.ndarray:
    """For each vertex (n, 4, 4), the squared distances to the planes of its faces, weighted by their areas."""
    vertices, faces, normals = mesh.vertices, mesh.faces, face_normals(mesh)
    areas = np.maximum(np.linalg.norm(normals, axis=1), 1e-30)
    planes = np.c_[normals, -(normals * vertices[faces[:, 0]]).sum(1)] / np.sqrt(areas)[:, None]
    quadrics = sum_at(faces, (planes[:, :, None] * planes[:, None]).reshape(-1, 16)).reshape(-1, 4, 4)
    # A weak pull to the original vertices keeps triangles well shaped where the surface is flat.
    # On the rim of an open surface it is strong, since no face beyond holds the rim in place.
    pull = np.where(_on_rim(mesh), 10, 1e-3)[:, None] * sum_at(faces, areas[:, None])
    quadrics[:, :3, :3] += pull[:, :, None] * np.eye(3)
    quadrics[:, 3, :3] -= pull * vertices
    quadrics[:, :3, 3] -= pull * vertices
    quadrics[:, 3, 3] += (pull * vertices**2).sum(1)
    return quadrics


def _on_rim(mesh: Mesh) -> np.ndarray:
    """Within a surface, each neighbour of a vertex follows it in one face and comes before it in another."""
    balance = np.roll(mesh.faces, 1, axis=1) - np.roll(mesh.faces, -1, axis=1)
    return np.bincount(mesh.faces.ravel(), balance.ravel()) != 0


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
