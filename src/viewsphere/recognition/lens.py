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
# A picture with no side longer than this is more likely a crop than a camera's own, and gets this zoom first.
CROP_PX, CROP_ZOOM = 200, 6
# Outside this range, the other lens would not change whether the object is there.
DOUBTFUL_LOG_ODDS = -3.0, 4.0

LensSearch = Callable[[Camera], list[Bid]]


def search_with_best_lens(usual: Camera, search: LensSearch) -> tuple[Camera, list[Bid]]:
    """An object that fills the picture is as likely cropped or zoomed as close, so a long lens is tried too.

    A smaller object fits either lens, and says nothing against the usual one.
    """
    if max(usual.width, usual.height) <= CROP_PX:
        return _long_lens_first(usual, search)
    bids = search(usual)
    close = [bid for bid in bids if _is_close_up(bid, 1) and _log_odds(bid) > _best(bids) - CONTENDER_LOG_ODDS]
    if not close:
        return usual, bids
    zoom = _zoom_as_filmed(max(close, key=_log_odds))
    return _better(usual, bids, zoom, search(_zoomed(usual, zoom)))


def _long_lens_first(usual: Camera, search: LensSearch) -> tuple[Camera, list[Bid]]:
    rivals = search(long_lens := _zoomed(usual, CROP_ZOOM))
    doubtful = DOUBTFUL_LOG_ODDS[0] <= _best(rivals) <= DOUBTFUL_LOG_ODDS[1]
    if rivals and not doubtful and _is_close_up(max(rivals, key=_log_odds), CROP_ZOOM):
        return long_lens, rivals
    return _better(usual, search(usual), CROP_ZOOM, rivals)


def _better(usual: Camera, bids: list[Bid], zoom: float, rivals: list[Bid]) -> tuple[Camera, list[Bid]]:
    if _best(rivals) > _best(bids) + MARGIN_LOG_ODDS and _is_close_up(max(rivals, key=_log_odds), zoom):
        return _zoomed(usual, zoom), rivals
    return usual, bids


def _zoomed(usual: Camera, zoom: float) -> Camera:
    return Camera.centred(usual.width, usual.height, zoom * usual.fx, "assumed")


def _zoom_as_filmed(bid: Bid) -> float:
    """The zoom that puts the object as far away as it was in its capture, if that was far."""
    survey = bid.model.survey
    filmed = np.median(np.linalg.norm(survey.viewpoints - bid.model.shape.centre, axis=1)) if survey else 0.0
    return max(LEAST_ZOOM, float(filmed) / bid.footprint.distance)


def _is_close_up(bid: Bid, zoom: float) -> bool:
    return bid.footprint.distance / bid.model.shape.radius < zoom * CLOSE_UP_RADII


def _best(bids: list[Bid]) -> float:
    return max(map(_log_odds, bids), default=-np.inf)


def _log_odds(bid: Bid) -> float:
    return bid.claim.log_odds
