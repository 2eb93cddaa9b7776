"""Hornegger's image features: straight edge elements, the corners where they meet, and "joined by an edge"."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from viewsphere.compute.kernels import kernel
from viewsphere.methods.papers.hornegger.density import ObservedPoints

Relation = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From corners (m, 2) and edge elements (s, 2, 2) to a boolean array with one axis of length m for each member."""

MAX_CORNERS, MAX_SPOTS = 300, 60
MAX_SEGMENTS = 1000
MIN_SEGMENT_PX = 6.0
# Elements that meet at a flatter angle than 15° are pieces of one line or of a curve.
MIN_CORNER_SINE = 0.26
# The detector stops short of a corner, by more where the corner is sharp or the contrast fades.
GAP_PX = 5.0
GAP_PER_LENGTH = 0.3
OVERSHOOT_PX = 3.0
# An element that ends on another's side makes a weaker corner, because one thing often just hides another there.
SIDE_COST = 1.0
# It may end on the nearer half of that side. Ends further apart than their reaches and this share are not tried.
SIDE_SHARE, SIDE_SLACK = 0.5, 0.2
# Each of a crossing's two gaps costs up to 1.
MAX_CROSSING_COST = 2.0
SAME_CORNER_PX = 4.0
SAME_LINE_PX = 1.2
# An element lies along the chord between two corners if it stays this close to it.
CHORD_TOLERANCE_PX = 2.0
MIN_CHORD_COVER, CHORD_PARTS = 0.5, 30
# The outline of a spot 4 px across, the smallest that blur leaves closed.
MIN_SPOT_OUTLINE_PX = 10
SPOT_TOLERANCE_PX = 1.1
# The columns of points, and the third of crossings; and the two ends of an element.
X, Y, STRENGTH = range(3)
START, END = range(2)


