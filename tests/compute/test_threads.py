import shutil
import subprocess
import sys
import threading

import numba
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from viewsphere.compute.blas import serial_blas
from viewsphere.compute.kernels import on_first_compilation
from viewsphere.compute.threads import batched_map, core_count, parallel_map, prefetched, streamed_map


def test_maps_keep_their_order_and_nest():
    assert parallel_map(lambda n: sum(parallel_map(abs, range(n))), range(9)) == [sum(range(n)) for n in range(9)]
    assert list(batched_map(str, iter(range(100)))) == list(map(str, range(100)))


def test_a_map_raises_its_first_error():
    with pytest.raises(KeyError, match=r"^3$"):
        parallel_map({0: 0, 1: 1, 2: 2}.__getitem__, range(50))


def test_prefetching_works_ahead_and_raises_in_its_place():
    second_made = threading.Event()

    def items():
        yield 1
        second_made.set()
        yield 2
        raise KeyError

    results = prefetched(items())
    assert next(results) == 1
    assert second_made.wait(30)
    assert next(results) == 2
    with pytest.raises(KeyError):
        next(results)


def test_blas_is_serial_until_the_last_caller_leaves():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with serial_blas():
        pass
    with threadpool_limits(2, "blas"):
        before, first, second = threads(), serial_blas(), serial_blas()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before


def test_compilation_is_announced_once():
    notices = []
    with on_first_compilation(lambda: notices.append(1)):
        increment = numba.njit(lambda x: x + 1)
        increment(1), increment(1.0)
    assert notices == [1]


@pytest.mark.parametrize(
    "quota",
    [
        "echo 100000 100000 > cpu.max",
        "mkdir cpu && echo 100000 | tee cpu/cpu.cfs_quota_us > cpu/cpu.cfs_period_us",
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_quota_of_one_core_gives_one_thread(tmp_path, quota):
    """A folder stands in for the control groups, in a mount namespace that only the child has."""
    contained = ["unshare", "-rm", "sh", "-c", 'mount --bind . /sys/fs/cgroup && exec "$@"', "sh"]
    if core_count() < 2 or not shutil.which("unshare") or subprocess.run([*contained, "true"], cwd=tmp_path).returncode:
        pytest.skip("It needs two cores and Linux's user namespaces.")
    subprocess.run(quota, shell=True, cwd=tmp_path, check=True)
    program = "from viewsphere.compute.threads import thread_count; print(thread_count())"
    assert subprocess.check_output([*contained, sys.executable, "-c", program], cwd=tmp_path) == b"1\n"


def test_a_streamed_item_that_takes_all_the_memory_stays_on_the_calling_thread():
    shares = [0.1, 2, 0.1, 0.1, 2, 2]
    done = list(streamed_map(lambda share: (share, threading.current_thread()), shares, lambda share: share))
    assert [share for share, _ in done] == shares
    assert {thread for share, thread in done if share > 1} == {threading.current_thread()}
