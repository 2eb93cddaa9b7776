"""What a user knows beforehand of where the objects are, and of how many."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.footprint import Footprint
from viewsphere.imaging.observation import Observation
from viewsphere.methods.interface import Hypothesis
from viewsphere.model import Model

# The search also sees this share of a region's longer side, and these pixels, around it: an outline has two sides.
REGION_MARGIN, REGION_MARGIN_PX = 0.15, 16
# From here, an object of the smallest size that is searched needs a focal length of 48,000 px.
FARTHEST_RADII = 2000
# No object can be found in fewer pixels. The likeliest slip is shares of the image for pixels.
MIN_REGION_PX = 8

# One that is beyond the limits, and above the first log-odds, outdoes those that trail it by the second at its place.
PLAIN_LOG_ODDS, OUTDONE_LOG_ODDS, SAME_PLACE = 3.0, 1.0, 0.3


@dataclass(frozen=True, eq=False)
class Limits:
    region: Sequence[float] | None = None
    """Left, top, right and bottom, in pixels."""
    distances: Sequence[float] | None = None
    """The nearest and farthest, from the camera to an object's centre, in the models' unit."""
    max_count: int | None = None

    def __post_init__(self) -> None:
        if self.region is not None:
            region = _floats(self.region, 4)
            if not (np.isfinite(region).all() and (region[:2] < region[2:]).all()):
                raise InputError(
                    f"A region is left, top, right and bottom in pixels, in that order, not {self.region}."
                )
            if (region[2:] - region[:2]).min() < MIN_REGION_PX:
                raise InputError(
                    f"The region {self.region} is too small. Give it in pixels, at least {MIN_REGION_PX} each way."
                )
        if self.distances is not None:
            near, far = _floats(self.distances, 2)
            if not 0 <= near < far:
                raise InputError(f"Distances are the nearest, from 0 up, and then the farthest, not {self.distances}.")
        if not (self.max_count is None or (isinstance(self.max_count, Integral) and self.max_count > 0)):
            raise InputError(f"The greatest count must be a whole number from 1 up, not {self.max_count!r}.")

    def check_units(self, models: Sequence[Model]) -> None:
        if self.distances is None:
            return
        radii = _floats(self.distances, 2) / [[model.S_object_unit.scale] for model in models]
        if len({model.unit for model in models}) > 1:
            unscaled = next(model.name for model in models if model.unit != "m")
            raise InputError(
                f"Distances need all models in one unit, and {unscaled} has no size. Give it one with "
                "`viewsphere edit MODEL --size 95mm`."
            )
        # The likeliest slip is millimetres for metres.
        if ((radii[:, 0] > FARTHEST_RADII) | (radii[:, 1] < 1)).all():
            raise InputError(
                f"Nothing can be found at distances {self.distances}. "
                f"Give plain numbers, in {'metres' if models[0].unit == 'm' else 'diameters of the object'}."
            )

    def cropped(self, observation: Observation) -> Observation:
        """The part of an image that must be searched."""
        return observation if self.region is None else observation.cropped(*self.window(observation.camera))

    def window(self, camera: Camera) -> tuple[int, int, int, int]:
        """The left, top, width and height of the region with its margin."""
        assert self.region is not None
        corners, size = _floats(self.region, 4).reshape(2, 2), (camera.width, camera.height)
        if (corners[0] >= size).any() or (corners[1] <= 0).any():
            raise InputError(f"The region {self.region} lies outside the image, which is {size[0]}×{size[1]}.")
        margin = REGION_MARGIN * np.ptp(corners.clip(0, size), axis=0).max() + REGION_MARGIN_PX
        (left, top), (right, bottom) = (corners + np.c_[[-margin, margin]]).clip(0, size).astype(int)
        return left, top, right - left, bottom - top

    def admitted(self, found: Sequence[Hypothesis]) -> list[Hypothesis]:
        """An object that is plainly beyond the limits keeps its pixels, so that no poor fit of it is reported."""
        inside = [one for one in found if self._admit(one.footprint)]
        beyond = [one for one in found if one.evidence > PLAIN_LOG_ODDS and not self._admit(one.footprint)]

        def is_outdone(one: Hypothesis) -> bool:
            rivals = (other for other in beyond if other.evidence > one.evidence + OUTDONE_LOG_ODDS)
            return any(one.footprint.apart_from(other.footprint) < SAME_PLACE for other in rivals)

        return [one for one in inside if not is_outdone(one)]

    def _admit(self, footprint: Footprint) -> bool:
        """Whether an object's centre is within the limits."""
        if self.region is not None:
            corners, pixel = _floats(self.region, 4).reshape(2, 2), footprint.camera.project(footprint.centre)[0]
            if (pixel < corners[0]).any() or (pixel > corners[1]).any():
                return False
        if self.distances is None:
            return True
        near, far = _floats(self.distances, 2)
        return bool(near <= footprint.distance <= far)


def _floats(values: Sequence[float], count: int) -> np.ndarray:
    """NaN if they are not that many numbers."""
    try:
        return np.asarray(values, np.float64).reshape(count)
    except (TypeError, ValueError):
        return np.full(count, np.nan)
