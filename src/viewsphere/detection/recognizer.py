"""The public entry to recognition."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from viewsphere.compute.blas import serial_blas
from viewsphere.compute.memory import keep_freed_memory
from viewsphere.detection.checks import check_probability, checked_input, checked_models
from viewsphere.detection.conclude import LIKELY, conclude
from viewsphere.detection.decide import Bid, Verdict, decide
from viewsphere.detection.detection import Detection
from viewsphere.detection.large_images import find_in_large_array, is_large, searchable
from viewsphere.detection.lens import search_with_best_lens
from viewsphere.detection.limits import Limits
from viewsphere.geometry.camera import Camera
from viewsphere.methods.interface import NO_HINTS, Hints, NarrowableSearch, Search
from viewsphere.methods.priors import log_priors
from viewsphere.methods.registry import method_named
from viewsphere.model import Model

# Copies this probable are left out of the next search, which tries more poses. Each search finds about ten more.
SURE, CROWD_EFFORT, MAX_SEARCHES = 0.9, 1.5, 100


class Recognizer:
    """Finds any of its models in an image.

    `priors` says, by name, how many times likelier than usual an object is to appear. Names left out have 1.
    """

    @serial_blas()
    def __init__(self, models: Iterable[Model], priors: Mapping[str, float] | None = None) -> None:
        keep_freed_memory()
        self.models, self._priors = checked_models(models), dict(priors or {})
        self._log_priors = log_priors(self._priors, [model.name for model in self.models])
        # Tables that models share depend a little on their order, which must not change the answer.
        self._searches, by_name = [], sorted(range(len(self.models)), key=lambda n: self.models[n].name)
        for method in sorted({model.method for model in self.models}):
            members = [n for n in by_name if self.models[n].method == method]
            learned = [self.models[n].as_learned() for n in members]
            self._searches.append((members, method_named(method).search(learned)))

    def __reduce__(self) -> tuple:
        """Only the models travel to another process. The searches are larger, and are made again there."""
        return Recognizer, (self.models, self._priors)

    @serial_blas()
    def find(
        self,
        image: np.ndarray,
        camera: Camera | np.ndarray | None = None,
        min_probability: float = 0.5,
        *,
        region: Sequence[float] | None = None,
        distances: Sequence[float] | None = None,
        max_count: int | None = None,
    ) -> list[Detection]:
        """The objects in an RGB uint8 image, each copy once, most probable first.

        `camera` is a Camera or OpenCV's 3×3 matrix. With none, a focal length is assumed. Three limits narrow the
        search: the `region` (left, top, right, bottom) that the objects lie in, their nearest and farthest
        `distances` in the models' unit, and the `max_count` of detections.
        """
        check_probability(min_probability)
        if is_large(image, region):
            find = partial(self.find, min_probability=min_probability, distances=distances, max_count=max_count)
            return find_in_large_array(find, image, camera, region)
        (image, camera), limits = checked_input(image, camera), Limits(region, distances, max_count)
        limits.check_units(self.models)
        if camera.origin == "assumed":
            camera, bids = search_with_best_lens(camera, lambda lens: self._search(image, lens, limits))
        else:
            bids = self._search(image, camera, limits)
        verdicts = self._decide_with_all_copies(bids, image, camera, limits)
        # Likely objects hide others whether or not they are reported.
        verdicts = [verdict for verdict in verdicts if verdict.probability >= min(min_probability, LIKELY)]
        detections = conclude(verdicts[:max_count], image, camera)
        return [detection for detection in detections if detection.probability >= min_probability]

    def bids(
        self,
        image: np.ndarray,
        camera: Camera,
        whole: Camera,
        hints: Hints = NO_HINTS,
        distances: Sequence[float] | None = None,
    ) -> list[Bid]:
        """One undecided search, for tracking and fusion. The image may be a part of that of the camera `whole`."""
        bids = self._search(image, camera, Limits(distances=distances), hints)
        return [replace(bid, footprint=replace(bid.footprint, camera=whole)) for bid in bids]

    def search_for(self, model: Model) -> tuple[Search, int, float]:
        """The search that holds one of the models, its position there, and its log prior."""
        number = self.models.index(model)
        members, search = next(pair for pair in self._searches if number in pair[0])
        return search, members.index(number), float(self._log_priors[number])

    def _decide_with_all_copies(
        self, bids: list[Bid], image: np.ndarray, camera: Camera, limits: Limits
    ) -> list[Verdict]:
        """Copies crowd each other out of a search, so where there are several, it goes on until no more turn up."""
        verdicts, before = decide(bids), 0
        for _ in range(MAX_SEARCHES):
            sure = [verdict.bids[0] for verdict in verdicts if verdict.probability > SURE]
            has_copies = len({bid.model for bid in sure}) < len(sure)
            if not (has_copies and before < len(sure) < (limits.max_count or np.inf)):
                break
            hints = Hints(found=[bid.footprint.rims() for bid in sure], effort=CROWD_EFFORT)
            bids = bids + self._search(image, camera, limits, hints)
            verdicts, before = decide(bids), len(sure)
        return verdicts

    def _search(self, image: np.ndarray, camera: Camera, limits: Limits, again: Hints | None = None) -> list[Bid]:
        cropped, bids = searchable(*limits.cropped(image, camera)), []
        # A search knows nothing of priors or of the region's edge, which change which detections come first.
        max_count = limits.max_count if limits.region is None and not np.ptp(np.exp(self._log_priors)) else None
        for members, search in self._searches:
            if isinstance(search, NarrowableSearch):
                distances = limits.in_radii([self.models[n] for n in members])
                search = search.narrowed((again or NO_HINTS)._replace(distances=distances, max_count=max_count))
            elif again and again.found:
                continue
            for claim in search(*cropped):
                number = members[claim.model]
                bids.append(Bid.of(claim, self.models[number], self._log_priors[number], camera))
        return [bid for bid in bids if limits.admit(bid.footprint)]
