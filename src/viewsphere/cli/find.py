"""`viewsphere find`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from viewsphere.cli.options import (
    AsJson,
    CameraText,
    Distances,
    MaxCount,
    Models,
    Priors,
    Region,
    Sources,
    Threads,
    check_probability,
    read_calibration,
    read_limits,
    read_recognizer,
)
from viewsphere.cli.terminal import complain, notice, say, say_json, working_on_all_cores
from viewsphere.errors import InputError


def find(
    *sources: Sources,
    models: Models,
    camera: CameraText = None,
    as_json: AsJson = False,
    min_probability: float = 0.5,
    draw: Path | None = None,
    prior: Priors = None,
    region: Region = None,
    distances: Distances = None,
    max_count: MaxCount = None,
    masks: bool = False,
    bop: Path | None = None,
    coco: Path | None = None,
    yolo: Path | None = None,
    threads: Threads = None,
    scheduler: str | None = None,
) -> int:
    """Find learned objects in photos and videos, with their poses.

    Parameters
    ----------
    sources
        Photos, videos, folders of photos, or BOP scenes.
    as_json
        Print one line of JSON for each image.
    min_probability
        Leave out detections that are less probable.
    draw
        Save the input with the detections drawn on it: a picture, a video, or a folder for several.
    masks
        With --json, add each detection's visible pixels, in COCO's run-length encoding.
    bop
        Also save the poses in this CSV file, as BOP results. The toolkit needs a name like viewsphere_lmo-test.csv.
    coco
        Also save the pictures with their boxes and masks in this new folder, as a COCO data set.
    yolo
        The same as a YOLO data set.
    scheduler
        Search on the Dask cluster at this address, such as tcp://127.0.0.1:8786.
    """
    from viewsphere.batch.outputs import Outputs
    from viewsphere.batch.search import Unreadable, open_sources
    from viewsphere.cli.lines import searched_json
    from viewsphere.cli.table import DetectionTable
    from viewsphere.compute.threads import use_threads
    from viewsphere.drawing.drawings import drawings
    from viewsphere.io.datasets.bop import split_by_sensor

    check_probability(min_probability)
    if masks and not as_json:
        raise InputError("--masks adds to the JSON, so it needs --json.")
    if threads is not None and scheduler is not None:
        raise InputError("--threads is for this machine. On a cluster, give `dask worker` --nthreads instead.")
    use_threads(threads)
    limits, calibration = read_limits(region, distances, max_count), read_calibration(camera)
    outputs = Outputs(bop, coco, yolo)
    outputs.check_apart(draw)
    paths = [part for source in sources for part in split_by_sensor(source)]
    opened = open_sources(paths)
    readable = [source for source in opened if not isinstance(source, Unreadable)]
    total, failures = sum(map(len, readable)), 0
    with working_on_all_cores(bars=total > 1) as progress, ExitStack() as files:
        writers = [files.enter_context(drawings(draw, readable))] if draw else []
        recognizer = read_recognizer(models, prior)
        limits.check_units(recognizer.models)
        table = DetectionTable(readable, recognizer.models)
        writers.append(files.enter_context(outputs.writer(paths, opened, recognizer.models)))
        results = _searcher(scheduler)(opened, recognizer, calibration, min_probability, **vars(limits))
        for done, result in enumerate(results, 1):
            if as_json:
                say_json(searched_json(result, masks))
            if isinstance(result, Unreadable):
                failures += 1
                complain(result.reason)
                continue
            if not as_json:
                say(*table.rows(result))
            for write in writers:
                write(result)
            progress("Searching", done, total)
    for note in table.notes():
        notice(note)
    return 1 if failures else 0


def _searcher(scheduler: str | None) -> Callable[..., Iterator[Any]]:
    if scheduler is None:
        from viewsphere.batch.search import search

        return search
    from viewsphere.batch.cluster import search_on_cluster

    return partial(search_on_cluster, scheduler, notice)
