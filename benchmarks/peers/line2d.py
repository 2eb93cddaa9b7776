"""LINE-2D (cv2.linemod on colour gradients) with a colour check and a 2-D edge fit, for BOP scenes.

Every learning view is redrawn as a camera that looks straight at the object would see it from one distance.
A match is then a 2-D similarity of one such view, written with complex numbers: pixel = a * point + b.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import (
    Array,
    Detection,
    Finder,
    Frame,
    Model,
    View,
    bop_views,
    columns,
    is_bop,
    logistic,
    look_along,
    main,
    pose,
    roll,
)

SPREADS = (4, 8)
ANGLES = np.radians(np.arange(-52, 53, 13))
SCALE_STEP = 1.12
MAX_TEMPLATES = 12000
MIN_VISIBLE = 0.75
THRESHOLD = 77
COLOUR_CHECKED, FITTED = 5000, 30
SAMPLES = 128
BINS = 8 * 8 * 3


def new_detector() -> cv2.linemod.Detector:
    return cv2.linemod.Detector([cv2.linemod.ColorGradient.create(10, 63, 55)], SPREADS)


def redraw(view: View, distance: float, angle: float) -> tuple[Array, Array, complex]:
    """The image, the mask and the origin's pixel in a camera that faces the object."""
    t = view.T[:3, 3]
    focal = view.K[0, 0] * np.linalg.norm(t) / distance
    H = np.diag([focal, focal, 1]) @ roll(angle) @ look_along(t).T @ np.linalg.inv(view.K)
    x, y, w, h = cv2.boundingRect(view.mask)
    corners = cv2.perspectiveTransform(np.array([[[x, y], [x + w, y], [x, y + h], [x + w, y + h]]], float), H)[0]
    low, high = np.floor(corners.min(0)) - 12, np.ceil(corners.max(0)) + 12
    H, size = np.array([[1, 0, -low[0]], [0, 1, -low[1]], [0, 0, 1]]) @ H, tuple((high - low).astype(int))
    return cv2.warpPerspective(view.image, H, size), cv2.warpPerspective(view.mask, H, size), complex(*-low)


def cut_out(image: Array, mask: Array) -> Array:
    """The object on the plain colour farthest from its own, so that the outline owes nothing to the background."""
    background, alpha = 255 * (np.array(cv2.mean(image, mask)[:3]) < 128), mask.astype(np.float32) / 255
    return cv2.blendLinear(image, np.full_like(image, background), alpha, 1 - alpha)


def gradients(image: Array) -> Array:
    """The gradient of the strongest colour channel at each pixel, as a complex number."""
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.8)
    both = cv2.Sobel(smooth, -1, 1, 0, scale=1 / 8) + 1j * cv2.Sobel(smooth, -1, 0, 1, scale=1 / 8)
    return np.take_along_axis(both, np.abs(both).argmax(2)[..., None], 2)[..., 0]


def at(image: Array, pixels: Array) -> Array:
    height, width = image.shape[:2]
    y = np.clip(np.rint(pixels.imag).astype(int), 0, height - 1)
    x = np.clip(np.rint(pixels.real).astype(int), 0, width - 1)
    return image[y, x]


def histograms(colours: Array) -> Array:
    """For each row of colours, a histogram of chromaticity and, coarsely, brightness."""
    total = colours @ np.ones(3, np.float32) + 36
    blue, red = (np.clip(((colours[..., c] + 12) / total - 1 / 3) * 16 + 4.5, 0, 7).astype(int) for c in (0, 2))
    bins = (blue * 8 + red) * 3 + (total >= 150) + (total >= 400) + BINS * np.arange(len(colours))[:, None]
    return np.bincount(bins.ravel(), minlength=BINS * len(bins)).reshape(-1, BINS).astype(np.float32) / SAMPLES


def patterns(colours: Array) -> Array:
    """Each row of colours as a vector whose dot product with another is their correlation."""
    centred = (colours - colours.mean(1, keepdims=True)).reshape(len(colours), -1)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 20)


def smoothed(image: Array) -> Array:
    return cv2.blur(image.astype(np.float32), (3, 3))


def sample(where: Array) -> Array:
    y, x = np.nonzero(where)
    return (x + 1j * y)[np.linspace(0, len(y) - 1, SAMPLES).astype(int)]


def describe(view: View, distance: float) -> Model:
    """What the checks need of one view: its edges, its colours and its rotation."""
    image, mask, origin = redraw(view, distance, 0)
    cut = cut_out(image, mask)
    edges, inside = sample(cv2.Canny(cv2.GaussianBlur(cut, (0, 0), 0.8), 60, 120, L2gradient=True)), sample(mask == 255)
    normals = np.exp(1j * np.angle(at(gradients(cut), edges)))
    points = {"edges": edges - origin, "normals": normals, "inside": inside - origin}
    colours = at(smoothed(image), inside)[None]
    appearance = {
        "histogram": histograms(colours)[0],
        "pattern": patterns(colours)[0],
        "R": look_along(view.T[:3, 3]).T @ view.T[:3, :3],
    }
    return {key: value.astype(np.complex64) for key, value in points.items()} | appearance


