"""Misses, drawn below their image: each candidate, what its model knows of that side, and where the two differ."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from viewsphere.detection.explain import Miss
from viewsphere.drawing.lettering import shortened, write_line
from viewsphere.drawing.overlay import LABEL, OUTLINE, TEXT, draw_outline, tint_differences
from viewsphere.geometry.view import View

# A row is laid out at this width, and then resized to the image's if that is wider.
WIDTH_PX, TILE_PX, FONT_PX, LINE_LETTERS, MAX_ROWS = 1000, 160, 14, 66, 6
# The candidate's bounding sphere spans 1 / MARGIN of a tile, as it does a stored view.
MARGIN = 1.125
CAPTIONS = "best candidate", "nearest stored view", "magenta: differs"


def with_misses(canvas: np.ndarray, image: np.ndarray, misses: Sequence[Miss], rows: int) -> np.ndarray:
    """The number of rows is fixed, so that the frames of a video keep one size."""
    panel: np.ndarray = np.full((TILE_PX * rows, WIDTH_PX, 3), LABEL, np.uint8)
    for row, miss in enumerate(misses[:rows]):
        _draw_row(panel[row * TILE_PX :][:TILE_PX], image, miss)
    width = max(canvas.shape[1], WIDTH_PX)
    panel = cv2.resize(panel, (width, 2 * round(len(panel) * width / WIDTH_PX / 2)), interpolation=cv2.INTER_CUBIC)
    return np.vstack(
        [cv2.copyMakeBorder(canvas, 0, 0, 0, width - canvas.shape[1], cv2.BORDER_CONSTANT, value=LABEL), panel]
    )


def _draw_row(row: np.ndarray, image: np.ndarray, miss: Miss) -> None:
    tiles = _tiles(image, miss)
    for number, (tile, caption) in enumerate(zip(tiles, CAPTIONS, strict=False)):
        row[:, number * TILE_PX :][:, :TILE_PX] = tile
        row[-FONT_PX - 4 :, number * TILE_PX :][:, :TILE_PX] = LABEL
        write_line(row, caption, "", (number * TILE_PX + 4, TILE_PX - 5), FONT_PX - 2, TEXT)
    left, heading = len(tiles) * TILE_PX + FONT_PX, f" {miss.probability:.2f}"
    name = shortened(miss.object, heading, FONT_PX + 2, WIDTH_PX - left)
    write_line(row, name, heading, (left, 2 * FONT_PX), FONT_PX + 2, OUTLINE)
    for number, line in enumerate(textwrap.wrap(miss.text, LINE_LETTERS)):
        write_line(row, line, "", (left, round((3.6 + 1.4 * number) * FONT_PX)), FONT_PX, TEXT)


def _tiles(image: np.ndarray, miss: Miss) -> list[np.ndarray]:
    found, model = miss.candidate, miss.model
    if found is None:
        return []
    shape, view = model.shape, View(image, found.camera, found.T_camera_object)
    close = view.facing(shape.centre, MARGIN * shape.radius, TILE_PX)
    outlined, tinted, known = close.image.copy(), image.copy(), np.zeros_like(close.image)
    draw_outline(outlined, model, close.camera, close.T_camera_object, OUTLINE, 1)
    tint_differences(tinted, image, found)
    if stored := miss.nearest_view:
        # Rolled as the candidate is.
        turn = model.S_object_learned.inverse().pose(close.T_camera_object).rotation @ stored.T_camera_object.rotation.T
        roll_deg = np.degrees(np.arctan2(turn[0, 1] - turn[1, 0], turn[0, 0] + turn[1, 1]))
        known = cv2.resize(stored.image * np.asarray(stored.mask)[..., None], (TILE_PX, TILE_PX))
        known = cv2.warpAffine(known, cv2.getRotationMatrix2D([(TILE_PX - 1) / 2] * 2, roll_deg, 1), known.shape[:2])
    return [outlined, known, replace(view, image=tinted).facing(shape.centre, MARGIN * shape.radius, TILE_PX).image]
