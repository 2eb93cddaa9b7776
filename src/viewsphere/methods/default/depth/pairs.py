"""Proposals by shape: pairs of points vote for a pose, after Drost et al., "Model globally, match locally" (2010).

A seed with its normal fixes all of a pose but the model's point and a turn about the normal. Each neighbour votes for
those that would put a like point at its place. Neighbours are read straight from the depth image, in a fixed pattern
of the model's size there, so no cloud is built. Those in the seed's own plane say little, and do not vote.

Lengths here are in girths: the radius of a sphere with as much surface, which a thin object fills far better than it
does its bounding sphere.
"""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import Triple
from viewsphere.geometry.mesh.surface import face_normals
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import roll_matrices, turn_towards
from viewsphere.geometry.vectors import dot, minus, times, turned_back
from viewsphere.methods.default.depth.image import DepthImage
from viewsphere.methods.default.depth.surface import even_sequence

# A model's points that a seed may be, and those that a neighbour may be.
REFERENCES, PARTNERS = 512, 1100
MAX_CLOUD = 16_000
# A pair's key: the neighbour's distance from the seed's normal and its height, in cells of this many girths; and how
# its normal leans outwards and sideways.
CELL, RINGS, LEVELS, LEANS = 0.17, 10, 17, 5
KEYS = RINGS * LEVELS * LEANS**2
# Turns are stored in this many steps, and four of them share a vote.
TURNS, VOTED_TURNS = 64, 16
# A key that very many pairs share tells little, and would take most of the time. It keeps the first references.
MAX_ENTRIES = 224
# Up to the first number of neighbours vote, of the second that are tried within this reach of the seed in the image.
VOTERS, NEIGHBOURS, REACH = 56, 160, 1.45
# In radii. A rod has too few points to spare within less, and an open wall counts twice.
GIRTHS = 0.3, 0.9
# A normal is taken from points this far, and at least this many pixels, to each side.
NORMAL_SPAN, NORMAL_SPAN_PX = 0.08, 2
# Those must lie on one surface, which is neither bent nor steeper than this.
MAX_BEND, MAX_SLOPE = 3.0, 5.5
_SQUARE = even_sequence(NEIGHBOURS)
_PATTERN = REACH * (0.12 + 0.88 * _SQUARE[:, 0] ** 0.7) * np.exp(2j * np.pi * _SQUARE[:, 1])
_PATTERN = np.column_stack([_PATTERN.real, _PATTERN.imag])
_ROLLS = roll_matrices(2 * np.pi * (np.arange(VOTED_TURNS) + 0.375) / VOTED_TURNS)


