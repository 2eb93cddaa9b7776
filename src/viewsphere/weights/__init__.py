"""The fitted numbers, as JSON under their terms' names. `tools/fit` writes them, and docs/fitting.md says from what."""

import json
from importlib.resources import files
from typing import Any

import numpy as np


def read_weights(name: str) -> dict[str, Any]:
    return json.loads(files(__name__).joinpath(f"{name}.json").read_bytes())


def by_term(rows: dict[str, Any], terms: tuple[str, ...]) -> np.ndarray:
    """A term that is new has no weight until the next fit, which must learn its models with these."""
    none = np.zeros_like(next(iter(rows.values())), float)
    return np.array([rows.get(term, none) for term in terms])
