"""What has been built for some of the loaded models, kept for the next call that names the same."""

import threading
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Generic, TypeVar

from viewsphere.errors import InputError
from viewsphere.model import Model

Built = TypeVar("Built")

# The kept sets hold at most as many models as are loaded, and this many more, so memory about doubles at worst.
SPARE_MODELS = 64


class Subsets(Generic[Built]):
    def __init__(self, models: Sequence[Model]) -> None:
        self._models = {model.name: model for model in models}
        self._kept: dict[frozenset[str], Built] = {}
        self._lock = threading.Lock()

    def get(self, objects: Iterable[str], build: Callable[[tuple[Model, ...]], Built]) -> Built:
        names = self._checked(objects)
        with self._lock:
            built = self._kept.get(names)
        built = built or build(tuple(model for name, model in self._models.items() if name in names))
        with self._lock:
            # The most recent come last.
            self._kept.pop(names, None)
            self._kept[names] = built
            while sum(map(len, self._kept)) > len(self._models) + SPARE_MODELS:
                del self._kept[next(iter(self._kept))]
        return built

    def _checked(self, objects: Iterable[str]) -> frozenset[str]:
        names = [objects] if isinstance(objects, str) or not isinstance(objects, Iterable) else list(objects)
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError('Give the names of one or more loaded models, as in objects=["mug"].')
        for name in names:
            if name not in self._models:
                nearest = ", ".join(get_close_matches(name, self._models, n=5, cutoff=0))
                raise InputError(f"{name!r} names no loaded model. The nearest names are {nearest}.")
        return frozenset(names)
