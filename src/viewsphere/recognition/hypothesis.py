"""What every method hands to the one decision."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import Pose


@dataclass(frozen=True, eq=False)
class Hypothesis:
    model: int
    """The position among the models that the search was made for."""
    T_camera_object: Pose
    covariance: np.ndarray
    """(6, 6), over the twist of `Pose.moved`."""
    log_odds: float
    """Of this object at this place against background, under the default prior."""


Search = Callable[[np.ndarray, Camera], list[Hypothesis]]
"""One method's search of an RGB image for all of its models. It keeps no state between images."""
