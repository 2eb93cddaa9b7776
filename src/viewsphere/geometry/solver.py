"""Levenberg-Marquardt for any problem that can linearise itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

State = TypeVar("State")


class Linearisation(Protocol):
    """A cost and its quadratic model at one state."""

    @property
    def cost(self) -> float: ...

    def step(self, damping: float) -> np.ndarray:
        """The minimum of the model, with the Hessian's diagonal raised by this share."""


@dataclass(frozen=True)
class NormalEquations:
    """A dense linearisation. Those of independent cues add."""

    cost: float
    gradient: np.ndarray
    hessian: np.ndarray

    def __add__(self, other: "NormalEquations") -> "NormalEquations":
        return NormalEquations(self.cost + other.cost, self.gradient + other.gradient, self.hessian + other.hessian)

    def step(self, damping: float) -> np.ndarray:
        return -np.linalg.solve(self.hessian + np.diag(damping * self.hessian.diagonal() + 1e-12), self.gradient)


def cauchy(squared_errors: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Each error's robust cost, and its weight in the normal equations."""
    ratio = squared_errors / scale**2
    return 0.5 * scale**2 * np.log1p(ratio), 1 / (1 + ratio)


def minimise(
    state: State,
    linearise: Callable[[State], Linearisation],
    move: Callable[[State, np.ndarray], State],
    max_steps: int = 20,
    tolerance: float = 1e-5,
) -> State:
    """Keep only steps that lower the cost, until one lowers it by less than `tolerance` of itself."""
    current, damping = linearise(state), 1e-4
    for _ in range(max_steps):
        moved = move(state, current.step(damping))
        trial = linearise(moved)
        if not trial.cost <= current.cost:
            damping *= 10
            continue
        converged = current.cost - trial.cost <= tolerance * abs(current.cost)
        state, current, damping = moved, trial, damping / 5
        if converged:
            break
    return state
