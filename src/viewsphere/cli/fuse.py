"""`viewsphere fuse`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from viewsphere.cli.find import parse_prior
from viewsphere.cli.terminal import say, working

if TYPE_CHECKING:
    from viewsphere.recognition.fuse import FusedDetection


def fuse(
    *sources: Annotated[Path, Parameter(required=True)],
    rig: Path,
    models: Annotated[list[Path], Parameter(consume_multiple=True)],
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    min_probability: float = 0.5,
    prior: list[str] | None = None,
) -> None:
    """Find learned objects with several cameras at once, whose relative poses are known.

    Parameters
    ----------
    sources
        One photo, video or folder of photos for each camera, in the rig file's order.
    rig
        A JSON file that gives each camera's calibration and T_camera_rig, in metres.
    models
        Model files, or folders of them. Each must have a size.
    as_json
        Print one line of JSON for each moment.
    min_probability
        Leave out detections that are less probable.
    prior
        NAME=X says that an object is X times likelier than usual to appear. May be repeated.
    """
    from viewsphere.compute.threads import parallel_map
    from viewsphere.formats.model_file import load, model_paths
    from viewsphere.recognition.recognizer import Recognizer
    from viewsphere.workflows.fuse import fuse_sources

    with working(bars=False):
        recognizer = Recognizer(parallel_map(load, model_paths(models)), dict(map(parse_prior, prior or [])))
        for number, (frames, detections) in enumerate(fuse_sources(sources, rig, recognizer, min_probability)):
            if as_json:
                line = {"sources": [str(frame.path) for frame in frames], "frame": number}
                print(json.dumps(line | {"detections": list(map(_json, detections))}), flush=True)
            else:
                say("\n".join(f"frame {number}: {text}" for text in list(map(_text, detections)) or ["nothing found"]))


def _json(detection: "FusedDetection") -> dict[str, Any]:
    return {
        "object": detection.object,
        "probability": detection.probability,
        "T_rig_object": detection.T_rig_object.matrix.tolist(),
        "unit": detection.unit,
        "covariance": detection.covariance.tolist(),
        "views": list(detection.views),
    }


def _text(detection: "FusedDetection") -> str:
    place = ", ".join(f"{length:.4f}" for length in detection.T_rig_object.translation)
    count = len(detection.views)
    return (
        f"{detection.object} at {place} m, probability {detection.probability:.3f}, in {count} view{'s' * (count > 1)}"
    )
