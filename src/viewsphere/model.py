"""What learning returns and recognition reads."""

import unicodedata
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, Literal, TypeVar

import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.errors import InputError, escaped
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.footprint import Footprint
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.symmetry import NO_SYMMETRY, Symmetry

Unit = Literal["m", "diameter"]
"""Metres where the scale is known; otherwise the object's diameter is 1."""

Densities = TypeVar("Densities", bound=ArrayRecord)
MAX_NAME_LENGTH = 255
# With more models than this, an image has candidates for few of them, and the others are best left unread.
LARGE_LIBRARY = 128


@dataclass(frozen=True, eq=False)
class SelfCheck(ArrayRecord):
    """How the model fared on a few views of its own capture, shown without their background."""

    frame: np.ndarray = array("int64", "views")
    held_back: np.ndarray = array("bool", "views")
    """Whether the view was left out of learning. Very sparse captures cannot spare one."""
    passed: np.ndarray = array("bool", "views")
    probability: np.ndarray = array("float32", "views")
    error_deg: np.ndarray = array("float32", "views")
    """Between the rotation found and the capture's, allowing for symmetry; 180 if nothing was found."""
    overlap: np.ndarray = array("float32", "views")
    """The intersection over union of the outlines at the two poses."""


@dataclass(frozen=True, eq=False)
class CutoutCameras(ArrayRecord):
    projections: np.ndarray = array("float64", "cutouts", 3, 4)
    """Each takes a point, in the frame of the densities, to (x z, y z, z) in its cutout."""


@dataclass(frozen=True, eq=False)
class FrameCaptures(ArrayRecord):
    """Which capture each numbered frame is from, where there are several."""

    cutouts: np.ndarray = array("int32", "cutouts")
    check: np.ndarray = array("int32", "views")


@dataclass(frozen=True, eq=False)
class Survey(ArrayRecord):
    """How the object was filmed, in the model's frame and unit. It holds nothing of the room."""

    check: SelfCheck
    path: np.ndarray = array("float32", "steps", 3)
    """Camera positions in the order of the frames, thinned if there are many."""
    capture: np.ndarray = array("int32", "steps")
    """Which capture each position belongs to."""
    viewpoints: np.ndarray = array("float32", "views", 3)
    """The camera position of each view that was learned from."""
    cutouts: np.ndarray = array("uint8", "cutouts", "side", "side", 4)
    """A few small RGBA views. Alpha is the mask, and the pixels outside it are zero."""
    cutout_frame: np.ndarray = array("int64", "cutouts")
    cutout_cameras: CutoutCameras | None = None
    frame_captures: FrameCaptures | None = None


@dataclass(frozen=True, eq=False)
class Model(Generic[Densities]):
    """One learned object. The method that learned it sets the type of `densities`.

    `shape`, `symmetry` and `survey` are in the object's frame, as the user last set it. The densities stay in the
    frame in which they were learned, and `S_object_learned` leads from that to this. Every search works in the unit
    frame, which has the learned axes and the bounding sphere as its unit sphere, so no edit changes what is found.
    """

    name: str
    method: str
    unit: Unit
    shape: Mesh
    densities: Densities = field(repr=False)
    survey: Survey | None = field(default=None, repr=False)
    S_object_learned: Similarity = field(default_factory=Similarity.scaling, repr=False)
    named: bool = field(default=False, repr=False)
    """Whether the user chose the name. If not, the model takes the name of whatever file it is loaded from."""
    symmetry: Symmetry = field(default=NO_SYMMETRY, repr=False)
    light_shape: Mesh | None = field(default=None, repr=False)
    """In the learned frame. It stands in for a given shape that has too many faces to search with."""
    scale_deviation: float = field(default=0.0, repr=False)
    """Of the logarithm of its size in metres. It widens the covariance of every pose."""

    def renamed(self, name: str) -> "Model[Densities]":
        return replace(self, name=checked_name(name), named=True)

    def moved(self, S_new_object: Similarity, unit: Unit | None = None) -> "Model[Densities]":
        """The same object with another origin, axes or scale. Nothing is learned again."""
        survey = self.survey and replace(
            self.survey,
            path=S_new_object.apply(self.survey.path),
            viewpoints=S_new_object.apply(self.survey.viewpoints),
        )
        return replace(
            self,
            unit=unit or self.unit,
            shape=S_new_object.mesh(self.shape),
            symmetry=self.symmetry.moved(S_new_object),
            survey=survey,
            S_object_learned=S_new_object @ self.S_object_learned,
        )

    def footprint(self, camera: Camera, T_camera_object: Pose) -> Footprint:
        S = self.S_object_unit
        return Footprint(self.unit_shape, camera, S.inverse().pose(T_camera_object), float(S.scale))

    @cached_property
    def learned_shape(self) -> Mesh:
        """The shape that the densities were learned with, in their frame."""
        unmoved = np.array_equal(self.S_object_learned.apply(np.eye(4, 3)), np.eye(4, 3))
        return self.light_shape or (self.shape if unmoved else self.S_object_learned.inverse().mesh(self.shape))

    @cached_property
    def unit_shape(self) -> Mesh:
        return unit_mesh(self.learned_shape)

    @cached_property
    def S_object_unit(self) -> Similarity:
        return self.S_object_learned @ unit_frame(self.learned_shape)

    @cached_property
    def unit_symmetry(self) -> Symmetry:
        return self.symmetry.moved(self.S_object_unit.inverse())


def unit_frame(shape: Mesh) -> Similarity:
    """Leads from the frame in which the shape's bounding sphere is the unit sphere, to the shape's own."""
    return Similarity(shape.radius, np.eye(3), shape.centre)


def unit_mesh(shape: Mesh) -> Mesh:
    return Mesh((shape.vertices - shape.centre) / shape.radius, shape.faces)


def checked_name(name: str) -> str:
    """Spaces and joiners of any script are allowed, and so are characters that are newer than this Python."""
    is_blank = all(character.isspace() or unicodedata.category(character) == "Cf" for character in name)
    if is_blank or escaped(name) != name or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"A model's name needs 1 to {MAX_NAME_LENGTH} printable characters, not {name[:40]!r}.")
    return name