def joined_by_edge(corners: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Whether edge elements cover at least half of the chord between each two corners (m, m).

    The paper asks for one element from corner to corner, and loses the relation when a line is split. Cover adds up
    over the pieces, and does not ask that any of them reaches a corner.
    """
    cover = _chord_cover(np.ascontiguousarray(corners, np.float64), np.ascontiguousarray(segments, np.float64))
    bits = np.unpackbits(np.ascontiguousarray(cover + cover.T)[..., None].view(np.uint8), -1)
    return bits.sum(-1, np.uint8) >= MIN_CHORD_COVER * CHORD_PARTS


def observe(image: np.ndarray, mask: np.ndarray | None = None, relation: Relation = joined_by_edge) -> ObservedPoints:
    """The corners of an RGB image, strongest first, and their relation. With a mask, from the edges inside it."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    segments = find_segments(grey)
    if mask is not None:
        x, y = np.clip(segments.mean(1).round().astype(int), 0, np.array(mask.shape[::-1]) - 1).T
        segments = segments[mask[y, x]]
    corners = _with_round_spots(find_corners(segments), grey, mask)
    return ObservedPoints(corners, relation(corners, segments))


def find_segments(grey: np.ndarray) -> np.ndarray:
    """The end points (s, 2, 2) of straight edge elements, longest first."""
    # Two faces of one material can differ by a few grey levels: smooth more, and ask for less, than the default.
    scale = 0.7
    detector = cv2.createLineSegmentDetector(cv2.LSD_REFINE_STD, scale, sigma_scale=0.7, quant=1.0)
    lines = detector.detect(grey)[0]
    if lines is None:
        return np.empty((0, 2, 2))
    # The detector scales its coordinates back about the first pixel's centre, not about its corner.
    segments = lines.reshape(-1, 2, 2).astype(np.float64) + 0.5 / scale - 0.5
    lengths = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
    longest = np.argsort(-lengths, kind="stable")[:MAX_SEGMENTS]
    return segments[longest[lengths[longest] >= MIN_SEGMENT_PX]]


def find_corners(segments: np.ndarray) -> np.ndarray:
    """Where elements meet (m, 2), strongest first."""
    segments = _mended(np.array(segments, np.float64, order="C"))
    ends, outwards = segments.reshape(-1, 2), (segments - segments[:, ::-1]).reshape(-1, 2)
    lengths = np.linalg.norm(outwards, axis=1)
    crossings = _crossings(np.ascontiguousarray(ends), outwards / lengths[:, None], lengths)
    crossings = crossings[np.argsort(-crossings[:, STRENGTH], kind="stable")]
    return _merged(crossings[crossings[:, STRENGTH] > 0])


def _with_round_spots(corners: np.ndarray, grey: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Put the centres of round holes and dots first. Elements along their rims meet anywhere, so those corners go."""
    edges = cv2.Canny(cv2.GaussianBlur(grey, (3, 3), 0.8), 40, 100, L2gradient=True)
    edges = edges if mask is None else edges * mask
    centres: list[Sequence[float]] = []
    for outline in sorted(cv2.findContours(edges, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], key=len, reverse=True):
        # Positive areas are the insides of closed edges.
        if len(outline) < MIN_SPOT_OUTLINE_PX or cv2.contourArea(outline, oriented=True) < 0.6 * len(outline):
            continue
        ellipse = cv2.fitEllipse(outline)
        if not np.abs(_beyond_rim(outline.reshape(-1, 2), ellipse)).max() < SPOT_TOLERANCE_PX:
            continue
        corners = corners[np.abs(_beyond_rim(corners, ellipse)) > SAME_CORNER_PX]
        if all(math.dist(centre, ellipse[0]) > SAME_CORNER_PX for centre in centres):
            centres.append(ellipse[0])
        if len(centres) == MAX_SPOTS:
            break
    return np.r_[np.reshape(centres, (-1, 2)), corners][:MAX_CORNERS]


def _beyond_rim(points: np.ndarray, ellipse: "cv2.typing.RotatedRect") -> np.ndarray:
    """Roughly how far outside an ellipse each point lies."""
    centre, diameters, angle_deg = ellipse
    local = (points - centre) @ [1, 1j] * np.exp(-1j * np.radians(angle_deg))
    radii = 2 * np.hypot(local.real / max(diameters[0], 1e-3), local.imag / max(diameters[1], 1e-3))
    return (radii - 1) * np.sqrt(diameters[0] * diameters[1]) / 2


@kernel
def _mended(segments: np.ndarray) -> np.ndarray:
    """Let each element, in turn, absorb the later ones that continue it across a small gap. Overwrites its input."""
    absorbed, count = np.zeros(len(segments), np.bool_), 0
    for a in range(len(segments)):
        if absorbed[a]:
            continue
        x, y = segments[a, START, X], segments[a, START, Y]
        dx, dy = segments[a, END, X] - x, segments[a, END, Y] - y
        length = np.sqrt(dx * dx + dy * dy)
        dx, dy, first, last, grown = dx / length, dy / length, 0.0, length, True
        while grown:
            grown = False
            for b in range(a + 1, len(segments)):
                px, py, qx, qy = (
                    segments[b, START, X] - x,
                    segments[b, START, Y] - y,
                    segments[b, END, X] - x,
                    segments[b, END, Y] - y,
                )
                if absorbed[b] or max(abs(py * dx - px * dy), abs(qy * dx - qx * dy)) > SAME_LINE_PX:
                    continue
                low, high = min(px * dx + py * dy, qx * dx + qy * dy), max(px * dx + py * dy, qx * dx + qy * dy)
                if max(low - last, first - high) < GAP_PX + GAP_PER_LENGTH * (high - low):
                    first, last, absorbed[b], grown = min(first, low), max(last, high), True, True
        segments[count, START, X], segments[count, START, Y] = x + first * dx, y + first * dy
        segments[count, END, X], segments[count, END, Y] = x + last * dx, y + last * dy
        count += 1
    return segments[:count]


@kernel
def _crossings(ends: np.ndarray, outwards: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each end, its strongest crossing and that strength, or 0. Long elements that need little extending win."""
    crossings = np.zeros((len(ends), 3))
    for a in range(len(ends)):
        reach_a = GAP_PX + GAP_PER_LENGTH * lengths[a]
        for b in range(len(ends)):
            dx, dy, reach_b = ends[b, X] - ends[a, X], ends[b, Y] - ends[a, Y], GAP_PX + GAP_PER_LENGTH * lengths[b]
            if dx * dx + dy * dy > (reach_a + reach_b + SIDE_SLACK * lengths[b]) ** 2:
                continue
            sine = outwards[a, X] * outwards[b, Y] - outwards[a, Y] * outwards[b, X]
            if abs(sine) < MIN_CORNER_SINE:
                continue
            gap_a = (dx * outwards[b, Y] - dy * outwards[b, X]) / sine
            gap_b = (dx * outwards[a, Y] - dy * outwards[a, X]) / sine
            if not (-OVERSHOOT_PX < gap_a < reach_a and -SIDE_SHARE * lengths[b] <= gap_b < reach_b):
                continue
            cost = abs(gap_a) / reach_a + (abs(gap_b) / reach_b if gap_b > -OVERSHOOT_PX else SIDE_COST)
            strength = abs(sine) * (MAX_CROSSING_COST - cost) * lengths[a] * lengths[b] / (lengths[a] + lengths[b])
            if strength > crossings[a, STRENGTH]:
                crossings[a, X] = ends[a, X] + gap_a * outwards[a, X]
                crossings[a, Y] = ends[a, Y] + gap_a * outwards[a, Y]
                crossings[a, STRENGTH] = strength
    return crossings


@kernel
def _merged(crossings: np.ndarray) -> np.ndarray:
    """Average each crossing into a stronger one nearby, or start a corner with it."""
    corners, weights, count = np.zeros((MAX_CORNERS, 2)), np.zeros(MAX_CORNERS), 0
    for n in range(len(crossings)):
        x, y, weight, k = crossings[n, X], crossings[n, Y], crossings[n, STRENGTH] ** 2, 0
        while k < count and (corners[k, X] - x) ** 2 + (corners[k, Y] - y) ** 2 > SAME_CORNER_PX**2:
            k += 1
        if k < MAX_CORNERS:
            count = max(count, k + 1)
            weights[k] += weight
            corners[k, X] += (x - corners[k, X]) * weight / weights[k]
            corners[k, Y] += (y - corners[k, Y]) * weight / weights[k]
    return corners[:count]


@kernel
def _chord_cover(corners: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """One bit for each covered part of each chord, in the upper triangle. So a thin line's two sides count once."""
    cover = np.zeros((len(corners), len(corners)), np.int32)
    near, along, across = np.empty(len(corners), np.int64), np.empty(len(corners)), np.empty(len(corners))
    for s in range(len(segments)):
        x, y = segments[s, START, X], segments[s, START, Y]
        dx, dy = segments[s, END, X] - x, segments[s, END, Y] - y
        length, count = np.sqrt(dx * dx + dy * dy), 0
        for k in range(len(corners)):
            along[count] = ((corners[k, X] - x) * dx + (corners[k, Y] - y) * dy) / length
            across[count] = ((corners[k, Y] - y) * dx - (corners[k, X] - x) * dy) / length
            if abs(across[count]) < CHORD_TOLERANCE_PX * (1 + abs(along[count] / length - 0.5)):
                near[count] = k
                count += 1
        for a in range(count):
            for b in range(a + 1, count):
                first, last = max(min(along[a], along[b]), 0.0), min(max(along[a], along[b]), length)
                if first >= last:
                    continue
                start, end = (first - along[a]) / (along[b] - along[a]), (last - along[a]) / (along[b] - along[a])
                rise = across[b] - across[a]
                if max(abs(across[a] + start * rise), abs(across[a] + end * rise)) < CHORD_TOLERANCE_PX:
                    low, high = int(CHORD_PARTS * min(start, end) + 0.5), int(CHORD_PARTS * max(start, end) + 0.5)
                    cover[near[a], near[b]] |= (1 << high) - (1 << low)
    return cover
