"""The appearance density of one object: its views, and what the search reads from them at fixed directions."""

from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import ArrayRecord, array
from viewsphere.compute.threads import parallel_map
from viewsphere.errors import InputError
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import look_at, sphere_directions
from viewsphere.methods.default.placing import place_probes
from viewsphere.methods.default.probes import COLOUR, COLUMNS, POINT, Resolution
from viewsphere.methods.default.propose.palette import BINS, learn_palette
from viewsphere.methods.default.propose.templates import (
    ROLLS,
    RoughTemplates,
    Templates,
    cluster_count,
    learn_templates,
)
from viewsphere.methods.default.rendering import Rendering, ViewBank, render

COARSE = Resolution(size=40, outline=28, inner=16, area=20)
MEDIUM = Resolution(size=72, outline=56, inner=48, area=32)
# Over the whole sphere, which puts anchors 12 degrees apart.
ANCHORS = 300
# How far beyond the filmed directions anchors reach. A flat object hides no part of itself at any slant.
REACH_DEG, FLAT_REACH_DEG = 25, 55
FLAT_THICKNESS = 0.06


@dataclass(frozen=True, eq=False)
class AppearanceDensity(ArrayRecord):
    bank: ViewBank
    templates: Templates
    palette: np.ndarray = array("float32", BINS)
    anchors: np.ndarray = array("float64", "anchors", 3, 3)
    """The rotation of a camera in each of the fixed directions."""
    coarse: np.ndarray = array("float16", "anchors", COARSE.rows, COLUMNS)
    medium: np.ndarray = array("float16", "anchors", MEDIUM.rows, COLUMNS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.anchors) * ROLLS == len(self.templates.cluster):
            raise InputError("An appearance density needs a template for every roll of every anchor.")
        if len(self.templates.centres) != cluster_count(len(self.templates.cluster)):
            raise InputError("An appearance density has the wrong number of clusters for its templates.")
        if np.abs(self.anchors).max() > 2 or not np.allclose(
            self.anchors @ self.anchors.swapaxes(-1, -2), np.eye(3), atol=1e-3
        ):
            raise InputError("An appearance density's anchors must be rotations.")
        if self.palette.min() < 0:
            raise InputError("An appearance density has a negative share of a colour.")
        if max(np.abs(probes[..., POINT:COLOUR]).max() for probes in (self.coarse, self.medium)) > 2:
            raise InputError("An appearance density has probes outside its object.")


@dataclass(frozen=True, eq=False)
class AppearanceOverview(ArrayRecord):
    """What every search needs of an `AppearanceDensity`. The rest only matters once its model has a candidate."""

    templates: RoughTemplates
    palette: np.ndarray = array("float32", BINS)
    anchors: np.ndarray = array("float64", "anchors", 3, 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.anchors) or self.palette.min() < 0:
            raise InputError("An appearance density needs an anchor, and no negative share of a colour.")


def learn_appearance(
    bank: ViewBank, mesh: Mesh, colour_known: bool, rng: np.random.Generator, all_round: bool = False
) -> AppearanceDensity:
    """`all_round` also covers the directions that were never filmed, with whatever colours lie behind them."""
    anchors, distance = _anchor_rotations(bank, mesh, all_round), float(np.median(bank.distances))

    def probed(rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray, Rendering]:
        coarse, medium = (render(bank, mesh, rotation, distance, resolution.size) for resolution in (COARSE, MEDIUM))
        return place_probes(coarse, COARSE), place_probes(medium, MEDIUM), medium

    coarse, medium, renderings = zip(*parallel_map(probed, anchors), strict=True)
    templates = learn_templates(renderings, colour_known, rng)
    return AppearanceDensity(
        bank,
        templates,
        learn_palette(bank) if colour_known else np.zeros(BINS),
        anchors,
        COARSE.as_rows(np.array(coarse)),
        MEDIUM.as_rows(np.array(medium)),
    )


def _anchor_rotations(bank: ViewBank, mesh: Mesh, all_round: bool) -> np.ndarray:
    directions = sphere_directions(ANCHORS)
    reach_deg = FLAT_REACH_DEG if np.ptp(mesh.bounds, axis=0).min() < FLAT_THICKNESS else REACH_DEG
    covered = all_round | ((directions @ bank.directions.T).max(1) > np.cos(np.radians(reach_deg)))
    return np.array([look_at(direction, np.zeros(3)).rotation for direction in directions[covered]])
