"""Running the cascade on scenes, and labelling all that it scores."""

from typing import NamedTuple

import numpy as np

from tools.fit.labels import LEAST_VISIBLE, Judge, Labels
from tools.fit.scenes import Batch, Example
from viewsphere.detection.pixel_comparison import SIGMAS, TERMS, PixelComparison, blurred
from viewsphere.imaging.network import PatchNetwork
from viewsphere.methods.default.candidates import Candidates, Scored
from viewsphere.methods.default.cues.features import Standardisation
from viewsphere.methods.default.evidence import NETWORK_TERMS, Scorers
from viewsphere.methods.default.final import last_fit
from viewsphere.methods.default.search import DefaultSearch
from viewsphere.methods.default.suppression import OVERLAPPING, outline_distances
from viewsphere.methods.default.uncertainty import covariance_terms
from viewsphere.methods.interface import Hypothesis

# For each stage: the error, in radii, up to which a pose is wholly right, and that from which it is wholly wrong.
ERRORS = {"first": (0.15, 0.4), "second": (0.1, 0.35), "third": (0.06, 0.3), "final": (0.04, 0.3)}
# Of a stage's wrong candidates, this many of the best are kept, and as many of the rest stand for all of those.
KEPT_WRONG = 60
# A pose that is turned further than this is flipped, which a covariance does not describe.
FLIPPED = np.radians(30)
MASK_CELLS = 200


class Rows(NamedTuple):
    terms: np.ndarray
    labels: Labels
    weights: np.ndarray


class Finals(NamedTuple):
    """Of the final stage's fits."""

    terms: np.ndarray
    """NETWORK_TERMS, of which the network's are NaN where it was not asked."""
    labels: Labels
    overlapping: np.ndarray
    """(n, n)"""
    model: np.ndarray


class PoseSample(NamedTuple):
    terms: np.ndarray
    parts: np.ndarray
    twist: np.ndarray
    """To the truth."""
    kind: int


class Harvest(NamedTuple):
    """Of one scene."""

    source: str
    library_size: int
    findable: list[tuple[int, int]]
    """The position of each instance that can be found, and its model's kind."""
    proposed: Labels
    stages: list[Rows]
    finals: Finals
    poses: list[PoseSample]
    cells: list[np.ndarray]
    """Of masks: each row has the terms, and then whether the cell shows the object."""


def harvest(
    batch: Batch, scorers: Scorers, network: PatchNetwork | None, standardisation: Standardisation | None
) -> list[Harvest]:
    search = DefaultSearch([subject.model for subject in batch.library], network, scorers, standardisation)
    judge = Judge(batch.library)
    return [_of_example(example, search, judge) for example in batch.examples]


def _of_example(example: Example, search: DefaultSearch, judge: Judge) -> Harvest:
    proposed, stages, fits = search.trace(example.observation)
    instances, rng = [one for one in example.instances if not one.is_look_alike], np.random.default_rng(0)
    excused = instances + [one._replace(visible=0) for one in example.instances if one.is_look_alike]
    candidates = Candidates.joined([proposed.take([]), *(fit.candidate for fit in fits)])
    terms, labels = np.full((len(fits), len(NETWORK_TERMS)), np.nan, np.float32), judge.labels(candidates, instances)
    for row, fit in zip(terms, fits, strict=True):
        row[: len(fit.terms)] = fit.terms
    overlapping = outline_distances(candidates, search.final.spreads) < OVERLAPPING
    hypotheses, findable, poses, cells = search.final.hypotheses(fits, example.observation.camera), [], [], []
    for n, number, truth in judge.findable(instances):
        model = judge.library[number].model
        findable += [(n, int(model.densities.kind))] if instances[n].visible >= LEAST_VISIBLE else []
        at_its_place = (hypotheses[k] for k in np.flatnonzero(labels.instance == n))
        best = max(at_its_place, key=lambda one: one.evidence, default=None)
        if best and best.evidence > 0 and best.T_camera_unit.angle_to(truth) < FLIPPED:
            last, pose, parts = last_fit(best, best.fit)
            if not model.symmetry:
                known = covariance_terms(best.fit.terms, best.evidence)
                poses.append(PoseSample(known, parts, pose.twist_to(truth), int(model.densities.kind)))
            if instances[n].mask is not None:
                finished = best.moved_to(pose, rendering=last.lit_rendering())
                cells.append(_mask_cells(example, finished, instances[n].mask, rng))
    return Harvest(
        example.source,
        len(judge.library),
        findable,
        judge.labels(proposed, instances),
        [_thinned(stage, judge.labels(stage.candidates, excused), rng) for stage in stages],
        Finals(terms, labels, overlapping, candidates.model),
        poses,
        cells,
    )


def _thinned(stage: Scored, labels: Labels, rng: np.random.Generator) -> Rows:
    order = np.argsort(-stage.log_odds)
    order = order[labels.counts[order] & np.isfinite(stage.log_odds[order])]
    is_wrong = labels.error[order] >= ERRORS["first"][1]
    sure, rest = np.r_[order[~is_wrong], order[is_wrong][:KEPT_WRONG]], order[is_wrong][KEPT_WRONG:]
    standing = rng.permutation(rest)[:KEPT_WRONG]
    rows, weights = np.r_[sure, standing], np.repeat([1, len(rest) / max(len(standing), 1)], [len(sure), len(standing)])
    return Rows(np.float32(stage.terms[rows]), Labels(*(column[rows] for column in labels)), weights)


def _mask_cells(example: Example, found: Hypothesis, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    footprint = found.footprint
    planes = PixelComparison.of(example.observation.image, footprint, found.rendering).planes[: len(TERMS)]
    terms = np.array([blurred(plane, sigma)[footprint.area] for plane in planes for sigma in SIGMAS]).T
    x, y = footprint.pixels.round().astype(int).T
    rows = rng.permutation(np.flatnonzero((x >= 0) & (y >= 0) & (x < mask.shape[1]) & (y < mask.shape[0])))[:MASK_CELLS]
    return np.c_[terms[rows], mask[y[rows], x[rows]]]
