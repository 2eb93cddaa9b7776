"""`viewsphere eval`."""

from pathlib import Path

from viewsphere.cli.options import (
    AsJson,
    Fast,
    Models,
    Network,
    NoDepth,
    RefitFile,
    check_probability,
    network_note,
    read_object_id,
)
from viewsphere.cli.terminal import notice, say, say_json, working_on_all_cores


def evaluate(
    scene: Path,
    /,
    *,
    models: Models,
    object_id: list[str] | None = None,
    models_info: Path | None = None,
    align: bool = False,
    min_probability: float = 0.5,
    as_json: AsJson = False,
    draw: Path | None = None,
    no_depth: NoDepth = False,
    fast: Fast = False,
    network: Network = None,
    refit: RefitFile = None,
    save_refit: Path | None = None,
) -> None:
    """Score models on a BOP scene with true poses, and draw their worst failures.

    Parameters
    ----------
    scene
        A folder with rgb/, scene_camera.json and scene_gt.json.
    object_id
        NAME=ID says which of the scene's objects a model is, unless its name does, as obj_000006. May be repeated.
    models_info
        A data set's models_info.json, whose diameters and symmetries replace the models' own.
    align
        First fit each model's frame and scale to the scene's. A model learned without that scene's frame needs it.
    min_probability
        Count only detections that are this probable.
    as_json
        Print one line of JSON, with every outcome, in place of the table.
    draw
        A folder in which to save reliability.png and failures.jpg.
    save_refit
        Fit the probability and covariance to this scene, and save that in this JSON file, for --refit.
    """
    from viewsphere.drawing.failures import failure_sheet
    from viewsphere.evaluation import evaluate as workflow
    from viewsphere.evaluation.report import (
        evaluation_json,
        evaluation_rows,
        frame_warnings,
        refit_note,
        reliability_plot,
    )
    from viewsphere.io import refit_file
    from viewsphere.io.media.drawn import check_drawing, write_drawing
    from viewsphere.io.model_file import load_for_search

    check_probability(min_probability)
    pictures = [draw / "reliability.png", draw / "failures.jpg"] if draw else []
    for path in pictures:
        check_drawing(path)
    if save_refit:
        refit_file.check_refit_output(save_refit)
    loaded = load_for_search(models)
    ids = dict(read_object_id(text, [model.name for model in loaded]) for text in object_id or [])
    with working_on_all_cores() as progress:
        evaluation = workflow.evaluate(
            scene, loaded, object_ids=ids, models_info=models_info, align=align, min_probability=min_probability,
            no_depth=no_depth, fast=fast, network=network,
            refit=refit_file.load_refit(refit) if refit else None, progress=progress,
        )  # fmt: skip
    if as_json:
        say_json(evaluation_json(evaluation))
    else:
        say(*evaluation_rows(evaluation))
        notice(network_note(not evaluation.network))
    for warning in [] if align else frame_warnings(evaluation):
        notice(warning)
    if pictures:
        write_drawing(pictures[0], reliability_plot(evaluation.scores().reliability))
        write_drawing(pictures[1], failure_sheet(evaluation))
        notice(f"Saved {pictures[0]} and {pictures[1]}. True outlines are green, and found ones yellow.")
    if save_refit:
        refit_file.save_refit(evaluation.refit(), save_refit)
        notice(f"Saved {save_refit}, for --refit. {refit_note(evaluation)}")
