"""`viewsphere track`."""

from contextlib import ExitStack, closing
from pathlib import Path

from viewsphere.cli.options import (
    AsJson,
    CameraText,
    Distances,
    MaxCount,
    Models,
    Priors,
    Region,
    Threads,
    check_probability,
    read_calibration,
    read_limits,
    read_recognizer,
)
from viewsphere.cli.terminal import notice, say, say_json, working_on_all_cores


def track(
    source: str,
    *,
    models: Models,
    camera: CameraText = None,
    resolution: str | None = None,
    as_json: AsJson = False,
    min_probability: float = 0.5,
    draw: Path | None = None,
    show: bool = False,
    prior: Priors = None,
    region: Region = None,
    distances: Distances = None,
    max_count: MaxCount = None,
    threads: Threads = None,
) -> None:
    """Follow learned objects through a video, each with its own id. Ctrl-C stops a live source.

    Parameters
    ----------
    source
        A video, a folder of images, a webcam's number such as 0, or a stream's address such as rtsp://host/path.
    resolution
        A webcam's mode, such as 1280x720. By default it is the size in the camera file, or else the webcam's own.
    as_json
        Print one line of JSON for each frame. Otherwise, print when an object is found or lost.
    min_probability
        Count an object that is less probable as lost. Below 0.5, it always is.
    draw
        Save a video with the objects drawn on it, such as out.mp4.
    show
        Serve a live page to this computer's browser. A file then plays at its own speed.
    """
    from viewsphere.batch.track import is_live, live_name, open_source, paced, track_source
    from viewsphere.cli.lines import TrackEvents, tracked_json
    from viewsphere.compute.threads import use_threads
    from viewsphere.drawing.recording import recording
    from viewsphere.tracking.tracker import Tracker

    check_probability(min_probability)
    use_threads(threads)
    limits, calibration = read_limits(region, distances, max_count), read_calibration(camera)
    opened, events = open_source(source, calibration, resolution), TrackEvents()
    with working_on_all_cores(bars=False), ExitStack() as stack:
        writers = [stack.enter_context(recording(draw, opened))] if draw else []
        tracker = Tracker(read_recognizer(models, prior), min_probability, **vars(limits))
        results = stack.enter_context(closing(track_source(opened, tracker, calibration)))
        if show:
            from viewsphere.drawing.live import live_view

            page = stack.enter_context(live_view(live_name(opened) or source))
            writers.append(page.show)
            notice(f"Watch at {page.address}")
        for result in paced(results) if show and not is_live(opened) else results:
            if as_json:
                say_json(tracked_json(result, live_name(opened)))
            elif lines := events.lines(result):
                say(*lines)
            for write in writers:
                write(result)
