"""python -m tools.fit.depth --help"""

import tempfile
from pathlib import Path

import cv2
import cyclopts

from tools.fit.__main__ import SHIPPED, Folders
from tools.fit.depth.rounds import fit
from tools.fit.inputs import named_meshes, readable_photos
from tools.fit.objects import from_meshes, learner, packages
from viewsphere import ViewsphereError
from viewsphere.compute.blas import serial_blas
from viewsphere.imaging.network_weights import available_network


def main(
    *, meshes: Folders = (), photos: Folders = (), scenes: int = 560, work: Path | None = None, out: Path = SHIPPED
) -> None:
    """Fit the weights of depth, on the colour weights that are installed, and report on held-back objects.

    Args:
        meshes: Folders of meshes, at any depth. Generated boxes and cans are always used too.
        photos: Folders of photos, for backgrounds. They must show none of the objects.
        scenes: How many to make in all.
        work: Keep the learned models here. It may be the folder of the colours' fit.
        out: The folder for depth.json.
    """
    if missing := [folder for folder in (*meshes, *photos) if not folder.is_dir()]:
        raise SystemExit(f"Error: {missing[0]} is not a folder.")
    mesh_paths, backgrounds = named_meshes(meshes), readable_photos(photos)
    with tempfile.TemporaryDirectory() as scratch:
        learned = learner(work or Path(scratch))
        things = [*from_meshes(mesh_paths, learned), *packages(backgrounds, learned)]
    print(fit([thing for thing in things if thing.subjects], backgrounds, scenes, available_network(), out))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    try:
        with serial_blas():
            cyclopts.run(main)
    except ViewsphereError as error:
        raise SystemExit(f"Error: {error}") from None
