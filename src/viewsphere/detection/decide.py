"""The Bayes decision among the models and "nothing here".

It is Hornegger's eq. 14 and Hornegger's eq. 15, and Grzegorzek's eq. 8.

Claims that need the same pixels are rivals for one place. Two claims that overlap may also both be true, with one
object in front of the other. The one behind is then judged on the pixels that are left to it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from viewsphere.detection.footprint import Footprint
from viewsphere.geometry.camera import Camera
from viewsphere.methods.interface import Claim
from viewsphere.model import Model

# Two objects contest one place if the outline of either lies this far inside the other's.
RIVAL_OVERLAP = 0.65
# Two poses of one object do so at a smaller overlap: a poor fit of a true object is no second copy.
SAME_OBJECT_OVERLAP = 0.4
# Poses of one object whose centres are this near, by `Footprint.apart_from`, do so without being drawn.
# Claims that are too weak to matter are never drawn, and go by the second value alone.
SAME_CENTRE, WEAK_SAME_CENTRE = 0.1, 0.5
# Claims below this neither reach a user nor change a rival's probability.
NEGLIGIBLE_LOG_ODDS = -8.0
# Only a claim above this may explain hidden parts, and only one within this range is worth judging again for it.
SURE_LOG_ODDS, DOUBTFUL_LOG_ODDS = 2.0, (-4.0, 4.0)
# A smaller hidden share changes little, and an object that is hidden further is seldom found at all.
HIDDEN_SHARES = (0.1, 0.7)
# A second object in a contested place is rarer than one in the open by about this log ratio.
CROWDING = 2.0
# Only a larger share of the distance says which of two objects is in front. Copies share the error of their scale.
DISTANCE_ERROR, COPY_DISTANCE_ERROR = 0.05, 0.015
# Two copies would pass through each other if their surfaces were nearer in depth than this many radii, or their
# centres nearer than this share of their thickness.
MIN_DEPTH_GAP, MIN_CENTRE_GAP = 0.2, 0.7


@dataclass(frozen=True, eq=False)
class Bid:
    """A claim, with its model, its prior and its place in the image."""

    claim: Claim
    model: Model
    log_odds: float
    footprint: Footprint

    @staticmethod
    def of(claim: Claim, model: Model, log_prior: float, camera: Camera) -> "Bid":
        footprint = Footprint(model.shape, camera, model.S_object_learned.pose(claim.T_camera_object))
        return Bid(claim, model, claim.log_odds + log_prior, footprint)

    def behind(self, others: Sequence["Bid"]) -> "Bid | None":
        """Judged without the pixels of the others, if the method can do that and enough are left."""
        hidden = _share(np.any([self.footprint.covered_by(other.footprint) for other in others], axis=0))
        if hidden > HIDDEN_SHARES[1]:
            return None
        claim = self.claim.behind([other.footprint.rims() for other in others])
        if claim is None:
            return None
        return Bid.of(claim, self.model, self.log_odds - self.claim.log_odds, self.footprint.camera)


class Verdict(NamedTuple):
    probability: float
    bids: list[Bid]
    """The poses of one object at one place, best first."""


def decide(bids: Iterable[Bid]) -> list[Verdict]:
    """Each object at each place, most probable first: p = odds / (1 + the odds of every object at that place)."""
    places: list[_Place] = []
    for bid in sorted((bid for bid in bids if bid.log_odds > NEGLIGIBLE_LOG_ODDS), key=lambda bid: -bid.log_odds):
        _settle(bid, places)
    return sorted((verdict for place in places for verdict in place.verdicts()), key=lambda v: -v.probability)


def depth_order(first: Bid, second: Bid) -> int:
    """1 if the first is clearly in front where they overlap, -1 if the second is, and 0 if that cannot be told."""
    same = first.model is second.model
    if not (same or first.model.unit == second.model.unit == "m"):
        return 0
    gaps = first.footprint.gaps_to(second.footprint)
    gap = gaps.mean() / first.footprint.distance if len(gaps) else 0.0
    return int(np.sign(gap)) if abs(gap) > (COPY_DISTANCE_ERROR if same else DISTANCE_ERROR) else 0


@dataclass(eq=False)
class _Place:
    bids: list[Bid]
    shift: float = 0.0
    """What judging the first bid beside surer objects did to its log-odds. Its rivals get the same."""

    def verdicts(self) -> list[Verdict]:
        groups: dict[Model, list[Bid]] = {}
        for bid in self.bids:
            groups.setdefault(bid.model, []).append(bid)
        log_total = np.logaddexp.reduce([0.0, *(bids[0].log_odds for bids in groups.values())])
        return [Verdict(float(np.exp(bids[0].log_odds - log_total)), bids) for bids in groups.values()]


class _Overlap(NamedTuple):
    """Of a bid with the first bid of a place: the share of each outline that lies within the other."""

    place: _Place
    of_bid: float
    of_leader: float
    contested: bool


def _settle(bid: Bid, places: list[_Place]) -> None:
    """Add a bid to the place that it contests most, or give it one of its own."""
    gaps = [bid.footprint.apart_from(place.bids[0].footprint) for place in places]
    overlaps = [_overlap(bid, place, apart) for place, apart in zip(places, gaps, strict=True) if apart < 1]
    contested = [overlap for overlap in overlaps if overlap.contested]
    revised = _judged_beside(bid, overlaps)
    if contested and not (revised and revised.log_odds > 0):
        place = max(contested, key=lambda overlap: overlap.of_bid * overlap.of_leader).place
        place.bids.append(replace(bid, log_odds=bid.log_odds + place.shift))
    else:
        places.append(_Place([revised], revised.log_odds - bid.log_odds) if revised else _Place([bid]))


def _overlap(bid: Bid, place: _Place, apart: float) -> _Overlap:
    leader = place.bids[0]
    own, other, same = bid.footprint, leader.footprint, bid.model is leader.model
    if bid.log_odds < DOUBTFUL_LOG_ODDS[0]:
        return _Overlap(place, 1 - apart, 1 - apart, apart < WEAK_SAME_CENTRE)
    if same and apart < SAME_CENTRE:
        return _Overlap(place, 1.0, 1.0, True)
    shares = _share(own.covered_by(other)), _share(other.covered_by(own))
    return _Overlap(place, *shares, max(shares) > (SAME_OBJECT_OVERLAP if same else RIVAL_OVERLAP))


def _judged_beside(bid: Bid, overlaps: list[_Overlap]) -> Bid | None:
    """The bid given that the surer ones that it overlaps are true, or None if that is impossible or needless."""
    contested = [overlap.place.bids[0] for overlap in overlaps if overlap.contested]
    if bid.log_odds < DOUBTFUL_LOG_ODDS[0] or (bid.log_odds > DOUBTFUL_LOG_ODDS[1] and not contested):
        return None
    if any(min(o.of_bid, o.of_leader) > HIDDEN_SHARES[1] for o in overlaps):
        return None
    if any(leader.log_odds < SURE_LOG_ODDS or _pass_through(bid, leader) for leader in contested):
        return None
    in_front, behind = [], []
    for place, share, _, is_contested in overlaps:
        leader = place.bids[0]
        order = depth_order(bid, leader)
        if order > 0 or (order == 0 and share > HIDDEN_SHARES[1]):
            behind += [leader] if is_contested else []
        elif leader.log_odds >= SURE_LOG_ODDS and (is_contested or share > HIDDEN_SHARES[0] or _touch(bid, leader)):
            in_front.append(leader)
    revised = bid.behind(in_front) if in_front else bid if behind else None
    for leader in behind:
        # The bid must be worth more than what the surer object loses by giving up those pixels.
        rest = revised and revised.log_odds > CROWDING and leader.behind([revised])
        if not (revised and rest and rest.log_odds > 0):
            return None
        revised = replace(revised, log_odds=revised.log_odds - max(leader.log_odds - rest.log_odds, 0))
    return revised and replace(revised, log_odds=revised.log_odds - CROWDING * bool(contested))


def _touch(first: Bid, second: Bid) -> bool:
    """Whether they may be copies side by side. Where those meet, their outlines barely show."""
    return first.model is second.model and first.footprint.apart_from(second.footprint) < 1


def _pass_through(first: Bid, second: Bid) -> bool:
    if first.model is not second.model:
        return False
    own, other, shape = first.footprint, second.footprint, first.model.shape
    if np.linalg.norm(own.centre - other.centre) < MIN_CENTRE_GAP * np.ptp(shape.bounds, axis=0).min():
        return True
    return _share(np.abs(own.gaps_to(other)) < MIN_DEPTH_GAP * shape.radius) > 0.5


def _share(chosen: np.ndarray) -> float:
    return np.count_nonzero(chosen) / max(len(chosen), 1)
