"""STL, as text or binary. It has no agreed way to hold colour."""

import re

import numpy as np

from viewsphere.io.files import read_bytes
from viewsphere.io.meshes.parts import MeshFile, MeshPart

_HEADER_BYTES = 84
_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])


def read_stl(file: MeshFile) -> list[MeshPart]:
    content = read_bytes(file.path)
    # A binary file may start with "solid" too, but its count of faces has a zero byte, which no text has.
    if b"\0" in content[:_HEADER_BYTES]:
        stated = int.from_bytes(content[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
        held = (len(content) - _HEADER_BYTES) // _FACE.itemsize
        if held < stated:
            raise ValueError("it ends too soon")
        file.check_faces(stated or held)  # A program that streams its faces leaves the count at zero.
        corners = np.frombuffer(content, _FACE, stated or held, _HEADER_BYTES)["corners"].reshape(-1, 3)
    else:
        content = content.lower()
        if content.rfind(b"endsolid") <= content.rfind(b"endfacet"):
            raise ValueError("it ends too soon, or is not STL")
        lines = re.findall(rb"\svertex\s+([-+.\d]\S*\s+\S+\s+\S+)", content)
        if len(lines) != 3 * content.count(b"endfacet"):
            raise ValueError("a facet does not have three vertices")
        file.check_faces(len(lines) // 3)
        corners = np.fromstring(b" ".join(lines), sep=" ").reshape(len(lines), 3)
    return [MeshPart(corners.astype(float), np.arange(len(corners)).reshape(-1, 3))]
