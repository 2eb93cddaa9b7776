"""What learning returns and recognition reads."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from viewsphere.arrays import ArrayRecord
from viewsphere.geometry.mesh import Mesh

Unit = Literal["m", "diameter"]
"""Metres where the scale is known; otherwise the object's diameter is 1."""

Densities = TypeVar("Densities", bound=ArrayRecord)


@dataclass(frozen=True, eq=False)
class Model(Generic[Densities]):
    """One learned object. The method that learned it sets the type of `densities`."""

    name: str
    method: str
    unit: Unit
    shape: Mesh
    densities: Densities
