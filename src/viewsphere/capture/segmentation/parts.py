"""Whether what the network believes in is one thing, or several that touch."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from viewsphere.capture.segmentation.check import MIN_FILL, fill_of
from viewsphere.capture.segmentation.look import Look
from viewsphere.capture.segmentation.patches import Patches, enlarged, grown
from viewsphere.capture.segmentation.refusals import SeveralThingsError
from viewsphere.capture.segmentation.stereo import unproject
from viewsphere.capture.segmentation.support import Plane
from viewsphere.capture.segmentation.survey import StereoSurvey

_log = logging.getLogger(__name__)

SAMPLES = 900
TEMPERATURE = 0.15
"""Wider than for spreading labels, so that the parts of one thing stay tied."""
MAX_TIE = 0.19
"""The normalised cut between two things. The parts of one, even a fruit and its leaves, give more."""
MIN_SHARE = 0.07
TRIED_VECTORS = 3
MIN_APART = 0.8
"""Between the middles of two footprints, over the sum of their median radii. Things that touch give 1 or more."""
MIN_POINTS = 10
"""Above the support, on a thing. A shadow or a sheet has none."""


class Split(NamedTuple):
    tie: float
    labels: np.ndarray
    """1 for some patches of one kind, and 0 for some of the other."""


def one_thing(look: Look, belief: np.ndarray, survey: StereoSurvey) -> np.ndarray:
    """The belief without a neighbour that got into the user's box. With no box, two things are refused."""
    for split in splits(look.patches, belief > 0.5):
        if split.tie > MAX_TIE:
            break
        share = look.patches.spread(split.labels)
        things = belief * (share <= 0.5), belief * (share > 0.5)
        if not _side_by_side(look, things, survey):
            continue
        if not look.hints:
            raise _several(look, things)
        for thing in things:
            if _fills_hints(look, thing):
                return thing
    return belief


def splits(patches: Patches, chosen: np.ndarray) -> Iterator[Split]:
    """Ways to part the chosen patches into two kinds that have little in common.

    These are Shi and Malik's normalised cuts, the cleanest first.
    """
    flat = np.flatnonzero(chosen & patches.known)
    flat = np.random.default_rng(0).permutation(flat)[:SAMPLES]
    vectors, pictures = patches.late.reshape(chosen.size, -1)[flat], flat // chosen[0].size
    ties = np.exp((vectors @ vectors.T - 1) / TEMPERATURE) * (pictures[:, None] != pictures) + 1e-9
    degrees, least = ties.sum(1), int(MIN_SHARE * len(flat))
    if least < 2:
        return
    modes = np.linalg.eigh(ties / np.sqrt(np.outer(degrees, degrees)))[1][:, -1 - TRIED_VECTORS : -1]
    found = []
    for mode in modes.T:
        order = np.argsort(mode / np.sqrt(degrees))
        volumes = degrees[order].cumsum()
        across = volumes - 2 * np.tril(ties[np.ix_(order, order)]).sum(1).cumsum()
        costs = across[least:-least] * (1 / volumes[least:-least] + 1 / (volumes[-1] - volumes[least:-least]))
        found.append((costs.min(), min(np.split(order, [least + costs.argmin() + 1]), key=len)))
    for cost, smaller in sorted(found, key=lambda split: split[0]):
        labels = np.full(chosen.shape, np.nan, np.float32)
        labels.put(flat, 0)
        labels.put(flat[smaller], 1)
        yield Split(float(cost), labels)


def _side_by_side(look: Look, things: Sequence[np.ndarray], survey: StereoSurvey) -> bool:
    """Whether each stands on the support in a place of its own. A lid, a handle and a label do not."""
    if not (support := survey.support):
        return False
    parts, top = [], support.height(survey.points).max()
    for thing in things:
        heights = support.height(look.space[look.vote(thing, look.space) > 0.5])
        parts.append(survey.points[look.vote(thing, survey.points) > 0.5])
        if len(parts[-1]) < MIN_POINTS or heights[heights > 0].min(initial=np.inf) > 0.15 * top:
            return False
    return stand_apart(support, parts)


def stand_apart(support: Plane, parts: Sequence[np.ndarray]) -> bool:
    """Whether two sets of points have footprints of their own."""
    footprints = [points - support.height(points)[:, None] * support.normal for points in parts]
    middles = [np.median(footprint, axis=0) for footprint in footprints]
    spreads = [np.median(np.linalg.norm(f - middle, axis=1)) for f, middle in zip(footprints, middles, strict=True)]
    return bool(np.linalg.norm(middles[0] - middles[1]) > MIN_APART * sum(spreads))


def _fills_hints(look: Look, belief: np.ndarray) -> bool:
    size = 4 * look.crops.size
    found = enlarged(belief, (size, size)) > 0.5
    fills = [fill_of(found[index] & marked, marked) for index, marked in look.hinted(size).items()]
    return bool(fills) and bool(np.median(fills) >= MIN_FILL)


def _several(look: Look, things: Sequence[np.ndarray]) -> SeveralThingsError:
    """In the view that shows the most of both."""
    fine = replace(look.crops, size=4 * look.crops.size)
    masks = [
        (thing > 0.5) & look.patches.known & grown(look.drawn(look.space[look.vote(thing, look.space) > 0.5]), 1)
        for thing in things
    ]
    index = int(np.prod([mask.sum((1, 2)) for mask in masks], axis=0).argmax())
    depths = [
        np.float32(fine.distances[index]) * (enlarged(mask[index, None], (fine.size,) * 2)[0] > 0.6) for mask in masks
    ]
    return SeveralThingsError.among(
        fine.views[index], [unproject(fine, index, depth).T + fine.centre for depth in depths]
    )
