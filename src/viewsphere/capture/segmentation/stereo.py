"""Depth maps by semi-global matching of neighbouring crops, kept only where further views confirm them."""

import cv2
import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import WIDTH, full, gather, greatest, ints, load, numbers, store, where
from viewsphere.compute.threads import parallel_map

BEST_PAIR_DEG = 11.0
"""Narrower pairs measure depth badly, and wider ones match badly."""
PAIR_RANGE_DEG = (2.0, 45.0)
MIN_SLOPE = 1.5
"""Grey levels a pixel along the baseline, or less in the dark. Flatter pixels just inherit a neighbour's depth."""
MIN_CORRELATION = 0.5
"""Of faint slopes between the two views. The noise of a black backdrop stays below it."""
WITNESSES = 10
"""How many of the nearest views may confirm a depth."""


def measure_depths(crops: Crops, images: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Confirmed depths (n_views, size, size) of RGB crops, and 0 where none is known or the pixel is not usable.

    The size is a multiple of `WIDTH`.
    """
    angles = np.arccos(np.clip(crops.directions @ crops.directions.T, -1, 1))
    partners = _choose_partners(crops, angles)
    indices = range(len(images))
    depths, confirmed = np.zeros((2, *usable.shape), np.float32)

    def match(i: int) -> None:
        if partners[i] != i:
            depths[i] = _match(crops, images, i, partners[i], angles[i, partners[i]]) * usable[i]

    parallel_map(match, indices)
    # A view from the same spot repeats a mistake, so it is no witness.
    witnesses = [
        order[row[order] >= np.radians(PAIR_RANGE_DEG[0])][:WITNESSES]
        for row, order in zip(angles, angles.argsort(kind="stable"), strict=True)
    ]
    to_crop = np.concatenate([crops.projections, np.tile([[[0.0, 0, 0, 1]]], (len(images), 1, 1))], axis=1)
    pair_angles = np.maximum(angles[indices, partners], np.radians(PAIR_RANGE_DEG[0]))
    tolerance = crops.pixel * max(0.4 / float(np.median(pair_angles)), 1.5)

    def confirm(i: int) -> None:
        transfers = (to_crop[witnesses[i]] @ np.linalg.inv(to_crop[i])).astype(np.float32)
        _confirm(depths, i, witnesses[i], transfers, tolerance, confirmed[i])

    parallel_map(confirm, indices)
    return confirmed


def unproject(crops: Crops, index: int, depth: np.ndarray) -> np.ndarray:
    """The points of a crop's pixels that have a depth, from the crops' centre: float32 (3, n)."""
    at, start = np.flatnonzero(depth > 0), (crops.eyes[index] - crops.centre).astype(np.float32)
    return np.array([crops.along_rays(index, axis).take(at) for axis in np.eye(3)]) * depth.take(at) + start[:, None]


def _choose_partners(crops: Crops, angles: np.ndarray) -> list[int]:
    """For each view, one at a good angle and a like distance. A view without one is its own partner."""
    low, high = np.radians(PAIR_RANGE_DEG)
    approach = np.abs(np.log(crops.distances / crops.distances[:, None])) / np.maximum(angles, low)
    costs = np.abs(np.log(np.maximum(angles, low) / np.radians(BEST_PAIR_DEG))) + 0.5 * approach
    # Moving towards the object puts the epipole in the crop, and then no homography can rectify it.
    costs[(angles < low) | (angles > high) | (approach * crops.radius / crops.distances[:, None] > 0.8)] = np.inf
    partners = []
    for i, row in enumerate(costs):
        partners.append(int(row.argmin()) if np.isfinite(row.min()) else i)
        costs[partners[-1], i] += 0.7  # The same pair again would confirm its own mistakes.
    return partners


def _match(crops: Crops, images: np.ndarray, own: int, other: int, angle: float) -> np.ndarray:
    """Rectify so that the sphere's centre has no disparity and both crops keep their scale there, and match."""
    size = crops.size
    baseline = crops.eyes[other] - crops.eyes[own]
    down = np.cross(-crops.directions[own], baseline)
    down /= np.linalg.norm(down)
    forward = np.cross(baseline, down) / np.linalg.norm(baseline)
    focal = (crops.centre - crops.eyes[own]) @ forward / crops.pixel
    reach = int(np.clip(np.ceil(0.6 * size * angle / 8), 2, 6)) * 8
    middle = (size - 1) / 2
    K = np.array([[focal, 0, middle + reach], [0, focal, middle], [0, 0, 1]])
    axes = [np.array([np.cross(crops.directions[i], down), down, forward]) for i in (own, other)]
    warps = [K @ M @ crops.back_projections[i] for M, i in zip(axes, (own, other), strict=True)]
    left, right = (
        cv2.warpPerspective(images[i], H, (size + 2 * reach, size), borderMode=cv2.BORDER_REPLICATE)
        for H, i in zip(warps, (own, other), strict=True)
    )
    matcher = cv2.StereoSGBM.create(-reach, 2 * reach, 3, 150, 900, 1, 15, 10, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    disparity = matcher.compute(left, right).astype(np.float32) / 16
    disparity[~_has_texture(left, right, disparity) | (np.abs(disparity) > reach - 1.5)] = np.nan
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    disparity = cv2.warpPerspective(disparity, warps[0], (size, size), flags=flags, borderValue=np.nan)
    # The point at depth z on a ray r has the column f (z r - baseline)·x / (z r·forward) in the other picture.
    gap = crops.along_rays(own, axes[1][0] - axes[0][0]) + crops.along_rays(own, forward / focal) * disparity
    # fmax turns NaN into 0.
    return np.fmax(np.float32(baseline @ axes[1][0]) / np.maximum(gap, 1e-12) * (gap > 0), 0)


def _has_texture(left: np.ndarray, right: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """Where the left picture has enough slope to be matched by. In the dark less will do, unless it is noise."""
    slope = cv2.transform(cv2.convertScaleAbs(cv2.Sobel(left, cv2.CV_16S, 1, 0)), np.full((1, 3), 1 / 3))
    grey, clear = cv2.cvtColor(left, cv2.COLOR_RGB2GRAY), slope >= int(8 * MIN_SLOPE)  # Sobel's gain is 8.
    faint = ~clear & (slope >= grey // 12 + 3)
    x, y = np.arange(grey.shape[1], dtype=np.float32), np.arange(len(grey), dtype=np.float32)[:, None]
    ours, theirs = (cv2.Sobel(one, cv2.CV_32F, 1, 0) for one in (grey, cv2.cvtColor(right, cv2.COLOR_RGB2GRAY)))
    theirs = cv2.remap(theirs, x - disparity, y + 0 * x, cv2.INTER_LINEAR)
    # Over a window, this is positive where the two correlate by more than MIN_CORRELATION.
    likeness = cv2.blur(2 * ours * theirs - MIN_CORRELATION * (ours * ours + theirs * theirs), (7, 7))
    return clear | (faint & (likeness > 0))


@kernel
def _confirm(
    depths: np.ndarray, own: int, witnesses: np.ndarray, T: np.ndarray, tolerance: float, confirmed: np.ndarray
) -> None:
    """Average each depth with the witnesses that agree, if at least two do and fewer see past the point.

    `T` (n_witnesses, 4, 4) takes (x z, y z, z, 1) of the own crop to the same of each witness.
    """
    size = depths.shape[1]
    for y in range(size):
        for left in range(0, size, WIDTH):
            x, z = numbers() + left, load(depths, (own, y, left))
            agreeing, past, shift = full(0), full(0), full(0.0)
            for k in range(len(witnesses) if greatest(z > 0) else 0):
                w = (T[k, 2, 0] * x + (T[k, 2, 1] * y + T[k, 2, 2])) * z + T[k, 2, 3]
                u = ((T[k, 0, 0] * x + (T[k, 0, 1] * y + T[k, 0, 2])) * z + T[k, 0, 3]) / w + 0.5
                v = ((T[k, 1, 0] * x + (T[k, 1, 1] * y + T[k, 1, 2])) * z + T[k, 1, 3]) / w + 0.5
                seen = (z > 0) & (w > 0) & (u >= 0) & (u < size) & (v >= 0) & (v < size)
                gap = gather(depths, (witnesses[k] * size + ints(v)) * size + ints(u), seen) - w
                agrees = seen & (abs(gap) < tolerance)
                agreeing, shift = agreeing + agrees, shift + where(agrees, gap, 0.0)
                past += seen & (gap > 3 * tolerance)
            store(confirmed, (y, left), where((agreeing >= 2) & (past < agreeing), z + shift / (agreeing + 1), 0.0))
