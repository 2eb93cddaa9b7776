"""A program chooses its own object frame and unit. This fits them to the reference's, on the learning frames alone."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation, Slerp

FITTED_POINTS, POSED_DEG = 40, 3


class Alignment(NamedTuple):
    T_model_reference: np.ndarray
    scale: float

    def in_reference(self, T_camera_model: list) -> np.ndarray:
        T_camera_reference = np.array(T_camera_model) @ self.T_model_reference
        T_camera_reference[:3, 3] /= self.scale
        return T_camera_reference


SAME_FRAME = Alignment(np.eye(4), 1.0)


def transform(T: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ T[:3, :3].T + T[:3, 3]


def project(K: np.ndarray, points: np.ndarray) -> np.ndarray:
    return (points @ K.T)[..., :2] / points[..., 2:]


def angle_deg(A: np.ndarray, B: np.ndarray) -> float:
    return np.degrees(Rotation.from_matrix(A[:3, :3] @ B[:3, :3].T).magnitude())


def align(shape: dict, lines: list[dict], max_gap: int) -> tuple[Alignment | None, dict[str, float]]:
    """The similarity under which the lines of --save-poses best reproject the shape, and how good those poses are."""
    reference = {int(frame): view for frame, view in shape["reference"].items()}
    found = _poses_at(lines, list(reference), max_gap) if len(lines) > 2 else {}
    if len(found) < 3:
        return None, {"posed": 0.0}
    points = np.array(shape["points"])[:FITTED_POINTS]
    truth = {frame: np.array(reference[frame]["T"]) for frame in found}
    pixels = {
        frame: project(np.eye(3), transform(T, points)) * reference[frame]["f"] + reference[frame]["c"]
        for frame, T in truth.items()
    }
    turn = Rotation.from_matrix([T[:3, :3].T @ truth[frame][:3, :3] for frame, (_, T) in found.items()]).mean()
    centres, true_centres = _centres([T for _, T in found.values()]), _centres(list(truth.values()))
    scale = np.sqrt(centres.var(0).sum() / true_centres.var(0).sum())
    start = np.r_[turn.as_rotvec(), centres.mean(0) / scale - turn.apply(true_centres.mean(0)), 1]

    def residuals(x: np.ndarray) -> np.ndarray:
        moved = scale * (x[6] * Rotation.from_rotvec(x[:3]).apply(points) + x[3:6])
        return np.ravel([project(K, transform(T, moved)) - pixels[frame] for frame, (K, T) in found.items()])

    x = least_squares(residuals, start, loss="cauchy", f_scale=2).x
    T_model_reference = _matrix(Rotation.from_rotvec(x[:3]), scale * x[3:6])
    errors = np.array([angle_deg(T @ T_model_reference, truth[frame]) for frame, (_, T) in found.items()])
    quality = {"posed": (errors < POSED_DEG).sum() / len(reference), "deg": np.median(errors)}
    return Alignment(T_model_reference, scale * x[6]), quality


def _poses_at(lines: list[dict], frames: list[int], max_gap: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """The program's (K, T) at these frames, interpolated where a video was not posed at every frame."""
    lines = sorted(lines, key=lambda line: line["frame"])
    known = np.array([line["frame"] for line in lines])
    poses = np.array([line["T_camera_object"] for line in lines])
    turn, found = Slerp(known, Rotation.from_matrix(poses[:, :3, :3])), {}
    for frame in frames:
        after = np.searchsorted(known, frame)
        if frame in known or (0 < after < len(known) and known[after] - known[after - 1] <= max_gap):
            camera = lines[after]["camera"]
            K = np.array([[camera["fx"], 0, camera["cx"]], [0, camera["fy"], camera["cy"]], [0, 0, 1]])
            found[frame] = K, _matrix(turn(frame), [np.interp(frame, known, axis) for axis in poses[:, :3, 3].T])
    return found


def _centres(poses: list[np.ndarray]) -> np.ndarray:
    return np.array([-T[:3, :3].T @ T[:3, 3] for T in poses])


def _matrix(rotation: Rotation, translation: np.ndarray | list[float]) -> np.ndarray:
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = rotation.as_matrix(), translation
    return T
