"""COLMAP's sparse models, in text and binary. Its axes are ours, but its top-left pixel's centre is (0.5, 0.5)."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.pose import rotation_from_vector
from viewsphere.io.datasets.posed import PosedPhoto, PosedPhotos, checked_pose
from viewsphere.io.files import read_bytes, read_text
from viewsphere.io.media.photo import Photo, natural_order

# The points only hint at where the object is.
MAX_POINTS = 20_000


class _Lens(NamedTuple):
    name: str
    focal_lengths: int
    coefficients: int
    fisheye: bool = False


# By COLMAP's model id. Each has its focal lengths, then cx and cy, then OpenCV's first coefficients.
_LENSES = {
    0: _Lens("SIMPLE_PINHOLE", 1, 0),
    1: _Lens("PINHOLE", 2, 0),
    2: _Lens("SIMPLE_RADIAL", 1, 1),
    3: _Lens("RADIAL", 1, 2),
    4: _Lens("OPENCV", 2, 4),
    5: _Lens("OPENCV_FISHEYE", 2, 4, True),
    6: _Lens("FULL_OPENCV", 2, 8),
    8: _Lens("SIMPLE_RADIAL_FISHEYE", 1, 1, True),
    9: _Lens("RADIAL_FISHEYE", 1, 2, True),
    14: _Lens("SIMPLE_FISHEYE", 1, 0, True),
    15: _Lens("FISHEYE", 2, 0, True),
}


class _Image(NamedTuple):
    name: str
    camera_id: int
    pose: tuple[float, ...]
    """qw, qx, qy, qz, tx, ty, tz of the world in the camera."""


def find_model(folder: Path) -> Path | None:
    """The folder of the model, given that folder or a project that keeps it in the usual place.

    COLMAP numbers the pieces of a capture as it makes them, so 0 may be a false start. The largest is taken.
    """
    for place in (folder, folder / "sparse", folder / "colmap/sparse"):
        if _suffix(place):
            return place
        pieces = [piece for piece in place.glob("[0-9]*/") if piece.name.isdecimal() and _suffix(piece)]
        if pieces:
            return max(sorted(pieces, key=natural_order), key=lambda piece: len(_images(piece)))
    return None


def read_poses(model: Path, images: Path | None = None) -> PosedPhotos:
    """Frames are numbered in the natural order of their names."""
    binary = _suffix(model) == ".bin"
    points_path = model / ("points3D.bin" if binary else "points3D.txt")
    cameras = _binary_cameras(model / "cameras.bin") if binary else _text_cameras(model / "cameras.txt")
    entries = _images(model)
    if not entries:
        raise InputError(f"The COLMAP model {model} has no registered images.")
    points = (_binary_points if binary else _text_points)(points_path) if points_path.is_file() else []
    entries.sort(key=lambda entry: natural_order(entry.name))
    folder = _image_folder(model, entries[0].name, images)
    photos = []
    for index, (name, camera_id, numbers) in enumerate(entries):
        if camera_id not in cameras:
            raise InputError(f"The COLMAP model {model} lacks camera {camera_id}, which {name} uses.")
        pose = checked_pose(_rotation(np.array(numbers[:4])), np.array(numbers[4:]), f"{name} in {model}")
        photos.append(PosedPhoto(Photo(index, folder / name, as_stored=True), cameras[camera_id], pose))
    cloud = np.reshape(points[:: len(points) // MAX_POINTS + 1], (-1, 3))
    return PosedPhotos(photos, metres=False, points=cloud[(np.abs(cloud) < 1e12).all(1)])


def _suffix(model: Path) -> str | None:
    """Of the model's files, if the folder holds a model."""
    for suffix in (".bin", ".txt"):
        if (model / f"cameras{suffix}").is_file() and (model / f"images{suffix}").is_file():
            return suffix
    return None


def _images(model: Path) -> list[_Image]:
    return _binary_images(model / "images.bin") if _suffix(model) == ".bin" else _text_images(model / "images.txt")


def _image_folder(model: Path, name: str, given: Path | None) -> Path:
    above = [model, *model.resolve().parents[:3]]
    for folder in [given] if given else [parent / inside for parent in above for inside in ("images", "input", "")]:
        if len(name) < 250 and "\0" not in name and (folder / name).is_file():
            return folder
    raise InputError(f"Cannot find {name[:250]}, an image of the COLMAP model {model}. Give its folder with --images.")


def _rotation(quaternion: np.ndarray) -> np.ndarray:
    """Of (w, x, y, z). One that is not of unit length gives a matrix that is no rotation."""
    if not np.abs(quaternion).max() < 2 or abs(np.linalg.norm(quaternion) - 1) > 0.01:
        return np.zeros((3, 3))
    length = np.linalg.norm(quaternion[1:])
    return rotation_from_vector(quaternion[1:] * 2 * np.arctan2(length, quaternion[0]) / (length or 1))


