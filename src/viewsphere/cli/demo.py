"""`viewsphere demo`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from viewsphere.cli.options import Fast, Network, network_note
from viewsphere.cli.terminal import notice, say, working


def demo(
    *,
    output: Annotated[Path, Parameter(alias="-o")] = Path("viewsphere-demo"),
    seed: int = 0,
    fast: Fast = False,
    network: Network = None,
) -> None:
    """Film a generated object, learn it, find it in cluttered scenes, and print the errors.

    Parameters
    ----------
    output
        The folder for the clip, the model and the overlays.
    seed
        Chooses the object and the scenes.
    """
    from viewsphere.demo import run_demo
    from viewsphere.drawing.overlay import draw
    from viewsphere.io.media.drawn import write_drawing

    with working() as progress:
        result = run_demo(output, seed, progress, fast=fast, network=network)
    for trial in result.trials:
        write_drawing(output / f"{trial.name}.jpg", draw(trial.image, trial.detections))
        write_drawing(output / "unmarked" / f"{trial.name}.jpg", trial.image)
    say(*str(result).splitlines(), "")
    notice(network_note(not result.network))
    say(f"The scenes are in {output}, with what was found drawn on them, and in its unmarked/ without.")
