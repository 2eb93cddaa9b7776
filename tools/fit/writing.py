"""The files in viewsphere/weights."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from viewsphere.methods.default.evidence import TERMS_OF, Scorer, Scorers


def named(terms: Sequence[str], rows: np.ndarray) -> dict[str, Any]:
    return dict(zip(terms, rows.tolist(), strict=True))


def scorers_json(scorers: Scorers) -> dict[str, Any]:
    return {stage: scorer_json(one, terms) for (stage, terms), one in zip(TERMS_OF.items(), scorers, strict=True)}


def scorer_json(scorer: Scorer, terms: Sequence[str]) -> dict[str, Any]:
    return {
        "floor": max(scorer.floor, -99),
        "linear": named(terms, scorer.linear),
        "hidden": named(terms, scorer.hidden),
        "output": scorer.output.tolist(),
    }


def write_weights(path: Path, content: dict[str, Any]) -> None:
    """To four decimals, with each row on a line of its own."""
    rounded = json.loads(json.dumps(content, allow_nan=False), parse_float=lambda number: round(float(number), 4))
    text = json.dumps(rounded, indent=1)
    path.write_text(re.sub(r"\[[^][]*\]", lambda row: json.dumps(json.loads(row[0])), text) + "\n", "utf-8")
