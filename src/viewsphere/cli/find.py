"""`viewsphere find`."""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from viewsphere.cli.terminal import complain, notice, say, working
from viewsphere.errors import InputError

if TYPE_CHECKING:
    from viewsphere.workflows.search import Searched, Unreadable


def find(
    *sources: Annotated[Path, Parameter(required=True)],
    models: Annotated[list[Path], Parameter(consume_multiple=True)],
    camera: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    min_probability: float = 0.5,
    draw: Path | None = None,
    prior: list[str] | None = None,
    region: str | None = None,
    distances: str | None = None,
    max_count: int | None = None,
    masks: bool = False,
    bop: Path | None = None,
    coco: Path | None = None,
    yolo: Path | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
) -> int:
    """Find learned objects in photos and videos, with their poses.

    Parameters
    ----------
    sources
        Photos, videos, folders of photos, or BOP scenes.
    models
        Model files, or folders of them.
    camera
        A calibration file, or fx,fy,cx,cy in pixels. By default EXIF gives the focal length, or one is assumed.
    as_json
        Print one line of JSON for each image.
    min_probability
        Leave out detections that are less probable.
    draw
        Save the input with the detections drawn on it: a picture, a video, or a folder for several.
    prior
        NAME=X says that an object is X times likelier than usual to appear. May be repeated.
    region
        LEFT,TOP,RIGHT,BOTTOM in pixels. Search only this part of each image, which is faster.
    distances
        NEAR,FAR from the camera, in the models' unit. Search only this range, which is faster.
    max_count
        Report at most this many detections in each image.
    masks
        With --json, add each detection's visible pixels, in COCO's run-length encoding.
    bop
        Also save the poses in this CSV file, as BOP results.
    coco
        Also save the pictures with their boxes and masks in this new folder, as a COCO data set.
    yolo
        The same as a YOLO data set.
    threads
        Search on this many threads. By default, on every core.
    scheduler
        Search on the Dask cluster at this address, such as tcp://127.0.0.1:8786.
    """
    import cv2

    from viewsphere.compute.threads import parallel_map, use_threads
    from viewsphere.formats.camera_file import calibration_from
    from viewsphere.formats.model_file import load, model_paths
    from viewsphere.formats.quantities import numbers
    from viewsphere.recognition.limits import Limits
    from viewsphere.recognition.recognizer import Recognizer
    from viewsphere.report.drawings import drawings
    from viewsphere.report.table import DetectionTable
    from viewsphere.workflows.cluster import search_on_cluster
    from viewsphere.workflows.outputs import Outputs
    from viewsphere.workflows.search import Unreadable, open_sources, search

    if not 0 <= min_probability <= 1:
        raise InputError(f"--min-probability must lie between 0 and 1, not {min_probability:g}.")
    if masks and not as_json:
        raise InputError("--masks adds to the JSON, so it needs --json.")
    limits = Limits(
        numbers(region, "left,top,right,bottom") if region else None,
        numbers(distances, "near,far") if distances else None,
        max_count,
    )
    if threads is not None and scheduler is not None:
        raise InputError("--threads is for this machine. On a cluster, give `dask worker` --nthreads instead.")
    use_threads(threads)
    searcher = search if scheduler is None else partial(search_on_cluster, scheduler, notice)
    outputs = Outputs(bop, coco, yolo)
    outputs.check_apart(draw)
    # The search and the decoder already keep every core busy.
    cv2.setNumThreads(1)
    calibration = calibration_from(camera) if camera else None
    opened = open_sources(sources)
    readable = [source for source in opened if not isinstance(source, Unreadable)]
    total, failures = sum(map(len, readable)), 0
    with working(total > 1) as progress, ExitStack() as files:
        write_drawing = files.enter_context(drawings(draw, readable)) if draw else None
        recognizer = Recognizer(parallel_map(load, model_paths(models)), dict(map(parse_prior, prior or [])))
        limits.check_units(recognizer.models)
        table = DetectionTable(readable, recognizer.models)
        save = files.enter_context(outputs.writer(sources, opened, recognizer.models))
        for done, result in enumerate(searcher(opened, recognizer, calibration, min_probability, **vars(limits)), 1):
            if as_json:
                print(_json_line(result, masks), flush=True)
            if isinstance(result, Unreadable):
                failures += 1
                complain(result.reason)
                continue
            if not as_json:
                say(table.rows(result))
            if write_drawing:
                write_drawing(result)
            save(result)
            progress("Searching", done, total)
    for note in table.notes():
        notice(note)
    return 1 if failures else 0


def parse_prior(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        if name:
            return name.strip(), float(number)
    except ValueError:
        pass
    raise InputError(f"Cannot read the prior {text!r}. Write it as NAME=X, such as mug=3.")


def _json_line(result: "Searched | Unreadable", masks: bool = False) -> str:
    from viewsphere.formats.camera_file import camera_json
    from viewsphere.formats.results import detection_json
    from viewsphere.workflows.search import Unreadable

    if isinstance(result, Unreadable):
        return json.dumps({"source": str(result.path), "frame": result.frame, "detections": [], "error": result.reason})
    frame = result.frame
    line = {"source": str(frame.path), "frame": frame.index} | ({} if frame.time is None else {"time_s": frame.time})
    detections = [detection_json(detection, masks) for detection in result.detections]
    return json.dumps(line | {"detections": detections, "camera": camera_json(result.camera)})
