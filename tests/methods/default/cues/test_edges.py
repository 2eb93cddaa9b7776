"""One straight edge, and a block of probes at different distances from it."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.special import ndtr

from tests.methods.default import plain
from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import WIDTH
from viewsphere.geometry import matches as columns
from viewsphere.geometry.pose import Pose
from viewsphere.imaging.colour import DARK
from viewsphere.imaging.pyramid import PosedLevel, stereographic_pixels, stereographic_rays
from viewsphere.methods.default.cues import edges
from viewsphere.methods.default.cues.edges import AHEAD, ANY_EDGE, BEHIND, CREASE, OUTLINE, PRINT, match_edges
from viewsphere.methods.default.probes import COLOUR, COLUMNS, NORMAL, POINT, SIDE_PX, STEP, TRUST

SIZE, LENS, REACH, STEP_PX, WANDER = 64, (500.0, 31.5, 31.5), 3, 1.1, 0.15
POSE = Pose(np.eye(3), (0, 0, 20.0))
ACROSS, ALONG = np.array([0.8, 0.6]), np.array([-0.6, 0.8])
# From each probe to the edge, in steps.
OFFSETS = np.linspace(-3.2, 3.2, WIDTH)
ORANGE, BROWN, BLUE = np.array([180, 110, 60]), np.array([110, 65, 35]), np.array([60, 90, 160])


@kernel
def _match(at, probes, kind, light, reach, line, matches, found):
    match_edges(at, probes, kind, light, reach, line, matches, found)


class Matched(NamedTuple):
    image: np.ndarray
    pixels: np.ndarray
    points: np.ndarray
    matches: np.ndarray
    found: np.ndarray

    @property
    def ratios(self):
        return self.matches[columns.RATIOS : columns.RATIOS + columns.PEAKS]

    @property
    def best_offset(self):
        return self.matches[columns.OFFSETS + self.ratios.argmax(0), np.arange(WIDTH)]

    def colours(self, across, along=0, normal=ACROSS):
        """At these many steps from each probe."""
        x, y = (self.pixels + STEP_PX * (np.c_[across + 0 * OFFSETS] * normal + along * ALONG)).T
        return np.column_stack([map_coordinates(self.image[..., k] * 1.0, [y, x], order=1) for k in range(3)])


def matched(kind, own=ORANGE, other=BLUE, light=plain.NO_LIGHT, normal=ACROSS, shown=None, hole=None, reach=REACH):
    """The probes expect their `own` colour behind the edge. The image shows that and the `other`, unless `shown`."""
    behind, ahead = shown or (plain.lit_rgb(rgb, np.zeros(3), light) for rgb in (own, other))
    distances = (np.dstack(np.meshgrid(np.arange(SIZE), np.arange(SIZE))) - LENS[1:]) @ ACROSS
    rgb = behind + ndtr(distances / 0.8)[..., None] * (ahead - behind)
    image = np.dstack([rgb.round(), np.full((SIZE, SIZE), 255)]).astype(np.uint8)
    pixels = LENS[1:] + np.outer(np.linspace(-22, 22, WIDTH), ALONG) - np.outer(STEP_PX * OFFSETS, ACROSS)
    if hole is not None:
        x, y = pixels[hole].astype(int)
        image[y, x] = 0
    rays = stereographic_rays(pixels, np.array(LENS))
    points = POSE.inverse().apply(rays / rays[:, 2:] * POSE.translation[2])
    probes = np.zeros((WIDTH, COLUMNS), np.float32)
    probes[:, POINT : POINT + 3], probes[:, NORMAL : NORMAL + 2], probes[:, TRUST] = points, normal, 0.75
    probes[:, COLOUR : COLOUR + 3] = plain.log_colour(own)
    probes[:, STEP : STEP + 3] = (WANDER, 0, 0) if kind == OUTLINE else plain.log_colour(other) - plain.log_colour(own)
    pose = POSE.rotation.copy(), POSE.translation.copy()
    at = PosedLevel(image.view(np.int32).ravel(), (0, SIZE, SIZE), LENS, STEP_PX, 25.0, *pose)
    matches, found = np.zeros((columns.COLUMNS, WIDTH), np.float32), np.zeros((3, WIDTH), np.float32)
    _match(at, probes.T.copy(), kind, light, reach, np.zeros((edges.LINE_STEPS, 4, WIDTH), np.float32), matches, found)
    return Matched(image, pixels, points, matches, found)


def clearness(step, half):
    size = step**2 @ (1, edges.CHROMA_WEIGHT, edges.CHROMA_WEIGHT)
    return size / (size + half**2)


def slack(step, bleed, chroma_bleed):
    return np.array([edges.EDGE_SLACK, *[edges.EDGE_CHROMA_SLACK] * 2]) + abs(step) * (bleed, *[chroma_bleed] * 2)


def literal_fit(kind, behind, ahead, expected, wanted):
    step = ahead - behind
    if kind == OUTLINE:
        loose = slack(step, edges.OUTLINE_BLEED, edges.OUTLINE_CHROMA_BLEED) + np.array([WANDER, 0, 0])
        own, other = (plain.agreement(side, expected, loose) for side in (behind, ahead))
        right_way = (own + edges.SIDE_FLOOR) / (own + other + edges.SIDE_FLOOR)
        return clearness(step, edges.HALF_OUTLINE) * (edges.OUTLINE_FLOOR + own) * right_way
    if kind == PRINT:
        variance = edges.STEP_SHARE**2 * wanted @ wanted + edges.STEP_NOISE**2
        own = plain.agreement(behind, expected, slack(wanted, edges.INNER_BLEED, edges.INNER_BLEED))
        return plain.bell((step - wanted) ** 2 @ (1, 2, 2) / variance) * (edges.INNER_FLOOR + own)
    own, other = (plain.agreement(side, expected, slack(step, edges.INNER_BLEED, 0)) for side in (behind, ahead))
    return clearness(step, edges.HALF_CREASE) * (edges.OUTLINE_FLOOR + np.sqrt(own * other))


@pytest.mark.parametrize("kind, other", [(OUTLINE, BLUE), (PRINT, BLUE), (CREASE, BROWN)])
def test_a_known_edge_is_found_once_and_its_ratio_equals_the_formula(kind, other):
    light = plain.SIDE_LIGHT._replace(slope=(0.0, 0.0, 0.0))
    result = matched(kind, ORANGE, other, light)
    assert ((result.ratios > 0).sum(0) == 1).all() and (result.matches[columns.SHARE] == 0.75).all()
    np.testing.assert_allclose(result.best_offset, OFFSETS, atol=0.1)

    def on_line(place):
        """The line is read at whole steps, and is straight between them."""
        whole = np.floor(place)
        return result.colours(whole) + np.c_[place - whole] * (result.colours(whole + 1) - result.colours(whole))

    offset = result.best_offset.astype(float)
    behind, ahead = (plain.log_colour(on_line(offset + side)) for side in (-SIDE_PX, SIDE_PX))
    expected, beyond = (plain.log_colour(plain.lit_rgb(rgb, np.zeros(3), light)) for rgb in (ORANGE, other))
    across = result.colours(offset.round() + 1) - result.colours(offset.round() - 1)
    along = result.colours(offset, 1) - result.colours(offset, -1)
    slant, strength = (((difference @ plain.OPPONENT.T) ** 2).sum(1) for difference in (along, across))
    straight = plain.bell((slant + edges.SLANT_NOISE) / (strength * edges.SLANT_DEVIATION**2))
    fit = literal_fit(kind, behind, ahead, expected, beyond - expected)
    np.testing.assert_allclose(result.ratios.max(0), fit * straight / edges.CLUTTER_RATE, rtol=5e-3)


def test_the_findings_are_of_the_colours_two_steps_to_each_side():
    result, expected = matched(OUTLINE), plain.log_colour(ORANGE)
    behind, ahead = plain.log_colour(result.colours(-2)), plain.log_colour(result.colours(2))
    loose = slack(np.zeros(3), 0, 0) + np.array([WANDER, 0, 0])
    np.testing.assert_allclose(result.found[BEHIND], plain.agreement(behind, expected, loose), atol=2e-3)
    np.testing.assert_allclose(result.found[AHEAD], plain.agreement(ahead, expected, loose), atol=2e-3)


def test_an_edge_of_any_colours_counts_as_far_as_it_is_clear_and_near():
    found = matched(OUTLINE, shown=(BLUE, BROWN)).found[ANY_EDGE]
    clear = clearness(plain.log_colour(BROWN) - plain.log_colour(BLUE), edges.HALF_OUTLINE)
    np.testing.assert_allclose(found, clear * plain.bell((OFFSETS / edges.NEAR_PX) ** 2), atol=0.06)


def test_the_jacobian_is_the_probes_motion_along_its_normal_in_steps():
    result = matched(OUTLINE)

    def place(twist):
        return stereographic_pixels(POSE.moved(twist).apply(result.points), np.array(LENS)) @ ACROSS / STEP_PX

    slopes = [(place(twist) - place(-twist)) / 2e-5 for twist in 1e-5 * np.eye(6)]
    np.testing.assert_allclose(result.matches[columns.JACOBIAN : columns.JACOBIAN + 6], slopes, atol=0.02)


def test_an_edge_beyond_the_reach_is_not_found():
    assert np.array_equal(matched(OUTLINE, reach=2).ratios.any(0), abs(OFFSETS) < 2.5)


def test_a_reversed_edge_counts_only_as_a_crease():
    def share_left(kind, other):
        backwards, forwards = matched(kind, ORANGE, other, shown=(other, ORANGE)), matched(kind, ORANGE, other)
        return backwards.ratios.max() / forwards.ratios.max()

    assert share_left(OUTLINE, BLUE) < 0.02 and share_left(PRINT, BLUE) == 0
    assert share_left(CREASE, BROWN) == pytest.approx(1, abs=0.05)


def test_a_slanted_edge_counts_for_little():
    slanted = matched(OUTLINE, normal=(ACROSS + ALONG) / np.sqrt(2))
    shares = (slanted.ratios.max(0) / matched(OUTLINE).ratios.max(0))[abs(OFFSETS) < 2]
    np.testing.assert_allclose(shares, plain.bell(1 / edges.SLANT_DEVIATION**2), atol=0.1)


def test_a_line_without_data_says_nothing():
    result, whole = matched(OUTLINE, hole=5), matched(OUTLINE)
    assert not (result.ratios[:, 5].any() or result.found[:, 5].any() or result.matches[columns.SHARE, 5])
    np.testing.assert_array_equal(result.matches[:, 8:], whole.matches[:, 8:])


def test_an_inner_edges_findings_do_not_depend_on_the_sign_of_its_step():
    own = plain.log_colour(ORANGE)
    brighter, darker = (np.exp(plain.channels(own + np.array([step, 0, 0]))) - DARK for step in (0.2, -0.2))
    first, second = (matched(PRINT, ORANGE, other, shown=(BROWN, BROWN)).found for other in (brighter, darker))
    np.testing.assert_allclose(first, second, atol=1e-4)
