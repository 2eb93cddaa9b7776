import numpy as np
import pytest

from viewsphere.methods.default.placing import place_probes
from viewsphere.methods.default.probes import NORMAL, POINT, TRUST, Resolution
from viewsphere.methods.default.rendering import Rendering, radius_px


def test_probes_lie_on_the_outline_and_the_edge_to_a_fraction_of_a_pixel():
    size, distance, edge_x = 100, 1000.0, 57.3
    x, y = np.meshgrid(np.arange(size), np.arange(size))
    disc = np.hypot(x - 49.5, y - 49.5) < 40
    grey = 120 + 60 * np.tanh((x - edge_x) / 1.2)
    mean = (np.dstack([grey, grey, grey, np.full_like(grey, 255)]) * disc[..., None]).round().astype(np.uint8)
    depth = np.where(disc, distance, np.inf).astype(np.float32)
    rendering, resolution = (
        Rendering(mean, np.zeros_like(depth), depth, np.eye(3), distance),
        Resolution(size, 60, 8, 10),
    )
    probes = resolution.as_rows(place_probes(rendering, resolution))
    pixels, normals = probes[:, POINT : POINT + 2] * radius_px(size), probes[:, NORMAL : NORMAL + 2]
    radii = np.linalg.norm(pixels[:60], axis=1)
    assert radii.mean() == pytest.approx(40, abs=0.1) and radii.std() < 0.2
    assert ((normals[:60] * pixels[:60]).sum(1) / radii).min() > 0.97
    inner = 60 + np.flatnonzero(probes[60:68, TRUST])
    assert len(inner) >= 5 and pixels[inner, 0] + 49.5 == pytest.approx(edge_x, abs=0.1)
