"""The errors that users can fix. Each message names the cause and a remedy."""

import re

# What would break a line, steer a terminal, reverse the text that follows, or is no character at all.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class ViewsphereError(Exception):
    """The command line prints these without a traceback."""


class InputError(ViewsphereError, ValueError):
    """A file, array or option cannot be used."""


class CaptureError(ViewsphereError):
    """A readable capture cannot give a model. The message says what to film differently."""


def escaped(text: str) -> str:
    """Fit to stand in one line of a message or table: control characters are spelled out as Python spells them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
