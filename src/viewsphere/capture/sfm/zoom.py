"""Noticing that the focal length changed in the course of a capture, and giving each stretch a lens of its own."""

import logging

import numpy as np

from viewsphere.capture.sfm import adjustment
from viewsphere.capture.sfm.focal import Sample, sample_of
from viewsphere.capture.sfm.mapping import ROUGH_ERROR_PX
from viewsphere.capture.sfm.reconstruction import MAX_ERROR_PX, NOISE_PX, SHOTS_FOR_DISTORTION, Reconstruction
from viewsphere.errors import InputError

_log = logging.getLogger(__name__)

STEPS = 8
# Focusing and stabilising change the focal length by less than this, and a rolling shutter seems to.
MIN_ZOOM = 1.08
# A focal length for each shot always fits a little better. A true zoom gains far more.
MAX_COST_SHARE = 0.75
# Where perspective is weak it gains little, but a large one still stands out from the scatter between neighbours.
MIN_CLEAR_ZOOM, MIN_CLARITY = 1.25, 15
# Shots whose focal lengths differ by less than this share a lens, which is surer than one for each.
SAME_LENS = 1.02


def follow_zoom(reconstruction: Reconstruction) -> bool:
    """Whether it zoomed. If so, the poses and points are adjusted to the new lenses."""
    sample = sample_of(reconstruction, disputed=True) if reconstruction.posed.sum() >= SHOTS_FOR_DISTORTION else None
    if sample is None:
        return False
    zooms, cost_share = _zooms(sample, reconstruction.prior_focals)
    # One shot at either end may be a poor pose.
    widest, longest = np.sort(zooms)[[1, -2]]
    clarity = _clarity(zooms)
    _log.debug("Focal lengths that differ %.2f-fold, with a clarity of %.0f, would leave %.2f of the cost",
               longest / widest, clarity, cost_share)  # fmt: skip
    gains = longest > MIN_ZOOM * widest and cost_share < MAX_COST_SHARE
    if not (gains or (longest > MIN_CLEAR_ZOOM * widest and clarity > MIN_CLARITY)):
        return False
    if reconstruction.shots[sample.shots[0]].optics.fixed:
        raise InputError(
            f"The capture zooms {longest / widest:.1f}-fold, so no one camera fits it. Leave --camera out, or film it "
            "without zooming."
        )
    shots, everything = np.arange(len(reconstruction.shots)), np.arange(len(reconstruction.placed))
    _regroup(reconstruction, shots)
    for max_error_px in (4 * ROUGH_ERROR_PX, ROUGH_ERROR_PX, MAX_ERROR_PX):
        reconstruction.triangulate(everything, max_error_px)
        reconstruction.adjust_all(STEPS, scale_px=max_error_px / 4)
    _regroup(reconstruction, _stretches(reconstruction))
    reconstruction.adjust_all(STEPS)
    return True


def lenses_between(reconstruction: Reconstruction, frames: list[int]) -> np.ndarray:
    """Those (n, 2) of any frames of a video, interpolated between its posed keyframes."""
    posed = np.flatnonzero(reconstruction.posed)
    keyframes, state = [reconstruction.shots[shot].frame for shot in posed], reconstruction.state
    return np.column_stack([np.interp(frames, keyframes, known) for known in state.lenses[state.lens_of_shot[posed]].T])


def _zooms(sample: Sample, prior_focals: np.ndarray) -> tuple[np.ndarray, float]:
    """Each shot's own focal length over the shared one, and the share of the cost that is left with those."""
    state, seen, shots = sample
    free = np.ones((len(state.lenses), 2), bool)
    shared = adjustment.adjust(state, seen, shots, free, prior_focals, 2 * NOISE_PX, STEPS // 2)
    lenses, lens_of_shot = shared.lenses[shared.lens_of_shot[shots]], np.zeros_like(shared.lens_of_shot)
    lens_of_shot[shots] = np.arange(len(shots))
    free = np.tile((True, False), (len(shots), 1))
    own = shared._replace(lenses=lenses, lens_of_shot=lens_of_shot)
    own = adjustment.adjust(own, seen, shots, free, lenses[:, 0], 2 * NOISE_PX, STEPS)
    return own.lenses[:, 0] / lenses[:, 0], sample.cost(own) / sample.cost(shared)


def _clarity(zooms: np.ndarray) -> float:
    """The range of their running median, over how far they stray from the mean of their neighbours."""
    logs = np.log(zooms.clip(1e-3))
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(logs, 5), axis=1)
    return float(np.ptp(smooth) / (np.abs(np.diff(logs, 2)).mean() / 2 + 1e-6))


def _stretches(reconstruction: Reconstruction) -> np.ndarray:
    """A number for each shot, which rises wherever the lens has changed. A shot without a pose changes nothing."""
    numbers, focals = np.zeros(len(reconstruction.shots), int), list[float]()
    last = None
    for shot in np.flatnonzero(reconstruction.posed).tolist():
        focal, key = np.log(reconstruction.lens(shot)[0]), reconstruction.shots[shot].optics.lens_key
        if focals and (key != last or abs(focal - np.mean(focals)) > np.log(SAME_LENS)):
            numbers[shot:] += 1
            focals.clear()
        focals.append(focal)
        last = key
    return numbers


def _regroup(reconstruction: Reconstruction, lens_of_shot: np.ndarray) -> None:
    """Each new lens starts as the mean of its posed shots'."""
    state, weights = reconstruction.state, reconstruction.posed + 1e-9
    totals = np.bincount(lens_of_shot, weights)
    lenses = [np.bincount(lens_of_shot, weights * values) / totals for values in state.lenses[state.lens_of_shot].T]
    reconstruction.set_lenses(np.column_stack(lenses), lens_of_shot)
