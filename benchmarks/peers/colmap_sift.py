"""SIFT with structure from motion: pycolmap builds a point cloud, OpenCV matches to it and solves PnP.

Keypoints are complex pairs: the pixel, and the shape (size times direction). A model has one row per descriptor.
COLMAP's descriptors match OpenCV's RootSIFT; its pixels are larger by a half, and its sizes half as large.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from common import (
    Array,
    Detection,
    Finder,
    Frame,
    Model,
    View,
    bop_views,
    camera_centre,
    columns,
    export_frames,
    is_bop,
    logistic,
    look_along,
    main,
    pose,
    project,
    read_images,
    write_poses,
)

VIDEO_FRAMES = 80
SMALL_ZOOM = 2
CONTRAST = 0.01
NEIGHBOURS, RATIO, MAX_MATCHES = 6, 0.9, 1000
MAX_ERROR_PX = 3


class Features(NamedTuple):
    pixels: Array
    shapes: Array
    descriptors: Array

    def take(self, rows: Array) -> "Features":
        return Features(*(column[rows] for column in self))


def xy(pixels: Array) -> Array:
    return np.stack([pixels.real, pixels.imag], -1).astype(float)


def as_bytes(descriptors: Array) -> Array:
    return descriptors.clip(0, 255).round().astype(np.uint8)


def rays(view: View, features: Features) -> Array:
    return np.c_[xy(features.pixels), np.ones(len(features.pixels))] @ np.linalg.inv(view.K).T @ view.T[:3, :3]


def root_sift(image: Array, zoom: float, mask: Array | None = None) -> Features:
    """Features of the enlarged image, in the original's pixels; descriptors have length 512."""
    x, y, w, h = (0, 0, *image.shape[1::-1]) if mask is None else cv2.boundingRect(cv2.dilate(mask, np.ones((49, 49))))

    def enlarge(whole: Array) -> Array:
        return cv2.resize(whole[y : y + h, x : x + w], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)

    sift = cv2.SIFT_create(contrastThreshold=CONTRAST, edgeThreshold=15, enable_precise_upscale=True)
    keypoints, raw = sift.detectAndCompute(enlarge(image), None if mask is None else enlarge(mask) // 128)
    u, v, size, angle = np.reshape([(*k.pt, k.size, k.angle) for k in keypoints], (-1, 4)).T
    descriptors = 512 * np.sqrt(raw / (raw.sum(1, keepdims=True) + 1)) if keypoints else np.zeros((0, 128), np.float32)
    pixels = (u + 1j * v + 0.5 + 0.5j) / zoom + complex(x - 0.5, y - 0.5)
    return Features(pixels, size / zoom * np.exp(1j * np.radians(angle)), descriptors)


def assemble(seen: list[tuple[Features, Array, Array, Array]], zoom: float) -> Model:
    """Join each view's (features, 3-D points, K, T), and note where every feature expects the object's centre."""
    points = np.concatenate([view[1] for view in seen])
    centre = np.median(points, 0)
    radius, rows = np.median(np.linalg.norm(points - centre, axis=1)), []
    for features, _, K, T in seen:
        ray = T[:3, :3] @ centre + T[:3, 3]
        offset, size = project(K, T, centre) @ [1, 1j] - features.pixels, K[0, 0] * radius / ray[2]
        R = look_along(ray).T @ T[:3, :3]
        facing = np.tile(R[2], (len(offset), 1))
        rows.append((as_bytes(features.descriptors), offset / features.shapes, size / abs(features.shapes), facing))
    model = dict(zip(("descriptors", "offsets", "sizes", "facing"), map(np.concatenate, columns(rows)), strict=True))
    return model | {"points": points, "radius": radius, "zoom": zoom}


def triangulate(view: View, features: Features, others: list[tuple[View, Features]]) -> tuple[Features, Array]:
    """Match along epipolar lines, and keep the features on whose depth two other views agree."""
    origin, distance = camera_centre(view.T), np.linalg.norm(view.T[:3, 3])
    ours, depths = rays(view, features), []
    for other, found in others:
        theirs, baseline = rays(other, found), camera_centre(other.T) - origin
        planes = np.cross(baseline, ours)
        near = abs(planes @ theirs.T) * other.K[0, 0] < MAX_ERROR_PX * np.linalg.norm(planes, axis=1, keepdims=True)
        likeness = near * (features.descriptors @ found.descriptors.T) / 512**2
        match = theirs[likeness.argmax(1)]
        normal = np.cross(ours, match)
        depth = (np.cross(baseline, match) * normal).sum(1) / (normal**2).sum(1)
        depths.append(np.where(likeness.max(1) > 0.88, depth, np.nan))
    depths = np.transpose(depths)
    agree = abs(depths[:, :, None] - depths[:, None]) < 0.01 * distance
    agree = agree[np.arange(len(agree)), agree.sum(2).argmax(1)]
    kept = agree.sum(1) >= 2
    depth = np.mean(depths[kept], 1, where=agree[kept], keepdims=True)
    return features.take(kept), origin + depth * ours[kept]


def zoom_for(views: list[View]) -> int:
    return SMALL_ZOOM if np.median([max(cv2.boundingRect(view.mask)[2:]) for view in views]) < 200 else 1


def posed_points(views: list[View], zoom: int) -> list[tuple[View, Features, Array]]:
    usable = [(view, features) for view in views if len((features := root_sift(view.image, zoom, view.mask)).pixels)]
    directions = np.array([camera_centre(view.T) / np.linalg.norm(view.T[:3, 3]) for view, _ in usable])
    seen = []
    for (view, features), cosines in zip(usable, directions @ directions.T, strict=True):
        others = [usable[n] for n in np.argsort(-cosines) if cosines[n] < np.cos(np.radians(6))][:16]
        seen.append((view, *triangulate(view, features, others)))
    return seen


def learn_posed(views: list[View]) -> Model:
    zoom = zoom_for(views)
    return assemble([(*found, view.K, view.T) for view, *found in posed_points(views, zoom)], zoom)


def learn_turntable(source: Path) -> Model:
    views = [root_sift(image, zoom=1) for image in read_images(source)]
    pixels, _, descriptors = map(np.concatenate, columns(views))
    view = np.repeat(np.arange(len(views)), [len(features.pixels) for features in views])
    return {"descriptors": as_bytes(descriptors), "pixels": pixels, "view": view, "zoom": 1}


def reconstruct(source: Path, work: Path) -> dict[int, tuple[Features, Array, Array, Array]]:
    """Each posed frame's (features, 3-D points, K, T), from COLMAP's largest model."""
    import pycolmap  # Slow to import, and needed nowhere else.

    pycolmap.logging.minloglevel = 2
    pycolmap.set_random_seed(0)
    database, images, seen = work / "database.db", work / "images", {}
    export_frames(source, images, VIDEO_FRAMES)
    extraction = {"max_image_size": 1280, "sift": {"max_num_features": 3000, "peak_threshold": 0.004}}
    per_folder = pycolmap.CameraMode.PER_FOLDER
    pycolmap.extract_features(database, images, camera_mode=per_folder, extraction_options=extraction)
    (pycolmap.match_exhaustive if source.is_dir() else pycolmap.match_sequential)(database)
    mapping = {
        "extract_colors": False,
        "random_seed": 0,
        "ba_global_frames_ratio": 1.4,
        "ba_global_points_ratio": 1.4,
        "ba_global_max_refinements": 2,
    }
    models = pycolmap.incremental_mapping(database, images, work / "sparse", mapping)
    if not models:
        raise SystemExit(f"COLMAP could not reconstruct {source}")
    model = max(models.values(), key=lambda m: m.num_reg_images())
    with pycolmap.Database.open(database) as file:
        for image in map(model.image, model.reg_image_ids()):
            rows = image.get_observation_point2D_idxs()
            x, y, cosine, _, sine, _ = file.read_keypoints(image.image_id)[rows].T
            descriptors = file.read_descriptors(image.image_id).data[rows]
            features = Features(x - 0.5 + 1j * (y - 0.5), 2 * (cosine + 1j * sine), descriptors)
            points = np.reshape([model.point3D(image.point2D(row).point3D_id).xyz for row in rows], (-1, 3))
            K = image.camera.calibration_matrix() - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
            T = np.vstack([image.cam_from_world().matrix(), [0, 0, 0, 1]])
            seen[int(Path(image.name).stem)] = features, points, K, T
    return seen


def usually_in_view(points: Array, cameras: list[tuple[Array, Array]]) -> Array:
    """A stand-in for the 3-D box that users draw by hand: the object is what the camera keeps in the picture."""
    inside = [
        (abs(project(K, T, points) - K[:2, 2]) < K[:2, 2]).all(1) & (points @ T[2, :3] + T[2, 3] > 0)
        for K, T in cameras
    ]
    return np.mean(inside, 0) > 0.6


def unposed_points(source: Path, poses: Path | None) -> dict[int, tuple[Features, Array, Array, Array]]:
    """As `reconstruct`, with the object's points alone."""
    with tempfile.TemporaryDirectory() as work:
        seen = reconstruct(source, Path(work))
    cameras, cropped = {index: view[2:] for index, view in seen.items()}, {}
    if poses:
        write_poses(poses, cameras)
    for index, (features, points, K, T) in seen.items():
        kept = usually_in_view(points, list(cameras.values()))
        cropped[index] = features.take(kept), points[kept], K, T
    return cropped


def learn(args: argparse.Namespace) -> Model:
    if args.turntable:
        return learn_turntable(args.source)
    if is_bop(args.source):
        return learn_posed(list(bop_views(args.source, args.object_id, min_visible=0.3)))
    return assemble(list(unposed_points(args.source, args.save_poses).values()), zoom=1)


def ratio_test(model: Model, rows: Array, distances: Array, ours: Array) -> Array:
    """Each neighbour's distance over that of the nearest rival: another object, or another place on this one."""
    points = model["points"][rows]
    nearest = points[np.arange(len(rows)), ours.argmax(1), None]
    same = ours & (np.linalg.norm(points - nearest, axis=2) < 0.1 * model["radius"])
    rival = np.where(same, 1.1 * distances[:, -1:], distances).min(1, keepdims=True)
    return np.where(same & (same.cumsum(1) == 1), distances / (rival + 1e-6), np.inf)


def largest_cluster(model: Model, query: Features, rows: Array) -> Array:
    """Lowe's vote: the matches that agree on the object's centre, size and viewpoint."""
    centres = (query.pixels + query.shapes * model["offsets"][rows]).astype(np.complex64)
    sizes = abs(query.shapes) * model["sizes"][rows]
    agree = abs(centres - centres[:, None]) < 0.7 * sizes
    agree &= (sizes < 1.5 * sizes[:, None]) & (sizes[:, None] < 1.5 * sizes)
    agree &= model["facing"][rows] @ model["facing"][rows].T > 0.6
    return agree[:, agree.sum(0).argmax()]


def count_distinct(pixels: Array) -> int:
    return len(np.unique((pixels / 2).round()))


def locate(
    model: Model, features: Features, rows: Array, distances: Array, ours: Array, frame: Frame
) -> tuple[float, Array] | None:
    ratios = ratio_test(model, rows, distances, ours)
    order = np.argsort(ratios, axis=None)[: min(MAX_MATCHES, (ratios < RATIO).sum())]
    if len(order) < 4:
        return None
    query, matched = features.take(order // NEIGHBOURS), rows.ravel()[order]
    cluster = largest_cluster(model, query, matched)
    if count_distinct(query.pixels[cluster]) < 4:
        return None
    usac = cv2.UsacParams()
    usac.threshold, usac.confidence, usac.maxIterations = MAX_ERROR_PX, 0.999, 2000
    pairs = model["points"][matched[cluster]], xy(query.pixels[cluster])
    solved, _, r, t, _ = cv2.solvePnPRansac(*pairs, frame.K.copy(), frame.distortion, params=usac)
    if not solved:
        return None
    points, facing = model["points"][rows[ours]], model["facing"][rows[ours]]
    pixels = features.pixels[ours.nonzero()[0]]
    for _ in range(3):
        T = pose(cv2.Rodrigues(r)[0], t)
        errors = abs(cv2.projectPoints(points, r, t, frame.K, frame.distortion)[0][:, 0] @ [1, 1j] - pixels)
        inliers = (errors < MAX_ERROR_PX) & (facing @ T[2, :3] > 0.3) & (points @ T[2, :3] + T[2, 3] > 0)
        if count_distinct(pixels[inliers]) < 4:
            return None
        r, t = cv2.solvePnPRefineLM(points[inliers], xy(pixels[inliers]), frame.K, frame.distortion, r, t)
    return logistic(np.log(count_distinct(pixels[inliers])), np.log(9), 0.2), pose(cv2.Rodrigues(r)[0], t)


def count_consistent(model: Model, features: Features, rows: Array, ours: Array) -> int:
    """The inliers of a homography from the turntable view with the most matches."""
    view = model["view"][rows]
    query, column = (ours & (view == np.bincount(view[ours]).argmax())).nonzero()
    if len(query) < 4:
        return 0
    pairs = xy(model["pixels"][rows[query, column]]), xy(features.pixels[query])
    _, inliers = cv2.findHomography(*pairs, cv2.USAC_FAST, MAX_ERROR_PX, maxIters=500)
    return 0 if inliers is None else count_distinct(features.pixels[query[inliers[:, 0] > 0]])


def make_finder(models: dict[str, Model]) -> Finder:
    counts = [len(model["descriptors"]) for model in models.values()]
    owners, own_rows = np.repeat(np.arange(len(models)), counts), np.concatenate([np.arange(count) for count in counts])
    descriptors = np.concatenate([model.pop("descriptors") for model in models.values()]).astype(np.float32)
    index, names = cv2.flann.Index(descriptors, {"algorithm": 1, "trees": 4}), list(models)
    zoom = max(float(model["zoom"]) for model in models.values())

    def find(frame: Frame) -> list[Detection]:
        features, detections = root_sift(frame.image, zoom), []
        if len(features.pixels) < 4:
            return []
        found, squared = index.knnSearch(features.descriptors, NEIGHBOURS, params={"checks": 96})
        owner, distances, identities = owners[found], np.sqrt(squared), {}
        for n in np.argsort(-np.bincount(owner[:, 0], distances[:, -1] - distances[:, 0]))[:10]:
            model, ours = models[names[n]], owner == n
            rows = own_rows[found] * ours
            if "points" in model and (located := locate(model, features, rows, distances, ours, frame)):
                detections.append(Detection(names[n], *located))
            elif "view" in model and ours.any():
                identities[names[n]] = count_consistent(model, features, rows, ours)
        if identities:
            *_, second, first = sorted([0, *identities.values()])
            probability = logistic(np.log((first + 1) / (second + 1)), 0, 0.15)
            detections.append(Detection(max(identities, key=identities.get), probability, np.eye(4)))
        return detections

    return find


if __name__ == "__main__":
    main(learn, make_finder)
