"""Localise and classify in plain arrays of points and relations, for users who have features of their own."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from viewsphere.geometry.camera import Camera
from viewsphere.methods.papers.hornegger.density import ObservedPoints, StructureDensity
from viewsphere.methods.papers.hornegger.search.localise import Locator
from viewsphere.methods.papers.hornegger.search.placement import StructurePlacement
from viewsphere.methods.papers.hornegger.search.prepared import PreparedObservation
from viewsphere.methods.priors import log_priors


class Classified(NamedTuple):
    name: str
    probability: float
    placement: StructurePlacement


def locate_structure(
    density: StructureDensity,
    observation: ObservedPoints,
    camera: Camera | None = None,
    *,
    points_only: bool = False,
    seed: int = 0,
) -> StructurePlacement | None:
    """The likeliest pose (Hornegger's eq. 13), or None if there are too few points to try one.

    With a camera, the points are its pixels. With none, the search is over the paper's affine maps: a rotation, a
    scale, a parallel projection and a shift.
    """
    placements = Locator(density, points_only).locate(PreparedObservation(observation, camera, seed))
    return placements[0] if placements else None


def classify_structure(
    densities: Mapping[str, StructureDensity],
    observation: ObservedPoints,
    camera: Camera | None = None,
    *,
    priors: Mapping[str, float] | None = None,
    points_only: bool = False,
    seed: int = 0,
) -> list[Classified]:
    """Each class's posterior (Hornegger's eq. 14) and pose, most probable first (Hornegger's eq. 15).

    What is left of 1 is "nothing here". `priors` says, by name, how many times likelier than usual a class is. Names
    left out have 1.
    """
    log_prior = dict(zip(densities, log_priors(priors or {}, list(densities)), strict=True))
    located = {
        name: placement
        for name, density in densities.items()
        if (placement := locate_structure(density, observation, camera, points_only=points_only, seed=seed))
    }
    log_odds = {name: placement.log_odds + log_prior[name] for name, placement in located.items()}
    log_total = np.logaddexp.reduce([0.0, *log_odds.values()])
    ranked = sorted(located, key=lambda name: -log_odds[name])
    return [Classified(name, float(np.exp(log_odds[name] - log_total)), located[name]) for name in ranked]
