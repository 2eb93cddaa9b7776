"""The Bayes decision among the models and "nothing here" (Hornegger's eqs. 14 and 15, Grzegorzek's eq. 8)."""

from collections.abc import Sequence

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose, turn_towards
from viewsphere.geometry.raster import rasterise
from viewsphere.model import Model
from viewsphere.recognition.detection import Detection
from viewsphere.recognition.hypothesis import Hypothesis

# Two objects are rival explanations of one place if the outline of either lies this far inside the other's.
# An object that is hidden further than this is seldom found at all.
RIVAL_OVERLAP = 0.65
# Two poses of one object are one detection at a smaller overlap: a poor fit of a true object is no second copy.
SAME_OBJECT_OVERLAP = 0.4
# Outlines are compared in a small image that the larger of the two fills.
OVERLAP_SIZE_PX = 48
# Hypotheses below this neither reach a user nor change a rival's probability.
NEGLIGIBLE_LOG_ODDS = -8.0


def decide(
    hypotheses: Sequence[Hypothesis], models: Sequence[Model], log_priors: np.ndarray, camera: Camera
) -> list[Detection]:
    """Each object at each place, most probable first: p = odds / (1 + the odds of every object at that place)."""
    scored = [(h.log_odds + log_priors[h.model], h) for h in hypotheses]
    places: list[dict[int, tuple[float, Hypothesis]]] = []
    for log_odds, hypothesis in sorted((s for s in scored if s[0] > NEGLIGIBLE_LOG_ODDS), key=lambda s: -s[0]):
        for place in places:
            _, leader = next(iter(place.values()))
            limit = SAME_OBJECT_OVERLAP if leader.model == hypothesis.model else RIVAL_OVERLAP
            if _overlap(leader, hypothesis, models) > limit:
                place.setdefault(hypothesis.model, (log_odds, hypothesis))
                break
        else:
            places.append({hypothesis.model: (log_odds, hypothesis)})
    detections = []
    for place in places:
        log_total = np.logaddexp.reduce([0.0, *(log_odds for log_odds, _ in place.values())])
        detections += [
            Detection(models[h.model], float(np.exp(log_odds - log_total)), h.T_camera_object, h.covariance, camera)
            for log_odds, h in place.values()
        ]
    return sorted(detections, key=lambda detection: -detection.probability)


def _overlap(first: Hypothesis, second: Hypothesis, models: Sequence[Model]) -> float:
    """The share of the smaller outline that lies inside the larger."""
    posed = [(models[h.model].shape, h.T_camera_object) for h in (first, second)]
    centres = np.array([T.apply(shape.centre) for shape, T in posed])
    distances = np.linalg.norm(centres, axis=1)
    rays, extents = centres / distances[:, None], np.array([shape.radius for shape, _ in posed]) / distances
    apart = np.linalg.norm(rays[0] - rays[1])
    if apart > extents.sum():
        return 0.0
    camera = Camera.centred(OVERLAP_SIZE_PX, OVERLAP_SIZE_PX, OVERLAP_SIZE_PX / (2 * extents.max() + apart))
    T_turned_camera = Pose(turn_towards(rays.sum(0)).T, np.zeros(3))
    a, b = (rasterise(shape, camera, T_turned_camera @ T).mask for shape, T in posed)
    return float((a & b).sum() / max(min(a.sum(), b.sum()), 1))
