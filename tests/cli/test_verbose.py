import logging
import re
import subprocess
import sys

from PIL import Image

import viewsphere
from viewsphere.cli.main import run


def test_verbose_counts_each_stage_on_stderr_and_changes_no_result(tmp_path, monkeypatch, capsys, toy_model, toy_views):
    monkeypatch.chdir(tmp_path)
    viewsphere.save(toy_model, "toy.vsm")
    Image.fromarray(toy_views[9].image).save("photo.png")
    arguments = ["find", "photo.png", "--models", "toy.vsm", "--camera", "340", "--json", "--fast"]
    assert run([*arguments, "--verbose"]) == 0
    results, log = capsys.readouterr()
    stages = r"Stage 1: (\d+) proposed", r"Stage 2: (\d+)", r"Stage 3: (\d+)", r"(\d+) drawn", r"(\d+) of \d+ verdicts"
    counts = [int(re.search(stage, log)[1]) for stage in stages]
    assert counts == sorted(counts, reverse=True) and counts[0] > 100 and counts[-1] == 1
    assert run(arguments) == 0 and capsys.readouterr() == (results, "")
    logger = logging.getLogger("viewsphere")
    assert (logger.handlers, logger.level) == ([], logging.NOTSET)


def test_the_library_configures_no_logger():
    program = """
import logging, viewsphere, viewsphere.cli.main
[getattr(viewsphere, name) for name in viewsphere.__all__]
ours = [logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if name.startswith("viewsphere")]
assert len(ours) > 5 and not any(logger.handlers or logger.level or not logger.propagate for logger in ours)
assert (logging.root.handlers, logging.root.level) == ([], logging.WARNING)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
