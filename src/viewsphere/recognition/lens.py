"""Choosing a focal length for a picture that came without one."""

from collections.abc import Callable

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.recognition.decide import Bid

# Nearer than this, perspective shapes the picture, and a wrongly assumed lens spoils the fit.
CLOSE_UP_RADII = 3.5
# The other lens is at least this many times longer, or the two could not be told apart.
LEAST_ZOOM = 4
# A poor fit under the wrong lens may trail the best by this much. The long lens must win by the margin.
CONTENDER_LOG_ODDS, MARGIN_LOG_ODDS = 3.0, 1.0


def with_better_lens(usual: Camera, bids: list[Bid], search: Callable[[Camera], list[Bid]]) -> tuple[Camera, list[Bid]]:
    """An object that fills the picture is as likely cropped or zoomed as close, so a long lens is tried too.

    A smaller object fits either lens, and says nothing against the usual one.
    """
    best = max(map(_log_odds, bids), default=-np.inf)
    close = [bid for bid in bids if _radii(bid) < CLOSE_UP_RADII and _log_odds(bid) > best - CONTENDER_LOG_ODDS]
    if not close:
        return usual, bids
    zoom = _zoom_as_filmed(max(close, key=_log_odds))
    long_lens = Camera.centred(usual.width, usual.height, zoom * usual.fx, "assumed")
    rivals = search(long_lens)
    winner = max(rivals, key=_log_odds, default=None)
    if winner and _log_odds(winner) > best + MARGIN_LOG_ODDS and _radii(winner) < zoom * CLOSE_UP_RADII:
        return long_lens, rivals
    return usual, bids


def _zoom_as_filmed(bid: Bid) -> float:
    """The zoom that puts the object as far away as it was in its capture, if that was far."""
    survey = bid.model.survey
    filmed = np.median(np.linalg.norm(survey.viewpoints - bid.model.shape.centre, axis=1)) if survey else 0.0
    return max(LEAST_ZOOM, float(filmed) / bid.footprint.distance)


def _radii(bid: Bid) -> float:
    return bid.footprint.distance / bid.model.shape.radius


def _log_odds(bid: Bid) -> float:
    return bid.claim.log_odds
