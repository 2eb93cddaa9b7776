"""Triangle meshes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.errors import InputError
from viewsphere.geometry.pose import sphere_directions


@dataclass(frozen=True, eq=False)
class Mesh(ArrayRecord):
    """Faces run counter-clockwise when seen from outside."""

    vertices: np.ndarray = array("float64", "vertices", 3)
    faces: np.ndarray = array("int32", "faces", 3, indexes="vertices")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.faces) or not self.radius > 0:
            raise InputError("A mesh needs at least one face, and some extent.")

    @staticmethod
    def of_used(vertices: np.ndarray, faces: np.ndarray) -> "Mesh":
        """Without the vertices that no face uses."""
        used = np.zeros(len(vertices), bool)
        used[faces] = True
        return Mesh(vertices[used], (used.cumsum() - 1)[faces])

    @cached_property
    def bounds(self) -> np.ndarray:
        """The lowest and highest corner (2, 3) of the bounding box."""
        return np.array([self.vertices.min(0), self.vertices.max(0)])

    @cached_property
    def centre(self) -> np.ndarray:
        return self.bounds.mean(0)

    @cached_property
    def radius(self) -> float:
        """Of the smallest sphere about `centre` that holds the mesh."""
        return float(np.linalg.norm(self.vertices - self.centre, axis=1).max())

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two vertices, sought among those that are extreme in some direction."""
        # A large mesh takes the directions a few at a time, to bound the memory.
        groups = np.array_split(sphere_directions(256), min(len(self.vertices) // 50_000 + 1, 256))
        extremes = self.vertices[np.unique(np.concatenate([(group @ self.vertices.T).argmax(1) for group in groups]))]
        return float(np.linalg.norm(extremes - extremes[:, None], axis=2).max())
