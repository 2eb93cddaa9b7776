"""Which side of each face is outside, for meshes that are open, inside out or wound at random.

A search draws only the fronts of faces. What cameras all round a mesh can see decides which side that must be.
"""

import numpy as np

from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.surface import face_normals
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import look_at, sphere_directions

# The cameras stand this many radii away, and the radius spans this many pixels.
DISTANCE, RADIUS_PX = 8, 64
# A patch of surface that is this large, in square pixels, and yet never seen, lies inside the object.
HIDDEN_AREA_PX = 50


def facing_outwards(mesh: Mesh) -> tuple[Mesh, np.ndarray]:
    """The mesh with each connected patch wound to show mostly its front, and which faces (n_faces,) lie inside it."""
    patches, reversed_in_patch = _patches(mesh)
    normals = face_normals(mesh)
    front, back = _pixels_seen(mesh, np.where(reversed_in_patch[:, None], -normals, normals), cameras=14)
    areas_px = np.linalg.norm(normals, axis=1) / 2 * (RADIUS_PX / mesh.radius) ** 2
    front, back, area_px = (np.bincount(patches, values)[patches] for values in (front, back, areas_px))
    inside = (front + back == 0) & (area_px > HIDDEN_AREA_PX)
    return _turned_over(mesh, reversed_in_patch ^ (back > front)), inside


def with_backs(mesh: Mesh) -> Mesh:
    """With a second face wherever one can be seen from behind, as the wall of an open box can."""
    # Rounding alone shows a pixel here and there. A face beside an exposed one may be too small to show any.
    exposed = np.zeros(len(mesh.vertices), bool)
    exposed[mesh.faces[_pixels_seen(mesh, face_normals(mesh), cameras=48)[1] > 2]] = True
    return Mesh(mesh.vertices, np.r_[mesh.faces, mesh.faces[exposed[mesh.faces].any(1), ::-1]])


def _turned_over(mesh: Mesh, which: np.ndarray) -> Mesh:
    return Mesh(mesh.vertices, np.where(which[:, None], mesh.faces[:, ::-1], mesh.faces))


def _patches(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Each face's patch, and whether it runs against the patch's first face. Only edges of two faces join them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, starts, ends = len(mesh.faces), mesh.faces.astype(np.int64).ravel(), np.roll(mesh.faces, -1, 1).ravel()
    edges = np.minimum(starts, ends) * len(mesh.vertices) + np.maximum(starts, ends)
    order = np.argsort(edges)
    repeats = np.r_[False, np.diff(edges[order]) == 0, False]
    pairs = np.flatnonzero(repeats[1:-1] & ~repeats[:-2] & ~repeats[2:])
    first, second = order[pairs], order[pairs + 1]
    # The nodes are the two sides of each face. Neighbours that agree run along their edge in opposite directions.
    disagree = starts[first] == starts[second]
    links = (
        np.r_[first // 3, first // 3 + count],
        np.r_[second // 3 + count * disagree, second // 3 + count * ~disagree],
    )
    sides = connected_components(coo_array((np.ones(len(links[0]), bool), links), (2 * count,) * 2), directed=False)[1]
    return np.minimum(sides[:count], sides[count:]), sides[:count] > sides[count:]


def _pixels_seen(mesh: Mesh, normals: np.ndarray, cameras: int) -> np.ndarray:
    """How many pixels show the front, and how many the back, of each face (2, n_faces)."""
    camera = Camera.centred(2 * RADIUS_PX + 4, 2 * RADIUS_PX + 4, DISTANCE * RADIUS_PX)

    def sides_seen(direction: np.ndarray) -> np.ndarray:
        eye = mesh.centre + DISTANCE * mesh.radius * direction
        raster = rasterise(mesh, camera, look_at(eye, mesh.centre))
        faces = raster.face[raster.mask]
        return faces + len(normals) * ((normals[faces] * (eye - mesh.vertices[mesh.faces[faces, 0]])).sum(1) < 0)

    seen = np.concatenate(parallel_map(sides_seen, sphere_directions(cameras)))
    return np.bincount(seen, minlength=2 * len(normals)).reshape(2, -1)
