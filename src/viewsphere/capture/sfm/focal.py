"""Whether a capture contradicts the focal length that the user gave."""

from typing import NamedTuple

import numpy as np

from viewsphere.capture.frames import evenly
from viewsphere.capture.sfm import adjustment
from viewsphere.capture.sfm.bundle import Bundle, Observations, errors_px
from viewsphere.capture.sfm.reconstruction import MIN_INLIERS, NOISE_PX, SHOTS_FOR_DISTORTION, Reconstruction
from viewsphere.errors import InputError

# A sample decides as well as the whole, in a small part of the time.
MAX_SHOTS, MAX_POINTS, STEPS = 40, 500, 15
# Estimates of a right focal length stray by a few percent, and focusing closely changes it by up to a tenth.
MIN_ZOOM = 1.2
# Where perspective is weak, the focal length drifts far and gains nothing. So the fit must improve this much too.
MAX_COST_SHARE = 0.7


class Refit(NamedTuple):
    zoom: float
    """The focal length that fits best, over the one that was given."""
    cost_share: float
    """Of the cost with the given one."""


class Sample(NamedTuple):
    """A copy of a part of a reconstruction, on which to try other lenses."""

    state: Bundle
    seen: Observations
    shots: np.ndarray

    def cost(self, state: Bundle) -> float:
        return max(float(np.log1p((errors_px(state, self.seen) / NOISE_PX) ** 2).mean()), 1e-9)


def check_focal_length(reconstruction: Reconstruction) -> None:
    posed = np.flatnonzero(reconstruction.posed)
    optics = reconstruction.shots[posed[0]].optics
    if not optics.fixed or len(posed) < SHOTS_FOR_DISTORTION or np.ptp(reconstruction.state.lens_of_shot[posed]):
        return
    zoom, cost_share = refit(reconstruction)
    if max(zoom, 1 / zoom) > MIN_ZOOM and cost_share < MAX_COST_SHARE:
        raise InputError(
            f"The camera has a focal length of {optics.camera.fx:.0f} px, but the capture fits about "
            f"{zoom * optics.camera.fx:.0f} px far better. Leave --camera out, or calibrate in the mode that you "
            "filmed in."
        )


def refit(reconstruction: Reconstruction) -> Refit:
    """Adjust a copy with the focal length held, and then free. Distortion is free in both, so it cannot decide."""
    sample = sample_of(reconstruction)
    if sample is None:
        return Refit(1, 1)
    (state, seen, shots), costs = sample, []
    for focal_is_free in (False, True):
        free = np.tile((focal_is_free, True), (len(state.lenses), 1))
        state = adjustment.adjust(state, seen, shots, free, reconstruction.prior_focals, NOISE_PX, STEPS)
        costs.append(sample.cost(state))
    lens = state.lens_of_shot[shots[0]]
    return Refit(state.lenses[lens, 0] / reconstruction.prior_focals[lens], costs[1] / costs[0])


def sample_of(reconstruction: Reconstruction, disputed: bool = False) -> Sample | None:
    """With the `disputed` observations of its points too, or only inliers. None if it could decide nothing."""
    shots = np.array(evenly(np.flatnonzero(reconstruction.posed).tolist(), MAX_SHOTS))
    wanted = reconstruction.placed[reconstruction.seen.point] if disputed else reconstruction.inlier
    seen = reconstruction.seen.where(wanted & np.isin(reconstruction.seen.shot, shots))
    points = np.array(evenly(np.flatnonzero(np.bincount(seen.point) >= 3).tolist(), MAX_POINTS), np.int64)
    seen = seen.where(np.isin(seen.point, points))
    # A shot with few points could turn to fit any lens.
    if np.median(np.bincount(seen.shot, minlength=len(reconstruction.shots))[shots]) < MIN_INLIERS:
        return None
    state = reconstruction.state._replace(points=reconstruction.state.points[points])
    return Sample(state, seen._replace(point=np.searchsorted(points, seen.point)), shots)
