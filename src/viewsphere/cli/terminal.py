"""What every command shares: progress and notices on stderr, and results on stdout."""

import gc
import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from viewsphere.errors import escaped
from viewsphere.progress import Progress, silent


def printable(text: str) -> str:
    """One line. Names from files and folders may hold control codes, or characters that the terminal cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    return escaped(text).encode(encoding, "backslashreplace").decode(encoding)


def say(*lines: str) -> None:
    """A line break within a line is spelled out, because it may come from a file's name."""
    print("\n".join(map(printable, lines)), flush=True)


def say_json(line: object) -> None:
    sys.stdout.write(json.dumps(line) + "\n")
    sys.stdout.flush()


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    notice(f"Error: {text}")


@contextmanager
def working(bars: bool = True) -> Iterator[Progress]:
    """Around long work: shows its progress on a terminal, and says if it must first compile."""
    from PIL import Image

    from viewsphere.compute.kernels import on_first_compilation

    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    # Our own limit applies instead, which admits 200-megapixel photos.
    Image.MAX_IMAGE_PIXELS = None
    # Pillow warns of broken EXIF tags, which it then skips, as we would.
    warnings.filterwarnings("ignore", category=UserWarning, module="PIL")
    with on_first_compilation(lambda: notice("Compiling for this processor. Each part is compiled only once.")):
        if bars and sys.stderr.isatty():
            with _progress_bar() as progress:
                yield progress
        else:
            yield silent


@contextmanager
def working_on_all_cores(bars: bool = True) -> Iterator[Progress]:
    """`working`, for a job whose own threads keep every core busy, so that OpenCV's would only compete."""
    import cv2

    cv2.setNumThreads(1)
    with working(bars) as progress:
        yield progress


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """One line that shows the current stage, and disappears at the end."""
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=5,
        # Results that go to a file or a pipe must not be diverted to the terminal.
        redirect_stdout=sys.stdout.isatty(),
    )

    def report(stage: str, done: int, total: int | None) -> None:
        if [task.description for task in bar.tasks] != [printable(stage)]:
            for task_id in bar.task_ids:
                bar.remove_task(task_id)
            bar.add_task(printable(stage), total=total)
        bar.update(bar.task_ids[0], completed=done, total=total)

    with bar:
        yield report
