"""From a program's answers to its figures. It shares no code with viewsphere, so that no fault can cancel out."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from suites.frames import Alignment, angle_deg, project, transform

# An object of which less shows counts neither way.
MIN_VISIBLE = 0.1
LIKELY, BINS = 0.5, 5
# The limits over which BOP averages a recall.
MSPD_LIMITS_PX, MSSD_LIMITS_DIAMETERS = np.linspace(5, 50, 10), np.linspace(0.05, 0.5, 10)
# Of χ² with 6 degrees of freedom.
REGION_95 = 12.59


class Verdict(NamedTuple):
    """Which tests one detection passes against one true object."""

    placed: bool = False
    flipped: bool = False
    coarse: bool = False
    px5: bool = False
    add: bool = False
    mspd: float = 0.0
    """The share of the limits that it is within."""
    mssd: float = 0.0
    covered: bool | None = None
    """None where that cannot be told."""


class Instance(NamedTuple):
    """A true object in one image."""

    name: str
    verdict: Verdict
    """Of the most probable detection with its name."""
    recalled: bool


class Judged(NamedTuple):
    probability: float
    right: bool


def score(test: dict, answers: dict[int, list], shapes: dict, alignments: dict[str, Alignment | None]) -> dict:
    """`answers` holds each frame's detections, as printed by --json."""
    instances, judged, named = [], [], []
    for frame, truths in test["truth"].items():
        detections = sorted(answers[int(frame)], key=lambda detection: -detection["probability"])
        K = np.reshape(test["cameras"][frame], (3, 3)) if "cameras" in test else None
        shown, of_frame = _compare(detections, truths, shapes, alignments, K)
        instances += shown
        judged += of_frame
        if len(truths) == 1:
            named.append(bool(detections) and detections[0]["object"] == truths[0]["object"])
    figures = {"false": sum(one.probability >= LIKELY and not one.right for one in judged) / len(test["truth"])}
    if instances:
        figures |= {"recall": np.mean([i.recalled for i in instances]), "ece": _calibration_error(judged)}
    if instances and "cameras" in test:
        figures |= _pose_figures(instances, by_object=len(shapes) > 1)
    return figures | ({"named": np.mean(named)} if named and len(alignments) > 1 else {})


def _compare(
    detections: list[dict], truths: list[dict], shapes: dict, alignments: dict, K: np.ndarray | None
) -> tuple[list[Instance], list[Judged]]:
    """One image. The most probable detection at a true object's place is right, and any other is wrong."""
    ignored = {true["object"] for true in truths if true.get("visible", 1) < MIN_VISIBLE}
    instances, right = [], set()
    for true in truths:
        if (name := true["object"]) in ignored:
            continue
        verdicts = {
            n: _judge(detection, true, shapes.get(name), alignments.get(name), K)
            for n, detection in enumerate(detections)
            if detection["object"] == name
        }
        placed = [n for n, verdict in verdicts.items() if verdict.placed][:1]
        right.update(placed)
        recalled = any(detections[n]["probability"] >= LIKELY for n in placed)
        instances.append(Instance(name, next(iter(verdicts.values()), Verdict()), recalled))
    judged = [Judged(d["probability"], n in right) for n, d in enumerate(detections) if d["object"] not in ignored]
    return instances, judged


def _judge(detection: dict, true: dict, shape: dict, alignment: Alignment | None, K: np.ndarray) -> Verdict:
    if "T" not in true:
        return Verdict(placed=True)
    if alignment is None:
        return Verdict()
    T, T_true = alignment.in_reference(detection["T_camera_object"]), np.array(true["T"])
    twins = [T_true] + [T_true @ np.array(turn) for turn in shape["symmetries"]]
    points, diameter = np.array(shape["points"]), shape["diameter"]
    found, wanted = transform(T, points), transform(T_true, points)
    distances = KDTree(found).query(wanted)[0] if shape["symmetries"] else np.linalg.norm(found - wanted, axis=1)
    of_twins = np.array([transform(twin, points) for twin in twins])
    errors = np.linalg.norm(of_twins - found, axis=2)
    errors_px = np.linalg.norm(project(K, of_twins) - project(K, found), axis=2)
    offset_px = np.linalg.norm(project(K, T[:3, 3]) - project(K, T_true[:3, 3]))
    turned_deg = min(angle_deg(T, twin) for twin in twins)
    # A fitted frame has an error of its own, and a symmetric object has no one true pose.
    is_exact = "reference" not in shape and not shape["symmetries"]
    return Verdict(
        placed=offset_px < 0.25 * diameter * K[0, 0] / T_true[2, 3] and 2 / 3 < T[2, 3] / T_true[2, 3] < 3 / 2,
        flipped=turned_deg > 30,
        coarse=offset_px <= 10 and turned_deg <= 15,
        px5=errors_px.mean(1).min() < 5,
        add=distances.mean() < 0.1 * diameter,
        mspd=(errors_px.max(1).min() < MSPD_LIMITS_PX).mean(),
        mssd=(errors.max(1).min() / diameter < MSSD_LIMITS_DIAMETERS).mean(),
        covered=_region_holds(T, detection["covariance"], T_true) if is_exact and "covariance" in detection else None,
    )


def _region_holds(T: np.ndarray, covariance: list, T_true: np.ndarray) -> bool:
    """The twist is that of docs/conventions.md."""
    turn = Rotation.from_matrix(T_true[:3, :3]) * Rotation.from_matrix(T[:3, :3]).inv()
    twist = np.concatenate([(T_true - T)[:3, 3], turn.as_rotvec()])
    return bool(np.linalg.solve(covariance, twist) @ twist < REGION_95)


def _pose_figures(instances: list[Instance], by_object: bool) -> dict[str, float]:
    keys = "coarse", "px5", "add", "mspd", "mssd"
    figures = {key: np.mean([getattr(i.verdict, key) for i in instances]) for key in keys}
    found = [i.verdict for i in instances if i.recalled and i.verdict.placed]
    figures["flipped"] = np.mean([verdict.flipped for verdict in found] or [0])
    if covered := [verdict.covered for verdict in found if verdict.covered is not None and not verdict.flipped]:
        figures["covered"] = np.mean(covered)
    for name in dict.fromkeys(i.name for i in instances) if by_object else ():
        figures[f"px5.{name}"] = np.mean([i.verdict.px5 for i in instances if i.name == name])
    return figures


def _calibration_error(judged: list[Judged]) -> float:
    """The lowest bin is left out, so that a flood of improbable detections cannot dilute the error."""
    probability, right = np.array(judged, float).reshape(-1, 2).T
    bins = np.minimum(probability * BINS, BINS - 1).astype(int)
    return sum(abs((probability - right)[bins == b].sum()) for b in range(1, BINS)) / max((bins > 0).sum(), 1)
