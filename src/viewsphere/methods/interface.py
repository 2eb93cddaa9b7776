"""What every method hands to the one decision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose


class Portrait(NamedTuple):
    """How an object should look in an image."""

    picture: np.ndarray
    """uint8 RGBA, with alpha 0 where that is not known."""
    homography: np.ndarray
    """From a ray of the image's camera to a pixel of the picture (3, 3)."""
    light: np.ndarray
    """The shift of log colour from the picture to the image (3,)."""


class Claim(Protocol):
    """That an object is at about this pose. Only claims that will be reported are finished."""

    @property
    def model(self) -> int: ...

    @property
    def T_camera_object(self) -> Pose: ...

    @property
    def log_odds(self) -> float: ...

    def finished(self) -> "Hypothesis": ...

    def behind(self, outlines: Sequence[list[np.ndarray]]) -> "Claim | None":
        """The claim on the pixels outside some outlines, each from `Footprint.rims`, if the method can judge that."""


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A finished claim."""

    model: int
    """The position among the models that the search was made for."""
    T_camera_object: Pose
    covariance: np.ndarray
    """(6, 6), over the twist of `Pose.moved`."""
    log_odds: float
    """Of this object at this place against background, under the default prior."""
    portrait: Portrait | None = None

    def finished(self) -> "Hypothesis":
        return self

    def behind(self, outlines: Sequence[list[np.ndarray]]) -> None:
        return None


Search = Callable[[np.ndarray, Camera], Sequence[Claim]]
"""One method's search of an RGB image for all of its models. It keeps no state between images."""


class Hints(NamedTuple):
    """What is known before a search, which may save it time or send it further."""

    distances: np.ndarray | None = None
    """Each model's nearest and farthest (n_models, 2), in its radii."""
    max_count: int | None = None
    found: Sequence[list[np.ndarray]] = ()
    """The outlines of objects that an earlier search found, whose pixels this one leaves out."""
    effort: float = 1.0
    """How many times more poses than usual it should try."""


NO_HINTS = Hints()


@runtime_checkable
class NarrowableSearch(Protocol):
    """A search that can make use of hints."""

    def narrowed(self, hints: Hints) -> Search: ...


@runtime_checkable
class FollowingSearch(Protocol):
    """A search that can start from a pose. Any other is run on the window around that pose."""

    def follower(self, number: int) -> Callable[[np.ndarray, Camera, Pose, float], Sequence[Claim]]:
        """For one model: from an image, its camera, the unit frame's expected pose, and the log-odds that suffice."""
