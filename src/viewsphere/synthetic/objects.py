"""Generated objects, 10 to 16 cm across. Their parts are given in millimetres."""

from functools import cache, lru_cache

import numpy as np

from viewsphere.synthetic.solids import (
    PRINTED,
    Colour,
    Part,
    Solid,
    assemble,
    box,
    circle,
    cylinder,
    ellipsoid,
    lathe,
    prism,
    profile,
)

WHITE, SILVER, GREY, DARK = (238, 236, 228), (188, 192, 198), (128, 130, 136), (62, 62, 68)
RED, YELLOW, BLUE, GREEN, GLASS = (214, 52, 42), (240, 200, 60), (66, 108, 200), (72, 164, 104), (96, 136, 164)
ALONG_X, ALONG_Y = (0, 90, 0), (90, 0, 0)
# Tables and rooms take the prints below this, so that no object shares its print with its background.
FIRST_PRINT = 100


@lru_cache(maxsize=32)
def textured_object(seed: int = 0) -> Solid:
    """A printed carton with a slanted top and a cap."""
    x, y, z, shoulder = np.random.default_rng([seed, 2]).uniform((36, 48, 70, 0.55), (48, 64, 96, 0.8))
    body = profile([(-x, 0), (x, 0), (x, shoulder * z), (0, z), (-x, z)], y, PRINTED)
    cap = cylinder(13, 12, PRINTED).at(-x / 2, 0, z + 6)
    return assemble(f"carton{seed}", [body, cap], FIRST_PRINT + 8 + seed, gloss=0.1)


@lru_cache(maxsize=32)
def plain_object(seed: int = 0) -> Solid:
    """A duck-like toy in two colours, with no print and no symmetry."""
    rng = np.random.default_rng([seed, 3])
    body, trim = (tuple(rng.permutation([rng.uniform(190, 240), rng.uniform(70, 200), 55])) for _ in range(2))
    x, y, z, head = rng.uniform((40, 26, 22, 17), (52, 34, 30, 23))
    parts = [
        ellipsoid(x, y, z, body),
        ellipsoid(head, head, head, body).at(0.55 * x, 0, z + 0.5 * head),
        box(24, 16, 7, trim).at(0.55 * x + head, 6, z + 0.4 * head, (0, 0, 20)),
        profile([(0, 0), (34, 0), (-10, 30)], 14, trim).at(-x, 0, 2),
        cylinder(12, 14, trim).at(-6, y - 4, 2, ALONG_Y),
        box(1.2 * x, 1.3 * y, 10, body).at(0, 0, 4 - z),
    ]
    return assemble(f"toy{seed}", parts, gloss=0.2)


@cache
def household_objects() -> tuple[Solid, ...]:
    """Eight objects of the kinds that Grzegorzek filmed."""
    makers = [_cup, _fire_engine, _mouse, _pen, _car, _hole_puncher, _candy_box, _stapler]
    return tuple(assemble(make.__name__[1:], make(), FIRST_PRINT + n, gloss=0.2) for n, make in enumerate(makers))


@cache
def polyhedra() -> tuple[Solid, ...]:
    """Four flat-shaded blocks of one material, all cut from a 90 × 55 × 60 mm brick."""
    outlines = {
        "step": [(0, 0), (90, 0), (90, 26), (38, 26), (38, 60), (0, 60)],
        "ramp": [(0, 0), (90, 0), (90, 20), (48, 60), (0, 60)],
        "stairs": [(0, 0), (90, 0), (90, 20), (60, 20), (60, 40), (30, 40), (30, 60), (0, 60)],
        "chair": [(0, 0), (90, 0), (90, 26), (56, 26), (24, 60), (0, 60)],
    }
    return tuple(assemble(name, [profile(outline, 55, (205, 190, 160))]) for name, outline in outlines.items())


@cache
def flat_parts() -> tuple[Solid, ...]:
    """Four parts of 1 mm sheet metal, in the x-y plane."""
    outlines = {
        "bracket": [(0, 0), (100, 0), (100, 26), (44, 26), (28, 42), (28, 72), (0, 72)],
        "fork": [(0, 24), (48, 24), (60, 4), (104, 4), (104, 22), (72, 22), (72, 48), (94, 48), (94, 66), (60, 66),
                 (48, 46), (0, 46)],
        "plate": [(0, 0), (74, 0), (98, 24), (98, 64), (60, 64), (60, 50), (40, 50), (40, 64), (0, 64)],
        "lever": [(0, 0), (108, 14), (108, 34), (66, 34), (54, 70), (32, 70), (32, 34), (0, 26)],
    }  # fmt: skip
    holes: dict[str, list] = {
        "bracket": [circle(14, 57, 6), circle(85, 13, 6)],
        "fork": [[(10, 31), (38, 31), (38, 39), (10, 39)]],
        "plate": [[(14, 12), (44, 12), (44, 34), (14, 34)], circle(76, 34, 8)],
        "lever": [circle(46, 22, 8)],
    }
    return tuple(assemble(name, [prism(outlines[name], 1, SILVER, holes[name])]) for name in outlines)


def _wheels(xs: tuple[float, ...], track: float, radius: float) -> list[Part]:
    discs = [cylinder(radius, 8, DARK), cylinder(radius / 2, 10, SILVER)]
    return [disc.at(x, y, radius, ALONG_Y) for x in xs for y in (-track / 2, track / 2) for disc in discs]


def _cup() -> list[Part]:
    handle = np.r_[circle(0, 0, 31, -90, 90), circle(0, 0, 22, 90, -90)]
    return [
        lathe([(0, 0), (34, 0), (37, 10)], WHITE),
        lathe([(37, 10), (40, 78)], PRINTED),
        lathe([(40, 78), (41, 90), (37, 90), (32, 8), (0, 8)], WHITE),
        profile(handle, 13, WHITE).at(37, 0, 47),
    ]


