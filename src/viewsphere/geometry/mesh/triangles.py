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
        extremes = self.vertices[np.unique((sphere_directions(256) @ self.vertices.T).argmax(1))]
        return float(np.linalg.norm(extremes - extremes[:, None], axis=2).max())
