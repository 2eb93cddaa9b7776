"""Finding the turns under which an object keeps both its shape and its colours.

The shape proposes axes, and the views test them. Only the surface that was filmed counts, so a turn that would show
the unseen underside is no symmetry. Everything here is in radii from the shape's centre.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import cv2
import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.capture.mesh.axes import cross_axes, principal_axes
from viewsphere.geometry.mesh.surface import face_normals
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose, rotation_from_vector, sphere_directions
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.symmetry import CONTINUOUS, MAX_AXES, MAX_ORDER, NO_SYMMETRY, Symmetry, turn_about
from viewsphere.geometry.view import View, spread_views

VIEWS, CROP_PX, POINTS = 20, 72, 1200
# Axes are sought 7 degrees apart, for each prime that divides an order up to MAX_ORDER but 7 and 11.
DIRECTIONS, PRIMES, GRID = 400, (2, 3, 5), 20
# A turn about a rough axis is worth refining if it leaves points this near the surface, in the root mean square.
ROUGH_GAP = 0.07
# Axes that are nearer than this angle are one. The search ends after this many that fail.
SAME_AXIS, MAX_FAILURES = 0.25, 6
# Angles that are near no simple share of a whole turn.
ODD_ANGLES = (2.4, 0.68, 1.4, 0.27)
# A turn may take this share of the filmed surface further than GAP from the shape. Carving errs by about half of GAP.
GAP, STRAY_SHARE = 0.06, 0.03
# A turn must take this share of the filmed surface to surface that was filmed too.
MIN_COMPARED = 0.75
# What light alone does to fine detail of log brightness, to log brightness, and to the two log chromaticities.
TOLERANCES = np.array([0.09, 0.8, 0.12, 0.12])
# Shade also makes a colour paler, by up to this share.
SATURATION_TOLERANCES = np.array([0, 0, 0.3, 0.3])
# The share of the surface that may differ by more, as highlights and shadows do.
UNLIKE_SHARE = 0.04
# An exact shape must also look the same in depth, to within a pixel and this gap, in all but this share of the pixels.
EXACT_GAP, EXACT_STRAY_SHARE = 0.02, 0.001
EXACT_VIEWS, EXACT_PX = 10, 128

_Axis = tuple[np.ndarray, np.ndarray, int]
"""A direction, a point and an order."""


def find_symmetry(views: Sequence[View], shape: Mesh, is_exact: bool = False, colour_known: bool = True) -> Symmetry:
    """A shape that `is_exact` was given, not carved, so that a small hole or keyway in it is real."""
    clear = [view for view in views if not view.occluded]
    chosen = spread_views(clear if len(clear) >= VIEWS else views, shape.centre, VIEWS)
    surface = _Surface(shape, Crops(chosen, shape.centre, 1.1 * shape.radius, CROP_PX), is_exact, colour_known)
    axes = _exact_axes(surface, Mesh((shape.vertices - shape.centre) / shape.radius, shape.faces)) if is_exact else []
    tried, failures = np.reshape([direction for direction, _, _ in axes], (-1, 3)), 0
    for direction, angle in surface.rough_axes():
        if np.abs(tried @ direction).max(initial=0) > np.cos(SAME_AXIS):
            continue
        refined, point = surface.refined_axis(direction, angle)
        is_new = np.abs(tried @ refined).max(initial=0) < np.cos(SAME_AXIS)
        tried = np.r_[tried, [direction, refined]]
        if is_new and (order := _order(surface, refined, point)) is not None:
            axes.append(_axis(refined, point, order))
        else:
            failures += is_new
        if failures == MAX_FAILURES or len(axes) == MAX_AXES or sum(a[2] == CONTINUOUS for a in axes) >= 2:
            break
    return _without_repeats(axes).moved(Similarity(shape.radius, np.eye(3), shape.centre)) if axes else NO_SYMMETRY


def _exact_axes(surface: "_Surface", shape: Mesh) -> list[_Axis]:
    """Moments place an axis more exactly than a search does, and also on a plate or a rod, where it finds no hold."""
    middle, directions = principal_axes(shape)
    orders = [_order(surface, direction, middle) for direction in directions]
    axes = [_axis(d, middle, order) for d, order in zip(directions, orders, strict=True) if order is not None]
    if axes and (main := max(axes, key=lambda axis: axis[2]))[2] > 2:
        across = [(d, _order(surface, d, middle)) for d in cross_axes(shape, *main)]
        if all(order is not None for _, order in across):
            return [main, *(_axis(d, middle, order) for d, order in across if order is not None)]
    return axes


def _axis(direction: np.ndarray, point: np.ndarray, order: int) -> _Axis:
    return direction * np.sign(direction[np.abs(direction).argmax()]), point, order


def _order(surface: "_Surface", direction: np.ndarray, point: np.ndarray) -> int | None:
    def keeps(angle: float) -> bool:
        return surface.is_kept_by(turn_about(direction, point, angle))

    if all(map(keeps, ODD_ANGLES)):
        return CONTINUOUS
    # A small turn changes little of anything, so the large ones are tried first.
    orders = range(MAX_ORDER, 1, -1)
    return next((n for n in orders if all(keeps(2 * np.pi * (k / n)) for k in range(n // 2, 0, -1))), None)


def _without_repeats(axes: list[_Axis]) -> Symmetry:
    """Highest order first, and none that a continuous axis implies."""
    spins = [axis for axis in axes if axis[2] == CONTINUOUS]
    if len(spins) > 1:
        axes = [(direction, spins[0][1], CONTINUOUS) for direction in np.eye(3)]
    elif spins:
        axes = spins + [axis for axis in axes if axis[2] == 2 and abs(axis[0] @ spins[0][0]) < SAME_AXIS][:1]
    else:
        axes = sorted(axes, key=lambda axis: -axis[2])
    return Symmetry(*map(np.array, zip(*axes, strict=True)))


class _Surface:
    """Points spread evenly over a shape, and what the views show at each."""

    def __init__(self, shape: Mesh, crops: Crops, is_exact: bool, colour_known: bool) -> None:
        self._shape, self._crops, self._is_exact, self._colour_known = shape, crops, is_exact, colour_known
        self._fine_crops = Crops(
            spread_views(crops.views, crops.centre, EXACT_VIEWS), crops.centre, crops.radius, EXACT_PX
        )
        corners, normals = ((shape.vertices - shape.centre) / shape.radius)[shape.faces], face_normals(shape)
        areas, rng = np.linalg.norm(normals, axis=1), np.random.default_rng(0)
        faces = rng.permutation(np.searchsorted(areas.cumsum(), (np.arange(POINTS) + 0.5) / POINTS * areas.sum()))
        self._points = np.einsum("nc,nck->nk", rng.dirichlet(np.ones(3), POINTS), corners[faces])
        self._normals = normals[faces] / areas[faces, None]
        self._depths = np.array([crops.draw(shape, n).depth for n in range(len(crops.views))])
        filmed = self._sight(self._points, self._normals).any(1)
        self._filmed, self._filmed_normals = self._points[filmed], self._normals[filmed]

    def rough_axes(self) -> Iterator[tuple[np.ndarray, float]]:
        """Directions through the surface's middle, best first, each with an angle that nearly keeps the shape."""
        if not len(self._filmed):
            return
        cells = np.indices((GRID,) * 3).reshape(3, -1).T
        nearest = _nearest((cells + 0.5) * 2 / GRID - 1, self._points[: POINTS // 2])
        middle, directions = self._points.mean(0), sphere_directions(2 * DIRECTIONS)[:DIRECTIONS]
        offsets = self._filmed[:48] - middle
        along = (directions @ offsets.T)[..., None] * directions[:, None]
        across, gaps = np.cross(directions[:, None], offsets), []
        for angle in (angles := 2 * np.pi / np.array(PRIMES)):
            moved = middle + along + np.cos(angle) * (offsets - along) + np.sin(angle) * across
            match = nearest[((moved + 1) * GRID / 2).astype(int).clip(0, GRID - 1) @ (GRID**2, GRID, 1)]
            gaps.append(np.sqrt(np.mean(self._gaps(moved, match) ** 2, axis=1)))
        # The primes take turns, or a cylinder's many half turns would crowd out its own axis.
        ranked = [n for best in np.argsort(gaps, axis=1).T for k, n in enumerate(best) if gaps[k][n] < ROUGH_GAP]
        yield from zip(directions[ranked], angles[np.argmin(gaps, axis=0)[ranked]], strict=True)

    def refined_axis(self, direction: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
        """The direction and a point of the axis, by Gauss-Newton on the gaps between the turned shape and itself."""
        point, points = self._points.mean(0), self._filmed[:200]
        for _ in range(6):
            turn = turn_about(direction, point, angle)
            moved = turn.apply(points)
            match = _nearest(moved, self._points)
            gaps, normals = self._gaps(moved, match), self._normals[match]
            # Moving the axis moves each point back before the turn, and forth after it.
            before = normals @ turn.rotation
            jacobian = np.c_[normals - before, np.cross(moved, normals) - np.cross(points, before)]
            weighted = jacobian.T / (1 + (gaps / GAP) ** 2)
            step = -np.linalg.solve(weighted @ jacobian + 0.1 * np.eye(6), weighted @ gaps)
            rotation = rotation_from_vector(step[3:])
            direction, point = rotation @ direction, rotation @ point + step[:3]
        return direction, point - direction * (point @ direction)

    def is_kept_by(self, turn: Pose) -> bool:
        moved = turn.apply(self._filmed)
        match = _nearest(moved[:300], self._points)
        # Beyond a corner, a point may lie in the plane of a face and yet far from it.
        beyond = np.linalg.norm(moved[:300] - self._points[match], axis=1) > 3 * GAP
        if np.mean(beyond | (np.abs(self._gaps(moved[:300], match)) > GAP)) > STRAY_SHARE:
            return False
        keeps_colours = not self._colour_known or self._keeps_colours(turn, moved)
        return keeps_colours and (not self._is_exact or self._keeps_depths(turn))

    def _keeps_colours(self, turn: Pose, moved: np.ndarray) -> bool:
        differences = self._colours(moved, self._filmed_normals @ turn.rotation.T) - self._own_colours
        compared = np.isfinite(differences[:, 0])
        if compared.sum() <= MIN_COMPARED * np.isfinite(self._own_colours[:, 0]).sum():
            return False
        saturation = np.linalg.norm((self._own_colours + differences / 2)[compared, 2:], axis=1, keepdims=True)
        unlike = np.abs(differences[compared]) > TOLERANCES + SATURATION_TOLERANCES * saturation
        return bool(unlike.any(1).mean() < UNLIKE_SHARE)

    def _keeps_depths(self, turn: Pose) -> bool:
        shape = self._shape
        turned = shape.centre + shape.radius * turn.apply((shape.vertices - shape.centre) / shape.radius)
        (nearest, furthest), depths = self._depth_limits, self._fine_depths(Mesh(turned, shape.faces))
        return bool(((depths < nearest) | (depths > furthest)).sum() <= EXACT_STRAY_SHARE * np.isfinite(depths).sum())

    def _fine_depths(self, shape: Mesh) -> np.ndarray:
        """The views' depth maps, one below the other."""
        return np.concatenate([self._fine_crops.draw(shape, n).depth for n in range(len(self._fine_crops.views))])

    @cached_property
    def _depth_limits(self) -> tuple[np.ndarray, np.ndarray]:
        from scipy.ndimage import maximum_filter, minimum_filter

        depths, gap = self._fine_depths(self._shape), EXACT_GAP * self._shape.radius
        return minimum_filter(depths, 3) - gap, maximum_filter(depths, 3) + gap

    def _gaps(self, points: np.ndarray, match: np.ndarray) -> np.ndarray:
        return np.einsum("...k,...k->...", points - self._points[match], self._normals[match])

    def _sample(self, maps: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._crops.sample(maps, self._shape.centre + self._shape.radius * points, np.nan)

    def _sight(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """How well each view sees each point (n_points, n_views): 0 if it is hidden, or turned too far away."""
        crops, radius = self._crops, self._shape.radius
        depths = crops.distances - radius * points @ crops.directions.T
        facing = np.maximum(normals @ crops.directions.T - 0.3, 0)
        return facing * (np.abs(self._sample(self._depths, points) - depths) < 2.5 * GAP * radius)

    def _colours(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """The views' mean (n, 4) of what TOLERANCES lists, or NaN."""
        seen = np.array([self._sample(maps, points) for maps in self._pictures])
        weights = self._sight(points, normals) ** 2 * np.isfinite(seen[0])
        with np.errstate(invalid="ignore"):
            return ((np.nan_to_num(seen) * weights).sum(2) / weights.sum(1)).T

    @cached_property
    def _own_colours(self) -> np.ndarray:
        return self._colours(self._filmed, self._filmed_normals)

    @cached_property
    def _pictures(self) -> np.ndarray:
        """float32 (4, n_views, size, size), NaN off the object. Most shapes are refused before these are needed."""
        return np.ascontiguousarray(np.stack([self._picture(n) for n in range(len(self._depths))], axis=1))

    def _picture(self, index: int) -> np.ndarray:
        view, lookup = self._crops.views[index], self._crops.lookup(index)
        image, mask = lookup.read(view.image), lookup.within & np.isfinite(self._depths[index])
        if view.mask is not None:
            mask &= lookup.read(view.mask) > 127
        core = cv2.erode(mask.astype(np.float32), np.ones((3, 3)))
        # The offset keeps noise in the dark from looking like colour.
        logarithms = np.dstack([np.log(image + np.float32(25)), np.ones_like(core)]) * core[..., None]
        fine, broad = (cv2.GaussianBlur(logarithms, (0, 0), sigma).transpose(2, 0, 1) for sigma in (1.0, 3.0))
        (red, green, blue), around = (part[:3] / np.where(core, part[3], np.nan) for part in (fine, broad))
        brightness = (red + green + blue) / 3
        return np.array([brightness - around.mean(0), brightness, red - green, (red + green) / 2 - blue], np.float32)


def _nearest(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    lifted = np.c_[others, -(others**2).sum(1) / 2].astype(np.float32)
    return (np.c_[points, np.ones(len(points))].astype(np.float32) @ lifted.T).argmax(1)
