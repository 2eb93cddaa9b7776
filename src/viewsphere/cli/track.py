"""`viewsphere track`."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from viewsphere.cli.find import parse_prior
from viewsphere.cli.terminal import notice, say, working
from viewsphere.errors import InputError

if TYPE_CHECKING:
    from viewsphere.workflows.track import Source, TrackedFrame

# A pause in a video's timestamps is played for at most this long.
LONGEST_PAUSE_S = 1.0


def track(
    source: str,
    *,
    models: Annotated[list[Path], Parameter(consume_multiple=True)],
    camera: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    min_probability: float = 0.5,
    draw: Path | None = None,
    show: bool = False,
    prior: list[str] | None = None,
) -> None:
    """Follow learned objects through a video, each with its own id. Ctrl-C stops a live source.

    Parameters
    ----------
    source
        A video, a folder of images, a webcam's number such as 0, or a stream's address such as rtsp://host/path.
    models
        Model files, or folders of them.
    camera
        A calibration file, or fx,fy,cx,cy in pixels. By default a focal length is assumed.
    as_json
        Print one line of JSON for each frame. Otherwise, print when an object is found or lost.
    min_probability
        Count an object that is less probable as lost. Below 0.5, it always is.
    draw
        Save a video with the objects drawn on it, such as out.mp4.
    show
        Serve a live page to this computer's browser. A file then plays at its own speed.
    prior
        NAME=X says that an object is X times likelier than usual to appear. May be repeated.
    """
    import cv2

    from viewsphere.compute.threads import parallel_map
    from viewsphere.formats.camera_file import calibration_from
    from viewsphere.formats.model_file import load, model_paths
    from viewsphere.recognition.recognizer import Recognizer
    from viewsphere.recognition.tracker import Tracker
    from viewsphere.workflows.track import is_live, open_source, track_source

    # The tracker and the decoder already keep every core busy.
    cv2.setNumThreads(1)
    calibration, opened = calibration_from(camera) if camera else None, open_source(source)
    with working(bars=False), ExitStack() as stack:
        outputs = [_json_printer(opened) if as_json else _event_printer()]
        outputs += [stack.enter_context(_recording(draw, opened))] if draw else []
        recognizer = Recognizer(parallel_map(load, model_paths(models)), dict(map(parse_prior, prior or [])))
        results = track_source(opened, Tracker(recognizer, min_probability), calibration)
        stack.callback(results.close)
        outputs += [stack.enter_context(_page(source, opened))] if show else []
        for result in _paced(results) if show and not is_live(opened) else results:
            for output in outputs:
                output(result)


def _json_printer(source: "Source") -> Callable[["TrackedFrame"], None]:
    from viewsphere.formats.camera_file import camera_json
    from viewsphere.formats.results import detection_json

    def output(result: "TrackedFrame") -> None:
        frame = result.frame
        line = {"source": getattr(source, "name", str(frame.path)), "frame": frame.index}
        line |= {} if frame.time is None else {"time_s": frame.time}
        line["detections"] = [{"id": detection.id} | detection_json(detection) for detection in result.detections]
        line |= {"lost": [lost._asdict() for lost in result.lost], "camera": camera_json(result.camera)}
        print(json.dumps(line), flush=True)

    return output


def _event_printer() -> Callable[["TrackedFrame"], None]:
    seen: set[int] | None = None

    def output(result: "TrackedFrame") -> None:
        nonlocal seen
        events = [f"lost {lost.object} #{lost.id}" for lost in result.lost if lost.frames == 1]
        for one in result.detections:
            if one.id not in (seen or ()):
                place = ", ".join(f"{length:.3f}" for length in one.T_camera_object.translation)
                events.append(f"found {one.object} #{one.id} at {place} {one.unit}, probability {one.probability:.3f}")
        for event in events or (["nothing found"] if seen is None else []):
            say(f"frame {result.frame.index}: {event}")
        seen = {detection.id for detection in result.detections}

    return output


@contextmanager
def _recording(out: Path, source: "Source") -> Iterator[Callable[["TrackedFrame"], None]]:
    """A live source cannot be played again, so its recording is kept however it ends."""
    from viewsphere.formats.drawn import check_drawing, drawing_writer
    from viewsphere.formats.video import Video
    from viewsphere.report.overlay import draw
    from viewsphere.workflows.track import is_live

    check_drawing(out, {source.path.resolve()} if isinstance(source, Video) else set())
    ending, origin, written = None, None, False

    def output(result: "TrackedFrame") -> None:
        nonlocal origin, written
        moment = result.frame.time
        origin = moment if origin is None else origin
        write(draw(result.image, result.detections), None if moment is None or origin is None else moment - origin)
        written = True

    with drawing_writer(out, source.rate if isinstance(source, Video) else 30) as write:
        try:
            yield output
        except (KeyboardInterrupt, SystemExit, BrokenPipeError, InputError) as error:
            if not (written and is_live(source)):
                raise
            ending = error
    if ending:
        raise ending


@contextmanager
def _page(given: str, source: "Source") -> Iterator[Callable[["TrackedFrame"], None]]:
    from viewsphere.report.live import live_view

    with live_view(getattr(source, "name", given)) as view:
        notice(f"Watch at {view.address}")
        yield view.show


def _paced(results: Iterator["TrackedFrame"]) -> Iterator["TrackedFrame"]:
    """No faster than they were filmed. Images have no times, and go at 30 a second."""
    due, last = time.monotonic(), None
    for result in results:
        moment = result.frame.index / 30 if result.frame.time is None else result.frame.time
        due = max(due + (0 if last is None else min(moment - last, LONGEST_PAUSE_S)), time.monotonic())
        time.sleep(max(due - time.monotonic(), 0))
        last = moment
        yield result
