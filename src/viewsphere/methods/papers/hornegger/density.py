"""Hornegger's model density, for a relation among any number of features, with a background."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.arrays import ArrayRecord, array
from viewsphere.errors import InputError
from viewsphere.methods.papers.hornegger.normals import assign, project_features, viewing_directions

# A relation is a dense array. This allows 2,000 points with pairs, 158 with triples and 44 with quadruples.
MAX_TUPLES = 4_000_000


@dataclass(frozen=True, eq=False, init=False)
class ObservedPoints:
    """One image's points (m, 2), and whether each tuple of them satisfies the relation.

    That indicator is Hornegger's eq. 4, and its array is Hornegger's eq. 5.

    `relation` is a boolean array with q ≥ 2 axes of length m, or a function of q = `arity` points that fills one.
    It need not be symmetric. Tuples that repeat a point are ignored. Without it, no two points are related.
    """

    points: np.ndarray
    relation: np.ndarray

    def __init__(
        self, points: ArrayLike, relation: ArrayLike | Callable[..., bool] | None = None, arity: int = 2
    ) -> None:
        points = np.array(points, np.float64, order="C")
        points = points if points.size else points.reshape(0, 2)
        if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
            raise InputError(f"Points must be finite and have the shape (m, 2); these have the shape {points.shape}.")
        if relation is None or callable(relation):
            check_tuple_count(len(points), arity)
            values = np.zeros((len(points),) * arity, bool)
            if relation is not None:
                for members in permutations(range(len(points)), arity):
                    values[members] = relation(*points[list(members)])
        else:
            values = np.asarray(relation)
        if values.ndim < 2 or set(values.shape) != {len(points)} or not ((values == 0) | (values == 1)).all():
            raise InputError(
                f"A relation must hold only 0 and 1, on two or more axes of length {len(points)}, the number of "
                f"points. This one has the shape {values.shape}."
            )
        check_tuple_count(len(points), values.ndim)
        object.__setattr__(self, "points", points)
        object.__setattr__(self, "relation", values.astype(bool) & distinct_tuples(len(points), values.ndim))

    @property
    def arity(self) -> int:
        return self.relation.ndim

    @property
    def repeats(self) -> int:
        """How many tuples hold any one point, which is how often the model density counts it."""
        return self.arity * math.perm(max(len(self.points) - 1, 0), self.arity - 1)

    def background_density(self, noise: float) -> float:
        """Uniform over the points' bounding box, widened so that one point or one row of them has an area."""
        return float(1 / np.prod(np.ptp(self.points, axis=0) + 20 * noise)) if len(self.points) else 1.0

    def subset(self, kept: np.ndarray) -> "ObservedPoints":
        """The points with these indices, in this order."""
        return ObservedPoints(self.points[kept], self.relation[np.ix_(*[kept] * self.arity)])


