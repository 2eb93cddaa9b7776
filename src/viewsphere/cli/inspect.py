"""`viewsphere inspect`."""

from pathlib import Path

from viewsphere.cli.options import (
    AsJson,
)
from viewsphere.cli.terminal import notice, say, say_json


def inspect(model: Path, /, *, as_json: AsJson = False, html: Path | None = None) -> None:
    """Show what a model holds, how well it was filmed, and what to film next.

    Parameters
    ----------
    model
        The model file.
    as_json
        Print the summary as one line of JSON.
    html
        Also write a report to this file: one page, with the shape in 3-D, that works offline.
    """
    from viewsphere.drawing.page import write_page
    from viewsphere.io.model_file import load
    from viewsphere.learning.summary import summary_json, summary_text

    loaded = load(model)
    if as_json:
        say_json(summary_json(loaded))
    else:
        say(*summary_text(loaded).splitlines())
    if html:
        write_page(html, loaded)
        notice(f"Saved the report as {html}.")
