"""`viewsphere export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from viewsphere.cli.terminal import say, working


def export(model: Path, /, *, output: Annotated[Path, Parameter(alias="-o")], unit: str | None = None) -> None:
    """Save a model's shape as a coloured mesh.

    Parameters
    ----------
    model
        The model file.
    output
        The mesh to write: .ply or .glb.
    unit
        m, cm, mm or in, for a PLY file. By default, the model's own unit.
    """
    from viewsphere.io.files import check_output
    from viewsphere.io.model_file import load
    from viewsphere.learning.export import export

    check_output(output, {model.resolve()})
    loaded = load(model)
    with working(bars=False):
        export(loaded, output, unit)
    say(f"Saved the shape of {loaded.name} as {output}. Its unit of length is: {unit or loaded.unit}.")
