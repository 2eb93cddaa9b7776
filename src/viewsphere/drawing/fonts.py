"""Which font has a character: OpenCV's own, or one of this machine's."""

import os
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from viewsphere.compute.opencv_versions import BUILT_IN, HAS_FONTS, face

# No font has this, so it shows what is drawn for a character that a font lacks.
_NO_CHARACTER = "\U0010ffff"
_STYLED = re.compile(r"(?i)bold|black|heavy|light|thin|italic|oblique|condensed|mono|math")
# Fonts of coloured bitmaps, which OpenCV cannot draw, do not open at an odd size.
_SIZE = 17

# A face keeps its current size, so two threads cannot use it at once.
in_use = threading.Lock()
_found: dict[str, str | None] = {}


def fonts_with(characters: Iterable[str]) -> dict[str, str | None]:
    """For each, the plainest font that has it. One pass through the machine's fonts serves them all."""
    found = {one: BUILT_IN if has(BUILT_IN, one) else _found.get(one) for one in characters}
    missing = {one for one in found if one not in _found and not found[one]}
    for font in _fonts() if missing and HAS_FONTS else []:
        present = {one for one in _present(font, missing) if has(font, one)}
        found |= dict.fromkeys(present, font)
        if not (missing := missing - present):
            break
    _found.update(found)
    return found


@cache
def has(font: str, character: str) -> bool:
    if not HAS_FONTS:
        return character.isascii()
    canvases = np.zeros((2, 48, 48), np.uint8)
    with in_use:
        for canvas, text in zip(canvases, (character, _NO_CHARACTER), strict=True):
            cv2.putText(canvas, text, (16, 32), (255,), face(font), 16, 0, cv2.PUT_TEXT_ALIGN_LEFT)
    return not np.array_equal(*canvases)


def _present(font: str, characters: set[str]) -> set[str]:
    """Asked of FreeType, which reads only what it needs and refuses a damaged file. OpenCV does neither."""
    from PIL import ImageFont

    with suppress(OSError):
        opened = ImageFont.FreeTypeFont(font, _SIZE, layout_engine=ImageFont.Layout.BASIC)
        lacking = bytes(opened.getmask(_NO_CHARACTER))
        return {one for one in characters if any(marks := bytes(opened.getmask(one))) and marks != lacking}
    return set()


@cache
def _fonts() -> list[str]:
    """In the order of preference. A family's general font has a shorter name than those of one script."""
    paths = [Path(root, name) for folder in _folders() for root, _, names in os.walk(folder) for name in names]
    paths = [path for path in paths if path.suffix.lower() in (".ttf", ".otf", ".ttc") and str(path).isprintable()]
    # The last resort of macOS has a placeholder for every character.
    paths = [path for path in paths if "LastResort" not in path.name]
    paths.sort(key=lambda path: (bool(_STYLED.search(path.stem)), "Sans" not in path.stem, len(path.stem), path))
    return list(map(str, paths))


def _folders() -> list[str]:
    variable = os.environ.get
    if sys.platform == "win32":
        folders = [r"%WINDIR%\Fonts", r"%LOCALAPPDATA%\Microsoft\Windows\Fonts"]
    elif sys.platform == "darwin":
        folders = ["/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"]
    else:
        data = [variable("XDG_DATA_HOME") or "~/.local/share", *variable("XDG_DATA_DIRS", "").split(":")]
        data += ["/usr/local/share", "/usr/share"]
        folders = [*(f"{folder}/fonts" for folder in dict.fromkeys(data) if folder), "~/.fonts"]
    return [os.path.expanduser(os.path.expandvars(folder)) for folder in folders]  # noqa: PTH111  Path's needs a home.
