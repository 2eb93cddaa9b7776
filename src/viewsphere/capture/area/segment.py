"""The object's mask in one crop, from colours near each pixel, the support plane as other views see it, and edges."""

from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.compute import kernel

SAMPLES = 160
"""Of each of the object and the background, in each crop."""
COLOUR_SCALE = (0.09, 0.2, 0.2)
"""Per level of 8-bit L, a and b. Shading changes lightness much more than hue."""
PLANE_SHARE = 0.6
"""How much of the background's density the other views of the support plane make up, where there are any."""
MAX_EVIDENCE = 3.0
EDGE_COST = 5.0
"""Of an outline between two equal pixels, in the unit of the evidence (nats)."""
CUT_STEPS = 40


@dataclass(frozen=True, eq=False)
class Guess:
    """What is believed of a crop's pixels before looking at them. All are (size, size)."""

    log_odds: np.ndarray
    """float32. Pixels beyond ±`MAX_EVIDENCE` are settled."""
    inside: np.ndarray
    """Pixels that show the object's colours."""
    outside: np.ndarray
    """Pixels that show the background's colours."""


def to_colours(image: np.ndarray) -> np.ndarray:
    """float32 (size, size, 3), in units of the width of the colour kernel."""
    return cv2.transform(cv2.cvtColor(image, cv2.COLOR_RGB2Lab).astype(np.float32), np.diag(COLOUR_SCALE))


def colour_evidence(colours: np.ndarray, guess: Guess, pixels: np.ndarray, on_plane: np.ndarray) -> np.ndarray:
    """The log-likelihood ratio of object to background at pixels (n, 2).

    Each density is a kernel estimate in which nearer samples weigh more. `on_plane` (n, 2) holds the sum of the
    kernels of other views' colours at the same point of the support plane, and their number.
    """
    inside, outside = (
        _density(colours, pixels, _draw_samples(colours, where)) for where in (guess.inside, guess.outside)
    )
    share = PLANE_SHARE * on_plane[:, 1] / (on_plane[:, 1] + 0.5)
    outside = (1 - share) * outside + share * on_plane[:, 0] / np.maximum(on_plane[:, 1], 1)
    return np.clip(np.log((inside + 1.5e-3) / (outside + 1e-3)), -MAX_EVIDENCE, MAX_EVIDENCE)


def cut(colours: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """The share of each pixel that is object, such that the outline is short or runs along edges.

    This is the minimum cut of GrabCut, relaxed to total variation and solved by Chambolle and Pock's method.
    """
    left, top, width, height = cv2.boundingRect((log_odds > -2 * MAX_EVIDENCE).view(np.uint8))
    box = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
    coverage = np.zeros_like(log_odds)
    if width:
        coverage[box] = _relaxed_cut(np.ascontiguousarray(colours[box]), np.ascontiguousarray(log_odds[box]))
    return coverage


def _draw_samples(colours: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Rows x, y and three of colour (5, n), spread evenly over the pixels."""
    flat = np.flatnonzero(where)
    if len(flat) > SAMPLES:
        flat = flat[(np.arange(SAMPLES) * 0.6180339887 % 1 * len(flat)).astype(int)]
    y, x = np.divmod(flat, where.shape[1])
    return np.ascontiguousarray(np.vstack([x, y, colours[y, x].T]), np.float32)


@kernel
def _density(colours: np.ndarray, pixels: np.ndarray, samples: np.ndarray) -> np.ndarray:
    densities = np.empty(len(pixels), np.float32)
    one, reach = np.float32(1), np.float32((len(colours) / 16) ** 2)
    for i in range(len(pixels)):
        column, row = pixels[i, 0], pixels[i, 1]
        x, y = np.float32(column), np.float32(row)
        L, a, b = colours[row, column, 0], colours[row, column, 1], colours[row, column, 2]
        total, weights = np.float32(0), np.float32(1e-20)
        for k in range(samples.shape[1]):
            dx, dy = samples[0, k] - x, samples[1, k] - y
            dL, da, db = samples[2, k] - L, samples[3, k] - a, samples[4, k] - b
            apart, unlike = reach + dx * dx + dy * dy, one + dL * dL + da * da + db * db
            weight = one / (apart * apart)
            weights += weight
            total += weight / (unlike * unlike * unlike)
        densities[i] = total / weights
    return densities


@kernel
def compare_on_plane(
    colours: np.ndarray, clear: np.ndarray, own: int, others: np.ndarray, homographies: np.ndarray, pixels: np.ndarray
) -> np.ndarray:
    """`on_plane` for `colour_evidence`, from the other crops in which the plane's point is `clear` of the object."""
    found, size = np.zeros((len(pixels), 2), np.float32), colours.shape[1]
    for k in range(len(others)):
        H, other = homographies[k], others[k]
        for i in range(len(pixels)):
            x, y = pixels[i, 0], pixels[i, 1]
            w = H[2, 0] * x + H[2, 1] * y + H[2, 2]
            u, v = (H[0, 0] * x + H[0, 1] * y + H[0, 2]) / w + 0.5, (H[1, 0] * x + H[1, 1] * y + H[1, 2]) / w + 0.5
            if w > 0 and 0 <= u < size and 0 <= v < size and clear[other, int(v), int(u)]:
                unlike = 1.0
                for channel in range(3):
                    unlike += (colours[other, int(v), int(u), channel] - colours[own, y, x, channel]) ** 2
                found[i, 0] += 1 / unlike**3
                found[i, 1] += 1
    return found


@kernel
def _relaxed_cut(colours: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    height, width = log_odds.shape
    count = height * width
    # Flat arrays with a spare row at each end let every loop vectorise.
    cost_x, cost_y = np.zeros(count, np.float32), np.zeros(count, np.float32)
    flow_x, flow_y = np.zeros(count + width, np.float32), np.zeros(count + width, np.float32)
    share, ahead, odds = np.zeros(count, np.float32), np.zeros(count + width, np.float32), log_odds.ravel()
    for y in range(height - 1):
        for x in range(width - 1):
            across = down = 0.0
            for channel in range(3):
                across += (colours[y, x + 1, channel] - colours[y, x, channel]) ** 2
                down += (colours[y + 1, x, channel] - colours[y, x, channel]) ** 2
            cost_x[y * width + x] = EDGE_COST * (0.05 + 0.95 / (1 + 3 * across))
            cost_y[y * width + x] = EDGE_COST * (0.05 + 0.95 / (1 + 3 * down))
    for i in range(count):
        share[i] = ahead[i] = min(max(0.5 + odds[i] / 4, 0), 1)
    right, below, from_left, from_above = ahead[1:], ahead[width:], flow_x[width - 1 :], flow_y
    out_x, out_y = flow_x[width:], flow_y[width:]
    dual, primal, zero, one = np.float32(2), np.float32(1 / 16), np.float32(0), np.float32(1)
    for _ in range(CUT_STEPS):
        for i in range(count):
            out_x[i] = min(max(out_x[i] + dual * (right[i] - ahead[i]), -cost_x[i]), cost_x[i])
            out_y[i] = min(max(out_y[i] + dual * (below[i] - ahead[i]), -cost_y[i]), cost_y[i])
        for i in range(count):
            moved = share[i] + primal * (odds[i] + out_x[i] - from_left[i] + out_y[i] - from_above[i])
            moved = min(max(moved, zero), one)
            ahead[i] = moved + moved - share[i]
            share[i] = moved
    return share.reshape(height, width)
