"""The colour and edge cues' named terms against plain sums, over made-up findings."""

import numpy as np
import pytest

from tests.methods.default import plain
from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import in_blocks
from viewsphere.geometry import matches as columns
from viewsphere.methods.default.cues import colours, edge_terms
from viewsphere.methods.default.cues.colours import AGREES, HAS_DATA, RATIO, Background, colour_terms
from viewsphere.methods.default.cues.edge_terms import inner_terms, outline_terms
from viewsphere.methods.default.cues.edges import AHEAD, ANY_EDGE, BEHIND
from viewsphere.methods.default.cues.light import PIVOT
from viewsphere.methods.default.probes import COLOUR, COLUMNS, NORMAL, POINT, SPAN, TRUST

COUNT = 50
RNG = np.random.default_rng(0)
POINTS, COLOURS = RNG.uniform(-0.7, 0.7, (COUNT, 3)), plain.log_colour(RNG.uniform(20, 230, (COUNT, 3)))
SPANS, SHOWS = RNG.uniform(0.02, 0.08, COUNT), RNG.random(COUNT) < 0.8
ANGLES, AXES = RNG.normal(0, 0.5, COUNT), np.linalg.qr(RNG.normal(size=(3, 3)))[0]
NORMALS = np.c_[np.cos(ANGLES), np.sin(ANGLES)] @ AXES[:2]
# As the kernels before leave them: a probe without data has the ratio 1, and no share or findings.
RATIOS = np.where(SHOWS, np.exp(RNG.normal(1, 1, COUNT) + 2 * POINTS[:, 0]), 1)
SHARES, FIRST, SECOND, THIRD = RNG.uniform(0.1, 1, (4, COUNT)) * SHOWS
FOUND = RATIOS**2 / (RATIOS**2 + edge_terms.HALF_FOUND**2)


def table(width, values):
    rows = np.zeros((COUNT, width), np.float32)
    for column, value in values.items():
        rows[:, column : column + value.size // COUNT] = value.reshape(COUNT, -1)
    return in_blocks(rows)


PROBES = table(COLUMNS, {POINT: POINTS, NORMAL: NORMALS, COLOUR: COLOURS, TRUST: np.ones(COUNT), SPAN: SPANS})


@kernel
def _colour_terms(probes, found, light, background, is_bare):
    return colour_terms(probes, found, light, background, is_bare)


@kernel
def _edge_terms(probes, matches, findings, colour_side):
    return outline_terms(probes, matches, findings, colour_side), inner_terms(probes, matches, findings)


def of_colours(light=plain.SIDE_LIGHT, is_grey=False, is_bare=False):
    found = table(3, {AGREES: FIRST, RATIO: RATIOS, HAS_DATA: SHOWS})
    background = Background(np.zeros((1, 1, 1), np.float32), 0.03, 0.1, -0.4, 0.2, is_grey)
    return _colour_terms(PROBES, found, light, background, is_bare)


def of_edges():
    matches = table(columns.COLUMNS, {columns.SHARE: SHARES, columns.LIKELIHOOD: RATIOS})
    return _edge_terms(PROBES, matches, table(3, {BEHIND: FIRST, AHEAD: SECOND, ANY_EDGE: THIRD}), (0.1, -0.2, 0.3))


def assert_terms(found, **wanted):
    assert found._asdict() == pytest.approx(wanted, rel=2e-3, abs=2e-4)


def test_the_colour_terms():
    light = plain.SIDE_LIGHT._replace(slope=(0.0, 0.0, 0.0))
    (terms, side), (brightness, *chroma), cast = of_colours(light), COLOURS[SHOWS].T, np.array(light.shift[1:])
    covariance = np.cov(POINTS[SHOWS].T, FIRST[SHOWS], bias=True)[3, :3]
    brightening = light.shift[0] + (light.contrast - 1) * (brightness.mean() - PIVOT)
    np.testing.assert_allclose(side, covariance, atol=1e-4)
    assert_terms(
        terms,
        in_view=SHOWS.mean(),
        colour_agreement=FIRST[SHOWS].mean(),
        colour_log_ratio=np.log(colours.HIDDEN + (1 - colours.HIDDEN) * RATIOS[SHOWS]).mean(),
        colour_lopsided=np.linalg.norm(covariance),
        colourfulness=np.sqrt(np.square(chroma).sum(0).mean()),
        colour_variety=np.sqrt(np.var(chroma, axis=1).sum()),
        brightness_variety=brightness.std(),
        model_brightness=brightness.mean() - PIVOT,
        brightening=brightening,
        brightness_change=np.log1p((brightening / colours.USUAL_CHANGE) ** 2),
        side_light=0,
        cast=np.log1p(cast @ cast / colours.USUAL_CAST**2),
        cast_against_image=np.log1p(((cast - (0.03, 0.1)) ** 2).sum() / colours.USUAL_CAST**2),
        saturating=np.log(light.saturation),
        saturation_change=abs(np.log(light.saturation)),
        contrasting=np.log(light.contrast),
        image_brightness=-0.4,
        image_colourfulness=np.log1p(0.2 / colours.USUAL_CAST),
    )
    assert of_colours()[0].side_light == pytest.approx(np.linalg.norm(plain.SIDE_LIGHT.slope))


def test_what_a_grey_image_or_a_bare_mesh_cannot_tell_is_zero():
    def zeros(**case):
        return {name for name, value in of_colours(**case)[0]._asdict().items() if value == 0}

    of_chroma = {"colourfulness", "colour_variety", "cast", "cast_against_image", "saturating", "saturation_change"}
    of_chroma.add("image_colourfulness")
    assert zeros() == set() and zeros(is_grey=True) == of_chroma
    assert zeros(is_bare=True) == of_chroma | {"brightness_change", "contrasting"}


def test_the_outline_terms():
    spans = SPANS * SHOWS

    def mean(values):
        return np.average(values, weights=spans)

    side = np.cov(POINTS.T, FOUND, aweights=spans, bias=True)[3, :3]
    _, smaller, larger = np.linalg.eigvalsh(NORMALS.T * (spans * FOUND) @ NORMALS / (spans @ FOUND))
    assert_terms(
        of_edges()[0],
        outline_length=spans.sum(),
        outline_log_ratio=spans @ np.log(RATIOS),
        outline_found=mean(FOUND),
        outline_missed=np.log(edge_terms.LEAST_MISSED + 1 - mean(FOUND)),
        outline_roundness=np.log(edge_terms.LEAST_ROUNDNESS + np.sqrt(smaller * larger)),
        outline_any_edge=mean(THIRD),
        outline_colour=mean(FIRST),
        outline_leak=mean(FIRST * SECOND),
        outline_unexplained=mean(FIRST * (1 - FOUND)),
        outline_lopsided=np.linalg.norm(side),
        hidden_side=side @ (0.1, -0.2, 0.3),
    )


def test_the_inner_terms():
    spans, hidden, least = SPANS * SHARES, edge_terms.INNER_HIDDEN, 0.1 * edge_terms.PLAIN_LENGTH
    assert_terms(
        of_edges()[1],
        inner_length=spans.sum(),
        plain=np.exp(-spans.sum() / edge_terms.PLAIN_LENGTH),
        inner_log_ratio=SPANS @ np.log(hidden + (1 - hidden) * RATIOS),
        inner_found=spans @ FOUND / (spans.sum() + least),
        inner_found_where_shown=spans * FIRST @ FOUND / (spans @ FIRST + least),
        inner_any_edge=spans @ THIRD / (spans.sum() + least),
    )
