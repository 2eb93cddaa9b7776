"""Depth maps by semi-global matching of neighbouring crops, kept only where further views confirm them."""

import cv2
import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.compute.kernels import kernel
from viewsphere.compute.threads import parallel_map

BEST_PAIR_DEG = 11.0
"""Narrower pairs measure depth badly, and wider ones match badly."""
PAIR_RANGE_DEG = (2.0, 45.0)
MIN_SLOPE = 1.5
"""Grey levels a pixel along the baseline, or less in the dark. Flatter pixels just inherit a neighbour's depth."""
WITNESSES = 10
"""How many of the nearest views may confirm a depth."""


def measure_depths(crops: Crops, images: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Confirmed depths (n_views, size, size) of RGB crops, and 0 where none is known or the pixel is not usable."""
    angles = np.arccos(np.clip(crops.directions @ crops.directions.T, -1, 1))
    partners = _choose_partners(crops, angles)
    indices = range(len(images))
    depths = np.array(parallel_map(lambda i: _match(crops, images, i, partners[i], angles[i, partners[i]]), indices))
    depths *= usable
    # A view from the same spot repeats a mistake, so it is no witness.
    nearest = np.argsort(np.where(angles < np.radians(PAIR_RANGE_DEG[0]), np.inf, angles), axis=1, kind="stable")
    witnesses = nearest[:, : min(WITNESSES, len(images) - 1)]
    to_crop = np.concatenate([crops.projections, np.tile([[[0.0, 0, 0, 1]]], (len(images), 1, 1))], axis=1)
    pair_angles = np.maximum(angles[indices, partners], np.radians(PAIR_RANGE_DEG[0]))
    tolerance = crops.pixel * max(0.4 / float(np.median(pair_angles)), 1.5)

    def confirm(i: int) -> np.ndarray:
        transfers = (to_crop[witnesses[i]] @ np.linalg.inv(to_crop[i])).astype(np.float32)
        return _confirm(depths, i, witnesses[i], transfers, tolerance)

    return np.array(parallel_map(confirm, indices))


def unproject(crops: Crops, index: int, depth: np.ndarray) -> np.ndarray:
    """The points (n, 3) of a crop's pixels that have a depth, in C order."""
    y, x = np.nonzero(depth)
    rays = np.c_[x, y, np.ones(len(x))] @ np.linalg.inv(crops.projections[index, :, :3]).T
    return crops.eyes[index] + depth[y, x, None] * rays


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
    if own == other:
        return np.zeros((size, size), np.float32)
    baseline = crops.eyes[other] - crops.eyes[own]
    down = np.cross(-crops.directions[own], baseline)
    down /= np.linalg.norm(down)
    forward = np.cross(baseline, down) / np.linalg.norm(baseline)
    focal = (crops.centre - crops.eyes[own]) @ forward / crops.pixel
    reach = int(np.clip(np.ceil(0.6 * size * angle / 8), 2, 6)) * 8
    middle = (size - 1) / 2
    K = np.array([[focal, 0, middle + reach], [0, focal, middle], [0, 0, 1]])
    axes = [np.array([np.cross(crops.directions[i], down), down, forward]) for i in (own, other)]
    warps = [K @ M @ np.linalg.inv(crops.projections[i, :, :3]) for M, i in zip(axes, (own, other), strict=True)]
    left, right = (
        cv2.warpPerspective(images[i], H, (size + 2 * reach, size), borderMode=cv2.BORDER_REPLICATE)
        for H, i in zip(warps, (own, other), strict=True)
    )
    matcher = cv2.StereoSGBM.create(-reach, 2 * reach, 3, 150, 900, 1, 15, 10, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    disparity = matcher.compute(left, right).astype(np.float32) / 16
    slope = cv2.transform(cv2.convertScaleAbs(cv2.Sobel(left, cv2.CV_16S, 1, 0)), np.full((1, 3), 1 / 3))
    needed = np.minimum(cv2.cvtColor(left, cv2.COLOR_RGB2GRAY) // 12 + 3, int(8 * MIN_SLOPE))  # Sobel's gain is 8.
    disparity[(slope < needed) | (np.abs(disparity) > reach - 1.5)] = np.nan
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    disparity = cv2.warpPerspective(disparity, warps[0], (size, size), flags=flags, borderValue=np.nan)

    def over_pixels(row: np.ndarray) -> np.ndarray:
        steps = np.arange(size, dtype=np.float32)
        a, b, c = (row @ np.linalg.inv(crops.projections[own, :, :3])).astype(np.float32)
        return a * steps + (b * steps + c)[:, None]

    # The point at depth z on a ray r has the column f (z r - baseline)·x / (z r·forward) in the other picture.
    gap = over_pixels(axes[1][0] - axes[0][0]) + over_pixels(forward / focal) * disparity
    depth = np.float32(baseline @ axes[1][0]) / np.where(gap > 0, gap, np.float32(np.inf))
    return depth


@kernel
def _confirm(
    depths: np.ndarray, own: int, witnesses: np.ndarray, transfers: np.ndarray, tolerance: float
) -> np.ndarray:
    """Average each depth with the witnesses that agree, if at least two do and fewer see past the point."""
    size = depths.shape[1]
    confirmed = np.zeros((size, size), np.float32)
    for y in range(size):
        for x in range(size):
            z = depths[own, y, x]
            if z <= 0:
                continue
            agreeing, past, shift = 0, 0, 0.0
            for k in range(len(witnesses)):
                T = transfers[k]
                w = (T[2, 0] * x + T[2, 1] * y + T[2, 2]) * z + T[2, 3]
                u = ((T[0, 0] * x + T[0, 1] * y + T[0, 2]) * z + T[0, 3]) / w + 0.5
                v = ((T[1, 0] * x + T[1, 1] * y + T[1, 2]) * z + T[1, 3]) / w + 0.5
                if w > 0 and 0 <= u < size and 0 <= v < size:
                    gap = depths[witnesses[k], int(v), int(u)] - w
                    if abs(gap) < tolerance:
                        agreeing, shift = agreeing + 1, shift + gap
                    elif gap > 3 * tolerance:
                        past += 1
            if agreeing >= 2 and past < agreeing:
                confirmed[y, x] = z + shift / (agreeing + 1)
    return confirmed
