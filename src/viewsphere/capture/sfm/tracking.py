"""Feature tracks through a video, in one pass."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.capture.frames import Frame
from viewsphere.capture.sfm import flow, patches
from viewsphere.capture.sfm.corners import new_corners
from viewsphere.capture.sfm.shots import Album, AlbumPicture, Optics, Shot, sharpness
from viewsphere.capture.sfm.texels import texels_of

WORKING_PIXELS = 220_000
FEATURES = 400
FEATURES_BETWEEN = 150
"""How many of them are remembered of a frame that is not a keyframe."""
KEYFRAME_TRAVEL = 0.04
"""A keyframe is due when the faster features have moved this share of the diagonal, apart from a common shift."""
KEYFRAME_SURVIVAL = 0.75
MIN_FLOW_CORRELATION = 0.6
MIN_PATCH_CORRELATION = 0.75
MAX_CORRECTION_PX = 2.5
MIN_ROUNDNESS = 0.06
"""A patch below this lies on an edge, and would slide along it."""
RENEW_CORRELATION, RENEW_STRETCH = 0.85, 1.8
"""Each renewal of a patch adds a little drift, so it is put off until the patch is close to failing."""
STILL_PX = 0.5
CHANGED_LEVELS = 6


class Sighting(NamedTuple):
    """The tracks (n,) that one frame saw, and their working pixels (n, 2)."""

    frame: int
    tracks: np.ndarray
    pixels: np.ndarray


def working_size(size: tuple[int, int]) -> tuple[int, int]:
    """Reduced by a whole factor, which is several times quicker than by any other."""
    factor = max(1, round(np.sqrt(size[0] * size[1] / WORKING_PIXELS)))
    return max(1, size[0] // factor), max(1, size[1] // factor)


class CornerTracker:
    """Follows corners by translation in every frame, and corrects them by affine alignment in keyframes."""

    def __init__(self, optics: Optics) -> None:
        self.optics = optics
        self.shots: list[Shot] = []
        self.keyframes: list[Sighting] = []
        self.between: list[Sighting] = []
        self.album = Album()
        self.track_count = 0
        self._frame: Frame | None = None
        self._pyramid: list[np.ndarray] = []
        self._sharpness: deque[float] = deque(maxlen=8)
        # Of the features in the last keyframe:
        self._tracks = np.empty(0, np.int32)
        self._warps = np.empty((0, 2, 3))
        self._filters = np.empty((0, *patches.FILTER_SHAPE), np.float32)
        self._still, self._keyframe_grey = np.empty(0, bool), np.empty((0, 0), np.uint8)
        # Of those among them that are still being followed:
        self._alive = np.empty(0, int)
        self._pixels, self._velocity = np.empty((0, 2)), np.empty((0, 2))

    def add(self, frame: Frame, grey: np.ndarray) -> None:
        pyramid = flow.pyramid(np.ascontiguousarray(grey))
        found, followed = self._follow(pyramid)
        if followed.sum() < 0.6 * len(followed) and not self._in_keyframe():
            # The frame before a sudden loss is the last chance to measure the old features and to add fresh ones.
            self._promote()
            found, followed = self._follow(pyramid)
        self._alive, self._velocity = self._alive[followed], (found - self._pixels)[followed]
        self._frame, self._pyramid, self._pixels = frame, pyramid, found[followed]
        self._sharpness.append(sharpness(pyramid[min(1, len(pyramid) - 1)]))
        moving = np.flatnonzero(~self._still[self._alive])
        kept = moving[:: max(1, round(len(moving) / FEATURES_BETWEEN))]
        self.between.append(Sighting(frame.index, self._tracks[self._alive[kept]], self._pixels[kept].astype("f4")))
        urgency = self._urgency()
        if urgency >= 1.5 or (urgency >= 1 and self._sharpness[-1] >= sum(self._sharpness) / len(self._sharpness)):
            self._promote()

    def finish(self) -> None:
        if not self._in_keyframe():
            self._promote()

    def _in_keyframe(self) -> bool:
        return self._frame is None or (bool(self.shots) and self.shots[-1].frame == self._frame.index)

    def _follow(self, pyramid: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        if not len(self._pixels):
            return self._pixels, np.empty(0, bool)
        found, correlation = flow.follow(self._pyramid, pyramid, self._pixels, self._pixels + self._velocity)
        return found, (correlation > MIN_FLOW_CORRELATION) & patches.inside(found, pyramid[0])

    def _urgency(self) -> float:
        """1 or more when a keyframe is due."""
        if len(self._alive) < 8:
            # All is lost. Start again as soon as there is something to see.
            return 2.0 if not self.shots or len(new_corners(self._pyramid[0], self._pixels, 16)) == 16 else 0.0
        travel = self._pixels - self._warps[self._alive, :, 2]
        shift = travel.sum(0) / len(travel)
        rank = len(travel) - 1 - min(len(travel) // 8, 25)
        fast = np.partition(np.hypot(*(travel - shift).T), rank)[rank] + 0.25 * np.hypot(*shift)
        lost = 1 - (~self._still[self._alive]).sum() / max((~self._still).sum(), 1) if not self._still.all() else 0
        # The first keyframes come sooner, so that even a short arc gives enough views to learn from.
        due = KEYFRAME_TRAVEL * np.hypot(*self.optics.size) * min(max((len(self.shots) / 32) ** 2, 0.12), 1)
        return max(fast / due, lost / (1 - KEYFRAME_SURVIVAL))

    def _promote(self) -> None:
        """Make the newest frame a keyframe."""
        assert self._frame is not None
        grey, index = self._pyramid[0], self.between.pop().frame
        texels = texels_of(grey)
        self._correct(texels)
        self._replenish(grey, texels)
        self._alive, self._pixels = np.arange(len(self._tracks)), self._warps[:, :, 2].copy()
        self.album.add(len(self.shots), AlbumPicture.of(self._frame, grey))
        self.shots.append(Shot(index, self.optics))
        self.keyframes.append(Sighting(index, self._tracks, self._pixels))

    def _correct(self, texels: np.ndarray) -> None:
        """Align each feature's patch, end the tracks that no longer fit, and renew the patches that are wearing out."""
        warps, filters = self._warps[self._alive], self._filters[self._alive]
        still = np.hypot(*(self._pixels - warps[:, :, 2]).T) < STILL_PX
        warps[:, :, 2] = self._pixels
        warps, correlation = patches.align(texels, filters, warps)
        pixels, stretch = warps[:, :, 2], patches.stretch(warps)
        kept = (correlation > MIN_PATCH_CORRELATION) & (np.hypot(*(pixels - self._pixels).T) < MAX_CORRECTION_PX)
        kept &= patches.inside(pixels, texels) & (stretch < 1.3 * RENEW_STRETCH)
        kept &= ~still | (np.cumsum(still) <= FEATURES)
        worn = kept & ((correlation < RENEW_CORRELATION) | (stretch > RENEW_STRETCH))
        warps[worn] = patches.upright(pixels[worn])
        filters[worn], roundness = patches.cut(texels, pixels[worn])
        kept[worn] = roundness > MIN_ROUNDNESS
        self._tracks, self._velocity = self._tracks[self._alive[kept]], self._velocity[kept]
        self._warps, self._filters, self._still = warps[kept], filters[kept], still[kept]

    def _replenish(self, grey: np.ndarray, texels: np.ndarray) -> None:
        """Before a fixed camera, only what changes gets new features, or the room would leave none for the object."""
        pixels, changed = self._warps[:, :, 2], None
        if self._still.sum() > max(0.4 * len(pixels), 8):
            change = cv2.absdiff(grey, self._keyframe_grey)
            changed = cv2.blur(change, (5, 5)) > CHANGED_LEVELS
        taken = pixels if changed is None else pixels[~self._still]
        warps, self._keyframe_grey = patches.upright(new_corners(grey, taken, FEATURES - len(taken), changed)), grey
        filters, roundness = patches.cut(texels, warps[:, :, 2])
        warps, filters = warps[roundness > MIN_ROUNDNESS], filters[roundness > MIN_ROUNDNESS]
        velocity = np.zeros((len(warps), 2))
        if len(pixels):
            distances = (pixels**2).sum(1) - 2 * warps[:, :, 2] @ pixels.T
            velocity = self._velocity[distances.argmin(1)]
        self._tracks = np.r_[self._tracks, self.track_count + np.arange(len(warps), dtype=np.int32)]
        self._warps, self._filters = np.concatenate([self._warps, warps]), np.concatenate([self._filters, filters])
        self._velocity, self._still = np.r_[self._velocity, velocity], np.r_[self._still, np.zeros(len(warps), bool)]
        self.track_count += len(warps)
