"""Drive one program through a suite by its command line, and keep what it answers."""

import json
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from suites.accuracy import score
from suites.frames import SAME_FRAME, Alignment, align
from viewsphere.io.mesh_file import MESH_SUFFIXES

OURS, OURS_FAST = "viewsphere", "viewsphere-fast"
HASTY = "orb"
"""A peer that misses most objects, so it is not one of like use."""
TIMEOUT_S = 1800
# Poses are interpolated across this many frames of a video, and never between photos.
MAX_VIDEO_GAP = 20


class Suite(NamedTuple):
    data: Path
    name: str
    learn: dict[str, list[str]]
    objects: dict[str, dict]
    tests: dict[str, dict]

    @staticmethod
    def all_in(data: Path) -> dict[str, "Suite"]:
        """JSON files without tests are of another kind, and are passed over."""
        contents = {path.stem: json.loads(path.read_bytes()) for path in sorted(data.glob("*.json"))}
        return {
            name: Suite(data, name, content["learn"], content["objects"], content["tests"])
            for name, content in contents.items()
            if "tests" in content
        }

    @property
    def has_meshes(self) -> bool:
        return any(is_mesh(source) for source, *_ in self.learn.values())

    @property
    def is_posed(self) -> bool:
        return all((self.data / source / "scene_gt.json").exists() for source, *_ in self.learn.values())


def is_mesh(source: str | Path) -> bool:
    return Path(source).suffix.lower() in MESH_SUFFIXES


class Output(NamedTuple):
    lines: list[str]
    """Empty if the command failed."""
    line_s: list[float]
    """When each line came."""
    total_s: float


class Program:
    """Its answers go to `work`. Its models are learned there too, unless a folder of `reused` ones is given."""

    def __init__(self, name: str, command: list[str], suite: Suite, work: Path, reused: Path | None) -> None:
        self.name, self.reuses = name, reused is not None
        self.is_peer, self.fast = name not in (OURS, OURS_FAST), name == OURS_FAST
        self._command, self._suite = command, suite
        self._work, self._learned = work / suite.name, (reused or work) / suite.name
        self.models = self._learned / "models"
        self.figures: dict[str, dict[str, float]] = {}
        self._alignments: dict[str, Alignment | None] = {}
        for folder in self._work, self.models:
            folder.mkdir(parents=True, exist_ok=True)

    def learn(self) -> None:
        each = {name: self._learn_object(name, arguments) for name, arguments in self._suite.learn.items()}
        keys = dict.fromkeys(key for figures in each.values() for key in figures)
        self.note("learn", {key: np.mean([figures.get(key, np.nan) for figures in each.values()]) for key in keys})
        for name, figures in each.items():
            if "posed" in figures:
                self.note(name, figures)

    def test(self, name: str) -> None:
        """A program that leaves any frame out gets no figures."""
        test = self._suite.tests[name]
        options = ["--models", self.models, "--json", "--min-probability", "0.05", *["--fast"] * self.fast]
        lines, line_s, _ = self._run(*test["arguments"], *options)
        (self._work / f"{name}.jsonl").write_text("".join(lines))
        answers = {line["frame"]: line["detections"] for line in map(json.loads, lines)}
        if all(int(frame) in answers for frame in test["truth"]):
            speed = {"ms": 1000 * (line_s[-1] - line_s[0]) / (len(line_s) - 1), "first_s": line_s[0]}
            self.note(name, score(test, answers, self._suite.objects, self._alignments) | speed)
            if not self.is_peer:
                # A machine that cannot get the network searches without it.
                self.note(name, {"network": json.loads(lines[0])["network"]})

    def time_warm_call(self, name: str, images: int) -> None:
        """For the peers, which live in another Python and so must time themselves."""
        for line in self._run(*self._suite.tests[name]["arguments"], "--models", self.models, "--time", images).lines:
            self.note(name, {"warm_ms": float(line)})

    def note(self, row: str, figures: dict[str, float]) -> None:
        self.figures[row] = self.figures.get(row, {}) | figures
        flat = {f"{name}.{key}": float(value) for name, known in self.figures.items() for key, value in known.items()}
        (self._work / "figures.json").write_text(json.dumps(flat, indent=1))

    def _learn_object(self, name: str, arguments: list[str]) -> dict[str, float]:
        model, shape = self.models / f"{name}.vsm", self._suite.objects.get(name, {})
        poses, timing = self._learned / f"{name}.poses.jsonl", self._learned / f"{name}.seconds"
        if not (self.reuses and timing.exists()):
            for stale in model, poses, timing:
                stale.unlink(missing_ok=True)
            options = ["--save-poses", poses] * ("reference" in shape)
            timing.write_text(str(self._run("learn", *arguments, "-o", model, *options).total_s))
        figures, self._alignments[name] = {"s": np.nan}, SAME_FRAME
        if model.exists():
            figures = {"s": float(timing.read_text()), "mb": model.stat().st_size / 1e6}
        if "reference" not in shape:
            return figures
        lines = [json.loads(line) for line in poses.read_text().splitlines()] if poses.exists() else []
        max_gap = 1 if (self._suite.data / arguments[0]).is_dir() else MAX_VIDEO_GAP
        self._alignments[name], quality = align(shape, lines, max_gap)
        return figures | quality

    def _run(self, *arguments: object) -> Output:
        command, start = [*self._command, *map(str, arguments)], time.perf_counter()
        with (
            tempfile.TemporaryFile("w+") as errors,
            subprocess.Popen(command, cwd=self._suite.data, stdout=subprocess.PIPE, stderr=errors, text=True) as child,
        ):
            watchdog = threading.Timer(TIMEOUT_S, child.kill)
            watchdog.daemon = True
            watchdog.start()
            timed = [(line, time.perf_counter() - start) for line in child.stdout]
            child.wait()
            watchdog.cancel()
            if child.returncode:
                errors.seek(0)
                print(f"{shlex.join(command)} failed: {errors.read().strip()[-400:]}", file=sys.stderr)
                timed = []
        return Output([line for line, _ in timed], [second for _, second in timed], time.perf_counter() - start)
