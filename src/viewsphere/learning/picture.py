"""A picture of what learning cut out, for `learn --draw`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from viewsphere.capture.frames import evenly
from viewsphere.capture.segmentation.refusals import UnclearObjectError
from viewsphere.errors import CaptureError
from viewsphere.geometry.view import View
from viewsphere.io.files import PathLike, check_output
from viewsphere.io.media.drawn import PICTURE_SUFFIXES, check_drawing, write_drawing

TILES, COLUMNS, TILE_PX = 6, 3, 480
OUTLINE = (255, 0, 255)


@contextmanager
def drawing_refusals(path: PathLike | None) -> Iterator[None]:
    """Checks the path first, and draws what a refusal has to show."""
    if path is None:
        yield
        return
    check_output(Path(path), suffixes=PICTURE_SUFFIXES)
    check_drawing(Path(path))
    try:
        yield
    except CaptureError as error:
        cause = error if isinstance(error, UnclearObjectError) else error.__cause__
        cut_outs = cause.cut_outs if isinstance(cause, UnclearObjectError) else ()
        if cut_outs:
            draw_cut_outs(path, cut_outs)
        note = f"{path} shows what was cut out." if cut_outs else "Nothing was cut out, so nothing is drawn."
        error.args = (f"{error} {note}",)
        raise


def draw_cut_outs(path: PathLike, views: Sequence[View]) -> None:
    """Some of the masked views, each dimmed outside its outline."""
    tiles = [_tile(view) for view in evenly(views, TILES)]
    columns = min(len(tiles), COLUMNS)
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    write_drawing(Path(path), np.vstack([np.hstack(tiles[n : n + columns]) for n in range(0, len(tiles), columns)]))


def _tile(view: View) -> np.ndarray:
    width, height = (max(round(side * TILE_PX / max(view.image.shape[:2])), 1) for side in view.image.shape[1::-1])
    image, mask = (
        cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
        for picture in (view.image, np.asarray(view.mask, bool) * np.uint8(255))
    )
    image = np.where(mask[..., None] > 127, image, image // 2)
    outlines = cv2.findContours((mask > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    cv2.drawContours(image, outlines, -1, OUTLINE, 1)
    tile = np.pad(image, ((0, TILE_PX - height), (0, TILE_PX - width), (0, 0)))
    return cv2.putText(tile, f"frame {view.frame}", (6, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255))
