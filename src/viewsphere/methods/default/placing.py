"""Choosing a rendering's probes. They are found in its picture, with the depth as z, and then lifted."""

import math

import cv2
import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import (
    WIDTH,
    Lanes,
    Triple,
    full,
    gather,
    gather_pairs,
    ints,
    load,
    load_three,
    load_words,
    numbers,
    store,
    store_three,
    total,
    where,
    whole_blocks,
)
from viewsphere.geometry.vectors import minus, turned_back
from viewsphere.imaging.colour import DARK, contrast, log_colour
from viewsphere.imaging.sampling import alpha_of, grey_of, highest_in_blocks, peak_shift, rgb_of, sample
from viewsphere.methods.default.probes import COLOUR, COLUMNS, NORMAL, POINT, SIDE_PX, SPAN, STEP, TRUST, Resolution
from viewsphere.methods.default.rendering import Rendering, point_at

OUTLINE_TRUST, INNER_TRUST = 0.7, 0.85
# The contrast, in grey levels, at which an inner edge is trusted half. Fainter ones are mostly shading.
HALF_TRUST_CONTRAST, MIN_CONTRAST = 12, 3.0
# A central difference across the blurred rim finds this share of its steepest slope.
SLOPE_SHARE = 0.87
# A new view strays further from the mean of a few views than they do themselves.
WANDER_WEIGHT = 2.0
# Beyond this share of the brightness, the views' deviation widens a colour's tolerance no further.
MAX_WANDER = 0.6
# With less slope in the blurred mask, a part or a gap is too thin to have two edges.
MIN_RIM_SLOPE = 0.15
# The picture is cut into this many blocks for each inner probe, and each block offers its strongest edge.
BLOCKS_PER_PROBE = 6
# This many points are tried for each area probe, as a thin object covers little of its picture.
TRIES_PER_PROBE = 40
# The reciprocals of the plastic number and of its square. Their multiples cover a square evenly at every length.
_PLASTIC_X, _PLASTIC_Y = 0.7548777, 0.5698403
# A pixel's length along a diagonal, in x and in y.
_DIAGONAL = 0.7
# A normal is more than 30° off an axis if the cosine of twice its angle to that axis is under this.
_OFF_AXIS = 0.5
# A normal blur of one pixel, up to this far each way.
_REACH = 5
_BLUR = np.exp(-(np.arange(-_REACH, _REACH + 1) ** 2) / 2) / np.sqrt(2 * np.pi)
# The rows of the area probes' scratch block: a pixel, and a value that is negative if it is not clear of the outline.
_X, _Y, _CLEAR = range(3)
# The planes of `_write_edges`.
_COSINE, _SINE, _STRENGTH, _RIDGE = range(4)


