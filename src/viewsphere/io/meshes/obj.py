"""Wavefront OBJ, with its MTL files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from viewsphere.io.files import read_bytes
from viewsphere.io.meshes.parts import MeshFile, MeshPart, rows_at

# An option of a texture, such as "-s 2 2 1" or "-clamp on", before its file's name.
_OPTION = re.compile(r"-(\w+)\s+((?:(?:[-+]?[.\d]+(?:e[-+]?\d+)?|on|off)\s+)+|\S+\s+)")


@dataclass
class _Material:
    colour: np.ndarray | None = None
    texture: str = ""
    scale: np.ndarray = field(default_factory=lambda: np.ones(2))
    offset: np.ndarray = field(default_factory=lambda: np.zeros(2))


@dataclass
class _Statements:
    """What follows each keyword, as text."""

    v: list[str] = field(default_factory=list)
    vt: list[str] = field(default_factory=list)
    f: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    materials: dict[str, int] = field(default_factory=lambda: {"": 0})
    states: list[tuple[int, int, int]] = field(default_factory=list)
    """At each face: the counts of v and vt so far, from which negative indices count back, and the material."""


def read_obj(file: MeshFile) -> list[MeshPart]:
    statements = _statements(file.path)
    if not (statements.v and statements.f):
        return []
    vertices, vertex_colours = _vertices(statements.v)
    indices, sizes = _corners(statements.f)
    states = np.array(statements.states)
    # OBJ counts from 1, so an absent texture coordinate becomes -1.
    indices = np.where(indices < 0, indices + states[:, :2].repeat(sizes, axis=0), indices - 1)
    triangles, polygons = file.triangles(vertices, indices[:, 0], sizes)
    uv = np.loadtxt([f"{line} 0" for line in statements.vt], usecols=(0, 1), ndmin=2) if statements.vt else None
    materials = _materials(file, statements.libraries) if vertex_colours is None or uv is not None else {}
    if len(materials) == len(statements.materials) == 1:  # Some scanners never select their one material.
        materials[""] = next(iter(materials.values()))
    parts, material_of = [], states[polygons, 2]
    mapped = (indices[triangles, 1] >= 0).all(1) & (uv is not None)
    for name, number in statements.materials.items():
        material, own = materials.get(name, _Material()), material_of == number
        texture = file.paint_file(material.texture) if material.texture and (own & mapped).any() else None
        if texture and uv is not None:
            faces, places = np.moveaxis(indices[triangles[own & mapped]], 2, 0)
            parts.append(
                MeshPart(vertices, faces, None, rows_at(uv, places) * material.scale + material.offset, texture)
            )
            own &= ~mapped
        faces = indices[triangles[own], 0]
        parts.append(MeshPart(vertices, faces, material.colour if vertex_colours is None else vertex_colours[faces]))
    if vertex_colours is not None:
        file.lost_paint.clear()
    return parts


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each keyword and the rest of its line. Names keep their bytes, whatever the encoding."""
    text = read_bytes(path).decode("utf-8-sig", "surrogateescape")
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        words = line.split(None, 1)
        if len(words) == 2:
            yield words[0], words[1]


def _statements(path: Path) -> _Statements:
    found, material = _Statements(), 0
    for keyword, rest in _lines(path):
        if keyword == "f":
            found.f.append(rest.partition("#")[0])
            found.states.append((len(found.v), len(found.vt), material))
        elif keyword == "v":
            found.v.append(rest)
        elif keyword == "vt":
            found.vt.append(rest)
        elif keyword == "usemtl":
            material = found.materials.setdefault(rest.strip(), len(found.materials))
        elif keyword == "mtllib":
            found.libraries.append(rest.strip())
    return found


def _vertices(lines: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """Positions, and the colours that scanners write after them, up to 1 or up to 255."""
    if not all(len(line.partition("#")[0].split()) >= 6 for line in lines):
        return _columns(lines, 3), None
    vertices, colours = np.hsplit(_columns(lines, 6), 2)
    return vertices, colours * (1 if colours.max() > 1.5 else 255)


def _columns(lines: list[str], count: int) -> np.ndarray:
    return np.loadtxt(lines, usecols=range(count), ndmin=2)


def _corners(lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The v and vt (n, 2) of each corner, written v, v/vt, v//vn or v/vt/vn; and the number of corners of each face."""
    text = "\n".join(["", *lines]).replace("//", "/0/").encode("ascii")
    letters = np.frombuffer(text, np.uint8)
    is_gap = (letters <= ord(" ")) | (letters == ord("/"))
    before_numbers = np.flatnonzero(is_gap[:-1] & ~is_gap[1:])
    numbers = np.fromstring(text.replace(b"/", b" "), np.int64, sep=" ")
    if len(numbers) != len(before_numbers):
        raise ValueError("a face holds something other than whole numbers")
    continues = np.r_[letters[before_numbers] == ord("/"), False]
    firsts = np.flatnonzero(~continues[:-1])
    faces = np.searchsorted(np.flatnonzero(letters == ord("\n")), before_numbers[firsts], "right") - 1
    places = np.where(continues[firsts + 1], numbers.take(firsts + 1, mode="clip"), 0)
    return np.c_[numbers[firsts], places], np.bincount(faces, minlength=len(lines))


def _materials(file: MeshFile, libraries: list[str]) -> dict[str, _Material]:
    materials: dict[str, _Material] = {}
    material = _Material()
    for path in (path for names in dict.fromkeys(libraries) for path in _library_paths(file, names)):
        for keyword, rest in _lines(path):
            if keyword.lower() == "newmtl":
                material = materials[rest.strip()] = _Material()
            elif keyword.lower() == "kd" and not rest.startswith(("spectral", "xyz")):
                material.colour = 255 * np.resize(np.array(rest.partition("#")[0].split(), float), 3)
            elif keyword.lower() == "map_kd":
                _read_texture(material, rest, path.parent, file)
    return materials


def _library_paths(file: MeshFile, names: str) -> list[Path]:
    """A space may lie within a name or between two. Files that were renamed together still name the old one."""
    for reading in ([names], re.split(r"(?i)(?<=\.mtl)\s+", names), [f"{file.path.stem}.mtl"]):
        if all(found := [file.beside(name) for name in reading]):
            return list(filter(None, found))
    file.lost_paint.append(f"{names!r} is missing")
    return []


def _read_texture(material: _Material, statement: str, folder: Path, file: MeshFile) -> None:
    while option := _OPTION.match(statement):
        statement = statement[option.end() :]
        if option[1] in ("s", "o"):
            values = np.array(option[2].split()[:2], float)
            (material.scale if option[1] == "s" else material.offset)[: len(values)] = values
    # The name counts from the MTL file's folder, which need not be the mesh's.
    found = MeshFile(folder / file.path.name).beside(statement)
    material.texture = str(found.absolute()) if found else statement.strip()