def learn(args: argparse.Namespace) -> Model:
    if not is_bop(args.source):
        raise SystemExit("LINE-2D needs a BOP scene: poses and masks")
    views = list(bop_views(args.source, args.object_id, MIN_VISIBLE))
    near, distance, far = np.percentile([np.linalg.norm(view.T[:3, 3]) for view in views], [3, 50, 97])
    smallest, largest = distance / far / SCALE_STEP**2, distance / near * SCALE_STEP**0.5
    scales = np.exp(np.arange(np.log(smallest), np.log(largest), np.log(SCALE_STEP)))
    count = MAX_TEMPLATES // (len(scales) * len(ANGLES))
    views = [views[n] for n in np.unique(np.linspace(0, len(views) - 1, count).astype(int))]
    detector, templates = new_detector(), []
    for n, view in enumerate(views):
        for a in np.outer(scales, np.exp(1j * ANGLES)).ravel():
            image, mask, origin = redraw(view, distance / abs(a), np.angle(a))
            number, box = detector.addTemplate([cut_out(image, mask)], args.output.stem, None)
            if number >= 0:
                templates.append((n, a, origin - complex(*box[:2])))
    with tempfile.TemporaryDirectory() as folder:
        detector.writeClasses(f"{folder}/%s.yml")
        text = np.fromfile(f"{folder}/{args.output.stem}.yml", np.uint8)
    described = [describe(view, distance) for view in views]
    model = {key: np.array([d[key] for d in described]) for key in described[0]}
    model |= dict(zip(("view", "a", "b"), map(np.array, columns(templates)), strict=True))
    return model | {"templates": text, "focal_over_distance": views[0].K[0, 0] / distance}


def fit_edges(edges: Array, normals: Array, a: complex, b: complex, gradient: Array) -> tuple[complex, complex, float]:
    """Pull the similarity onto the image's edges; also say how well their directions then agree."""
    for reach in (4, 3, 2, 2):
        steps, across = np.arange(-reach, reach + 1), normals * a / abs(a)
        found = at(gradient, (a * edges + b)[:, None] + across[:, None] * steps)
        along = np.abs((found * across.conj()[:, None]).real)
        response = np.sqrt(along) * (along / (np.abs(found) + 1)) ** 4 * np.exp(-0.3 * (steps / reach) ** 2)
        shift, lever = steps[response.argmax(1)], edges * across.conj()
        weight = np.sqrt(np.minimum(response.max(1), 3) / (1 + (2 * shift / reach) ** 2))
        J = np.c_[lever.real, -lever.imag, across.real, across.imag] * weight[:, None]
        x = np.linalg.solve(J.T @ J + np.eye(4), J.T @ (shift * weight))
        a, b = a + complex(*x[:2]), b + complex(*x[2:])
    found = at(gradient, a * edges + b)
    cosines = np.abs((found * (normals * a / abs(a)).conj()).real) / np.hypot(np.abs(found), 2)
    return a, b, float(np.mean(cosines**4))


def compare_colours(model: Model, view: Array, a: Array, b: Array, image: Array) -> tuple[Array, Array]:
    """Between each match and its view: the Bhattacharyya coefficient of the histograms, and the correlation."""
    colours = at(image, a[:, None] * model["inside"][view] + b[:, None])
    overlap = np.sqrt(histograms(colours) * model["histogram"][view]).sum(1)
    return overlap, (patterns(colours) * model["pattern"][view]).sum(1)


def to_pose(model: Model, view: int, a: complex, b: complex, K: Array) -> Array:
    ray = np.linalg.solve(K, [b.real, b.imag, 1])
    stretch = np.linalg.norm(ray) ** 1.5  # off the axis, the image plane magnifies
    distance = K[0, 0] * stretch / (model["focal_over_distance"] * abs(a))
    return pose(look_along(ray) @ roll(np.angle(a)) @ model["R"][view], ray / np.linalg.norm(ray) * distance)


def best_match(
    model: Model, matches: list[cv2.linemod.Match], image: Array, gradient: Array
) -> tuple[float, int, complex, complex]:
    number, x, y, similarity = np.array([(m.template_id, m.x, m.y, m.similarity) for m in matches[:COLOUR_CHECKED]]).T
    view, a, b = (model[key][number.astype(int)] for key in ("view", "a", "b"))
    b = b + x + 1j * y
    overlap, correlation = compare_colours(model, view, a, b, image)
    chosen = np.argsort(-(similarity / 100 + 0.3 * overlap + 0.15 * correlation))[:FITTED]
    view = view[chosen]
    starts = zip(view, a[chosen], b[chosen], strict=True)
    fits = [fit_edges(model["edges"][v], model["normals"][v], *start, gradient) for v, *start in starts]
    a, b, edge = map(np.array, columns(fits))
    overlap, correlation = compare_colours(model, view, a, b, image)
    # The correlation tells the object from clutter, but follows the lighting more than the pose.
    best = np.argmax(edge * overlap)
    return (edge * overlap * correlation)[best], view[best], a[best], b[best]


def make_finder(models: dict[str, Model]) -> Finder:
    detector = new_detector()
    with tempfile.TemporaryDirectory() as folder:
        for name, model in models.items():
            model.pop("templates").tofile(Path(folder) / f"{name}.yml")
        detector.readClasses(list(models), f"{folder}/%s.yml")

    def find(frame: Frame) -> list[Detection]:
        below, right = -np.array(frame.image.shape[:2]) % (2 * SPREADS[1])
        padded = cv2.copyMakeBorder(frame.image, 0, below, 0, right, cv2.BORDER_REPLICATE)
        image, gradient, detections = smoothed(frame.image), gradients(frame.image), []
        for name, model in models.items():
            if matches := detector.match([padded], THRESHOLD, [name])[0]:
                score, view, a, b = best_match(model, matches, image, gradient)
                detections.append(Detection(name, logistic(score, 0.24, 0.04), to_pose(model, view, a, b, frame.K)))
        return detections

    return find


if __name__ == "__main__":
    main(learn, make_finder)
