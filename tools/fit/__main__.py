"""python -m tools.fit --help"""

import logging
import tempfile
from pathlib import Path
from typing import Annotated

import cv2
import cyclopts

from tools.fit.inputs import check_recordings, named_meshes, readable_photos
from tools.fit.objects import from_meshes, from_recordings, generated, learner, packages
from tools.fit.rounds import fit
from viewsphere import ViewsphereError
from viewsphere.compute.blas import serial_blas
from viewsphere.imaging.network_weights import available_network

Folders = Annotated[tuple[Path, ...], cyclopts.Parameter(consume_multiple=True, negative=())]
SHIPPED = Path(__file__).parents[2] / "src/viewsphere/weights"


def main(
    *,
    meshes: Folders = (),
    photos: Folders = (),
    bop: Folders = (),
    scenes: int = 3600,
    work: Path | None = None,
    out: Path = SHIPPED,
) -> None:
    """Fit every weight of the default method, and report how they do on held-back scenes.

    Args:
        meshes: Folders of meshes, at any depth. The project's generated objects are always used too.
        photos: Folders of photos, for backgrounds. They must show none of the objects.
        bop: BOP scenes, or folders of scenes that share their ids. Meshes in a folder's models/ are used too.
        scenes: How many to make in all.
        work: Keep the learned models here, for the next run.
        out: The folder for the weights and the report.
    """
    if missing := [folder for folder in (*meshes, *photos, *bop) if not folder.is_dir()]:
        raise SystemExit(f"Error: {missing[0]} is not a folder.")
    check_recordings(bop)
    mesh_paths, backgrounds = named_meshes(meshes), readable_photos(photos)
    if not (network := available_network()):
        raise SystemExit("Error: The fit needs the network. docs/installing.md says how to get it.")
    with tempfile.TemporaryDirectory() as scratch:
        learned = learner(work or Path(scratch))
        things = [*from_meshes(mesh_paths, learned), *from_recordings(bop, learned), *generated(learned)]
        things += packages(backgrounds, learned)
    report = fit([thing for thing in things if thing.subjects], backgrounds, scenes, network, out)
    (out / "report.md").write_text(report, "utf-8")
    print(report)


if __name__ == "__main__":
    logging.basicConfig(format="%(relativeCreated)8.0f ms: %(message)s")
    logging.getLogger("tools").setLevel(logging.INFO)
    cv2.setNumThreads(1)
    try:
        with serial_blas():
            cyclopts.run(main)
    except ViewsphereError as error:
        raise SystemExit(f"Error: {error}") from None
