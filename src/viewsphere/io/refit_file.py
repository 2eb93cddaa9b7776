"""A refit as a JSON file."""

import json
from dataclasses import asdict
from pathlib import Path

from viewsphere.detection.refit import Refit
from viewsphere.errors import InputError
from viewsphere.io.files import PathLike, check_output, read_json, write_bytes


def load_refit(path: PathLike) -> Refit:
    try:
        return read_json(Path(path), Refit)
    except InputError as error:
        raise InputError(f"{error} `viewsphere eval --save-refit` makes a refit.") from error


def save_refit(refit: Refit, path: PathLike) -> None:
    check_refit_output(Path(path))
    write_bytes(Path(path), json.dumps(asdict(refit), indent=2).encode() + b"\n")


def check_refit_output(path: Path) -> None:
    """Only a refit is replaced, because a scene's truth is JSON too."""
    check_output(path, suffixes=[".json"])
    if path.is_file() and path.stat().st_size:
        try:
            load_refit(path)
        except InputError as error:
            raise InputError(f"{path} exists and is not a refit, so it is left alone. Choose another name.") from error
