"""The colour cue: what the image shows at the area probes, under the light that suits them best."""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined
from viewsphere.compute.lanes import Triple, full, gather, load, load_three, log, store, store_three, total, where
from viewsphere.geometry.vectors import dot, minus, plus, times, totals
from viewsphere.imaging.colour import colour_bin, log_colour, usual_density
from viewsphere.imaging.pyramid import PosedLevel, project_posed
from viewsphere.imaging.sampling import sample
from viewsphere.methods.default.cues.light import PIVOT, SEEN, SHOWS, Light, agreement, fit_light, lit, lit_spread
from viewsphere.methods.default.probes import COLOUR, POINT, STEP, TRUST

# The peak of the object's colour density, and a floor under the background's.
PEAK_DENSITY, BACKGROUND_FLOOR = 15, 0.2
# The squared radius, over the image's area, of an object that covers about a tenth of it.
FILLING_SHARE = 0.07
# All of a grey image lies at one chromaticity, which makes its density this many times that of ordinary grey.
GREY_CROWDING = 5
# The chance that a probe is hidden, and so no evidence either way.
HIDDEN = 0.3
# Changes of brightness and chromaticity of about these sizes are usual.
USUAL_CHANGE, USUAL_CAST = 0.5, 0.08
# The columns of a block of findings: a probe's agreement, its density over the background's, and 1 if it has data.
AGREES, RATIO, HAS_DATA = 0, 1, 2


class Background(NamedTuple):
    """The colours of one image."""

    density: np.ndarray
    """From `colour_density`."""
    red: float
    yellow: float
    brightness: float
    colourfulness: float
    """These four are its `colour_statistics`."""
    is_grey: bool


class ColourTerms(NamedTuple):
    in_view: float
    """The share of the probes that the image has data for. The other means are over those."""
    colour_agreement: float
    colour_log_ratio: float
    colour_lopsided: float
    """How far the probes that agree lie to one side, in radii, as they do when the other side is hidden."""
    colourfulness: float
    """The model's mean squared chromaticity, and the next its variance. Both are roots."""
    colour_variety: float
    brightness_variety: float
    model_brightness: float
    brightening: float
    brightness_change: float
    side_light: float
    cast: float
    cast_against_image: float
    saturating: float
    saturation_change: float
    contrasting: float
    image_brightness: float
    """In a dark or dull image, objects are dark or dull too."""
    image_colourfulness: float


@inlined
def match_area(
    at: PosedLevel, background: Background, is_bare: bool, probes: np.ndarray, seen: np.ndarray, found: np.ndarray
) -> Light:
    """Fills `found` for these blocks of probes, and says which light they agree on. `seen` is scratch space."""
    for n in range(len(probes)):
        x, y, _, _ = project_posed(at.rotation, at.translation, at.lens, load_three(probes[n], POINT))
        colour = sample(at.pixels, at.level, x, y)
        store_three(seen[n], SEEN, log_colour(colour))
        store(seen, (n, SHOWS), (colour[0] >= 0) & (load(probes, (n, TRUST)) > 0))
    light = fit_light(probes, seen, background.is_grey, is_bare)
    # An object that fills much of the image makes its own colours common there, so the image no longer tells.
    filled = min(at.radius_px**2 / (at.level[1] * at.level[2]) / FILLING_SHARE, 1.0)
    own_share = (1 - filled) / (GREY_CROWDING if background.is_grey else 1)
    for n in range(len(probes)):
        colour, shows = load_three(seen[n], SEEN), load(seen, (n, SHOWS))
        own = load_three(probes[n], COLOUR)
        expected = lit(own, load_three(probes[n], POINT), light)
        agrees = shows * agreement(minus(colour, expected), lit_spread(own, expected, load_three(probes[n], STEP)))
        density = own_share * gather(background.density, colour_bin(colour), shows > 0) + filled * usual_density(colour)
        store(found, (n, AGREES), agrees)
        store(found, (n, RATIO), where(shows > 0, PEAK_DENSITY * agrees / (density + BACKGROUND_FLOOR), 1.0))
        store(found, (n, HAS_DATA), shows)
    return light


@inlined
def colour_terms(
    probes: np.ndarray, found: np.ndarray, light: Light, background: Background, is_bare: bool
) -> tuple[ColourTerms, Triple]:
    """Also the side on which the colours agree: the covariance (3,) of a probe's point with its agreement."""
    zero = full(1e-7)
    used = shown = agreeing = log_ratio = brightness2 = chroma2 = zero
    colours = points = agreeing_points = zero, zero, zero
    for n in range(len(probes)):
        shows, agrees = load(found, (n, HAS_DATA)), load(found, (n, AGREES))
        (brightness, red, yellow), point = load_three(probes[n], COLOUR), load_three(probes[n], POINT)
        used, shown, agreeing = used + load(probes, (n, TRUST)), shown + shows, agreeing + agrees
        log_ratio += shows * log(HIDDEN + (1 - HIDDEN) * load(found, (n, RATIO)))
        colours = plus(colours, times(shows, (brightness - PIVOT, red, yellow)))
        brightness2 += shows * (brightness - PIVOT) * (brightness - PIVOT)
        chroma2 += shows * (red * red + yellow * yellow)
        points, agreeing_points = plus(points, times(shows, point)), plus(agreeing_points, times(agrees, point))
    share = 1 / (total(shown) + 0.01)
    mean, agreed = totals(colours, share), total(agreeing) * share
    side = minus(totals(agreeing_points, share), times(agreed, totals(points, share)))
    has_colour, known = not (background.is_grey or is_bare), not is_bare
    _, red, yellow = light.shift
    against_image = (red - background.red) ** 2 + (yellow - background.yellow) ** 2
    brightening = light.shift[0] + (light.contrast - 1) * mean[0] + dot(light.slope, totals(points, share))
    saturating = np.log(light.saturation) if has_colour else 0.0
    terms = ColourTerms(
        in_view=total(shown) / total(used),
        colour_agreement=agreed,
        colour_log_ratio=total(log_ratio) * share,
        colour_lopsided=np.sqrt(dot(side, side)),
        colourfulness=has_colour * np.sqrt(total(chroma2) * share),
        colour_variety=has_colour * np.sqrt(max(total(chroma2) * share - mean[1] ** 2 - mean[2] ** 2, 0.0)),
        brightness_variety=np.sqrt(max(total(brightness2) * share - mean[0] ** 2, 0.0)),
        model_brightness=mean[0],
        brightening=brightening,
        brightness_change=known * np.log1p((brightening / USUAL_CHANGE) ** 2),
        side_light=np.sqrt(dot(light.slope, light.slope)),
        cast=has_colour * np.log1p((red**2 + yellow**2) / USUAL_CAST**2),
        cast_against_image=has_colour * np.log1p(against_image / USUAL_CAST**2),
        saturating=saturating,
        saturation_change=abs(saturating),
        contrasting=known * np.log(light.contrast),
        image_brightness=background.brightness,
        image_colourfulness=has_colour * np.log1p(background.colourfulness / USUAL_CAST),
    )
    return terms, side
