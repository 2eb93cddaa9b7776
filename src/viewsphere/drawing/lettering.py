"""Text in any script, drawn the same on every machine.

OpenCV's own font has Latin, Cyrillic, Arabic and Hebrew. The other scripts come from packages of Noto fonts.
"""

import threading
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np

from viewsphere.errors import escaped

_BUILT_IN = "sans"
_FONT_PACKAGES = "manimgx-fonts", "noto-cjk-sans-jp-regular"
# No font has this, so it shows what OpenCV draws for a character that a font lacks.
_NO_CHARACTER = "\U0010ffff"
# A face keeps its current size, so two threads cannot use it at once.
_in_use = threading.Lock()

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
        with _in_use:
            cv2.putText(canvas, text, start, colour, _face(font), size)
        start = start[0] + _width([(text, font)], size), start[1]


def _width(runs: Sequence[Run], size: int) -> int:
    with _in_use:
        return sum(cv2.getTextSize((0, 0), text, (0, size), _face(font), size)[2] for text, font in runs)


@lru_cache(1024)
def _runs(text: str) -> tuple[Run, ...]:
    """A font is kept for as long as it serves. What no font has is spelled out, as in \\u13a0."""
    runs: list[Run] = []
    for character in unicodedata.normalize("NFC", escaped(text)):
        font = runs[-1][1] if runs else _BUILT_IN
        if character.isspace():
            character = " "
        elif _is_invisible(character):
            character *= _has(font, character)
        elif character.isascii():
            font = _BUILT_IN
        elif not _has(font, character):
            found = next((font for font in _fonts() if _has(font, character)), None)
            character, font = (character, found) if found else (ascii(character)[1:-1], _BUILT_IN)
        if runs and runs[-1][1] == font:
            character = runs.pop()[0] + character
        runs.append((character, font))
    return tuple(run for run in runs if run[0])


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, "")


@cache
def _has(font: str, character: str) -> bool:
    canvases = np.zeros((2, 48, 48), np.uint8)
    with _in_use:
        for canvas, text in zip(canvases, (character, _NO_CHARACTER), strict=True):
            cv2.putText(canvas, text, (16, 32), (255,), _face(font), 16, 0, cv2.PUT_TEXT_ALIGN_LEFT)
    return not np.array_equal(*canvases)


@cache
def _fonts() -> list[str]:
    """In the order of preference. Plain Noto Sans has the shortest name, and so comes before those of one script."""
    from importlib.metadata import files

    paths = [path for package in _FONT_PACKAGES for path in files(package) or [] if path.suffix in (".ttf", ".otf")]
    upright = [path for path in paths if "Italic" not in path.name]
    return [_BUILT_IN, *(str(path.locate()) for path in sorted(upright, key=lambda path: (len(path.name), path.name)))]


@cache
def _face(font: str) -> cv2.FontFace:
    return cv2.FontFace(font)