class PairTable(NamedTuple):
    """Of one model."""

    girth: float
    """In radii."""
    points: np.ndarray
    frames: np.ndarray
    """Each reference's axes (n, 3, 3), of which the last is its inward normal."""
    starts: np.ndarray
    """Each key's first entry, and the end."""
    entries: np.ndarray
    """TURNS · reference + turn"""

    @staticmethod
    def of(shape: Mesh, cloud: np.ndarray) -> "PairTable":
        """From the points of a unit shape that can be seen, with their normals (n, 6)."""
        girth = float(np.sqrt(np.linalg.norm(face_normals(shape), axis=1).sum() / (8 * np.pi)).clip(*GIRTHS))
        cloud = cloud[:MAX_CLOUD][np.abs(cloud[:MAX_CLOUD, 3:]).any(1)]
        cloud = _thinned(cloud / (girth, girth, girth, 1, 1, 1), PARTNERS)
        references = cloud[:REFERENCES]
        # A frame cannot be turned towards the very opposite of z.
        frames = turn_towards(-references[:, 3:] + (1e-3, 0, 0))
        keys, turns = _pairs_of_model(cloud, frames).astype(np.int32)
        entries = (TURNS * np.arange(len(frames), dtype=np.int32)[:, None] + turns)[keys >= 0]
        codes = np.sort(keys[keys >= 0] << 16 | entries)
        codes = codes[np.diff(codes // (TURNS // VOTED_TURNS), prepend=-1) > 0]
        firsts = np.searchsorted(codes, np.arange(KEYS + 1) << 16)
        codes = codes[np.arange(len(codes)) - firsts[codes >> 16] < MAX_ENTRIES]
        starts = np.searchsorted(codes, np.arange(KEYS + 1) << 16)
        return PairTable(girth, references[:, :3].copy(), frames, starts, codes.astype(np.uint16))

    def voted(self, depth: DepthImage, girth_m: float, seeds: np.ndarray, most: int) -> tuple[np.ndarray, ...]:
        """Of the first seeds (n, 2) that have a normal: the votes for each one's best pose, and that pose."""
        normals, places = np.zeros((len(seeds), 3)), np.zeros((len(seeds), 3))
        _orient(depth, girth_m, seeds, places, normals)
        usable = np.flatnonzero(normals.any(1))[:most]
        seeds, places, frames = seeds[usable], places[usable], turn_towards(-normals[usable])
        votes, chosen = _vote(depth, girth_m, seeds, places, frames, self, _PATTERN)
        references, turns = np.divmod(chosen, VOTED_TURNS)
        rotations = frames @ _ROLLS[turns] @ self.frames[references].swapaxes(-1, -2)
        return votes, rotations, self.girth * (places - (rotations @ self.points[references, :, None])[..., 0])


def _thinned(cloud: np.ndarray, count: int) -> np.ndarray:
    """Up to this many, of which the first however many are spread evenly."""
    chosen = []
    for cell in 1.6 / np.sqrt(2) ** np.arange(11):
        # The two sides of a wall share a cell.
        cells = np.c_[cloud[:, :3] // cell + 256, cloud[:, 3:] @ (0.53, 0.6, 0.6) > 0] @ 512.0 ** np.arange(4)
        chosen.append(np.sort(np.unique(cells, return_index=True)[1]))
        if len(chosen[-1]) >= count:
            break
    rows = np.concatenate(chosen)
    return cloud[rows[np.sort(np.unique(rows, return_index=True)[1])][:count]]


@inlined
def _key(frame: np.ndarray, offset: Triple, normal: Triple) -> tuple[int, int]:
    """Of a neighbour at this offset from the seed, or -1 if it does not vote; and its turn about the seed's normal."""
    (x, y, height), (u, v, w) = turned_back(frame, offset), turned_back(frame, normal)
    distance = math.sqrt(x * x + y * y) + 1e-9
    ring, level = int(distance / CELL), int(height / CELL + 6.5 + 100) - 100
    if ring >= RINGS or not 0 <= level < LEVELS or w > 0.7 or (level == 6 and w < -0.93):
        return -1, 0
    outwards, sideways = (u * x + v * y) / distance, (v * x - u * y) / distance
    leans = int((outwards + 1) * (LEANS / 2.001)) * LEANS + int((sideways + 1) * (LEANS / 2.001))
    return (ring * LEVELS + level) * LEANS**2 + leans, int((math.atan2(y, x) / (2 * np.pi) + 1) * TURNS) % TURNS


@kernel
def _pairs_of_model(cloud: np.ndarray, frames: np.ndarray) -> np.ndarray:
    pairs = np.empty((2, len(frames), len(cloud)), np.int64)
    for n in range(len(frames)):
        for m in range(len(cloud)):
            offset = cloud[m, 0] - cloud[n, 0], cloud[m, 1] - cloud[n, 1], cloud[m, 2] - cloud[n, 2]
            pairs[0, n, m], pairs[1, n, m] = _key(frames[n], offset, (cloud[m, 3], cloud[m, 4], cloud[m, 5]))
    return pairs


@inlined
def _oriented(depth: DepthImage, girth_m: float, x: int, y: int) -> tuple[bool, Triple, Triple]:
    """Whether a pixel shows a smooth surface; its point; and its normal."""
    z, (fx, fy, cx, cy), nothing = depth.z, depth.lens, (0.0, 0.0, 0.0)
    if not (0 <= x < z.shape[1] and 0 <= y < z.shape[0] and z[y, x] > girth_m):
        return False, nothing, nothing
    here = float(z[y, x])
    span = max(int(NORMAL_SPAN * girth_m * fx / here + 0.5), NORMAL_SPAN_PX)
    if not (span <= x < z.shape[1] - span and span <= y < z.shape[0] - span):
        return False, nothing, nothing
    left, right, up, down, step = z[y, x - span], z[y, x + span], z[y - span, x], z[y + span, x], span * here / fx
    bend, slope = max(abs(left + right - 2 * here), abs(up + down - 2 * here)), max(abs(right - left), abs(down - up))
    if bend > MAX_BEND * step or slope > 2 * MAX_SLOPE * step:
        return False, nothing, nothing
    along, across = (right - left) / (2 * span), (down - up) / (2 * span)
    normal = along * fx, across * fy, -here - (x - cx) * along - (y - cy) * across
    here = (2 * here + left + right + up + down) / (6 * girth_m)
    return True, ((x - cx) / fx * here, (y - cy) / fy * here, here), times(1 / math.sqrt(dot(normal, normal)), normal)


@kernel
def _orient(depth: DepthImage, girth_m: float, seeds: np.ndarray, places: np.ndarray, normals: np.ndarray) -> None:
    for n in range(len(seeds)):
        _, place, normal = _oriented(depth, girth_m, seeds[n, 0], seeds[n, 1])
        for axis in range(3):
            places[n, axis], normals[n, axis] = place[axis], normal[axis]


@kernel
def _vote(
    depth: DepthImage,
    girth_m: float,
    seeds: np.ndarray,
    places: np.ndarray,
    frames: np.ndarray,
    table: PairTable,
    pattern: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    votes, chosen = np.zeros(len(seeds), np.int64), np.zeros(len(seeds), np.int64)
    tally, entries = np.zeros(REFERENCES * VOTED_TURNS, np.uint8), table.entries
    for n in range(len(seeds)):
        seed, voters = (places[n, 0], places[n, 1], places[n, 2]), 0
        for k in range(len(pattern)):
            x, y = pattern[k, 0] * depth.lens[0] / seed[2], pattern[k, 1] * depth.lens[1] / seed[2]
            is_smooth, place, normal = _oriented(depth, girth_m, seeds[n, 0] + int(x), seeds[n, 1] + int(y))
            key, turn = _key(frames[n], minus(place, seed), normal) if is_smooth else (-1, 0)
            if key >= 0:
                for row in range(np.uint64(table.starts[key]), np.uint64(table.starts[key + 1])):
                    entry = np.int64(entries[row])
                    tally[np.uint64(((entry & -TURNS) | ((turn - entry) & (TURNS - 1))) >> 2)] += 1
                voters += 1
                if voters == VOTERS:
                    break
        most = np.uint8(0)
        for cell in range(len(tally)):
            most = max(most, tally[cell])
        while tally[chosen[n]] < most:
            chosen[n] += 1
        votes[n] = most
        for cell in range(len(tally)):
            tally[cell] = 0
    return votes, chosen
