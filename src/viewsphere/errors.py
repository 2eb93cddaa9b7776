"""The errors that users can fix. Each message names the cause and a remedy."""


class ViewsphereError(Exception):
    """The command line prints these without a traceback."""


class InputError(ViewsphereError, ValueError):
    """A file, array or option cannot be used."""


class CaptureError(ViewsphereError):
    """A readable capture cannot give a model. The message says what to film differently."""