def _fire_engine() -> list[Part]:
    ladder = [box(92, 3, 4, SILVER).at(0, y, 0) for y in (-9, 9)]
    ladder += [box(3, 18, 3, SILVER).at(x, 0, 0) for x in range(-42, 43, 12)]
    return [
        box(86, 44, 34, RED).at(-20, 0, 27),
        profile([(26, 10), (64, 10), (64, 34), (57, 54), (26, 54)], 44, RED),
        profile([(34, 36), (64, 36), (58.6, 51), (34, 51)], 45, GLASS),
        box(128, 45, 5, WHITE).at(1, 0, 25),
        box(6, 46, 7, SILVER).at(66, 0, 13),
        *(box(19, 46, 12, PRINTED).at(x, 0, 36) for x in (-48, -22, 4)),
        *(cylinder(4, 6, BLUE).at(42, y, 57) for y in (-13, 13)),
        cylinder(12, 8, GREY).at(-48, 0, 48),
        *(part.at(-14, 0, 58, (0, -8, 0)) for part in ladder),
        *_wheels((-44, -18, 44), 42, 11),
    ]


def _mouse() -> list[Part]:
    angles = np.linspace(0, np.pi / 2, 9)
    dome = lathe(np.c_[np.cos(angles), np.sin(angles)], SILVER, smooth=True)
    return [
        cylinder(1, 8, GREY).stretched(57, 33, 1).at(0, 0, -4),
        dome.stretched(56, 32, 30),
        *(ellipsoid(24, 12, 11, BLUE).at(27, y, 13, (0, 22, 0)) for y in (-11, 11)),
        cylinder(9, 6, DARK).at(26, 0, 22, ALONG_Y),
        box(22, 16, 4, PRINTED).at(-24, 0, 26, (0, -15, 0)),
        *(box(12, 6, 5, DARK).at(x, 29, 10) for x in (-8, 8)),
        cylinder(3, 18, DARK).at(62, 0, -2, ALONG_X),
    ]


def _pen() -> list[Part]:
    barrel = [
        lathe([(0, -72), (2, -70), (8, -52)], SILVER),
        lathe([(8, -52), (10, -48), (10, -24)], BLUE),
        lathe([(10, -24), (10, 28)], PRINTED),
        lathe([(10, 28), (11.5, 28), (11.5, 62), (5, 64), (5, 72), (0, 72)], YELLOW),
    ]
    clip = [box(44, 6, 2, SILVER).at(38, 0, 16), box(6, 6, 6, SILVER).at(57, 0, 13)]
    return [part.at(0, 0, 0, ALONG_X) for part in barrel] + clip


def _car() -> list[Part]:
    return [
        profile([(-60, 8), (60, 8), (61, 22), (54, 28), (26, 31), (-58, 31)], 50, YELLOW),
        profile([(-46, 31), (26, 31), (10, 47), (-34, 47)], 43, GLASS),
        box(46, 44, 3, YELLOW).at(-12, 0, 48),
        box(5, 44, 16, YELLOW).at(-12, 0, 39),
        box(40, 51, 13, PRINTED).at(-1, 0, 20),
        box(24, 22, 2, PRINTED).at(40, 0, 29.5, (0, 6, 0)),
        box(128, 46, 5, GREY).at(0, 0, 11),
        *(box(3, 10, 6, colour).at(x, y, 20) for x, colour in ((60, WHITE), (-59, RED)) for y in (-17, 17)),
        *_wheels((-37, 37), 46, 11),
    ]


def _hole_puncher() -> list[Part]:
    lever = [
        box(74, 100, 4, GREEN),
        box(26, 44, 5, PRINTED).at(14, 12, 0),
        cylinder(5, 100, GREEN).at(37, 0, 0, ALONG_Y),
    ]
    return [
        box(80, 104, 10, GREY).at(0, 0, 5),
        *(profile([(-38, 10), (8, 10), (-18, 38), (-38, 34)], 5, SILVER).at(0, y, 0) for y in (-44, 44)),
        *(cylinder(6, 30, SILVER).at(-16, y, 24) for y in (-28, 28)),
        box(8, 34, 4, WHITE).at(20, 62, 5),
        *(part.at(-2, 0, 47, (0, -20, 0)) for part in lever),
    ]


def _candy_box() -> list[Part]:
    corners = [(-50, -26), (-38, -38), (38, -38), (50, -26), (50, 26), (38, 38), (-38, 38), (-50, 26)]
    lid: Colour = (206, 160, 70)
    return [
        prism(corners, 30, PRINTED),
        prism(np.multiply(corners, 1.04), 7, lid).at(0, 0, 17),
        prism(np.multiply(corners, 0.92), 2, PRINTED).at(0, 0, 21),
    ]


def _stapler() -> list[Part]:
    arm = [
        profile([(0, 0), (122, 0), (124, 10), (112, 17), (8, 15)], 27, BLUE),
        box(108, 17, 11, SILVER).at(62, 0, -6),
        box(44, 16, 2, PRINTED).at(80, 0, 16.5),
    ]
    return [
        box(132, 33, 9, GREY).at(2, 0, 4.5),
        box(22, 18, 2, SILVER).at(50, 0, 10),
        profile([(-62, 9), (-30, 9), (-40, 34), (-58, 32)], 31, BLUE),
        cylinder(4, 34, WHITE).at(-49, 0, 24, ALONG_Y),
        *(part.at(-58, 0, 22, (0, -9, 0)) for part in arm),
    ]
