"""PLY, as text or binary, with colours at its vertices or faces, or with textures as MeshLab writes them."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.io.files import read_bytes
from viewsphere.io.meshes.parts import MeshFile, MeshPart

_OLD_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_UV_NAMES = [("s", "t"), ("u", "v"), ("texture_u", "texture_v")]


class _Property(NamedTuple):
    kind: np.dtype
    count_kind: np.dtype | None
    """Of the length that comes before a list."""


@dataclass
class _Element:
    """A table. In a binary file `data` holds bytes, and in a text file the numbers themselves."""

    rows: int
    properties: dict[str, _Property] = field(default_factory=dict)
    data: np.ndarray = field(init=False)
    starts: np.ndarray = field(init=False)
    counts: np.ndarray = field(init=False)

    def locate(self, data: np.ndarray) -> np.ndarray:
        """Find every value in the data, and return what is left after the table."""
        layout = np.zeros((len(self.properties), 3), np.int64)
        for row, (kind, count_kind) in zip(layout, self.properties.values(), strict=True):
            is_big_endian = count_kind is not None and count_kind.str[0] == ">"
            row[:] = kind.itemsize, 0 if count_kind is None else count_kind.itemsize, is_big_endian
        if data.dtype != np.uint8:
            layout = np.minimum(layout, 1)
        end = -1
        if 0 <= self.rows * max(len(layout), 1) <= len(data):
            self.starts, self.counts, end = _walk(data, layout, self.rows)
        if end < 0:
            raise ValueError("it ends too soon")
        self.data = data
        return data[end:]

    def lengths(self, name: str) -> np.ndarray:
        return self.counts[list(self.properties).index(name)]

    def values(self, name: str) -> np.ndarray:
        """Those of a list come one row after another."""
        kind, counts = self.properties[name].kind, self.lengths(name)
        size = kind.itemsize if self.data.dtype == np.uint8 else 1
        starts = self.starts[list(self.properties).index(name)] - size * (counts.cumsum() - counts)
        places = starts.repeat(counts) + size * np.arange(counts.sum())
        if self.data.dtype != np.uint8:
            return self.data[places]
        return np.lib.stride_tricks.sliding_window_view(self.data, size)[places].view(kind)[:, 0]

    def columns(self, *choices: tuple[str, ...]) -> np.ndarray | None:
        """The first of these sets of properties that the table has, as (rows, n)."""
        names = next((names for names in choices if set(names) <= set(self.properties)), None)
        return None if names is None else np.column_stack([self.values(name) for name in names]).astype(float)

    def colours(self) -> np.ndarray | None:
        for names in [("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b")]:
            if (levels := self.columns(names)) is not None:
                white = 1 if self.properties[names[0]].kind.kind == "f" and levels.max() < 1.5 else 255
                return levels * 255 / (65535 if levels.max() > 255 else white)
        return None


def read_ply(file: MeshFile) -> list[MeshPart]:
    elements, texture_names = _elements(read_bytes(file.path), file)
    if not elements:
        return []
    vertex, face = elements["vertex"], elements["face"]
    vertices = vertex.columns(("x", "y", "z"))
    listed = "vertex_index" if "vertex_index" in face.properties else "vertex_indices"
    if vertices is None or listed not in face.properties:
        raise ValueError("its vertices have no x, y and z, or its faces list no vertices")
    corners = face.values(listed).astype(np.int64)
    triangles, polygons = file.triangles(vertices, corners, face.lengths(listed))
    faces, colours, face_colours = corners[triangles], vertex.colours(), face.colours()
    if face_colours is not None and (colours is None or not np.ptp(colours, axis=0).any()):
        colours = face_colours[polygons, None]
    elif colours is not None:
        colours = colours[faces]
    if "texcoord" in face.properties and (face.lengths("texcoord") == 2 * face.lengths(listed)).all():
        uv = face.values("texcoord").reshape(-1, 2)[triangles]
    else:
        vertex_uv = vertex.columns(*_UV_NAMES)
        uv = None if vertex_uv is None else vertex_uv[faces]
    textures = [] if uv is None else [file.paint_file(name) for name in texture_names]
    if uv is None or not textures or not all(textures):
        if colours is not None:
            file.lost_paint.clear()
        return [MeshPart(vertices, faces, colours)]
    shown = face.values("texnumber")[polygons] if "texnumber" in face.properties else np.zeros(len(faces))
    bare = MeshPart(vertices, faces[(shown < 0) | (shown >= len(textures))])
    return [bare, *(MeshPart(vertices, faces[shown == n], None, uv[shown == n], t) for n, t in enumerate(textures))]


def _elements(content: bytes, file: MeshFile) -> tuple[dict[str, _Element], list[str]]:
    """The tables, or none if there are no faces; and the names of the textures."""
    end = re.search(rb"end_header[ \t]*(\r\n|\n|\r)", content)
    lines = content[: end.start()].decode("utf-8-sig", "surrogateescape").splitlines() if end else []
    if not (end and lines and lines[0].strip() == "ply"):
        raise ValueError("it has no PLY header")
    elements: dict[str, _Element] = {}
    element, order, textures = _Element(0), "=", []
    for line in lines:
        match line.split():
            case ["format", encoding, _]:
                order = _BYTE_ORDERS[encoding]
            case ["comment", keyword, _, *_] if keyword.lower() == "texturefile":
                textures.append(line.split(None, 2)[2])
            case ["element", name, rows]:
                element = elements[name] = _Element(int(rows))
            case ["property", "list", count_kind, kind, name]:
                element.properties[name] = _Property(_kind(kind, order), _kind(count_kind, order))
            case ["property", kind, name]:
                element.properties[name] = _Property(_kind(kind, order), None)
    if not all(name in elements and elements[name].rows for name in ("vertex", "face")):
        return {}, []
    file.check_faces(elements["face"].rows)
    body = content[end.end() :]
    data = np.fromstring(body, sep=" ") if order == "=" else np.frombuffer(body, np.uint8)
    for element in elements.values():
        data = element.locate(data)
    if len(data) and (order == "=" or data.tobytes().strip(b"\0\r\n ")):
        raise ValueError("it holds more than its header declares")
    return elements, textures


def _kind(name: str, order: str) -> np.dtype:
    if not re.fullmatch(r"u?(char|short|int(8|16|32|64)?)|float(32|64)?|double", name):
        raise ValueError(f"it has the unknown type {name!r}")
    return np.dtype(_OLD_TYPES.get(name, name)).newbyteorder(cast(Any, order))


@kernel
def _walk(data: np.ndarray, layout: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each property starts and how many values it has (n_properties, rows), and the end, or -1 if cut short.

    A row of `layout` holds the size of a value, that of a list's length or 0, and whether that is big-endian.
    """
    starts, counts, place = np.empty((len(layout), rows), np.int64), np.empty((len(layout), rows), np.int64), 0
    for row in range(rows):
        for column in range(len(layout)):
            size, count_size, is_big_endian = layout[column, 0], layout[column, 1], layout[column, 2]
            if place + count_size > len(data):
                return starts, counts, -1
            count = 0.0 if count_size else 1.0
            for digit in range(count_size):
                count = 256 * count + data[place + (digit if is_big_endian else count_size - 1 - digit)]
            place += count_size
            if not (count >= 0 and place + count * size <= len(data)):
                return starts, counts, -1
            starts[column, row], counts[column, row] = place, int(count)
            place += int(count) * size
    return starts, counts, place
