"""What the default method learns."""

from dataclasses import dataclass, field

import numpy as np

from viewsphere.arrays import ArrayRecord, array, deferrable
from viewsphere.capture.record import Capture
from viewsphere.compute.threads import beside
from viewsphere.methods.default.appearance import AppearanceDensity, AppearanceOverview, learn_appearance
from viewsphere.methods.default.cues.keypoint_index import learn_described_features
from viewsphere.methods.default.learn.alignment import NO_CORRECTIONS, Corrections, learn_aligned_bank
from viewsphere.methods.default.probes import ModelKind
from viewsphere.methods.default.rendering import close_ups, learn_view_bank
from viewsphere.methods.default.structure import DescribedFeatures
from viewsphere.methods.default.uncertainty import NO_NOISE, USUAL_NOISE, PoseNoise
from viewsphere.model import unit_mesh


@dataclass(frozen=True, eq=False)
class MeshOrigin(ArrayRecord):
    """The views were drawn from a mesh, so they hold no camera's look and no room's light."""

    painted: np.ndarray | bool = array("bool")


@dataclass(frozen=True, eq=False)
class DefaultDensities(ArrayRecord):
    appearance: AppearanceDensity = field(metadata=deferrable(AppearanceOverview))
    structure: DescribedFeatures
    corrections: Corrections
    noise: PoseNoise = USUAL_NOISE
    mesh_origin: MeshOrigin | None = None

    @property
    def kind(self) -> ModelKind:
        if self.mesh_origin is None:
            return ModelKind.FILMED
        return ModelKind.PAINTED if self.mesh_origin.painted else ModelKind.BARE


def learn_default(capture: Capture, rng: np.random.Generator) -> DefaultDensities:
    views, shape, mesh = capture.views, capture.shape, unit_mesh(capture.shape)
    if capture.given_shape:
        views, size = close_ups(views, shape)
        bank, corrections, noise = learn_view_bank(views, shape, size), NO_CORRECTIONS, NO_NOISE
    else:
        bank, corrections, noise = learn_aligned_bank(views, shape)
    origin = MeshOrigin(capture.colour_known) if capture.given_shape else None
    with beside(lambda: learn_described_features(bank, mesh, capture.colour_known)) as features:
        appearance = learn_appearance(bank, mesh, capture.colour_known, rng)
        return DefaultDensities(appearance, features(), corrections, noise, origin)
