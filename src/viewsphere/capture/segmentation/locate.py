"""Where the object is: first among all that the views have in common, then in closer crops."""

from collections.abc import Sequence

import numpy as np

from viewsphere.capture.crops import Crops
from viewsphere.capture.segmentation.refusals import SeveralThingsError
from viewsphere.capture.segmentation.still import camera_is_fixed
from viewsphere.capture.segmentation.survey import NO_OBJECT, Interest, StereoSurvey, survey_sphere
from viewsphere.capture.shape import mask_cone
from viewsphere.errors import CaptureError
from viewsphere.geometry.view import View, spread_views

WIDE_VIEWS = 28
CLOSE_VIEWS = 48
CROP_SIZE = 192
MIN_CENTRALITY = 0.3
"""That of a point which is always two thirds of the way to the border."""
MAX_RIVAL = 0.4
"""Of two like things, one halfway to the border has a rival score of about 0.05."""

ADRIFT = "The camera does not stay on one object. Move around the object, and keep it near the middle of the picture."


def locate_object(views: Sequence[View], points: np.ndarray, hints: Sequence[View], margin: float) -> StereoSurvey:
    """StereoSurvey a sphere `margin` times as large as the object's points need.

    `points` (n, 3) may be empty. The object lies within the mask of each hint.
    """

    def interest(candidates: np.ndarray) -> np.ndarray:
        return centrality(views, candidates) * within_hints(hints, candidates)

    fixed = camera_is_fixed(views)
    centre, radius = common_sphere(views, points, hints)
    wide = Crops(spread_views(views, centre, WIDE_VIEWS), centre, radius, CROP_SIZE)
    survey = survey_sphere(wide, points, interest, fixed)
    if not hints:
        _check_choice(views, survey)
    for _ in range(2):
        centre, radius = survey.sphere
        crops = close_crops(views, centre, margin * radius)
        survey = survey_closer(survey, crops, points, interest, fixed)
        found_centre, found_radius = survey.sphere
        if found_radius > 0.6 * radius and np.linalg.norm(found_centre - centre) + found_radius < crops.radius:
            break
    return survey


def survey_closer(
    wider: StereoSurvey, crops: Crops, points: np.ndarray, interest: Interest, fixed: bool, believed: bool = False
) -> StereoSurvey:
    """Keeps the wider survey's far points, because a plain table may show only its rim."""
    far = wider.surroundings[np.linalg.norm(wider.surroundings - crops.centre, axis=1) > crops.radius]
    return survey_sphere(crops, np.r_[points, far], interest, fixed, believed)


def _check_choice(views: Sequence[View], survey: StereoSurvey) -> None:
    """Refuse to guess which thing was meant."""
    if centrality(views, np.r_[survey.points[::8], survey.sphere[0][None]]).max() < MIN_CENTRALITY:
        raise CaptureError(NO_OBJECT)
    check_rival(survey)


def check_rival(survey: StereoSurvey) -> None:
    if survey.rival.share > MAX_RIVAL:
        things, crops = (survey.points, survey.rival.points), survey.crops
        apart = things[0].mean(0) - things[1].mean(0)
        raise SeveralThingsError.among(crops.views[np.abs(crops.directions @ apart).argmin()], things)


def close_crops(
    views: Sequence[View], centre: np.ndarray, radius: float, finest: int = CROP_SIZE, hints: Sequence[View] = ()
) -> Crops:
    """No finer than the views themselves, and of all the masked views if they are few."""
    facing = [view for view in views if view.T_camera_object.apply(centre)[2] > 0.5 * radius]
    if len(facing) < len(views) / 2:
        raise CaptureError(ADRIFT)
    masked = [view for view in facing if view.mask is not None or any(view.frame == hint.frame for hint in hints)]
    chosen = {*spread_views(facing, centre, CLOSE_VIEWS), *spread_views(masked, centre, 8)}
    native = np.median([view.camera.fx / view.T_camera_object.apply(centre)[2] for view in facing])
    size = int(np.clip(2.2 * native * radius, 96, finest)) // 16 * 16
    return Crops([view for view in facing if view in chosen], centre, radius, size)


def common_sphere(views: Sequence[View], points: np.ndarray, hints: Sequence[View]) -> tuple[np.ndarray, float]:
    """Around where the optical axes come closest. Where they hardly converge, the points set the depth."""
    eyes = np.array([view.T_camera_object.inverse().translation for view in (*views, *hints)])
    axes = np.array([view.T_camera_object.rotation[2] for view in views] + [mask_cone(hint).mean(0) for hint in hints])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    shares = np.r_[np.full(len(views), 1 / len(views)), np.full(len(hints), 20.0)]  # A hint's ray outweighs all axes.
    across = shares[:, None, None] * (np.eye(3) - axes[:, :, None] * axes[:, None])
    matrix, vector = across.sum(0), np.einsum("nij,nj->i", across, eyes)
    weights = centrality(views, points) ** 4 * within_hints(hints, points)
    if weights.sum() > 0:
        order = np.argsort(points, axis=0)
        middle = (np.cumsum(weights[order], axis=0) < weights.sum() / 2).sum(0)
        trust = np.radians(5) ** 2
        matrix, vector = matrix + trust * np.eye(3), vector + trust * points[order[middle, range(3)], range(3)]
    centre = np.linalg.lstsq(matrix, vector, rcond=None)[0]
    if centrality(views, centre[None])[0] < (0.02 if hints else 0.15):
        raise CaptureError(ADRIFT)
    fields = [min(np.sqrt(view.camera.width * view.camera.height) / 2 / view.camera.fx, 0.65) for view in views]
    return centre, float(np.median(np.linalg.norm(eyes[: len(views)] - centre, axis=1) * fields))


def centrality(views: Sequence[View], points: np.ndarray) -> np.ndarray:
    """1 for a point in the middle of every view, 0.5 if halfway to their borders, and 0 if it is in none."""
    total = np.zeros(len(points))
    for view in views[:: 1 + len(views) // 24]:
        camera, (x, y, z) = view.camera, view.T_camera_object.apply(points).T
        squared = (2 * x * camera.fx / camera.width) ** 2 + (2 * y * camera.fy / camera.height) ** 2
        total += (z > 0) * np.exp(-2.8 * squared / np.maximum(z * z, 1e-30))
    return total / len(views[:: 1 + len(views) // 24])


def within_hints(hints: Sequence[View], points: np.ndarray) -> np.ndarray:
    """Whether points fall within nearly all the masks whose pictures they are in, and within at least one."""
    inside, outside = np.zeros(len(points)), np.zeros(len(points))
    for hint in hints[:: 1 + len(hints) // 16]:
        pixels, in_front = hint.camera.project(hint.T_camera_object.apply(points))
        framed = in_front & ((pixels >= 0) & (pixels <= (hint.camera.width - 1, hint.camera.height - 1))).all(1)
        x, y = np.round(pixels[framed]).astype(int).T
        hit = np.asarray(hint.mask)[y, x]
        inside[framed] += hit
        outside[framed] += ~hit
    return inside > 2 * outside if hints else np.ones(len(points), bool)
