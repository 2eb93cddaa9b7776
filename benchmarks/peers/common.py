"""The command line, the readers and the geometry that the peers share."""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

Array = np.ndarray
Model = dict[str, Array]


class Frame(NamedTuple):
    index: int
    image: Array
    K: Array
    distortion: Array
    depth: Array | None = None
    """float32 metres."""


class View(NamedTuple):
    """A learning image with the object's mask and pose (metres)."""

    image: Array
    mask: Array
    K: Array
    T: Array


class Detection(NamedTuple):
    name: str
    probability: float
    T: Array


Finder = Callable[[Frame], list[Detection]]


def columns(rows: Iterable[tuple]) -> Iterator[tuple]:
    return zip(*rows, strict=True)


def pose(R: Array, t: Array) -> Array:
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = np.reshape(R, (3, 3)), np.ravel(t)
    return T


def project(K: Array, T: Array, points: Array) -> Array:
    seen = (points @ T[:3, :3].T + T[:3, 3]) @ K.T
    return seen[..., :2] / seen[..., 2:]


def camera_centre(T: Array) -> Array:
    return -T[:3, :3].T @ T[:3, 3]


def look_along(ray: Array) -> Array:
    """The smallest rotation that takes the optical axis to the ray."""
    axis = np.cross([0, 0, 1], ray / np.linalg.norm(ray))
    return cv2.Rodrigues(axis / np.sinc(np.arcsin(np.linalg.norm(axis)) / np.pi))[0]


def roll(angle: float) -> Array:
    return cv2.Rodrigues(np.array([0, 0, angle], float))[0]


def logistic(score: float, middle: float, width: float) -> float:
    return float(0.5 + 0.5 * np.tanh((score - middle) / (2 * width)))


def image_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in {".jpg", ".jpeg", ".png"})


def read_images(source: Path) -> Iterator[Array]:
    """The images of a folder in name order, or the frames of a video."""
    if source.is_dir():
        yield from (cv2.imread(str(path)) for path in image_paths(source))
        return
    video = cv2.VideoCapture(str(source))
    if not video.isOpened():
        raise SystemExit(f"cannot read {source}")
    while video.grab():
        yield video.retrieve()[1]


def export_frames(source: Path, folder: Path, video_frames: int) -> None:
    """Write every photo, or evenly spaced frames of a video, named by index, in a folder for each image size."""
    count = 0 if source.is_dir() else cv2.VideoCapture(str(source)).get(cv2.CAP_PROP_FRAME_COUNT)
    step = max(1, round(count / video_frames))
    for index, image in enumerate(read_images(source)):
        if index % step == 0:
            path = folder / f"{image.shape[1]}x{image.shape[0]}" / f"{index:06d}.bmp"
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), image)


def is_bop(source: Path) -> bool:
    return (source / "scene_camera.json").exists()


def bop_frames(scene: Path, with_depth: bool = False) -> Iterator[Frame]:
    cameras = json.loads((scene / "scene_camera.json").read_text())
    for path in image_paths(scene / "rgb"):
        index = int(path.stem)
        camera, depth = cameras[str(index)], None
        if with_depth:
            depth = cv2.imread(str(scene / "depth" / f"{path.stem}.png"), cv2.IMREAD_UNCHANGED)
            depth = np.float32(depth * (camera["depth_scale"] / 1000))
        yield Frame(index, cv2.imread(str(path)), np.reshape(camera["cam_K"], (3, 3)), np.zeros(5), depth)


def bop_views(scene: Path, object_id: int | None, min_visible: float) -> Iterator[View]:
    """A scene of one object needs no id."""
    poses, info = (json.loads((scene / name).read_text()) for name in ("scene_gt.json", "scene_gt_info.json"))
    for frame in bop_frames(scene):
        for n, (entry, seen) in enumerate(zip(poses[str(frame.index)], info[str(frame.index)], strict=True)):
            if object_id in (None, entry["obj_id"]) and seen["visib_fract"] >= min_visible:
                mask = cv2.imread(str(scene / "mask_visib" / f"{frame.index:06d}_{n:06d}.png"), cv2.IMREAD_GRAYSCALE)
                if mask.any():
                    T = pose(entry["cam_R_m2c"], np.array(entry["cam_t_m2c"]) / 1000)
                    yield View(frame.image, mask, frame.K, T)


def read_camera(path: Path) -> tuple[Array, Array]:
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    return file.getNode("camera_matrix").mat(), file.getNode("distortion_coefficients").mat()


def guess_camera(image: Array) -> tuple[Array, Array]:
    height, width = image.shape[:2]
    focal = 1.2 * max(width, height)
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]), np.zeros(5)


def read_frames(source: Path, camera: Path | None, with_depth: bool = False) -> Iterator[Frame]:
    if with_depth and not (is_bop(source) and (source / "depth").is_dir()):
        raise SystemExit(f"{source} is not a BOP scene with depth")
    if is_bop(source):
        return bop_frames(source, with_depth)
    known = read_camera(camera) if camera else None
    return (Frame(n, image, *(known or guess_camera(image))) for n, image in enumerate(read_images(source)))


def write_poses(path: Path, cameras: dict[int, tuple[Array, Array]]) -> None:
    with path.open("w") as file:
        for index, (K, T) in sorted(cameras.items()):
            camera = {"fx": K[0, 0], "fy": K[1, 1], "cx": K[0, 2], "cy": K[1, 2]}
            print(json.dumps({"frame": index, "T_camera_object": T.tolist(), "camera": camera}), file=file)


def warm_ms(find: Finder, frames: list[Frame]) -> float:
    """The mean time of a call after the first, on frames that are already decoded."""
    find(frames[0])
    start = time.perf_counter()
    for frame in frames[1:]:
        find(frame)
    return 1000 * (time.perf_counter() - start) / (len(frames) - 1)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(dest="command", required=True)
    learn, find = commands.add_parser("learn"), commands.add_parser("find", aliases=["track"])
    learn.add_argument("source", type=Path)
    learn.add_argument("--object-id", type=int)
    learn.add_argument("--unit", default="m", help="of a mesh")
    learn.add_argument("--turntable", action="store_true")
    learn.add_argument("-o", "--output", type=Path, required=True)
    learn.add_argument("--save-poses", type=Path)
    find.add_argument("source", type=Path)
    find.add_argument("--camera", type=Path)
    find.add_argument("--models", type=Path, required=True)
    find.add_argument("--json", action="store_true", help="the only output format")
    find.add_argument("--min-probability", type=float, default=0.5)
    find.add_argument("--time", type=int, metavar="N", help="print only the ms of a warm call, on the first N images")
    return parser.parse_args()


def main(
    learn: Callable[[argparse.Namespace], Model],
    make_finder: Callable[[dict[str, Model]], Finder],
    with_depth: bool = False,
) -> None:
    args = parse_arguments()
    if args.command == "learn":
        model = learn(args)
        with args.output.open("wb") as file:
            np.savez_compressed(file, **model)
        return
    find = make_finder({path.stem: dict(np.load(path)) for path in sorted(args.models.glob("*.vsm"))})
    frames = read_frames(args.source, args.camera, with_depth)
    if args.time:
        print(warm_ms(find, list(islice(frames, args.time))))
        return
    for frame in frames:
        kept = [d for d in find(frame) if d.probability >= args.min_probability]
        detections = [{"object": d.name, "probability": d.probability, "T_camera_object": d.T.tolist()} for d in kept]
        print(json.dumps({"frame": frame.index, "detections": detections}), flush=True)
