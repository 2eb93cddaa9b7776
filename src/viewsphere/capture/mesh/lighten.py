"""Copies of a given mesh with few enough faces to draw often. Lengths are in radii of the mesh."""

from dataclasses import replace

import numpy as np

from viewsphere.capture.shape import FACE_COUNT
from viewsphere.geometry.mesh.painted import PaintedMesh
from viewsphere.geometry.mesh.sides import with_backs
from viewsphere.geometry.mesh.simplify import clustered, simplify
from viewsphere.geometry.mesh.triangles import Mesh

# A mesh with more faces than this has several in each pixel of a view. Its vertices merge within the cell, a pixel.
MAX_DRAWN_FACES, DRAWN_CELL = 150_000, 1 / 64
# An intricate shape keeps more than FACE_COUNT faces rather than move by this, which is a third of a pixel.
TOLERANCE = 0.005
# Loose triangles cannot be simplified, so above this count they are merged in ever larger cells.
MAX_LIGHT_FACES = 4 * FACE_COUNT


def drawable(painted: PaintedMesh) -> PaintedMesh:
    if len(painted.mesh.faces) <= MAX_DRAWN_FACES:
        return painted
    mesh, kept = clustered(painted.mesh, DRAWN_CELL)
    return replace(
        painted, mesh=mesh, colours=painted.colours[kept], uv=painted.uv[kept], texture=painted.texture[kept]
    )


def light_shape(mesh: Mesh, inside: np.ndarray) -> Mesh:
    """What can be seen of a mesh in its unit sphere, with the very same box and radius."""
    light, cell = Mesh(mesh.vertices, mesh.faces[~inside]), DRAWN_CELL
    if len(light.faces) > MAX_DRAWN_FACES:
        light = clustered(light, cell / 2)[0]
    light = simplified = simplify(_each_face_once(light), FACE_COUNT, TOLERANCE)
    while len(light.faces) > MAX_LIGHT_FACES:
        light, cell = _each_face_once(clustered(simplified, cell)[0]), 1.25 * cell
    # Sizes and the unit frame are measured on this shape, and must be those of the given one.
    vertices = np.clip(light.vertices, *mesh.bounds)
    vertices /= np.maximum(np.linalg.norm(vertices, axis=1, keepdims=True), 1)
    extremes = [*mesh.vertices.argmin(0), *mesh.vertices.argmax(0), np.linalg.norm(mesh.vertices, axis=1).argmax()]
    return with_backs(Mesh(np.r_[vertices, mesh.vertices[extremes]], light.faces))


def _each_face_once(mesh: Mesh) -> Mesh:
    """Some programs write both sides of every face."""
    corners = np.sort(mesh.faces)
    order = np.lexsort(corners.T)
    firsts = order[np.r_[True, np.diff(corners[order], axis=0).any(1)]]
    return Mesh.of_used(mesh.vertices, mesh.faces[np.sort(firsts)])
