import pickle
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path, PureWindowsPath

import dask
import pytest
from distributed import LocalCluster
from PIL import Image

import viewsphere
from viewsphere.batch.cluster import _packed, search_on_cluster
from viewsphere.batch.search import Searched, open_sources, search
from viewsphere.cli.main import run
from viewsphere.compute import threads as compute
from viewsphere.io.media.photo import Photo
from viewsphere.io.media.video import video_writer

LOOPBACK = "127.0.0.1"


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(compute, "core_count", lambda: 4)
    yield
    viewsphere.use_threads(None)


@pytest.fixture
def archive(tmp_path, monkeypatch, toy_model, toy_views):
    """A folder with toy.vsm, a clip, and photos of which one is cut short and one is no picture."""
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "toy.vsm")
    Path("photos").mkdir()
    for n in range(6):
        Image.fromarray(toy_views[n].image).save(f"photos/{n}.jpg")
    Path("photos/1.jpg").write_bytes(Path("photos/1.jpg").read_bytes()[:3000])
    Path("photos/3.jpg").write_text("no picture")
    with video_writer(Path("clip.mp4"), 10) as write:
        write(toy_views[9].image), write(toy_views[10].image)
    yield
    viewsphere.use_threads(None)


def local_cluster(workers):
    """In this process, and listening on loopback alone."""
    web = {"dashboard_address": f"{LOOPBACK}:0", "scheduler_kwargs": {"dashboard": False}}
    return LocalCluster(n_workers=workers, threads_per_worker=2, processes=False, protocol="tcp", host=LOOPBACK, **web)


def impatience():
    return dask.config.set({"distributed.comm.timeouts.connect": "1s"})


def told(detections):
    return [(detection.to_dict(), detection.mask.tobytes()) for detection in detections]


def test_a_stream_answers_at_once_keeps_its_order_and_reads_little_ahead(four_cores):
    source, together = count(), threading.Barrier(4, timeout=30)

    def work(n):
        if 1 <= n <= 4:
            together.wait()
        return n

    results = compute.streamed_map(work, source)
    assert next(results) == 0 and repr(source) == "count(1)"
    assert list(islice(results, 99)) == list(range(1, 100)) and next(source) <= 109


def test_large_items_are_held_two_at_a_time(four_cores):
    source = count()
    assert list(islice(compute.streamed_map(str, source, lambda _: 0.5), 10))[-1] == "9" and next(source) == 12


@pytest.mark.parametrize("threads", [1, 2])
def test_no_more_threads_work_than_were_allowed(four_cores, threads):
    viewsphere.use_threads(threads)
    assert len(set(compute.parallel_map(lambda _: threading.get_ident(), range(200)))) <= threads
    assert len(set(list(compute.streamed_map(lambda _: threading.get_ident(), range(200)))[1:])) <= threads


def test_an_error_arrives_in_its_turn(four_cores):
    results = compute.streamed_map(lambda n: 6 // (3 - n), range(20))
    assert list(islice(results, 3)) == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_recognizer_answers_the_same_when_shared_pickled_or_on_more_cores(monkeypatch, toy_model, toy_views):
    recognizer, views = viewsphere.Recognizer([toy_model], {toy_model.name: 0.01}), toy_views[:3]
    with ThreadPoolExecutor(6) as pool:
        shared = list(pool.map(lambda view: told(recognizer.find(view.image, view.camera, 0)), views * 2))
    for name, module in list(sys.modules.items()):
        if name.startswith("viewsphere.") and hasattr(module, "core_count"):
            monkeypatch.setattr(module, "core_count", lambda: 7)
    copy = pickle.loads(pickle.dumps(recognizer))
    assert all(shared) and shared == [told(copy.find(view.image, view.camera, 0)) for view in views] * 2


def test_one_thread_every_core_and_a_cluster_give_the_same_output(archive, capsys):
    def output(folder, option):
        status = run(f"find photos missing.jpg clip.mp4 --models toy.vsm --json --coco {folder} {option}".split())
        return status, *capsys.readouterr(), {path.name: path.read_bytes() for path in Path(folder).rglob("*.j*")}

    expected = status, out, err, files = output("a", "--threads 1")
    assert (status, len(out.splitlines()), err.count("Error"), len(files)) == (1, 9, 3, 7)
    assert output("b", "") == expected
    with local_cluster(2) as cluster:
        assert output("c", f"--scheduler {cluster.scheduler_address}") == expected
        assert all(worker.state.executed_count > 1 for worker in cluster.workers.values())


def test_a_job_survives_the_death_of_its_only_worker(archive, tmp_path_factory, toy_model):
    recognizer, sources = viewsphere.Recognizer([toy_model]), open_sources([Path(f"photos/{n}.jpg") for n in "024502"])
    with local_cluster(0) as cluster:
        options = ["--host", LOOPBACK, "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        line = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
        # From its own folder, the worker cannot see the photos.
        worker = subprocess.Popen(
            [*line, "--dashboard-address", f"{LOOPBACK}:0"],
            cwd=tmp_path_factory.mktemp("worker"),
            stderr=subprocess.DEVNULL,
        )
        try:
            cluster.wait_for_workers(1, timeout=120)
            stream = search_on_cluster(cluster.scheduler_address, print, sources, recognizer)
            first = next(stream)
        finally:
            worker.kill(), worker.wait()
        cluster.scale(1)
        results = [first, *stream]
    assert all(result.detections[0].model is toy_model for result in results)
    assert [told(r.detections) for r in results] == [told(r.detections) for r in search(sources, recognizer)]


def test_a_photo_from_windows_opens_on_a_worker_that_lacks_its_kind_of_path(archive, toy_views):
    class ForeignPath(PureWindowsPath):
        def read_bytes(self):
            return Path("photos/0.jpg").read_bytes()

    content = _packed(Searched(Photo(0, ForeignPath(r"C:\photos\0.jpg")), None, toy_views[0].camera)).content
    photo = pickle.loads(content).frame
    assert b"pathlib" not in content and (str(photo.path), photo.size) == (r"C:\photos\0.jpg", (320, 240))


def test_a_scheduler_that_is_absent_or_goes_away_is_an_error_that_says_so(archive, capsys, toy_model):
    with socket.socket() as unused, impatience():
        unused.bind((LOOPBACK, 0))
        status = run(f"find photos --models toy.vsm --scheduler {LOOPBACK}:{unused.getsockname()[1]}".split())
    assert status == 1 and "Cannot reach" in capsys.readouterr().err
    with local_cluster(0) as cluster, impatience(), pytest.raises(viewsphere.ViewsphereError, match="was lost"):
        job = open_sources([Path("photos/0.jpg")]), viewsphere.Recognizer([toy_model])
        # It says that it waits for a worker, and then the cluster closes.
        list(search_on_cluster(cluster.scheduler_address, lambda _: cluster.close(), *job))
