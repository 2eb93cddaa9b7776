"""A search's hypotheses that claim the pixels of a followed object: its other poses, and other models."""

from collections.abc import Sequence

import numpy as np

from viewsphere.detection.clusters import CROWDING, RIVAL_OVERLAP, WEAK_SAME_CENTRE
from viewsphere.detection.decide import Verdict
from viewsphere.geometry.pose_errors import pose_gap
from viewsphere.methods.interface import Hypothesis
from viewsphere.tracking.belief import SURE_LOG_ODDS
from viewsphere.tracking.flips import TAKING_OVER
from viewsphere.tracking.local import EXPECTED_LOG_ODDS
from viewsphere.tracking.track import EXPECTED_GAP, Track


def sorted_out(searched: list[Hypothesis], tracks: Sequence[Track]) -> tuple[list[Hypothesis], list[Hypothesis]]:
    """The other poses of followed objects, weighed; and what could be news. A clearly beaten track gives way."""
    for track in tracks:
        if (fit := track.fit) and any(_replaces(one, track) for one in searched):
            searched = [one for one in searched if not (one.model is fit.model and _lies_on(one, fit))]
            track.give_way()
    again, news = [], []
    for one in searched:
        beneath = _track_beneath(one, tracks)
        if not (beneath and beneath.fit and beneath.is_held):
            news.append(one)
        elif beneath.model is one.model:
            if pose_gap(beneath.fit.T_camera_unit, one.T_camera_unit) > EXPECTED_GAP:
                again.append(beneath.weighed(one))
        elif _may_matter(one, beneath):
            news.append(one)
    return again, news


def give_way_to_winners(seen: dict[Track, Verdict], tracks: Sequence[Track]) -> None:
    """A track that still fits, and has lost its pixels to a model that was just found, was a mistake."""
    found_anew = [verdict.best for track, verdict in seen.items() if not track.is_held]
    for track in tracks:
        rivals = [one for one in found_anew if one.model is not track.model and track not in seen]
        if track.fit and track.is_held and any(_lies_on(track.fit, one) for one in rivals):
            track.give_way()


def _track_beneath(one: Hypothesis, tracks: Sequence[Track]) -> Track | None:
    """The surest of those whose pixels it claims."""
    beneath = [track for track in tracks if track.fit and _lies_on(one, track.fit)]
    return max(beneath, key=lambda t: (t.is_held, t.model is one.model, t.belief.log_odds), default=None)


def at_its_place(one: Hypothesis, tracks: Sequence[Track]) -> Hypothesis:
    """Things do not turn into each other, so another model must beat a track's belief, not its poorest frame."""
    within = [track for track in tracks if track.fit and track.is_held and _lies_on(track.fit, one)]
    track = _track_beneath(one, tracks) or max(within, key=lambda track: track.belief.log_odds, default=None)
    if not (track and track.fit):
        return one
    if track.model is one.model:
        return track.weighed(one) if track.is_given else one
    shortfall = min(max(track.belief.log_odds - track.fit.log_odds, 0), EXPECTED_LOG_ODDS)
    return one.adjusted(-shortfall - TAKING_OVER * (track in within))


def _replaces(one: Hypothesis, track: Track) -> bool:
    """Whether another model clearly beats a sure track on the same pixels, with neither helped by the network."""
    fit, belief = track.fit, track.belief
    if not (fit and track.is_held and belief.log_odds >= SURE_LOG_ODDS) or one.model is fit.model:
        return False
    lead = one.log_odds - max(belief.without_network, fit.evidence + fit.log_prior)
    return lead > TAKING_OVER and _lies_on(one, fit) and _lies_on(fit, one)


def _may_matter(one: Hypothesis, track: Track) -> bool:
    """Whether another model, with the network's help, could take a held track's place or stand in front of it."""
    if track.fit and track.belief.log_odds >= SURE_LOG_ODDS and _lies_on(track.fit, one):
        return False
    return one.log_odds > min(track.belief.log_odds - EXPECTED_LOG_ODDS, CROWDING)


def _lies_on(one: Hypothesis, other: Hypothesis) -> bool:
    if one.footprint.apart_from(other.footprint) > WEAK_SAME_CENTRE:
        return False
    covered = one.footprint.covered_by(other.footprint)
    return bool(np.count_nonzero(covered) > RIVAL_OVERLAP * len(covered))
