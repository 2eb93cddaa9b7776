"""Printed boxes and cans, which homes and warehouses are full of and collections of meshes are short of."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from viewsphere.geometry.mesh.painted import PaintedMesh
from viewsphere.geometry.mesh.triangles import Mesh

PANEL_PX, CAN_SIDES = 256, 32
_LETTERS = list("ABCDEFGHIKLMNOPRSTUWabcdeghiklmnoprstu  0123456789")


def package(is_can: bool, photos: Sequence[Path], rng: np.random.Generator) -> PaintedMesh:
    """A prism that stands along z. Its print is six panels side by side: four round it, its top and its bottom."""
    sides = CAN_SIDES if is_can else 4
    angles = 2 * np.pi * (np.arange(sides) + 0.5) / sides
    ring = np.c_[np.cos(angles), np.sin(angles)]
    extent, height = (1, 1 if is_can else rng.uniform(0.25, 0.8)), rng.uniform(0.4, 1.6)
    vertices = np.array([[*corner * extent, z] for z in (height, -height) for corner in ring])
    faces, uv = [], []
    for n in range(sides):
        m, (left, right) = (n + 1) % sides, np.array([n, n + 1]) / sides * 4 / 6
        faces += [[n, n + sides, m + sides], [n, m + sides, m]]
        uv += [[(left, 0), (left, 1), (right, 1)], [(left, 0), (right, 1), (right, 0)]]
    for n in range(1, sides - 1):
        for end, corners in enumerate(([0, n, n + 1], [0, n + 1, n])):
            faces.append([corner + end * sides for corner in corners])
            uv.append((ring[corners] * 0.49 + 0.5 + (4 + end, 0)) / (6, 1))
    ground = _ink(rng)
    panels = [_panel(ground, photos, rng) for _ in range(4 if is_can else 6)]
    panels += [np.full_like(panels[0], rng.uniform(120, 220))] * (6 - len(panels))
    white = np.full((len(faces), 3, 3), 255)
    return PaintedMesh(Mesh(vertices, np.array(faces)), white, np.array(uv), np.zeros(len(faces)), (np.hstack(panels),))


def _ink(rng: np.random.Generator) -> list[float]:
    hsv = np.uint8([[[rng.uniform(0, 180), rng.uniform(120, 240) * (rng.random() < 0.7), rng.uniform(60, 240)]]])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0].tolist()


def _panel(ground: list[float], photos: Sequence[Path], rng: np.random.Generator) -> np.ndarray:
    """A band, perhaps a picture, a few large words and a block of small ones."""
    panel = np.full((PANEL_PX, PANEL_PX, 3), ground, np.uint8)
    top, left = rng.integers(0, PANEL_PX // 2, 2).tolist()
    panel[top : top + rng.integers(20, 110)] = _ink(rng)
    if photos and rng.random() < 0.5:
        photo = cv2.imread(str(photos[rng.integers(len(photos))]), cv2.IMREAD_COLOR_RGB)
        panel[-120:-10, left : left + 110] = cv2.resize(photo, (110, 110), interpolation=cv2.INTER_AREA)
    else:
        panel[110:-10, 20:-20] = 225
        for row in range(122, PANEL_PX - 12, 11):
            cv2.putText(panel, "".join(rng.choice(_LETTERS, rng.integers(10, 34))), (24, row), 0, 0.33, (40, 40, 40))
    for _ in range(rng.integers(3)):
        start = int(rng.integers(5, 80)), int(rng.integers(35, 110))
        cv2.putText(panel, "".join(rng.choice(_LETTERS, 6)), start, 0, rng.uniform(0.8, 1.7), _ink(rng), 3)
    return panel
