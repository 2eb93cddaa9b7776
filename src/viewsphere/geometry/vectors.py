"""Vectors and colours as tuples of three, inside kernels. Each entry is a number or lanes."""

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Lanes, Triple, total


@inlined
def minus(first: Triple, second: Triple) -> Triple:
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


@inlined
def plus(first: Triple, second: Triple) -> Triple:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@inlined
def times(factor: Lanes, vector: Triple) -> Triple:
    return factor * vector[0], factor * vector[1], factor * vector[2]


@inlined
def dot(first: Triple, second: Triple) -> Lanes:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@inlined
def totals(vector: Triple, factor: float) -> Triple:
    """The sum over the lanes, times a factor."""
    return factor * total(vector[0]), factor * total(vector[1]), factor * total(vector[2])


@inlined
def turned(R: np.ndarray, vector: Triple) -> Triple:
    """R · vector"""
    x, y, z = vector
    return (
        R[0, 0] * x + R[0, 1] * y + R[0, 2] * z,
        R[1, 0] * x + R[1, 1] * y + R[1, 2] * z,
        R[2, 0] * x + R[2, 1] * y + R[2, 2] * z,
    )


@inlined
def turned_back(R: np.ndarray, vector: Triple) -> Triple:
    """Rᵀ · vector"""
    x, y, z = vector
    return (
        R[0, 0] * x + R[1, 0] * y + R[2, 0] * z,
        R[0, 1] * x + R[1, 1] * y + R[2, 1] * z,
        R[0, 2] * x + R[1, 2] * y + R[2, 2] * z,
    )
