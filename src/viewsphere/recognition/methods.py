"""The methods: each is a preset of features, proposer and refiner. No other code tests a method's name."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from viewsphere.appearance.wavelet.density import WaveletDensity, learn_density
from viewsphere.arrays import ArrayRecord
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.view import View
from viewsphere.model import Model
from viewsphere.recognition.default import DefaultDensities, DefaultSearch, learn_default
from viewsphere.recognition.hypothesis import Search
from viewsphere.recognition.relational import learn_relational, search_points_only, search_relational
from viewsphere.recognition.wavelet import WaveletSearch
from viewsphere.structure.density import StructureDensity


class Method(NamedTuple):
    densities: type[ArrayRecord]
    """The record that `learn` returns and a model file holds."""
    learn: Callable[[Sequence[View], Mesh, np.random.Generator], Any]
    search: Callable[[Sequence[Model]], Search]


METHODS: dict[str, Method] = {
    "default": Method(DefaultDensities, learn_default, DefaultSearch),
    "wavelet": Method(WaveletDensity, learn_density, WaveletSearch),
    "relational": Method(StructureDensity, learn_relational, search_relational),
    "relational-points": Method(StructureDensity, learn_relational, search_points_only),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose one of {', '.join(METHODS)}.")
    return METHODS[name]
