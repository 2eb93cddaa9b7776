"""Register cut-outs of one flat object, at any angle, scale and moderate tilt."""

import cv2
import numpy as np

from viewsphere.capture.flat.cutout import Cutout

# Cut-outs are compared in a square of this many pixels, which reaches this many standard deviations of the mask.
SQUARE_PX, SQUARE_REACH = 96, 3.2
ANGLES = 120
# Of a turn that fits as well as another, the one that implies less tilt wins: whitened, a rectangle is a square.
COST_PER_SQUEEZE = 0.15
# After registration, the same side of the same object correlates above 0.95, and a similar part below 0.9.
MIN_CORRELATION = 0.92


class Reference:
    """The cut-out that the others are registered to."""

    def __init__(self, cutout: Cutout) -> None:
        self._H_reference_square, self._square = _whitened(cutout)
        middle = ((SQUARE_PX - 1) / 2,) * 2
        turns = [cv2.getRotationMatrix2D(middle, 360 * n / ANGLES, 1) for n in range(ANGLES)]
        self._turns = np.array([np.r_[turn, [[0, 0, 1]]] for turn in turns])
        self._turned = np.array([_unit(cv2.warpAffine(self._square, turn, self._square.shape)) for turn in turns])

    def register(self, cutout: Cutout) -> np.ndarray | None:
        """`H_cutout_reference`, or None if the two do not show the same thing."""
        H_cutout_square, square = _whitened(cutout)
        H_square_reference = np.linalg.inv(self._H_reference_square)
        stretches = np.linalg.svd((H_cutout_square @ self._turns @ H_square_reference)[:, :2, :2], compute_uv=False)
        scores = self._turned @ _unit(square) - COST_PER_SQUEEZE * np.log(stretches[:, 0] / stretches[:, 1])
        start = self._turns[scores.argmax()].astype(np.float32)
        until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-5)
        try:
            correlation, refined = cv2.findTransformECC(self._square, square, start, cv2.MOTION_HOMOGRAPHY, until)
        except cv2.error:  # It raises when the correlation falls.
            return None
        return H_cutout_square @ refined @ H_square_reference if correlation >= MIN_CORRELATION else None


def _whitened(cutout: Cutout) -> tuple[np.ndarray, np.ndarray]:
    """`H_cutout_square` that makes the mask's second moments round, and the picture in that square.

    Any affine view of the object then differs from another by a turn alone. The picture is the mask plus the print,
    with the print's contrast normalised so that light does not matter.
    """
    coverage = cutout.coverage.astype(np.float32) / 255
    moments = cv2.moments(coverage)
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    scatter = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    variances, axes = np.linalg.eigh(scatter + np.eye(2) / 12)
    linear = axes * np.sqrt(variances) @ axes.T * (2 * SQUARE_REACH / SQUARE_PX)
    H_cutout_square = np.r_[np.c_[linear, centroid - linear.sum(1) * (SQUARE_PX - 1) / 2], [[0, 0, 1]]]

    grey = cv2.cvtColor(cutout.image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    inside = grey[coverage > 0.5]
    # The floor keeps the noise and the shading of a plain part from passing for print.
    picture: np.ndarray = coverage * (1 + 0.5 * (grey - inside.mean()) / (inside.std() + 15))
    picture = cv2.GaussianBlur(picture, (0, 0), max(0.4 * np.sqrt(np.linalg.det(linear)), 0.3))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return H_cutout_square, cv2.warpAffine(picture, H_cutout_square[:2], (SQUARE_PX, SQUARE_PX), flags=flags)


def _unit(picture: np.ndarray) -> np.ndarray:
    centred = picture.ravel() - picture.mean()
    return centred / np.linalg.norm(centred)
