"""What the user can say about a capture and the model to learn from it."""

from dataclasses import dataclass

from viewsphere.errors import InputError
from viewsphere.formats.files import PathLike
from viewsphere.geometry.camera import Camera
from viewsphere.model import checked_name
from viewsphere.recognition.methods import method_named


@dataclass(frozen=True, kw_only=True)
class LearnOptions:
    """The keywords of `viewsphere.learn`. Each is also an option of the `learn` command."""

    name: str | None = None
    """By default the model takes the name of the file that it is saved in."""
    method: str = "default"
    seed: int = 0
    camera: Camera | PathLike | None = None
    """A camera, a calibration file, or "fx,fy,cx,cy". By default it is estimated."""
    object_id: int | None = None
    """Which object of a BOP scene to learn."""

    def __post_init__(self) -> None:
        method_named(self.method)
        if self.name is not None:
            checked_name(self.name)
        if not 0 <= self.seed < 2**31:
            raise InputError(f"The seed must be a whole number from 0 to {2**31 - 1}, not {self.seed}.")
