"""Calibrations: OpenCV's YAML, XML and JSON, ROS's and Kalibr's YAML, and numbers typed on the command line."""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.io.camera_fields import Fields, camera_fields, camera_of, check_coefficients
from viewsphere.io.files import PathLike, replacing
from viewsphere.io.media.pixels import ORIENTATIONS, Orientation, fitted_camera
from viewsphere.io.media.sources import MediaFrame, first_frame, open_media
from viewsphere.io.quantities import decimal, split_numbers

_FISHEYE_PREFIX = "fisheye:"


@dataclass(frozen=True)
class Calibration:
    """A camera as the user gave it, perhaps without the size of its images or a principal point."""

    camera: Camera
    sized: bool = True
    centred: bool = False
    made_in: Orientation | None = None
    """The orientation of the pictures that it was made from. None if it is for any upright picture."""

    def for_frame(self, frame: MediaFrame) -> Camera:
        if self.sized:
            return fitted_camera(self.camera, frame.size, frame.orientation, frame.path, self.made_in)
        if self.centred:
            return Camera.centred(*frame.size, self.camera.fx)
        camera = replace(self.camera, width=frame.size[0], height=frame.size[1])
        if not camera.is_centred:
            raise InputError(
                f"The calibration's principal point ({camera.cx:g}, {camera.cy:g}) is far from the centre of "
                f"{frame.path}, which is {camera.width}×{camera.height}. Use a camera file that states "
                "image_width and image_height."
            )
        return camera


def calibration_from(given: Camera | PathLike, folder: Path = Path()) -> Calibration:
    """From a camera, a file, or the text "f", "fx,fy,cx,cy[,k1,k2,p1,p2,…]" or "fisheye:fx,fy,cx,cy,k1,k2,k3,k4".

    "camchain.yaml:cam1" chooses among the cameras of a Kalibr file.
    """
    if isinstance(given, Camera):
        return Calibration(given)
    if isinstance(given, str) and re.fullmatch(rf"({_FISHEYE_PREFIX})?[-+.,;eE\d\s]*\d[.\s]*", given):
        return _from_numbers(given)
    choice = re.fullmatch(r"(.+):(cam[0-9]+)", str(given))
    path = folder / (choice[1] if choice else given)
    with camera_fields(path) as fields:
        chain = fields.chain()
        if choice and choice[2] not in chain:
            raise ValueError(f"it has no {choice[2]}")
        if not choice and len(chain) > 1:
            raise ValueError(f"it holds {len(chain)} cameras. Name one, as in {path.name}:{next(iter(chain))}")
        return calibration_of(chain[choice[2]] if choice else next(iter(chain.values()), fields))


def calibration_of(fields: Fields) -> Calibration:
    camera, sized = camera_of(fields)
    (tag,) = fields.numbers("exiforientation") or [1]
    if tag not in ORIENTATIONS:
        raise ValueError("its exif_orientation is not one of 1 to 8")
    (doubt,) = fields.numbers("focaldeviation") or [0]
    if not 0 <= doubt <= 2:
        raise ValueError("its focal_deviation is not a share of the focal length, such as 0.03")
    if "origin" not in fields.values:
        camera = replace(camera, focal_doubt=doubt)
    # A result's camera, which states its origin, is that of an upright picture.
    return Calibration(camera, sized, made_in=None if "origin" in fields.values else ORIENTATIONS[int(tag)])


def read_camera(path: PathLike, source: PathLike | None = None) -> Camera:
    """The camera in a calibration file: turned and rescaled for the photo or video `source`, or else as it stands."""
    calibration = calibration_from(Path(path))
    if source is not None:
        return calibration.for_frame(first_frame(open_media(source)))
    if not calibration.sized:
        raise InputError(f"{path} does not say what size its images are. Add image_width and image_height to it.")
    return calibration.camera


def write_camera(path: Path, camera: Camera, made_in: Orientation = ORIENTATIONS[1]) -> None:
    """In OpenCV's format, as YAML, XML or JSON by the suffix."""
    storage = cv2.FileStorage(checked_camera_suffix(path), cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("image_width", camera.width)
    storage.write("image_height", camera.height)
    storage.write("exif_orientation", next(tag for tag, steps in ORIENTATIONS.items() if steps == made_in))
    storage.write("camera_matrix", camera.matrix)
    storage.write("fisheye_model", int(camera.fisheye))
    count = 4 if camera.fisheye else 5 if len(camera.distortion) <= 5 else 8
    storage.write("distortion_coefficients", camera.coefficients[None, :count].astype(float))
    if camera.focal_deviation:
        storage.write("focal_deviation", camera.focal_deviation)
    with replacing(path) as file:
        file.write(storage.releaseAndGetString().encode())


def checked_camera_suffix(path: Path) -> str:
    if path.suffix.lower() not in (".yml", ".yaml", ".xml", ".json"):
        raise InputError(f"Cannot write a camera file named {path.name}. End its name with .yml, .xml or .json.")
    return path.suffix.lower()


def camera_json(camera: Camera) -> dict[str, Any]:
    """As results state it. Saved alone, this is a camera file too."""
    stated = asdict(camera) | {"focal_deviation": camera.focal_deviation}
    del stated["focal_doubt"]
    return stated


def _from_numbers(text: str) -> Calibration:
    fisheye = text.startswith(_FISHEYE_PREFIX)
    words = split_numbers(text.removeprefix(_FISHEYE_PREFIX), least=4)
    try:
        numbers = list(map(decimal, words))
        check_coefficients(words[4:])
    except ValueError as error:
        raise InputError(f"Cannot read the camera {text!r}: {error}.") from error
    if len(numbers) == 1 and not fisheye and numbers[0] >= 100:
        return Calibration(Camera.centred(1, 1, numbers[0]), sized=False, centred=True)
    if len(numbers) == 1 and not fisheye and numbers[0] > 0:
        raise InputError(
            f"The focal length {text} looks like millimetres, and the camera needs pixels. Leave it out, or multiply a "
            "35 mm equivalent by the image's diagonal in pixels and divide by 43.3."
        )
    if len(numbers) < 4 or not 0.25 < numbers[0] / (numbers[1] or np.inf) < 4:
        raise InputError(
            f"Cannot read the camera {text!r}. Give a file, a focal length in pixels, or fx,fy,cx,cy and then any "
            "distortion coefficients. Write decimals with a point."
        )
    fx, fy, cx, cy, *distortion = numbers
    return Calibration(Camera(1, 1, fx, fy, cx, cy, tuple(distortion), fisheye), sized=False)