def _lens(path: Path, model: int | str) -> _Lens:
    for number, lens in _LENSES.items():
        if model in (number, lens.name):
            return lens
    raise InputError(f"{path} uses the camera model {model}, which OpenCV lacks. Run COLMAP's image_undistorter first.")


def _camera(lens: _Lens, width: int, height: int, parameters: tuple[float, ...]) -> Camera:
    if len(parameters) != lens.focal_lengths + 2 + lens.coefficients or max(width, height) > 2**31:
        raise ValueError
    cx, cy, *distortion = parameters[lens.focal_lengths :]
    fx, fy = parameters[0], parameters[lens.focal_lengths - 1]
    return Camera(width, height, fx, fy, cx - 0.5, cy - 0.5, tuple(distortion), lens.fisheye)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1))


def _bad_line(path: Path, number: int, layout: str) -> InputError:
    return InputError(f"Line {number} of {path} is not {layout}.")


def _text_cameras(path: Path) -> dict[int, Camera]:
    cameras = {}
    for number, line in _lines(path):
        if line and not line.startswith("#"):
            words = line.split()
            lens = _lens(path, words[1]) if len(words) > 4 else _LENSES[0]
            try:
                cameras[int(words[0])] = _camera(lens, int(words[2]), int(words[3]), tuple(map(float, words[4:])))
            except (ValueError, IndexError) as error:
                raise _bad_line(path, number, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS, with a sound camera") from error
    return cameras


def _text_images(path: Path) -> list[_Image]:
    """Each image's line is followed by one of its points, which people who write these files often leave out."""
    images: list[_Image] = []
    for number, line in _lines(path):
        words = line.split(maxsplit=9)
        if not line or line.startswith("#") or (images and _is_point_line(line)):
            continue
        try:
            images.append(_Image(words[9].replace("\\", "/"), int(words[8]), tuple(map(float, words[1:8]))))
        except (ValueError, IndexError) as error:
            raise _bad_line(path, number, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME") from error
    return images


def _is_point_line(line: str) -> bool:
    """Triples of X, Y and POINT3D_ID."""
    words = line.split()
    return len(words) % 3 == 0 and all(word.removeprefix("-").isdecimal() for word in (words[2], words[-1]))


def _text_points(path: Path) -> list[tuple[float, ...]]:
    points: list[tuple[float, ...]] = []
    for number, line in _lines(path):
        if line and not line.startswith("#"):
            try:
                x, y, z = map(float, line.split(maxsplit=4)[1:4])
            except ValueError as error:
                raise _bad_line(path, number, "POINT3D_ID X Y Z and more") from error
            points.append((x, y, z))
    return points


class _Binary:
    """Little-endian records, read in order."""

    def __init__(self, path: Path) -> None:
        self.path, self.content, self.offset = path, read_bytes(path), 0

    def damaged(self) -> InputError:
        return InputError(f"{self.path} is damaged or cut short. Export the COLMAP model again.")

    def skip(self, size: int) -> None:
        self.offset += size
        if self.offset > len(self.content):
            raise self.damaged()

    def read(self, layout: str) -> tuple:
        start = self.offset
        self.skip(struct.calcsize(f"<{layout}"))
        return struct.unpack_from(f"<{layout}", self.content, start)

    def read_name(self) -> str:
        end = self.content.find(b"\0", self.offset)
        if end < 0:
            raise self.damaged()
        return self.read(f"{end - self.offset}sx")[0].decode(errors="surrogateescape")


def _binary_cameras(path: Path) -> dict[int, Camera]:
    file, cameras = _Binary(path), {}
    for _ in range(*file.read("Q")):
        camera_id, model, width, height = file.read("IiQQ")
        lens = _lens(path, model)
        try:
            cameras[camera_id] = _camera(
                lens, width, height, file.read(f"{lens.focal_lengths + 2 + lens.coefficients}d")
            )
        except ValueError as error:
            raise file.damaged() from error
    return cameras


def _binary_images(path: Path) -> list[_Image]:
    file, images = _Binary(path), []
    for _ in range(*file.read("Q")):
        _, *pose, camera_id = file.read("I7dI")
        images.append(_Image(file.read_name(), camera_id, tuple(pose)))
        file.skip(24 * file.read("Q")[0])
    return images


def _binary_points(path: Path) -> list[tuple[float, ...]]:
    file, points = _Binary(path), []
    for _ in range(*file.read("Q")):
        *position, track_length = file.read("8x3d11xQ")
        points.append(tuple(position))
        file.skip(8 * track_length)
    return points
