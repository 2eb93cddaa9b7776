"""Lengths and lists of numbers, as people type them."""

import math
import re
from collections.abc import Sequence

from viewsphere.errors import InputError

METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
_SPELLINGS = {"millimet": "mm", "centimet": "cm", "met": "m", "inch": "in", '"': "in"}
# From a grain of sand to a ship.
MIN_LENGTH_M, MAX_LENGTH_M = 1e-5, 1e3
# A car's length. A larger number without a unit is more likely millimetres or centimetres.
MAX_BARE_M = 5


def length_m(length: str | float) -> float:
    """Metres from text with a unit, such as "95mm", "9,5 cm" or "3.75in". A number is metres already."""
    if isinstance(length, str):
        match = re.fullmatch(r"\s*([0-9]*[.,]?[0-9]+)\s*([a-z]+|\")\s*", length.lower())
        unit = match and next((short for start, short in _SPELLINGS.items() if match[2].startswith(start)), match[2])
        if not match or unit not in METRES:
            raise InputError(f"Cannot read the length {length!r}. Write it with mm, cm, m or in, such as 95mm.")
        try:
            length = decimal(match[1]) * METRES[unit]
        except ValueError as error:
            raise InputError(f"Cannot read the length {length!r}: {error}.") from error
    elif length > MAX_BARE_M:
        raise InputError(f'A bare number is in metres. Write "{length:g}mm", or "{length:g}m" if it is that large.')
    if not MIN_LENGTH_M <= length <= MAX_LENGTH_M:
        raise InputError(f"A length must lie between 0.01 mm and 1000 m, not {length:g} m.")
    return length


def numbers(given: str | Sequence[float], layout: str) -> list[float]:
    """As many finite numbers as `layout`, such as "x,y,z", has names."""
    count = len(layout.split(","))
    try:
        values = list(map(decimal, split_numbers(given, count)) if isinstance(given, str) else map(float, given))
    except (ValueError, TypeError):
        values = []
    if len(values) != count or not all(map(math.isfinite, values)):
        raise InputError(f"Cannot read {given!r}. Give the numbers {layout}.")
    return values


def decimal(word: str) -> float:
    """A number with a decimal point or comma. The ValueError says what is wrong with anything else."""
    if re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", word):
        raise ValueError(f"the comma in {word} may mark decimals or thousands. Use a point, or no comma")
    try:
        return float(word.replace(",", "."))
    except ValueError:
        raise ValueError(f"{word[:20]!r} is not a number") from None


def split_numbers(text: str, least: int) -> list[str]:
    """At commas, semicolons and spaces. A comma between digits is left, if that still gives `least` numbers."""
    words = re.split(r"\s*;\s*|\s*,\s+|\s+", text.strip())
    if len(words) >= least and all(re.fullmatch(r"[-+]?[0-9]+(,[0-9]+)?([eE][-+]?[0-9]+)?", word) for word in words):
        return words
    return re.split(r"\s*[,;]\s*|\s+", text.strip())