@dataclass(frozen=True, eq=False)
class StructureDensity(ArrayRecord):
    """The parameters B of the model density. The components are the features, followed by the background."""

    means: np.ndarray = array("float64", "features", 3)
    covariances: np.ndarray = array("float64", "features", 3, 3)
    directions: np.ndarray = array("float64", "directions", 3)
    """Unit vectors from `centre` to the camera. A view takes the rates of the nearest."""
    rates: np.ndarray = array("float64", "directions", "components")
    """How many points each component gives in a view. Divided by their sum, they are the probabilities p(l)."""
    relations: np.ndarray = array("float64", "tuples")
    """p(v = 1 | l₁ … l_q) for every tuple of components, flattened."""
    centre: np.ndarray = array("float64", 3)
    noise: np.ndarray = array("float64")
    """The standard deviation that measuring adds to an image point."""
    reach: np.ndarray = array("float64")
    """The angle from the nearest direction beyond which the object is not sought."""
    nearness: np.ndarray = array("float64")
    """One over the usual distance of the learning cameras; 0 under affine maps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        components = len(self.means) + 1
        if components < 2 or not len(self.rates) or self.rates.shape[1] != components:
            raise InputError("A structure density needs a feature, a direction, and a rate for every component.")
        if len(self.relations) < components**2 or len(self.relations) != components**self.arity:
            raise InputError("A structure density needs a relation probability for every tuple of its components.")
        if self.rates.min() < 0 or self.rates[:, -1].min() <= 0 or self.noise <= 0:
            raise InputError("A structure density needs rates from 0 up, and a positive background and noise.")
        if self.relations.min() <= 0 or self.relations.max() >= 1:
            raise InputError("A structure density's relation probabilities must lie strictly between 0 and 1.")

    @property
    def arity(self) -> int:
        return round(math.log(len(self.relations), len(self.means) + 1))

    @property
    def relation_table(self) -> np.ndarray:
        """`relations` with one axis for each member of the tuple."""
        return self.relations.reshape((len(self.means) + 1,) * self.arity)

    @cached_property
    def radius(self) -> float:
        return max(float(np.linalg.norm(self.means - self.centre, axis=1).max()), 1e-12)

    def nearest_directions(self, projections: np.ndarray) -> np.ndarray:
        """The index of the direction nearest to that of each projection (..., 3, 4)."""
        return (viewing_directions(projections, self.centre) @ self.directions.T).argmax(-1)


class LogLikelihood(NamedTuple):
    """The model density in two parts."""

    points: float
    """Σ ln p(o_k), over the points."""
    relations: float
    """Σ ln p(v | the tuple's points), over the ordered tuples of distinct points."""
    repeats: int

    @property
    def equation_8(self) -> float:
        return self.repeats * self.points + self.relations

    @property
    def per_point(self) -> float:
        """The density to the power that counts each point once. This is what EM raises."""
        return self.points + self.relations / max(self.repeats, 1)


def log_likelihood(density: StructureDensity, observation: ObservedPoints, projection: np.ndarray) -> LogLikelihood:
    """Hornegger's eq. 8 in O(nm(n + m)) for pairs, instead of O(n²m²).

    It sums Hornegger's eq. 7, the density of one tuple, over the assignments of its points.
    With W[k, l] the share of component l in point k, a pair's sum over assignments is p(o_k) p(o_k') (W P_v Wᵀ)[k, k'].
    """
    check_same_arity(density, observation)
    features = project_features(density.means, density.covariances, projection, float(density.noise))
    rates = density.rates[density.nearest_directions(projection)]
    background = rates[-1] * observation.background_density(float(density.noise))
    mixture, shares = assign(observation.points, features, rates[:-1], background)
    observed = relation_probabilities(density.relation_table, shares, observation.relation)
    return LogLikelihood(float(np.log(mixture / rates.sum()).sum()), float(np.log(observed).sum()), observation.repeats)


def relation_probabilities(table: np.ndarray, shares: np.ndarray, relation: np.ndarray) -> np.ndarray:
    """p(the observed value | the tuple's points) for every tuple; 1 where a tuple repeats a point.

    These are the factors of Hornegger's eq. 6, averaged over the assignments.
    """
    related = contract(table, shares, range(table.ndim))
    return np.where(relation, related, 1 - related * distinct_tuples(len(shares), table.ndim))


def contract(tensor: np.ndarray, matrix: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    """Multiply these axes of a tensor by a matrix (new length, old length)."""
    for axis in axes:
        tensor = (tensor.swapaxes(axis, -1) @ matrix.T).swapaxes(axis, -1)
    return tensor


def distinct_tuples(count: int, arity: int) -> np.ndarray:
    """Whether the members of each tuple of indices all differ."""
    distinct, indices = np.ones((count,) * arity, bool), np.indices((count,) * arity, sparse=True)
    for first, second in combinations(indices, 2):
        distinct &= first != second
    return distinct


def check_tuple_count(count: int, arity: int) -> None:
    if count**arity > MAX_TUPLES:
        raise InputError(
            f"A relation among {arity} of {count} points is too large. Keep the {int(MAX_TUPLES ** (1 / arity))} best."
        )


def check_same_arity(density: StructureDensity, observation: ObservedPoints) -> None:
    if density.arity != observation.arity:
        raise InputError(
            f"The model's relation is among {density.arity} points and the observation's among {observation.arity}. "
            "Use one relation for both."
        )
