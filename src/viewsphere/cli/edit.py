"""`viewsphere edit`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from viewsphere.cli.terminal import say
from viewsphere.errors import InputError


def edit(
    model: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    name: str | None = None,
    size: str | None = None,
    turn: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    origin: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
) -> None:
    """Rename a model, rescale it, or move its origin and axes, without learning again.

    Parameters
    ----------
    model
        The model file.
    output
        Write the result here. By default the model file is replaced.
    name
        The object's name in results.
    size
        The object's longest side, such as 95mm; or all three, as 95x80x60mm; or height=95mm, or diameter=95mm.
    turn
        X,Y,Z: turn the axes by these degrees about their x, then y, then z.
    origin
        The new origin: centre, base, or X,Y,Z in the unit and axes that --size and --turn leave.
    """
    from viewsphere.io.model_file import check_model_output, load, save
    from viewsphere.learning.edit import edit
    from viewsphere.learning.summary import size_text

    if name is size is turn is origin is None:
        raise InputError("Say what to change, with --name, --size, --turn or --origin.")
    replaces = output is not None and check_model_output(output)
    edited = edit(load(model), name=name, size=size, turn_deg=turn, origin=origin)
    output = output or model
    save(edited, output)
    ending = ", replacing the model that was there" * replaces
    say(f"Saved {edited.name if edited.named else output.stem}, {size_text(edited)}, as {output}{ending}.")
