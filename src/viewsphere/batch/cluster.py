"""The search of a batch on a Dask cluster.

Workers get the models and each image from this process, so they need no shared disk. Whatever a task needs is a
task's argument, which the scheduler keeps, and never scattered data, which would be lost with its worker.
"""

import io
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import count
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import cv2
import numpy as np

from viewsphere.batch.search import Searched, Unreadable, planned, searched
from viewsphere.compute.threads import single_threaded, started_ahead
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import InputError, ViewsphereError
from viewsphere.io.camera_file import Calibration
from viewsphere.io.media.photo import ArrayPhoto, PackedPhoto, Photo
from viewsphere.io.media.sources import Media, frame_depth

# The scheduler holds every image that has been sent and not yet answered.
MAX_BYTES_IN_HAND = 500_000_000
# How often the workers are counted, which may come and go.
CENSUS_S = 2.0
# Arrays travel as pickles of our own, because kernels would compile again for the read-only ones that Dask may make.
_PROTOCOL = 4


class _Parcel(NamedTuple):
    job: Searched | Unreadable
    content: bytes = b""


def search_on_cluster(
    address: str,
    notify: Callable[[str], None],
    sources: Sequence[Media | Unreadable],
    recognizer: Recognizer,
    calibration: Calibration | None = None,
    min_probability: float = 0.5,
    **options: Any,
) -> Iterator[Searched | Unreadable]:
    """The results of `search`, from the workers of the scheduler at `address`. `notify` hears of any wait."""
    options["min_probability"] = min_probability
    with _connected(address) as client:
        workforce = _Workforce(client, notify)
        setup = client.submit(bytes, _pickled((recognizer, options)), pure=False)

        def start(parcel: _Parcel) -> tuple[Searched | Unreadable, Any]:
            return parcel.job, parcel.content and workforce.submit(_work, _release(), setup, parcel.content)

        def share(parcel: _Parcel) -> float:
            return max(len(parcel.content) / MAX_BYTES_IN_HAND, 1 / (3 * len(workforce.threads()) + 1))

        for job, future in started_ahead(start, map(_packed, planned(sources, calibration)), share):
            yield job if isinstance(job, Unreadable) else _answer(job, future, recognizer, workforce)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        import dask
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask. Install the extra: pip install 'viewsphere[cluster]'") from error
    try:
        client = Client(address, set_as_default=False, name="viewsphere")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. Give the address that `dask scheduler` prints."
        ) from error
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
        try:
            yield client
        except (CancelledError, OSError) as error:
            raise ViewsphereError(f"The scheduler at {address} was lost, or dropped the job. Run it again.") from error
        except ImportError as error:
            raise InputError(f"Install viewsphere on the scheduler and on every worker: {error}.") from error
        except Exception as error:
            if client.status == "running":
                raise
            raise ViewsphereError(f"The scheduler at {address} was lost. Run the job again.") from error


class _Workforce:
    def __init__(self, client: Any, notify: Callable[[str], None]) -> None:
        self._client, self._notify = client, notify
        self._threads: list[str] = []
        self._counted, self._turns, self._is_waiting = -np.inf, count(), False

    def threads(self) -> list[str]:
        """The address of each thread's worker, with the workers interleaved."""
        if time.monotonic() - self._counted > CENSUS_S:
            ranked = sorted((n, worker) for worker, size in self._client.nthreads().items() for n in range(size))
            self._threads, self._counted = [worker for _, worker in ranked], time.monotonic()
            if not (self._threads or self._is_waiting):
                self._notify("The cluster has no workers. Waiting for one.")
            self._is_waiting = not self._threads
        return self._threads

    def submit(self, *call: Any) -> Any:
        """To each thread in turn. Left to itself, Dask would favour the workers that have the models already."""
        threads = self.threads()
        place = {"workers": [threads[next(self._turns) % len(threads)]], "allow_other_workers": True} if threads else {}
        return self._client.submit(*call, pure=False, **place)


def _packed(job: Searched | Unreadable) -> _Parcel:
    """A photo travels as its file. A video's frame depends on those before it, so it travels decoded."""
    if isinstance(job, Unreadable):
        return _Parcel(job)
    try:
        frame = job.frame
        photo = (
            PackedPhoto.of(frame)
            if isinstance(frame, Photo)
            else ArrayPhoto(frame.index, frame.path, pixels=frame.rgb(frame.size))
        )
        return _Parcel(job, _pickled(Searched(photo, None, job.camera, sent_depth=frame_depth(frame, job.camera))))
    except Exception as error:
        return _Parcel(Unreadable.of(job.frame.path, job.frame.index, error))


def _answer(job: Searched, future: Any, recognizer: Recognizer, workforce: _Workforce) -> Searched | Unreadable:
    from distributed import KilledWorker

    answer = None
    while answer is None:
        try:
            answer = future.result(CENSUS_S)
        except TimeoutError:
            workforce.threads()
        except KilledWorker:
            answer = f"Several workers died while searching {job.frame.path}. Give them more memory."
    if isinstance(answer, str):
        return Unreadable(job.frame.path, job.frame.index, answer)
    models = {model.name: model for model in recognizer.models}
    return job.with_detections([replace(found, model=models[found.object]) for found in pickle.loads(answer)])


def _work(release: str, setup: bytes, content: bytes) -> bytes | str:
    """On a worker: the pickled detections, or why there are none."""
    if release != _release():
        raise InputError(f"A worker has viewsphere {_release()}, and this is {release}. Install the same on all.")
    with single_threaded():
        recognizer, options = _set_up(setup)
        result = searched(partial(recognizer.find, **options), options.get("region"), pickle.loads(content))
    return result.reason if isinstance(result, Unreadable) else _pickled(result.detections)


@lru_cache(2)
def _set_up(setup: bytes) -> tuple[Recognizer, dict[str, Any]]:
    """Once in each worker process. Dask already keeps its cores busy, and our own limit on pixels applies."""
    from PIL import Image

    cv2.setNumThreads(1)
    Image.MAX_IMAGE_PIXELS = None
    return pickle.loads(setup)


def _pickled(content: object) -> bytes:
    _Pickler(file := io.BytesIO(), _PROTOCOL).dump(content)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, part: object) -> Any:
        """Paths travel as text, because their classes differ between systems and between versions of Python."""
        return (_local_path, (str(part),)) if isinstance(part, PurePath) else NotImplemented


def _local_path(text: str) -> Path:
    return Path(text)


@cache
def _release() -> str:
    from importlib.metadata import version

    return version("viewsphere")
