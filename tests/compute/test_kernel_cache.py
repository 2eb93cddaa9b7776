import importlib
import os
import subprocess
import sys
import tempfile
from collections import namedtuple

import pytest
from numba.core import config

IMPORTS = "import numpy as np\nfrom viewsphere.compute.kernels import inlined, kernel\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Writes two modules and imports them anew. Gives what their kernel returns, and whether the cache held it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", "")

    def run(constant=1, expression="x + STEP", argument=10, heading=""):
        (tmp_path / "callee.py").write_text(f"{IMPORTS}STEP = {constant}\n@inlined\ndef part(x): return {expression}")
        (tmp_path / "caller.py").write_text(
            f"{heading}{IMPORTS}from callee import part\n@kernel\ndef whole(x): return part(x)"
        )
        importlib.invalidate_caches()
        whole = importlib.import_module("caller").whole
        result = whole(argument), bool(whole.stats.cache_hits)
        del sys.modules["caller"], sys.modules["callee"]
        return result

    return run


def test_it_is_used_until_a_callee_or_a_constant_in_another_file_changes(run):
    assert [run(), run(), run(heading="# Moves every line.\n")] == [(11, False), (11, True), (11, True)]
    assert [run(2), run(2, "x * STEP")] == [(12, False), (20, False)]


def test_the_order_of_an_arguments_fields_counts(run):
    pairs = namedtuple("Pair", "a b")(1, 2), namedtuple("Pair", "b a")(1, 2)
    assert [run(expression="x.a", argument=pair) for pair in pairs] == [(1, False), (2, False)]


def test_a_damaged_file_is_replaced(run, tmp_path):
    run()
    (file,) = tmp_path.glob("__pycache__/*.kernel")
    file.write_bytes(file.read_bytes()[:2000] + bytes(100) + file.read_bytes()[2100:])
    assert [run(), run()] == [(11, False), (11, True)]


@pytest.mark.skipif(sys.platform != "linux", reason="The user's cache folder is set in Linux's way.")
def test_an_unwritable_folder_gives_way_to_the_next_but_never_to_one_that_others_can_write(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    # A file in a folder's place stops even root.
    (blocked := tmp_path / "__pycache__").touch()
    for home in (tmp_path / "home", blocked):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home))
        assert [run(), run()] == [(11, False), (11, True)]
    (tmp_path / f"viewsphere-kernels-{os.getuid()}").chmod(0o777)
    assert run() == (11, False)


def test_processes_that_compile_at_once_both_serve_the_next_which_loads_no_compiler(tmp_path):
    (tmp_path / "loops.py").write_text(f"{IMPORTS}@kernel\ndef halves(x): return np.full(1, x / 2)")

    def start(code):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.Popen([sys.executable, "-c", f"from loops import *; {code}"], cwd=tmp_path, env=environment)

    assert [process.wait() for process in [start("halves(3)"), start("halves(5.0)")]] == [0, 0]
    check = (
        "import sys; assert [halves(3)[0], halves(5.0)[0]] == [1.5, 2.5] and not halves.stats.cache_misses;"
        "assert 'numba.np.linalg' not in sys.modules"
    )
    assert start(check).wait() == 0


def test_a_slice_counts_though_newer_pythons_make_it_a_constant(run):
    assert [run(expression=f"len((x, x, x)[:{end}])")[0] for end in (1, 2)] == [1, 2]
