"""Meshes with their paint, from the files of CAD tools and scanners."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.mesh.painted import GREY, PaintedMesh
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.io.files import PathLike

STEP_SUFFIXES = (".step", ".stp")
MESH_SUFFIXES = (".obj", ".ply", ".stl", ".glb", ".gltf", *STEP_SUFFIXES)


class _Part(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray
    colours: np.ndarray | None = None
    uv: np.ndarray | None = None
    image: Any = None


def read_mesh(path: PathLike) -> PaintedMesh:
    """All the parts of a file as one mesh, in the file's own frame and unit."""
    import trimesh

    path = Path(path)
    try:
        scene = trimesh.load_scene(path, process=False)
    except Exception as error:
        raise InputError(f"Cannot read {path} as a mesh: {error}. Export it again.") from error
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    parts = [_part(scene.geometry[name], T) for T, name in placed if len(getattr(scene.geometry[name], "faces", ()))]
    if not parts:
        raise InputError(f"{path} has no faces. If it is a point cloud, make a mesh of it first.")
    return _joined(parts, 1.0 if path.suffix.lower() in (".glb", ".gltf") else None)


def _part(geometry: Any, matrix: np.ndarray) -> _Part:
    part = _Part(np.asarray(geometry.vertices) @ matrix[:3, :3].T + matrix[:3, 3], np.asarray(geometry.faces))
    visual = geometry.visual
    if visual.kind == "vertex":
        return part._replace(colours=visual.vertex_colors[part.faces, :3])
    if visual.kind == "face":
        return part._replace(colours=visual.face_colors[:, None, :3])
    if visual.kind != "texture":
        return part
    image = getattr(visual.material, "image", None) or getattr(visual.material, "baseColorTexture", None)
    if image is None or visual.uv is None:
        return part._replace(colours=visual.material.main_color[:3])
    return part._replace(colours=np.full(3, 255), uv=visual.uv[part.faces] * (1, -1) + (0, 1), image=image)


def _joined(parts: list[_Part], metres: float | None) -> PaintedMesh:
    starts = np.cumsum([0] + [len(part.vertices) for part in parts])
    vertices, merged = np.unique(np.concatenate([part.vertices for part in parts]), axis=0, return_inverse=True)
    mesh = Mesh(vertices, merged[np.concatenate([part.faces + n for part, n in zip(parts, starts, strict=False)])])
    if all(part.colours is None for part in parts):
        return PaintedMesh.plain(mesh, metres)
    images = {id(part.image): part.image for part in parts if part.image is not None}
    colours = [np.broadcast_to(GREY if p.colours is None else p.colours, (len(p.faces), 3, 3)) for p in parts]
    uv = [np.broadcast_to(0 if p.uv is None else p.uv, (len(p.faces), 3, 2)) for p in parts]
    texture = [np.full(len(p.faces), -1 if p.image is None else list(images).index(id(p.image))) for p in parts]
    pixels = tuple(np.array(image.convert("RGB")) for image in images.values())
    return PaintedMesh(mesh, np.concatenate(colours), np.concatenate(uv), np.concatenate(texture), pixels, True, metres)
