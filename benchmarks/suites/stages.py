"""Where viewsphere's time goes, measured from outside: the library holds no timing code."""

import inspect
import pkgutil
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from unittest.mock import patch

# Each stage's Python functions, in viewsphere. They may be called on any thread, and inside each other.
STAGES = {
    "find": {
        "pyramid": ["methods.default.prepared:PreparedImage.of"],
        "keypoints": ["methods.default.search:DefaultSearch._match_and_vote"],
        "windows": ["methods.default.propose.proposer:WindowProposer.windows"],
        "propose": [
            "methods.default.propose.proposer:WindowProposer.shortlist",
            "methods.default.propose.proposer:WindowProposer.score",
            "methods.default.cascade:Cascade._propose_again",
        ],
        "refine": ["methods.default.cascade:Cascade.stage"],
        "final": ["methods.default.final:FinalStage.fit"],
        "network": ["methods.default.final:FinalStage.with_network"],
        "decide": ["detection.clusters:clustered", "detection.decide:decide"],
        "conclude": ["detection.conclude:conclude"],
    },
    "track": {
        "follow": ["tracking.local:Seeker.near"],
        "search": ["detection.searches:Searches.find"],
        "decide": ["detection.clusters:clustered", "detection.decide:decide"],
        "smooth": ["tracking.track:Track.see"],
        "conclude": ["detection.conclude:conclude"],
    },
}
OTHER = "other"


class Clock:
    """Gives each moment to one stage, the last begun of those that are running, so the stages add up to the whole."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._running, self._since, self._lock = [OTHER], time.perf_counter(), threading.Lock()

    def begin(self, stage: str) -> None:
        with self._lock:
            self._settle()
            self._running.append(stage)

    def end(self, stage: str) -> None:
        with self._lock:
            self._settle()
            del self._running[-1 - self._running[::-1].index(stage)]

    def restart(self) -> None:
        self._settle()
        self.seconds.clear()

    def read(self) -> dict[str, float]:
        self._settle()
        return dict(self.seconds)

    def progress(self, stage: str, done: int, total: int | None) -> None:
        """For learning, where a stage lasts until another is reported."""
        with self._lock:
            self._settle()
            self._running = [stage]

    def _settle(self) -> None:
        before, self._since = self._since, time.perf_counter()
        self.seconds[self._running[-1]] += self._since - before


@contextmanager
def watching(stages: dict[str, list[str]], clock: Clock) -> Iterator[None]:
    """Within this, the stages' functions report to the clock. One that does not exist is an error."""
    with ExitStack() as patches:
        for stage, functions in stages.items():
            for function in functions:
                for owner, name in _homes(f"viewsphere.{function}"):
                    reporting = _reporting(inspect.getattr_static(owner, name), stage, clock)
                    patches.enter_context(patch.object(owner, name, reporting))
        yield


def _homes(path: str) -> list[tuple[object, str]]:
    """A method's class, or every module of ours that has imported a function."""
    function, (module, qualified) = pkgutil.resolve_name(path), path.split(":")
    owner, _, name = qualified.rpartition(".")
    if owner:
        return [(pkgutil.resolve_name(f"{module}:{owner}"), name)]
    ours = [loaded for title, loaded in sys.modules.items() if title.startswith("viewsphere.")]
    return [(loaded, name) for loaded in ours if vars(loaded).get(name) is function]


def _reporting(function: Callable, stage: str, clock: Clock) -> Callable:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_reporting(function.__func__, stage, clock))

    @wraps(function)
    def call(*arguments: object, **keywords: object) -> object:
        clock.begin(stage)
        try:
            return function(*arguments, **keywords)
        finally:
            clock.end(stage)

    return call
