"""`viewsphere learn`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from viewsphere.cli.terminal import say, working


def learn(
    *sources: Annotated[Path, Parameter(required=True)],
    output: Annotated[Path, Parameter(alias="-o")],
    name: str | None = None,
    camera: str | None = None,
    object_id: int | None = None,
    method: str = "default",
    seed: int = 0,
    save_poses: Path | None = None,
) -> None:
    """Learn an object from a video, photos or a posed scene.

    Parameters
    ----------
    sources
        A video, a folder of photos, or a BOP scene.
    output
        The model file to write, such as mug.vsm.
    name
        The object's name in results. By default, the model file's.
    camera
        A calibration file, or fx,fy,cx,cy in pixels. By default the camera is estimated.
    object_id
        Which object of a BOP scene to learn.
    method
        default, or a published method: wavelet, relational or relational-points.
    seed
        The same input and seed give the same model.
    save_poses
        Also write the pose of every frame to this file, one line of JSON each.
    """
    from viewsphere.formats.files import check_output
    from viewsphere.formats.model_file import check_model_output, save
    from viewsphere.formats.results import write_poses
    from viewsphere.workflows.learn import learn_with_poses
    from viewsphere.workflows.options import LearnOptions

    options = LearnOptions(name=name, method=method, seed=seed, camera=camera, object_id=object_id)
    check_model_output(output)
    if save_poses:
        check_output(save_poses, {Path(path).resolve() for path in (*sources, output, camera) if path})
    with working() as progress:
        model, poses = learn_with_poses(sources, options, progress)
    if save_poses:
        write_poses(save_poses, poses, model.unit)
    save(model, output)
    say(f"Learned {name or output.stem} from {len(poses)} posed frames, and saved it as {output}.")
