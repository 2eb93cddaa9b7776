"""OpenCV's point-pair features with ICP (Drost et al. 2010), from a mesh and a BOP scene's depth. It uses no colour.

The spacing is the paper's, and half as many points vote. It gives no probability, so the share of the posed model's
front that the depth bears out stands for one.
"""

import argparse

import cv2
import numpy as np
import trimesh
from common import Array, Detection, Finder, Frame, Model, logistic, main, project

METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0}
SURFACE_POINTS = 20_000
# In diameters: the spacing of the model's points and of the scene's, and the step of distance in a feature.
SPACING, DISTANCE_STEP = 0.05, 0.05
# The share of the scene's points that vote, and how many of the best poses are refined.
VOTING_SHARE, REFINED = 1 / 10, 5
PIXEL_STEP = 3


def learn(args: argparse.Namespace) -> Model:
    """A trained detector cannot be saved, so the model is the points that it is trained on."""
    mesh = trimesh.load(args.source, force="mesh")
    points, faces = trimesh.sample.sample_surface(mesh, SURFACE_POINTS, seed=0)
    return {"cloud": np.c_[points * METRES[args.unit], mesh.face_normals[faces]].astype(np.float32)}


def scene_cloud(frame: Frame) -> Array:
    """Points with their normals (n, 6)."""
    depth = cv2.medianBlur(frame.depth, 5)[::PIXEL_STEP, ::PIXEL_STEP]
    pixels = np.dstack([PIXEL_STEP * np.indices(depth.shape[::-1]).T, np.ones(depth.shape)])
    points = pixels @ np.linalg.inv(frame.K).T * depth[..., None]
    normals = np.cross(*np.gradient(points, axis=(0, 1)))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True) + 1e-12
    smooth = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 0.04 * depth
    return np.dstack([points, normals])[smooth].astype(np.float32)


def thinned(cloud: Array, spacing: float) -> Array:
    return cloud[np.unique(cloud[:, :3] // spacing, axis=0, return_index=True)[1]]


def borne_out(cloud: Array, T: Array, frame: Frame, tolerance: float) -> float:
    points = cloud[:, :3] @ T[:3, :3].T + T[:3, 3]
    front = (points * (cloud[:, 3:] @ T[:3, :3].T)).sum(1) < 0
    x, y = project(frame.K, T, cloud[front, :3]).round().astype(int).clip(0, np.array(frame.depth.shape[::-1]) - 1).T
    return float(np.mean(np.abs(frame.depth[y, x] - points[front, 2]) < tolerance))


def make_finder(models: dict[str, Model]) -> Finder:
    trained = {}
    for name, model in models.items():
        diameter, detector = (
            np.linalg.norm(np.ptp(model["cloud"][:, :3], axis=0)),
            cv2.ppf_match_3d_PPF3DDetector(SPACING, DISTANCE_STEP),
        )
        detector.trainModel(model["cloud"])
        trained[name] = detector, thinned(model["cloud"], SPACING * diameter / 2), diameter
    icp = cv2.ppf_match_3d_ICP(100, 0.005, 2.5, 8)

    def find(frame: Frame) -> list[Detection]:
        scene, found = scene_cloud(frame), []
        for name, (detector, cloud, diameter) in trained.items():
            # OpenCV would thin the scene in shares of the scene's own box, which leaves a small object no points.
            sparse = thinned(scene, SPACING * diameter)
            step = SPACING * diameter / np.ptp(sparse[:, :3], axis=0).max()
            poses = icp.registerModelToScene(cloud, scene, detector.match(sparse, VOTING_SHARE, step)[:REFINED])[1]
            share, T = max(
                ((borne_out(cloud, one.pose, frame, SPACING * diameter), one.pose) for one in poses),
                key=lambda pair: pair[0],
            )
            found.append(Detection(name, logistic(share, 0.6, 0.05), T))
        return found

    return find


if __name__ == "__main__":
    main(learn, make_finder, with_depth=True)
