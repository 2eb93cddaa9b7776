"""Text in any script.

OpenCV's own font has Latin, Cyrillic, Arabic and Hebrew. The other scripts come from the fonts of the machine.
"""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from viewsphere.compute.opencv_versions import BUILT_IN, put_text, text_width
from viewsphere.drawing.fonts import fonts_with, has, in_use
from viewsphere.errors import escaped

Run = tuple[str, str]
"""Text, and the font that it is drawn in."""


def line_width(name: str, rest: str, size: int) -> int:
    return _width([*_runs(name), *_runs(rest)], size)


def shortened(name: str, rest: str, size: int, width: int) -> str:
    """The name, cut so that the line fits within the width."""
    kept = len(name)
    while kept > 1 and (needed := line_width(name, rest, size)) > width:
        kept = max(1, min(kept - 1, kept * width // needed + 1))
        name = name[:kept] + "…"
    return name


def write_line(
    canvas: np.ndarray, name: str, rest: str, start: tuple[int, int], size: int, colour: Sequence[int]
) -> None:
    """From the left end of the baseline. The rest is laid out apart, so a leftward name cannot reorder it."""
    for text, font in [*_runs(name), *_runs(rest)]:
        with in_use:
            put_text(canvas, text, start, colour, size, font)
        start = start[0] + _width([(text, font)], size), start[1]


def _width(runs: Sequence[Run], size: int) -> int:
    with in_use:
        return sum(text_width(text, size, font) for text, font in runs)


@lru_cache(1024)
def _runs(text: str) -> tuple[Run, ...]:
    """A font is kept for as long as it serves. What no font has is spelled out, as in \\u13a0."""
    runs: list[Run] = []
    text = unicodedata.normalize("NFC", escaped(text))
    fonts = fonts_with(one for one in text if not (one.isascii() or one.isspace() or _is_invisible(one)))
    for character in text:
        font = runs[-1][1] if runs else BUILT_IN
        if character.isspace():
            character = " "
        elif _is_invisible(character):
            character *= has(font, character)
        elif character.isascii():
            font = BUILT_IN
        elif not has(font, character):
            found = fonts[character]
            character, font = (character, found) if found else (ascii(character)[1:-1], BUILT_IN)
        if runs and runs[-1][1] == font:
            character = runs.pop()[0] + character
        runs.append((character, font))
    return tuple(run for run in runs if run[0])


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, "")
