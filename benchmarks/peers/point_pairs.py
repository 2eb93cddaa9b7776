"""OpenCV's point-pair features with ICP (Drost et al. 2010), from a mesh and a BOP scene's depth. It uses no colour.

The spacing is the paper's, and half as many points vote. It gives no probability, so the share of the posed model's
front that the depth bears out stands for one.
"""

import argparse
from functools import partial

import cv2
import numpy as np
import trimesh
from common import Array, Detection, Finder, Frame, Model, logistic, main, project

METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0}
SURFACE_POINTS = 20_000
# In diameters: the spacing of the model's points and of the scene's, and the step of distance in a feature.
SPACING, DISTANCE_STEP = 0.05, 0.05
# The share of the scene's points that vote, and how many of the poses that the depth bears out best are refined.
VOTING_SHARE, REFINED = 1 / 10, 5
# Only this many of those with the most votes are held against the depth.
RATED = 30
PIXEL_STEP = 3
# This many of the largest planes are left out, with what lies within this many metres of them.
PLANES, PLANE_M = 2, 0.008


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


def without_planes(scene: Array) -> Array:
    """A table or a wall would outvote any object."""
    for _ in range(PLANES):
        tried, sample = scene[:: len(scene) // 200 + 1], scene[::20, :3]
        counts = (np.abs(sample @ tried[:, 3:].T - (tried[:, :3] * tried[:, 3:]).sum(1)) < PLANE_M).sum(0)
        best = tried[counts.argmax()]
        scene = scene[np.abs((scene[:, :3] - best[:3]) @ best[3:]) > PLANE_M]
    return scene


def thinned(cloud: Array, spacing: float) -> Array:
    return cloud[np.unique(cloud[:, :3] // spacing, axis=0, return_index=True)[1]]


def borne_out(cloud: Array, T: Array, frame: Frame, tolerance: float) -> float:
    points = cloud[:, :3] @ T[:3, :3].T + T[:3, 3]
    front = (points * (cloud[:, 3:] @ T[:3, :3].T)).sum(1) < 0
    x, y = project(frame.K, T, cloud[front, :3]).round().astype(int).clip(0, np.array(frame.depth.shape[::-1]) - 1).T
    return float(np.mean(np.abs(frame.depth[y, x] - points[front, 2]) < tolerance))


def refined(cloud: Array, T: Array, scene: Array, diameter: float) -> Array:
    """On the scene's points nearby, and at fine levels only: on a whole room, or on a few points, it runs away."""
    posed = cv2.ppf_match_3d.transformPCPose(cloud, T)
    near = scene[np.linalg.norm(scene[:, :3] - posed[:, :3].mean(0), axis=1) < diameter / 2]
    front = posed[(posed[:, :3] * posed[:, 3:]).sum(1) < 0]
    return cv2.ppf_match_3d_ICP(50, 0.005, 2.5, 2).registerModelToScene(front, near)[2] @ T if len(near) > 50 else T


def make_finder(models: dict[str, Model]) -> Finder:
    trained = {}
    for name, model in models.items():
        diameter, detector = (
            np.linalg.norm(np.ptp(model["cloud"][:, :3], axis=0)),
            cv2.ppf_match_3d_PPF3DDetector(SPACING, DISTANCE_STEP),
        )
        detector.trainModel(thinned(model["cloud"], SPACING * diameter))
        trained[name] = detector, thinned(model["cloud"], SPACING * diameter / 2), diameter

    def find(frame: Frame) -> list[Detection]:
        scene, found = without_planes(scene_cloud(frame)), []
        for name, (detector, cloud, diameter) in trained.items():
            # OpenCV would thin the scene in shares of the scene's own box, which leaves a small object no points.
            sparse = thinned(scene, SPACING * diameter)
            step = SPACING * diameter / np.ptp(sparse[:, :3], axis=0).max()
            rate = partial(borne_out, cloud, frame=frame, tolerance=SPACING * diameter / 2)
            voted = sorted(
                (one.pose for one in detector.match(sparse, VOTING_SHARE, step)[:RATED]), key=rate, reverse=True
            )
            T = max((refined(cloud, T, scene, diameter) for T in voted[:REFINED]), key=rate)
            share = rate(T)
            found.append(Detection(name, logistic(share, 0.6, 0.05), T))
        return found

    return find


if __name__ == "__main__":
    main(learn, make_finder, with_depth=True)
