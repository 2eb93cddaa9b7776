"""A hasty peer: 1,000 ORB features, hashed matches and PnP. It learns on the SIFT peer's poses and points."""

import argparse

import cv2
import numpy as np
from colmap_sift import posed_points, unposed_points, xy, zoom_for
from common import Array, Detection, Finder, Frame, Model, bop_views, is_bop, logistic, main, pose, read_images

IMAGE_FEATURES, VIEW_FEATURES = 1000, 300
# A feature takes the depth of a triangulated point that is at most this far away.
NEAR_PX = 6
MAX_BITS, MAX_ERROR_PX, LEAST_INLIERS = 50, 4, 6
_LSH = {"algorithm": 6, "table_number": 6, "key_size": 18, "multi_probe_level": 1}


def orb(image: Array, count: int, mask: Array | None = None) -> tuple[Array, Array]:
    """Pixels (n, 2) and descriptors."""
    keypoints, descriptors = cv2.ORB_create(count).detectAndCompute(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), mask)
    pixels = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2))
    return pixels, descriptors if keypoints else np.zeros((0, 32), np.uint8)


def described(image: Array, known: Array, points: Array, K: Array, T: Array) -> tuple[Array, Array]:
    """The 3-D points and descriptors of one view's features, which lie near the `known` pixels of `points`."""
    mask = np.zeros(image.shape[:2], np.uint8)
    for pixel in known.round().astype(int).tolist():
        cv2.circle(mask, pixel, NEAR_PX, 255, -1)
    pixels, descriptors = orb(image, VIEW_FEATURES, mask)
    nearest = np.linalg.norm(pixels[:, None] - known, axis=2).argmin(1)
    seen = np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(K).T * (points[nearest] @ T[2, :3] + T[2, 3])[:, None]
    return (seen - T[:3, 3]) @ T[:3, :3], descriptors


def learn(args: argparse.Namespace) -> Model:
    if is_bop(args.source):
        posed = list(bop_views(args.source, args.object_id, min_visible=0.3))
        views = [(view.image, *found, view.K, view.T) for view, *found in posed_points(posed, zoom_for(posed))]
    else:
        seen = unposed_points(args.source, args.save_poses)
        views = [(image, *seen[index]) for index, image in enumerate(read_images(args.source)) if index in seen]
    parts = [described(image, xy(own.pixels), *rest) for image, own, *rest in views if len(own.pixels)]
    return dict(zip(("points", "descriptors"), map(np.concatenate, zip(*parts, strict=True)), strict=True))


def make_finder(models: dict[str, Model]) -> Finder:
    owners = np.repeat(np.arange(len(models)), [len(model["points"]) for model in models.values()])
    points, descriptors = (np.concatenate([m[key] for m in models.values()]) for key in ("points", "descriptors"))
    index, names = cv2.flann.Index(descriptors, _LSH), list(models)

    def find(frame: Frame) -> list[Detection]:
        (pixels, own), detections = orb(frame.image, IMAGE_FEATURES), []
        if len(own) < LEAST_INLIERS:
            return []
        rows, bits = (column[:, 0] for column in index.knnSearch(own, 1, params={}))
        for number, name in enumerate(names):
            ours = (rows >= 0) & (bits < MAX_BITS) & (owners[rows] == number)
            if ours.sum() < LEAST_INLIERS:
                continue
            usac = cv2.UsacParams()
            usac.threshold, usac.maxIterations = MAX_ERROR_PX, 1000
            pairs = points[rows[ours]], pixels[ours]
            solved, _, r, t, inliers = cv2.solvePnPRansac(*pairs, frame.K.copy(), frame.distortion, params=usac)
            if solved and len(inliers) >= LEAST_INLIERS:
                probability = logistic(np.log(len(inliers)), np.log(15), 0.2)
                detections.append(Detection(name, probability, pose(cv2.Rodrigues(r)[0], t)))
        return detections

    return find


if __name__ == "__main__":
    main(learn, make_finder)
