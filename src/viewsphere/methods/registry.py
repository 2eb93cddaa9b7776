"""The methods: each is a preset of features, proposer and refiner. No other code tests a method's name."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from viewsphere.errors import InputError
from viewsphere.methods.interface import Method


@cache
def _from_views(learn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda capture, rng: learn(capture.views, capture.shape, rng)


def _default() -> Method:
    from viewsphere.methods.default.learn.densities import DefaultDensities, learn_default
    from viewsphere.methods.default.learn.extension import EXTENSION
    from viewsphere.methods.default.search import DefaultSearch

    return Method(
        DefaultDensities, learn_default, DefaultSearch, uses_network=True, uses_depth=True, extension=EXTENSION
    )


def _wavelet() -> Method:
    from viewsphere.methods.papers.grzegorzek.density import WaveletDensity, learn_density
    from viewsphere.methods.papers.grzegorzek.search import WaveletSearch

    return Method(WaveletDensity, _from_views(learn_density), lambda models, _: WaveletSearch(models))


def _relational(points_only: bool = False) -> Method:
    from viewsphere.methods.papers.hornegger.density import StructureDensity
    from viewsphere.methods.papers.hornegger.method import RelationalSearch, learn_relational

    return Method(
        StructureDensity,
        _from_views(learn_relational),
        lambda models, _: RelationalSearch(models, points_only=points_only),
    )


METHODS: dict[str, Callable[[], Method]] = {
    "default": _default,
    "wavelet": _wavelet,
    "relational": _relational,
    "relational-points": partial(_relational, points_only=True),
}
"""Each is imported only when it is asked for."""


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose one of {', '.join(METHODS)}.")
    return METHODS[name]()