def place_probes(rendering: Rendering, resolution: Resolution) -> np.ndarray:
    """float32 blocks (n_blocks, COLUMNS, WIDTH)."""
    rims = cv2.findContours(np.isfinite(rendering.depth).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    rim = np.concatenate(rims).ravel() if rims else np.zeros(0, np.int32)
    block = max(round(resolution.size / math.sqrt(BLOCKS_PER_PROBE * resolution.inner)), 2)
    return _place(rendering, rim, resolution, resolution.ends, block)


@kernel
def _place(
    rendering: Rendering,
    rim: np.ndarray,
    counts: Resolution,
    ends: tuple[int, int, int],
    block: int,
) -> np.ndarray:
    size, most = counts.size, (counts.size // block + 1) ** 2
    probes = np.zeros((ends[2], COLUMNS, WIDTH), np.float32)
    found = np.zeros((most // WIDTH + 1, COLUMNS, WIDTH), np.float32)
    # Pictures are flattened. A filter that runs from one row into the next spoils only the border.
    wander, edges = np.zeros((2, size**2 + WIDTH), np.float32), np.zeros((4, size**2 + WIDTH), np.float32)
    _write_wander(rendering, wander[0], wander[1])
    _outline_probes(rendering, rim, wander[0], counts.outline, probes[: ends[0]])
    _write_edges(rendering.mean, edges)
    _write_ridges(size, edges)
    peaks, band = np.zeros(most + WIDTH, np.int32), np.zeros((2, size + WIDTH), np.float32)
    count = highest_in_blocks(edges[_RIDGE], (0, size, size), 2, block, band, peaks)
    _inner_probes(rendering, edges, peaks[:count], block / size, found)
    _keep_most_trusted(found[: count // WIDTH + 1], counts.inner, probes[ends[0] : ends[1]])
    span = _spread_over_area(rendering.mean, counts.area, found[0], probes[ends[1] :])
    _area_probes(rendering, wander[0], span, probes[ends[1] :])
    _lift(rendering, probes)
    return probes


@inlined
def _write_wander(rendering: Rendering, out: np.ndarray, scratch: np.ndarray) -> None:
    """How far log brightness may stray. Eroding drops what misalignment causes at edges, and leaves shading."""
    size = len(rendering.mean)
    for n in range(0, size**2, WIDTH):
        inside = numbers() < size**2 - n
        store(
            out,
            n,
            where(load_words(rendering.depth, n, inside) < np.inf, load_words(rendering.deviation, n, inside), 255.0),
        )
    # Twice the negative of the least neighbour erodes, and then dilates.
    for source, target in ((out, scratch), (scratch, out)):
        for n in range(size + 1, size**2 - size - 1, WIDTH):
            least = full(np.inf)
            for row in (n - size, n, n + size):
                least = min(min(least, load(source, row)), min(load(source, row - 1), load(source, row + 1)))
            store(target, n, -least)
    for n in range(0, size**2, WIDTH):
        grey = grey_of(load_words(rendering.mean, n, numbers() < size**2 - n))
        store(out, n, WANDER_WEIGHT * min(load(out, n) / (grey + DARK), MAX_WANDER))


@inlined
def _outline_probes(rendering: Rendering, rim: np.ndarray, wander: np.ndarray, most: int, out: np.ndarray) -> None:
    """Evenly along the rim, which is x and y in turn, where the blurred mask crosses a half."""
    size, length = len(rendering.mean), len(rim) // 2
    count = min(most, length)
    for n in range(whole_blocks(count)):
        used = numbers() < count - n * WIDTH
        x, y = gather_pairs(rim, 2 * ints((numbers() + n * WIDTH) * (length / count) + 1e-3), used)
        soft, gx, gy = _blurred_mask(rendering.depth, x, y)
        slope, pixel = math.sqrt(gx * gx + gy * gy) + 1e-9, y * size + x
        nx, ny, shift = gx / slope, gy / slope, (soft - 0.5) / slope * SLOPE_SHARE
        inside = _colour_at(rendering.mean, x + (shift - SIDE_PX) * nx, y + (shift - SIDE_PX) * ny)
        own = gather(rendering.mean, pixel, used)
        known, (red, green, blue) = inside[0] >= 0, rgb_of(own)
        colour = where(known, inside[0], red), where(known, inside[1], green), where(known, inside[2], blue)
        used &= (slope >= MIN_RIM_SLOPE) & (min(x, y) >= 1) & (max(x, y) <= size - 2) & (known | (alpha_of(own) > 0))
        store_three(out[n], POINT, (x + shift * nx, y + shift * ny, gather(rendering.depth, pixel, used)))
        store_three(out[n], NORMAL, (nx, ny, full(0.0)))
        store_three(out[n], COLOUR, log_colour(colour))
        store(out, (n, STEP), gather(wander, pixel, used))
        store(out, (n, TRUST), used * OUTLINE_TRUST)
        store(out, (n, SPAN), length / count / size)


@inlined
def _blurred_mask(depth: np.ndarray, x: Lanes, y: Lanes) -> Triple:
    """Its value, and how fast it falls along x and y."""
    last, soft, gx, gy = len(depth) - 1, full(0.0), full(0.0), full(0.0)
    for i in range(1, 2 * _REACH):
        row, blurred, falling = min(max(y + (i - _REACH), 0), last) * len(depth), full(0.0), full(0.0)
        for j in range(1, 2 * _REACH):
            inside = gather(depth, row + min(max(x + (j - _REACH), 0), last), True) < np.inf
            blurred, falling = blurred + inside * _BLUR[j], falling + inside * ((_BLUR[j + 1] - _BLUR[j - 1]) / 2)
        soft += blurred * _BLUR[i]
        gx += falling * _BLUR[i]
        gy += blurred * ((_BLUR[i + 1] - _BLUR[i - 1]) / 2)
    return soft, gx, gy


@inlined
def _write_edges(mean: np.ndarray, edges: np.ndarray) -> None:
    """The cosine of twice each pixel's edge direction, a value with the sign of its sine, and the edge's strength."""
    size = len(mean)
    for n in range(size, size**2 - size, WIDTH):
        inside = numbers() < size**2 - size - n
        left, right = load_words(mean, n - 1, inside), load_words(mean, n + 1, inside)
        up, down = load_words(mean, n - size, inside), load_words(mean, n + size, inside)
        valid = alpha_of(load_words(mean, n, inside) & left & right & up & down) > 0
        dx, dy = minus(rgb_of(right), rgb_of(left)), minus(rgb_of(down), rgb_of(up))
        cosine, sine = contrast(dx, dx) - contrast(dy, dy), 2 * contrast(dx, dy)
        squared = math.sqrt(cosine * cosine + sine * sine)
        store(edges, (_COSINE, n), cosine / (squared + 1e-9))
        store(edges, (_SINE, n), sine)
        store(edges, (_STRENGTH, n), where(valid, math.sqrt(squared), 0.0))


@inlined
def _write_ridges(size: int, edges: np.ndarray) -> None:
    """The strength where it is greater than on both sides of the edge."""
    strength = edges[_STRENGTH]
    for n in range(2 * size, size**2 - 2 * size, WIDTH):
        here, step = load(strength, n), _step_across(load(edges, (_COSINE, n)), load(edges, (_SINE, n)), size)
        before = after = full(0.0)
        for offset in (1, size + 1, size, -size, 1 - size):
            before = where(step == offset, load(strength, n - offset), before)
            after = where(step == offset, load(strength, n + offset), after)
        is_ridge = (here > MIN_CONTRAST) & (min(before, after) > 0) & (before < here) & (after <= here)
        store(edges, (_RIDGE, n), where(is_ridge, here, 0.0))


@inlined
def _step_across(cosine: Lanes, sine: Lanes, size: int) -> Lanes:
    """To the neighbouring pixel that lies nearest the edge's normal."""
    return (cosine > -_OFF_AXIS) + (cosine < _OFF_AXIS) * where(sine >= 0, size, -size)


@inlined
def _inner_probes(rendering: Rendering, edges: np.ndarray, peaks: np.ndarray, span: float, out: np.ndarray) -> None:
    """At these pixels, trusted as far as the views agree on the edge."""
    size = len(rendering.mean)
    for n in range(whole_blocks(len(peaks))):
        used, pixel = numbers() < len(peaks) - n * WIDTH, load(peaks, n * WIDTH)
        cosine, sine = gather(edges[_COSINE], pixel, used), gather(edges[_SINE], pixel, used)
        step, here = _step_across(cosine, sine, size), gather(edges[_STRENGTH], pixel, used)
        nx, ny = math.sqrt(max(1 + cosine, 0.0) / 2), math.sqrt(max(1 - cosine, 0.0) / 2)
        before, after = gather(edges[_STRENGTH], pixel - step, used), gather(edges[_STRENGTH], pixel + step, used)
        shift = peak_shift(before, here, after) * ((cosine > -_OFF_AXIS) * nx + (cosine < _OFF_AXIS) * ny)
        ny, row = where(sine >= 0, ny, -ny), ints((pixel + 0.5) / size)
        x, y = pixel - row * size + shift * nx, row + shift * ny
        behind = _colour_at(rendering.mean, x - SIDE_PX * nx, y - SIDE_PX * ny)
        ahead = _colour_at(rendering.mean, x + SIDE_PX * nx, y + SIDE_PX * ny)
        deviation, colour = gather(rendering.deviation, pixel, used), log_colour(behind)
        trust = INNER_TRUST * here * here / (here * here + HALF_TRUST_CONTRAST**2 + deviation * deviation)
        store_three(out[n], POINT, (x, y, gather(rendering.depth, pixel, used)))
        store_three(out[n], NORMAL, (nx, ny, full(0.0)))
        store_three(out[n], COLOUR, colour)
        store_three(out[n], STEP, minus(log_colour(ahead), colour))
        store(out, (n, TRUST), where(used & (min(behind[0], ahead[0]) >= 0), trust, 0.0))
        store(out, (n, SPAN), span)


@inlined
def _keep_most_trusted(found: np.ndarray, count: int, out: np.ndarray) -> None:
    for n in range(len(found) * WIDTH):
        trust, ahead = found[n // WIDTH, TRUST, n % WIDTH], full(0)
        for block in range(len(found) if trust > 0 else 0):
            others = load(found, (block, TRUST))
            ahead += where(numbers() < n - block * WIDTH, others >= trust, others > trust)
        rank = total(ahead)
        for column in range(COLUMNS if trust > 0 and rank < count else 0):
            out[rank // WIDTH, column, rank % WIDTH] = found[n // WIDTH, column, n % WIDTH]


@inlined
def _spread_over_area(mean: np.ndarray, most: int, scratch: np.ndarray, out: np.ndarray) -> float:
    """Fills in the pixels of the area probes, and says what share of the picture each stands for."""
    count = 0
    for first in range(1, TRIES_PER_PROBE * most, WIDTH):
        x, y = (numbers() + first) * _PLASTIC_X, (numbers() + first) * _PLASTIC_Y
        x, y, darkest = (x - ints(x)) * (len(mean) - 1), (y - ints(y)) * (len(mean) - 1), full(0.0)
        for dx, dy in ((0.0, 0.0), (_DIAGONAL, _DIAGONAL), (-_DIAGONAL, _DIAGONAL), (0.0, -_DIAGONAL)):
            darkest = min(darkest, _colour_at(mean, x + dx, y + dy)[0])
        store_three(scratch, _X, (x, y, darkest))
        for lane in range(WIDTH):
            if scratch[_CLEAR, lane] >= 0:
                probe = out[count // WIDTH, :, count % WIDTH]
                probe[POINT], probe[POINT + 1], probe[TRUST] = scratch[_X, lane], scratch[_Y, lane], 1
                count += 1
                if count == most:
                    return 1 / (first + lane)
    return 1 / (TRIES_PER_PROBE * most)


@inlined
def _area_probes(rendering: Rendering, wander: np.ndarray, span: float, out: np.ndarray) -> None:
    """The colour strays with the light, and if the pose is a pixel off."""
    for n in range(len(out)):
        x, y, mean = load(out, (n, POINT)), load(out, (n, POINT + 1)), rendering.mean
        pixel, colour = ints(y) * len(mean) + ints(x), log_colour(_colour_at(mean, x, y))
        a, b, c = minus(log_colour(_colour_at(mean, x + _DIAGONAL, y + _DIAGONAL)), colour)
        u, v, w = minus(log_colour(_colour_at(mean, x - _DIAGONAL, y + _DIAGONAL)), colour)
        shading = gather(wander, pixel, True)
        store(out, (n, POINT + 2), gather(rendering.depth, pixel, True))
        store_three(out[n], COLOUR, colour)
        store_three(
            out[n],
            STEP,
            (math.sqrt(a * a + u * u + shading * shading), math.sqrt(b * b + v * v), math.sqrt(c * c + w * w)),
        )
        store(out, (n, SPAN), span)


@inlined
def _colour_at(mean: np.ndarray, x: Lanes, y: Lanes) -> Triple:
    return sample(mean, (0, len(mean), len(mean)), x, y)


@inlined
def _lift(rendering: Rendering, probes: np.ndarray) -> None:
    """From the picture to the unit frame. Empties the unused lanes."""
    for n in range(len(probes)):
        block, (x, y, depth) = probes[n], load_three(probes[n], POINT)
        point = point_at(x, y, depth, len(rendering.mean), rendering.distance)
        used = load(block, TRUST) > 0
        store_three(block, POINT, turned_back(rendering.rotation, point))
        store_three(block, NORMAL, turned_back(rendering.rotation, load_three(block, NORMAL)))
        for column in range(COLUMNS):
            store(block, column, where(used, load(block, column), 0.0))
